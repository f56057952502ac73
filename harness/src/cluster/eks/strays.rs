//! What a cluster's workloads made in AWS, which no stack holds.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::aws::{Aws, text};
use super::holdings::{Holdings, Tags};
use crate::cluster::record::Record;
use crate::config::cluster::TAG_PREFIX;
use crate::deadline::{Attempt, Deadline};
use crate::error::Result;

/// How long a cluster's controllers may go on making things once its deletion has begun.
const AFTERLIFE: Duration = Duration::from_secs(30 * 60);
/// The limit of `describe-tags`.
const TAGS_AT_ONCE: usize = 20;

/// How one of the two APIs for load balancers names things.
struct Balancers {
    service: &'static str,
    list: &'static str,
    id: &'static str,
    id_beside_tags: &'static str,
    tags_flag: &'static str,
    delete_flag: &'static str,
}

const CLASSIC: Balancers = Balancers {
    service: "elb",
    list: "LoadBalancerDescriptions",
    id: "LoadBalancerName",
    id_beside_tags: "LoadBalancerName",
    tags_flag: "--load-balancer-names",
    delete_flag: "--load-balancer-name",
};

const CURRENT: Balancers = Balancers {
    service: "elbv2",
    list: "LoadBalancers",
    id: "LoadBalancerArn",
    id_beside_tags: "ResourceArn",
    tags_flag: "--resource-arns",
    delete_flag: "--load-balancer-arn",
};

/// Something that is billed until it is deleted.
pub struct Stray {
    noun: &'static str,
    id: String,
    /// The words that go before its id to delete it.
    deletion: [&'static str; 3],
}

impl Stray {
    pub async fn delete(&self, aws: &Aws<'_>, deadline: &Deadline) -> Result<()> {
        let [service, operation, flag] = self.deletion;
        aws.call(&[service, operation, flag, &self.id], deadline).await.map(drop)
    }
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.noun, self.id)
    }
}

/// Tags give only a cluster's name, which others may have had before it and may take after it.
struct Owner<'a> {
    name: &'a str,
    life: RangeInclusive<Timestamp>,
}

impl<'a> Owner<'a> {
    /// `None` if the cluster was never found, or its name is another's by now.
    fn of(record: &'a Record, holdings: &Holdings) -> Option<Self> {
        let last_seen = record.last_seen.filter(|_| holdings.0.is_empty() || holdings.belong_to(&record.mark))?;
        Some(Self { name: &record.id, life: record.created..=last_seen + AFTERLIFE })
    }

    fn lived_at(&self, time: &Value) -> bool {
        text(time).parse::<Timestamp>().is_ok_and(|time| self.life.contains(&time))
    }

    /// By the cloud provider's tag, or the AWS Load Balancer Controller's.
    fn is_named_in(&self, tags: &Tags) -> bool {
        tags.get(&format!("kubernetes.io/cluster/{}", self.name)) == Some("owned")
            || tags.get("elbv2.k8s.aws/cluster") == Some(self.name)
    }

    async fn balancers(&self, api: &Balancers, aws: &Aws<'_>, deadline: &Deadline) -> Result<Vec<Stray>> {
        let all = aws.list(&[api.service, "describe-load-balancers"], api.list, deadline).await?;
        let ids = all.iter().filter(|it| self.lived_at(&it["CreatedTime"])).map(|it| text(&it[api.id])).collect_vec();
        let mut found = Vec::new();
        for ids in ids.chunks(TAGS_AT_ONCE) {
            let describe = [&[api.service, "describe-tags", api.tags_flag], ids].concat();
            let described = aws.list(&describe, "TagDescriptions", deadline).await?;
            found.extend(described.iter().filter(|it| self.is_named_in(&Tags::read(&it["Tags"]))).map(|it| Stray {
                noun: "load balancer",
                id: text(&it[api.id_beside_tags]).into(),
                deletion: [api.service, "delete-load-balancer", api.delete_flag],
            }));
        }
        Ok(found)
    }

    async fn volumes(&self, aws: &Aws<'_>, deadline: &Deadline) -> Result<Vec<Stray>> {
        let owned = format!("Name=tag:kubernetes.io/cluster/{},Values=owned", self.name);
        let describe = ["ec2", "describe-volumes", "--filters", &owned, "Name=status,Values=available"];
        let volumes = aws.list(&describe, "Volumes", deadline).await?;
        let stray = |volume: &Value| Stray {
            noun: "volume",
            id: text(&volume["VolumeId"]).into(),
            deletion: ["ec2", "delete-volume", "--volume-id"],
        };
        Ok(volumes.iter().filter(|volume| self.lived_at(&volume["CreateTime"])).map(stray).collect())
    }
}

