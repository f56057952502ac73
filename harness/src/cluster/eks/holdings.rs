//! What an AWS region holds under a cluster's name, and whose it is.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::aws::{Aws, items, text};
use crate::cluster::record::Record;
use crate::config::cluster::TAG_PREFIX;
use crate::deadline::Deadline;
use crate::error::Result;

const EKSCTL_CLUSTER: &str = "alpha.eksctl.io/cluster-name";
const PARALLEL_CALLS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags(pub BTreeMap<String, String>);

impl Tags {
    /// What marks a cluster as ours, and lets a machine with no record sweep it.
    pub fn of(record: &Record, owner: &str, expires: Timestamp) -> Self {
        let ours = [
            ("mark", record.mark.clone()),
            ("config", record.name.clone()),
            ("owner", owner.into()),
            ("kept", record.keep.to_string()),
            ("created", stamp(record.created)),
            ("expires", stamp(expires)),
        ];
        let ours = ours.into_iter().map(|(key, value)| (format!("{TAG_PREFIX}{key}"), value));
        Self(record.spec.eks.tags.clone().into_iter().chain(ours).collect())
    }

    /// Reads either of AWS's forms: a map, or a list of keys and values.
    pub fn read(tags: &Value) -> Self {
        let listed = items(tags).map(|tag| (text(&tag["Key"]), &tag["Value"]));
        let mapped = tags.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
        Self(listed.chain(mapped).map(|(key, value)| (key.into(), text(value).into())).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// One of our own tags, by its name without the prefix.
    pub fn ours(&self, name: &str) -> Option<&str> {
        self.get(&format!("{TAG_PREFIX}{name}"))
    }

    pub fn time(&self, name: &str) -> Option<Timestamp> {
        self.ours(name)?.parse().ok()
    }
}

pub fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// An EKS cluster, or a CloudFormation stack that eksctl made for one.
#[derive(Clone, Debug)]
pub struct Holding {
    pub what: String,
    pub part: Part,
    /// Its ARN, which no later thing of the same name has.
    pub id: String,
    pub status: String,
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Cluster,
    /// It holds the EKS cluster and its VPC.
    MainStack,
    /// That of a node group or a role. It must go before the main one.
    OtherStack,
}

/// Everything under one name: the EKS cluster first if it is there, and then its stacks.
#[derive(Clone, Debug, Default)]
pub struct Holdings(pub Vec<Holding>);

impl Holdings {
    pub async fn named(name: &str, aws: &Aws<'_>, deadline: &Deadline) -> Result<Self> {
        let (cluster, stacks) = tokio::try_join!(cluster(name, aws, deadline), stacks(aws, deadline))?;
        let stacks = stacks.into_iter().filter(|(cluster, _)| cluster == name).map(|(_, stack)| stack);
        Ok(Self(cluster.into_iter().chain(stacks).collect()))
    }

    /// Those of the whole region, by name. A half-made or half-deleted cluster may be only stacks.
    pub async fn all(aws: &Aws<'_>, deadline: &Deadline) -> Result<BTreeMap<String, Self>> {
        let names = aws.list(&["eks", "list-clusters"], "clusters", deadline).await?;
        let described = futures::stream::iter(names).map(|name| async move {
            Ok(cluster(text(&name), aws, deadline).await?.map(|found| (text(&name).to_owned(), found)))
        });
        let clusters = described.buffered(PARALLEL_CALLS).try_collect::<Vec<_>>();
        let (clusters, stacks) = tokio::try_join!(clusters, stacks(aws, deadline))?;
        let mut all = BTreeMap::<_, Self>::new();
        for (name, holding) in clusters.into_iter().flatten().chain(stacks) {
            all.entry(name).or_default().0.push(holding);
        }
        Ok(all)
    }

    /// The tags that speak for the whole.
    pub fn tags(&self) -> Option<&Tags> {
        self.0.first().map(|holding| &holding.tags)
    }

    /// Whether deleting by this name deletes our cluster, and not another's.
    pub fn belong_to(&self, mark: &str) -> bool {
        self.tags().is_some_and(|tags| tags.ours("mark") == Some(mark))
    }

    /// What we made, and what others have since added to a cluster of ours.
    pub fn left_of(&self, mark: &str) -> Vec<&Holding> {
        self.0.iter().filter(|holding| self.belong_to(mark) || holding.tags.ours("mark") == Some(mark)).collect()
    }

    /// Those that are this part of the cluster with this mark.
    pub fn part(&self, part: Part, mark: &str) -> Vec<&Holding> {
        self.left_of(mark).into_iter().filter(|holding| holding.part == part).collect()
    }

    /// eksctl crashes when the EKS cluster is absent, and passes over a node group that it has once failed to delete.
    pub fn suit_eksctl(&self, mark: &str) -> bool {
        !self.part(Part::Cluster, mark).is_empty()
            && self.part(Part::OtherStack, mark).iter().all(|stack| stack.status != "DELETE_FAILED")
    }
}

pub async fn describe(name: &str, aws: &Aws<'_>, deadline: &Deadline) -> Result<Option<Value>> {
    let answer = aws.find(&["eks", "describe-cluster", &format!("--name={name}")], deadline).await?;
    Ok(answer.map(|answer| answer["cluster"].clone()))
}

async fn cluster(name: &str, aws: &Aws<'_>, deadline: &Deadline) -> Result<Option<Holding>> {
    Ok(describe(name, aws, deadline).await?.map(|cluster| Holding {
        what: format!("EKS cluster {name} ({})", text(&cluster["status"])),
        part: Part::Cluster,
        id: text(&cluster["arn"]).into(),
        status: text(&cluster["status"]).into(),
        tags: Tags::read(&cluster["tags"]),
    }))
}

/// eksctl's stacks, each with its cluster's name. A cluster's main stack comes before its others.
async fn stacks(aws: &Aws<'_>, deadline: &Deadline) -> Result<Vec<(String, Holding)>> {
    let stacks = aws.list(&["cloudformation", "describe-stacks"], "Stacks", deadline).await?;
    let read = |stack: &Value| {
        let (name, status, tags) = (text(&stack["StackName"]), text(&stack["StackStatus"]), Tags::read(&stack["Tags"]));
        let cluster = tags.get(EKSCTL_CLUSTER).filter(|_| status != "DELETE_COMPLETE")?.to_owned();
        let part = if name == format!("eksctl-{cluster}-cluster") { Part::MainStack } else { Part::OtherStack };
        let (what, id) = (format!("stack {name} ({status})"), text(&stack["StackId"]).into());
        Some((cluster, Holding { what, part, id, status: status.into(), tags }))
    };
    Ok(stacks.iter().filter_map(read).sorted_by_key(|(_, stack)| stack.part).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holding(part: Part, status: &str, tags: Value) -> Holding {
        Holding { what: String::new(), part, id: String::new(), status: status.into(), tags: Tags::read(&tags) }
    }

    #[test]
    fn a_stack_of_ours_does_not_make_another_s_cluster_ours() {
        let view = |holdings: &Holdings, mark| {
            (holdings.belong_to(mark), holdings.left_of(mark).iter().map(|holding| holding.part).collect_vec())
        };
        let stack = holding(Part::MainStack, "", json!([{"Key": "shakedown.dev/mark", "Value": "m"}]));
        let clash = Holdings(vec![holding(Part::Cluster, "", json!({})), stack]);
        assert_eq!((view(&clash, "m"), clash.suit_eksctl("m")), ((false, vec![Part::MainStack]), false));

        let cluster = holding(Part::Cluster, "", json!({"shakedown.dev/mark": "m"}));
        let ours = Holdings(vec![cluster, holding(Part::OtherStack, "", json!([]))]);
        assert_eq!(view(&ours, "m"), (true, vec![Part::Cluster, Part::OtherStack]));
        assert_eq!(view(&ours, "other"), (false, vec![]));
    }

    #[rstest::rstest]
    #[case(&[(Part::Cluster, "ACTIVE"), (Part::MainStack, "DELETE_FAILED"), (Part::OtherStack, "CREATE_FAILED")], true)]
    #[case(&[(Part::Cluster, "ACTIVE"), (Part::OtherStack, "DELETE_FAILED")], false)]
    #[case(&[(Part::MainStack, "ROLLBACK_COMPLETE")], false)]
    fn eksctl_is_given_only_what_it_can_delete(#[case] parts: &[(Part, &str)], #[case] suits: bool) {
        let ours = parts.iter().map(|(part, status)| holding(*part, status, json!({"shakedown.dev/mark": "m"})));
        assert_eq!(Holdings(ours.collect()).suit_eksctl("m"), suits);
    }
}
