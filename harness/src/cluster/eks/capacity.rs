//! Where the nodes will come from, settled before anything is made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::aws::{Aws, items, text};
use super::holdings::Tags;
use super::manifest::{Layout, Placed, has_efa, instance_type};
use crate::config::cluster::{Cluster, NodePool, RESERVATION_FORM, is_reservation};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};

const RESERVATION_VARIABLE: &str = "SHAKEDOWN_RESERVATION";
/// EC2 takes a block's instances back 30 minutes before it ends, and making the cluster takes about as long.
const BLOCK_MARGIN: Duration = Duration::from_secs(3600);
/// EKS refuses a control plane in these zones.
const BARRED_ZONE_IDS: [&str; 3] = ["use1-az3", "usw1-az2", "cac1-az3"];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reservation {
    instance_type: String,
    availability_zone: String,
    state: String,
    total_instance_count: u32,
    available_instance_count: u32,
    reservation_type: Option<String>,
    end_date: Option<Timestamp>,
}

impl Reservation {
    fn is_block(&self) -> bool {
        self.reservation_type.as_deref() == Some("capacity-block")
    }

    /// Why these pools cannot use it, however empty it is.
    fn misfit(&self, pools: &[&NodePool], now: Timestamp) -> Option<String> {
        let Self { instance_type: held, availability_zone: zone, state, .. } = self;
        if state != "active" {
            return Some(format!("is {state}, not active"));
        }
        if let Some(end) = self.end_date.filter(|end| self.is_block() && *end < now + BLOCK_MARGIN) {
            return Some(format!("ends at {end}, too soon to make a cluster and use it"));
        }
        pools.iter().find_map(|pool| {
            let (name, wanted) = (&pool.name, instance_type(pool));
            if wanted != *held {
                return Some(format!("holds {held}, but pool `{name}` needs {wanted}"));
            }
            let other = pool.eks.zone.as_ref().filter(|own| *own != zone)?;
            Some(format!("is in {zone}, but pool `{name}` is in {other}"))
        })
    }
}

/// The pools that have nodes, with the reservation from the environment if there is one.
pub fn pools(spec: &Cluster) -> Result<Vec<NodePool>> {
    let chosen = std::env::var(RESERVATION_VARIABLE).ok().filter(|id| !id.is_empty());
    if let Some(id) = chosen.as_ref().filter(|id| !is_reservation(id)) {
        return Err(Error::input(format!("{RESERVATION_VARIABLE} is `{id}`; {RESERVATION_FORM}")));
    }
    let mut pools = spec.pools();
    pools.retain(|pool| pool.count > 0);
    for pool in &mut pools {
        let own = pool.eks.reservation.take().filter(|id| !id.is_empty());
        pool.eks.reservation = chosen.clone().filter(|_| pool.profile.is_some()).or(own);
    }
    Ok(pools)
}

/// Fails unless each reservation has room for its pools.
pub async fn lay_out(spec: &Cluster, pools: &[NodePool], aws: &Aws<'_>, deadline: &Deadline) -> Result<Layout> {
    let mut reservations = BTreeMap::new();
    for (id, users) in pools.iter().filter_map(|pool| Some((pool.eks.reservation.as_ref()?, pool))).into_group_map() {
        reservations.insert(id, reservation(id, &users, aws, deadline).await?);
    }
    let mut placed = Vec::new();
    for pool in pools {
        let reservation = pool.eks.reservation.as_ref().and_then(|id| reservations.get(id));
        let mut zone = reservation.map(|held| held.availability_zone.clone()).or_else(|| pool.eks.zone.clone());
        if zone.is_none() && has_efa(pool) {
            zone = Some(offering_zone(&instance_type(pool), &spec.eks.zones, aws, deadline).await?);
        }
        placed.push(Placed { pool: pool.clone(), zone, is_block: reservation.is_some_and(Reservation::is_block) });
    }
    let needed = placed.iter().filter_map(|placed| placed.zone.clone());
    let mut zones: BTreeSet<_> = spec.eks.zones.iter().cloned().chain(needed).collect();
    if zones.len() == 1 {
        let spare = usable_zones(aws, deadline).await?.into_iter().find(|zone| !zones.contains(zone));
        zones.extend(spare);
    }
    Ok(Layout { region: aws.region.clone(), zones: zones.into_iter().collect(), pools: placed })
}