/// The cluster's load balancers, and the disks of its volume claims that no machine holds.
pub async fn find(record: &Record, holdings: &Holdings, aws: &Aws<'_>, deadline: &Deadline) -> Result<Vec<Stray>> {
    let Some(owner) = Owner::of(record, holdings) else { return Ok(Vec::new()) };
    let (classic, current, volumes) = tokio::try_join!(
        owner.balancers(&CLASSIC, aws, deadline),
        owner.balancers(&CURRENT, aws, deadline),
        owner.volumes(aws, deadline)
    )?;
    Ok([classic, current, volumes].into_iter().flatten().collect())
}

/// Something in a VPC that no stack holds, and that keeps one from being deleted.
pub struct Obstacle {
    describe: &'static str,
    filter: &'static str,
    list: &'static str,
    id: &'static str,
    deletion: [&'static str; 2],
}

pub const LOOSE_INTERFACES: Obstacle = Obstacle {
    describe: "describe-network-interfaces",
    filter: "Name=status,Values=available",
    list: "NetworkInterfaces",
    id: "NetworkInterfaceId",
    deletion: ["delete-network-interface", "--network-interface-id"],
};

pub const KUBERNETES_GROUPS: Obstacle = Obstacle {
    describe: "describe-security-groups",
    filter: "Name=group-name,Values=k8s-*,eks-cluster-sg-*",
    list: "SecurityGroups",
    id: "GroupId",
    deletion: ["delete-security-group", "--group-id"],
};

/// Deletes these in the VPC that has our mark.
pub async fn clear_vpc(obstacles: &[Obstacle], mark: &str, aws: &Aws<'_>, deadline: &Deadline) -> Result<()> {
    let marked = format!("Name=tag:{TAG_PREFIX}mark,Values={mark}");
    for vpc in aws.list(&["ec2", "describe-vpcs", "--filters", &marked], "Vpcs", deadline).await? {
        let within = format!("Name=vpc-id,Values={}", text(&vpc["VpcId"]));
        // A deleted load balancer holds on to its group for a while, and one group may refer to another.
        deadline.retry("waiting for them to be let go", || clear_once(obstacles, &within, aws, deadline)).await?;
    }
    Ok(())
}

async fn clear_once(obstacles: &[Obstacle], within: &str, aws: &Aws<'_>, deadline: &Deadline) -> Result<(), Attempt> {
    let mut outcome = Ok(());
    for Obstacle { describe, filter, list, id, deletion: [delete, flag] } in obstacles {
        for found in aws.list(&["ec2", describe, "--filters", within, filter], list, deadline).await? {
            outcome = outcome.and(aws.call(&["ec2", delete, flag, text(&found[id])], deadline).await.map(drop));
        }
    }
    outcome.map_err(Attempt::again)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::holdings::{Holding, Part};
    use super::*;

    #[test]
    fn a_name_is_ours_only_while_our_cluster_had_it() {
        let mut record = Record::new("uat", "stack", Default::default(), "/".as_ref(), false);
        assert!(Owner::of(&record, &Holdings::default()).is_none());

        (record.created, record.last_seen) =
            ("2026-01-01T10:00:00Z".parse().unwrap(), "2026-01-01T12:00:00Z".parse().ok());
        let owner = Owner::of(&record, &Holdings::default()).unwrap();
        let times =
            ["09:59", "10:01", "12:10", "13:00"].map(|time| json!(format!("2026-01-01T{time}:00.120000+00:00")));
        assert_eq!(times.map(|time| owner.lived_at(&time)), [false, true, true, false]);
        let tags = [
            json!({"kubernetes.io/cluster/uat": "owned"}),
            json!({"elbv2.k8s.aws/cluster": "uat"}),
            json!({"kubernetes.io/cluster/uat": "shared", "elbv2.k8s.aws/cluster": "uat-2"}),
        ];
        assert_eq!(tags.map(|tags| owner.is_named_in(&Tags::read(&tags))), [true, true, false]);

        let (what, id, status, tags) = Default::default();
        assert!(Owner::of(&record, &Holdings(vec![Holding { what, part: Part::Cluster, id, status, tags }])).is_none());
    }
}
