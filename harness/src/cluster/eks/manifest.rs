//! eksctl's ClusterConfig.

use itertools::Itertools;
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
        // eksctl warns that it will turn this on by default, and then drop the networking add-ons.
        "autoModeConfig": {"enabled": false},
        "managedNodeGroups": layout.pools.iter().map(|placed| node_group(placed, tags)).collect::<Vec<_>>(),
    });
    // eksctl refuses zones beside the subnets of a VPC that is already there.
    let has_subnets = settings.merge.get("vpc").is_some_and(|vpc| vpc.get("subnets").is_some());
    if !layout.zones.is_empty() && !has_subnets {
        config["availabilityZones"] = json!(layout.zones);
    }
    let addons = addons(settings, layout);
    if !addons.is_empty() {
        config["addons"] = addons.into();
    }
    if !settings.addons.is_empty() {
        // So that eksctl gives each add-on the IAM role that it needs.
        config["iam"] = json!({"withOIDC": true});
    }
    for (key, value) in &settings.merge {
        match (&mut config[key], value) {
            (Value::Object(ours), Value::Object(theirs)) => ours.extend(theirs.clone()),
            (ours, _) => *ours = value.clone(),
        }
    }
    config
}

/// The add-ons that were asked for, and eksctl's default ones if they would find no node.
fn addons(settings: &Eks, layout: &Layout) -> Vec<Value> {
    let tolerations = tolerations(layout);
    let has_defaults = settings.merge.get("addonsConfig").is_none_or(|config| config["disableDefaultAddons"] != true);
    let has_metrics = !["cn-", "us-gov-", "us-iso", "eu-iso"].iter().any(|start| layout.region.starts_with(start));
    let defaults = std::iter::once("coredns").chain(has_metrics.then_some("metrics-server"));
    let defaults = defaults.filter(|_| has_defaults && !tolerations.is_empty());
    let addon = |name: &str| {
        let values = match name {
            _ if tolerations.is_empty() => return json!({"name": name}),
            "coredns" | "metrics-server" => json!({"tolerations": tolerations}),
            "aws-ebs-csi-driver" => json!({"controller": {"tolerations": tolerations}}),
            _ => return json!({"name": name}),
        };
        json!({"name": name, "configurationValues": values.to_string()})
    };
    settings.addons.iter().map(String::as_str).chain(defaults).unique().map(addon).collect()
}

/// What a pod needs in order to run on the system pools, or with none on the others. Empty if some pool takes any pod.
fn tolerations(layout: &Layout) -> Vec<Value> {
    let pools = || layout.pools.iter().map(|placed| &placed.pool);
    if pools().any(|pool| pool.all_taints().iter().all(|taint| taint.effect == "PreferNoSchedule")) {
        return Vec::new();
    }
    let has_system = pools().any(|pool| pool.profile.is_none());
    let taints = pools().filter(|pool| pool.profile.is_none() || !has_system).flat_map(NodePool::all_taints);
    taints.map(|taint| taint.key).unique().map(|key| json!({"key": key, "operator": "Exists"})).collect()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::cluster::Cluster;

    fn config(region: &str, section: &str) -> Value {
        let spec: Cluster = crate::yaml::parse(section, "cluster.yaml".as_ref()).unwrap();
        let pools = spec.pools().into_iter().map(|pool| Placed { pool, zone: None, is_block: false }).collect();
        cluster_config("uat", &spec.eks, &Layout { region: region.into(), zones: Vec::new(), pools }, &Tags::default())
    }

    #[test]
    fn dns_has_a_node_to_run_on_when_every_pool_is_tainted() {
        assert_eq!(config("us-east-1", "nodes: [{name: system}, {name: gpu, profile: h100}]").get("addons"), None);

        let tainted = "nodes: [{name: system, taints: ['dedicated=system:NoSchedule']}, {name: gpu, profile: h100}]";
        let values = |key| json!({"tolerations": [{"key": key, "operator": "Exists"}]});
        let addon = |name, values: Value| json!({"name": name, "configurationValues": values.to_string()});
        let expected = [
            addon("aws-ebs-csi-driver", json!({"controller": values("dedicated")})),
            addon("coredns", values("dedicated")),
            addon("metrics-server", values("dedicated")),
        ];
        let with_disks = format!("{tainted}\neks: {{addons: [aws-ebs-csi-driver]}}");
        assert_eq!(config("us-east-1", &with_disks)["addons"], json!(expected));
        let only_gpus = config("us-gov-west-1", "nodes: [{name: gpu, profile: h100}]");
        assert_eq!(only_gpus["addons"], json!([addon("coredns", values("nvidia.com/gpu"))]));
    }

    #[test]
    fn merged_keys_add_to_ours() {
        let config = config("us-east-1", "eks: {addons: [aws-ebs-csi-driver], merge: {iam: {serviceRoleARN: r}}}");
        assert_eq!(config["iam"], json!({"withOIDC": true, "serviceRoleARN": "r"}));
        assert_eq!(config["autoModeConfig"], json!({"enabled": false}));
    }
}