async fn reservation(id: &str, pools: &[&NodePool], aws: &Aws<'_>, deadline: &Deadline) -> Result<Reservation> {
    let refuse = |why: String| Error::environment(format!("capacity reservation {id} {why}"));
    let describe = ["ec2", "describe-capacity-reservations", "--capacity-reservation-ids", id];
    let found = aws.list(&describe, "CapacityReservations", deadline).await?.pop();
    let found = found.ok_or_else(|| refuse(format!("is not in {}", aws.region)))?;
    let held: Reservation = serde_json::from_value(found).or_cannot(format_args!("read capacity reservation {id}"))?;
    if let Some(why) = held.misfit(pools, Timestamp::now()) {
        return Err(refuse(why));
    }
    let (free, total) = (held.available_instance_count, held.total_instance_count);
    let needed: u32 = pools.iter().map(|pool| pool.count).sum();
    if free >= needed {
        return Ok(held);
    }
    let filter = format!("Name=capacity-reservation-id,Values={id}");
    let describe =
        ["ec2", "describe-instances", "--filters", &filter, "Name=instance-state-name,Values=pending,running"];
    let held_by = match aws.list(&describe, "Reservations", deadline).await {
        Ok(launches) => holders(&launches),
        Err(error) => format!("; its holders cannot be listed: {error}"),
    };
    Err(refuse(format!("has {free} of {total} instances free, and the pools need {needed}{held_by}")))
}

fn holders(launches: &[Value]) -> String {
    let holder = |instance: &Value| {
        let tags = Tags::read(&instance["Tags"]);
        let Some(cluster) = tags.get("eks:cluster-name") else {
            return format!("instance {}", text(&instance["InstanceId"]));
        };
        match (tags.ours("owner"), tags.ours("expires")) {
            (Some(owner), Some(expires)) => format!("cluster {cluster} (owner {owner}, expires {expires})"),
            _ => format!("cluster {cluster}"),
        }
    };
    let counts = launches.iter().flat_map(|launch| items(&launch["Instances"])).map(holder).counts();
    counts.iter().sorted().map(|(holder, count)| format!("; {holder} holds {count}")).join("")
}

/// EFA keeps a pool in one zone, and few zones have GPU instances.
async fn offering_zone(instance_type: &str, allowed: &[String], aws: &Aws<'_>, deadline: &Deadline) -> Result<String> {
    let filter = format!("Name=instance-type,Values={instance_type}");
    let describe =
        ["ec2", "describe-instance-type-offerings", "--location-type=availability-zone", "--filters", &filter];
    let offerings = aws.list(&describe, "InstanceTypeOfferings", deadline).await?;
    let allowed = if allowed.is_empty() { usable_zones(aws, deadline).await? } else { allowed.to_vec() };
    let zone = allowed.iter().find(|zone| offerings.iter().any(|offering| offering["Location"] == **zone));
    zone.cloned()
        .ok_or_else(|| Error::environment(format!("none of the zones {} offers {instance_type}", allowed.join(", "))))
}

async fn usable_zones(aws: &Aws<'_>, deadline: &Deadline) -> Result<Vec<String>> {
    let describe = ["ec2", "describe-availability-zones", "--filters", "Name=zone-type,Values=availability-zone"];
    let zones = aws.list(&describe, "AvailabilityZones", deadline).await?;
    let usable =
        zones.iter().filter(|zone| zone["State"] == "available" && !BARRED_ZONE_IDS.contains(&text(&zone["ZoneId"])));
    Ok(usable.map(|zone| text(&zone["ZoneName"]).to_owned()).sorted().collect())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("State", "active", None)]
    #[case("State", "scheduled", Some("is scheduled, not active"))]
    #[case("InstanceType", "p4d.24xlarge", Some("holds p4d.24xlarge, but pool `gpu` needs p5.48xlarge"))]
    #[case("AvailabilityZone", "us-east-1b", Some("is in us-east-1b, but pool `gpu` is in us-east-1a"))]
    #[case(
        "EndDate",
        "1970-01-01T00:45:00+00:00",
        Some("ends at 1970-01-01T00:45:00Z, too soon to make a cluster and use it")
    )]
    fn a_reservation_must_fit_its_pool(#[case] key: &str, #[case] value: &str, #[case] misfit: Option<&str>) {
        let pool =
            serde_json::from_value(json!({"name": "gpu", "profile": "h100", "eks": {"zone": "us-east-1a"}})).unwrap();
        let mut held = json!({
            "InstanceType": "p5.48xlarge", "AvailabilityZone": "us-east-1a", "State": "active",
            "TotalInstanceCount": 2, "AvailableInstanceCount": 2, "ReservationType": "capacity-block",
        });
        held[key] = json!(value);
        let held: Reservation = serde_json::from_value(held).unwrap();
        assert_eq!(held.misfit(&[&pool], Timestamp::UNIX_EPOCH).as_deref(), misfit);
    }
}
