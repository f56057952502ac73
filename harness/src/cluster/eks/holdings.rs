//! What an AWS region holds under a cluster's name, and whose it is.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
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
    pub tags: Tags,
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
    pub fn left_of(&self, mark: &str) -> Vec<&str> {
        let is_ours = |holding: &&Holding| self.belong_to(mark) || holding.tags.ours("mark") == Some(mark);
        self.0.iter().filter(is_ours).map(|holding| holding.what.as_str()).collect()
    }
}

pub async fn describe(name: &str, aws: &Aws<'_>, deadline: &Deadline) -> Result<Option<Value>> {
    let answer = aws.find(&["eks", "describe-cluster", &format!("--name={name}")], deadline).await?;
    Ok(answer.map(|answer| answer["cluster"].clone()))
}

async fn cluster(name: &str, aws: &Aws<'_>, deadline: &Deadline) -> Result<Option<Holding>> {
    Ok(describe(name, aws, deadline).await?.map(|cluster| Holding {
        what: format!("EKS cluster {name} ({})", text(&cluster["status"])),
        tags: Tags::read(&cluster["tags"]),
    }))
}

/// eksctl's stacks, each with its cluster's name. A cluster's main stack comes before its others.
async fn stacks(aws: &Aws<'_>, deadline: &Deadline) -> Result<Vec<(String, Holding)>> {
    let mut stacks = aws.list(&["cloudformation", "describe-stacks"], "Stacks", deadline).await?;
    stacks.retain(|stack| stack["StackStatus"] != "DELETE_COMPLETE");
    stacks.sort_by_key(|stack| !text(&stack["StackName"]).ends_with("-cluster"));
    let read = |stack: &Value| {
        let tags = Tags::read(&stack["Tags"]);
        let what = format!("stack {} ({})", text(&stack["StackName"]), text(&stack["StackStatus"]));
        Some((tags.get(EKSCTL_CLUSTER)?.to_owned(), Holding { what, tags }))
    };
    Ok(stacks.iter().filter_map(read).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stack_of_ours_does_not_make_another_s_cluster_ours() {
        let holding = |what: &str, tags| Holding { what: what.into(), tags: Tags::read(&tags) };
        let stack = holding("stack", json!([{"Key": "shakedown.dev/mark", "Value": "m"}]));
        let clash = Holdings(vec![holding("cluster", json!({})), stack.clone()]);
        assert_eq!((clash.belong_to("m"), clash.left_of("m")), (false, vec!["stack"]));

        let ours = Holdings(vec![holding("cluster", json!({"shakedown.dev/mark": "m"})), holding("added", json!([]))]);
        assert_eq!((ours.belong_to("m"), ours.left_of("m")), (true, vec!["cluster", "added"]));
        assert_eq!((ours.belong_to("other"), ours.left_of("other")), (false, vec![]));
    }
}
