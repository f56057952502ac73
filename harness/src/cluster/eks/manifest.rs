//! eksctl's ClusterConfig.

use serde_json::{Value, json};

use super::holdings::Tags;
use crate::cluster::POOL_LABEL;
use crate::config::cluster::{Eks, NodePool};
use crate::sim::profile;

const VERSION: &str = "1.34";
const SYSTEM_INSTANCE: &str = "m6i.2xlarge";

/// The pools, with all that only AWS could tell us.
pub struct Layout {
    pub region: String,
    /// Empty when eksctl may choose.
    pub zones: Vec<String>,
    pub pools: Vec<Placed>,
}

pub struct Placed {
    pub pool: NodePool,
    pub zone: Option<String>,
    /// Whether its reservation is a capacity block.
    pub is_block: bool,
}

pub fn instance_type(pool: &NodePool) -> String {
    let of_profile = pool.profile.as_deref().and_then(profile::find).map(|profile| profile.instance_type);
    pool.eks.instance_type.as_deref().or(of_profile).unwrap_or(SYSTEM_INSTANCE).into()
}

pub fn has_efa(pool: &NodePool) -> bool {
    pool.eks.efa.unwrap_or(pool.profile.is_some())
}

pub fn cluster_config(name: &str, settings: &Eks, layout: &Layout, tags: &Tags) -> Value {
    let version = settings.version.as_deref().unwrap_or(VERSION);
    let mut config = json!({
        "apiVersion": "eksctl.io/v1alpha5",
        "kind": "ClusterConfig",
        "metadata": {"name": name, "region": layout.region, "version": version, "tags": tags.0},
        "managedNodeGroups": layout.pools.iter().map(|placed| node_group(placed, tags)).collect::<Vec<_>>(),
    });
    // eksctl refuses zones beside the subnets of a VPC that is already there.
    let has_subnets = settings.merge.get("vpc").is_some_and(|vpc| vpc.get("subnets").is_some());
    if !layout.zones.is_empty() && !has_subnets {
        config["availabilityZones"] = json!(layout.zones);
    }
    if !settings.addons.is_empty() {
        config["addons"] = settings.addons.iter().map(|name| json!({"name": name})).collect();
        // So that eksctl gives each add-on the IAM role that it needs.
        config["iam"] = json!({"withOIDC": true});
    }
    for (key, value) in &settings.merge {
        config[key] = value.clone();
    }
    config
}

fn node_group(Placed { pool, zone, is_block }: &Placed, tags: &Tags) -> Value {
    let reservation = pool.eks.reservation.as_ref();
    let mut group = json!({
        "name": pool.name,
        "instanceType": instance_type(pool),
        "amiFamily": pool.eks.ami_family.as_deref().unwrap_or("AmazonLinux2023"),
        "ami": pool.eks.ami,
        "minSize": pool.count,
        "maxSize": pool.count,
        "desiredCapacity": pool.count,
        "volumeSize": pool.eks.volume_size.unwrap_or(if pool.profile.is_some() { 500 } else { 80 }),
        // An instance with several interfaces gets no public address.
        "privateNetworking": true,
        "efaEnabled": has_efa(pool),
        "availabilityZones": zone.as_ref().map(|zone| [zone]),
        "labels": pool.labels,
        "taints": pool.all_taints(),
        "tags": tags.0,
        "capacityReservation": reservation.map(|id| json!({"capacityReservationTarget": {"capacityReservationID": id}})),
        "instanceMarketOptions": is_block.then(|| json!({"marketType": "capacity-block"})),
    });
    group["labels"][POOL_LABEL] = json!(pool.name);
    if let Some(fields) = group.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    group
}
