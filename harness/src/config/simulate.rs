//! `cluster.simulate`: faults to inject on simulated nodes, and what to assume of operators that cannot run there.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::NodePool;
use super::{Faults, Span};
use crate::error::did_you_mean;
use crate::sim::profile;

/// What simulated nodes do beyond running every pod at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Simulate {
    /// Nodes that reboot after they look ready, as under node tuning.
    pub reboot: Vec<Reboot>,
    /// Nodes that join after the others.
    pub late_join: Vec<LateJoin>,
    /// Nodes that offer fewer GPUs than their profile has.
    pub missing_gpu: Vec<MissingGpu>,
    /// Nodes whose GPU driver is slow to load.
    pub slow_driver: Vec<SlowDriver>,
    /// Containers whose image will not pull.
    pub image_pull: Vec<PodFault>,
    /// Long-running containers that crash as soon as they start.
    pub crash_loop: Vec<PodFault>,
    /// Containers of Jobs and other run-once pods that exit with an error.
    pub failing_job: Vec<PodFault>,
    /// Secrets and ConfigMaps, as `namespace/name`, that an operator would make. Pods do not wait for them.
    pub assume_present: Vec<String>,
    /// The status that an operator would give to each object of a custom resource.
    pub statuses: Vec<Status>,
}

/// Nodes that reboot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reboot {
    /// A pool, or one node such as `gpu-1`.
    pub nodes: String,
    /// How long after the node offers its GPUs, counted anew on each boot. A node with none counts from its first ready pod.
    #[serde(default)]
    pub after: Span,
    /// How long the node stays NotReady.
    #[serde(default = "default_downtime")]
    pub down: Span,
    /// How many times it reboots.
    #[serde(default = "one")]
    pub times: u32,
}

/// Nodes that join late.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LateJoin {
    /// A pool, or one node such as `gpu-2`.
    pub nodes: String,
    /// How long after another node offers GPUs. With no other GPU node, counted from the cluster's first pod.
    pub after: Span,
}

/// Nodes that lack GPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MissingGpu {
    /// A pool, or one node such as `gpu-2`.
    pub nodes: String,
    /// How many GPUs each of them lacks.
    #[serde(default = "one")]
    pub count: u32,
}

/// Nodes with a slow driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SlowDriver {
    /// A pool, or one node such as `gpu-2`.
    pub nodes: String,
    /// How long the driver and the GPU plugins stay unready, from when the first of them reaches the node, on each boot.
    pub takes: Span,
}

/// The containers that a fault hits: those that match all the keys given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PodFault {
    /// Text that the container's image contains.
    pub image: Option<String>,
    /// Text that the pod's name starts with, such as the name of its Deployment or Job.
    pub pod: Option<String>,
    /// A pool, or one node such as `gpu-2`.
    pub nodes: Option<String>,
    /// How long the fault lasts once it has first hit. The default is for ever.
    #[serde(rename = "for")]
    pub lasts: Option<Span>,
}

/// A stand-in for one operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {
    /// The CRD's name, such as `nodewrights.nodewright.nvidia.com`.
    pub resource: String,
    /// Text that the operator's image contains. The status is written only while such a pod is ready.
    pub operator: String,
    /// The fields to set under `status`.
    pub status: serde_json::Map<String, serde_json::Value>,
}

fn one() -> u32 {
    1
}

fn default_downtime() -> Span {
    Span::seconds(3)
}

/// Whether a `nodes` key names this node or its pool.
pub fn selects(nodes: &str, pool: &str, node: &str) -> bool {
    nodes == pool || nodes == node
}

impl Simulate {
    /// Each list of pod faults, under its key.
    pub fn pod_faults(&self) -> [(&'static str, &[PodFault]); 3] {
        [("imagePull", &self.image_pull), ("crashLoop", &self.crash_loop), ("failingJob", &self.failing_job)]
    }

    /// The faults that show without the pools.
    pub fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        let zero = "must be at least 1";
        faults.extend(each("reboot", &self.reboot, ".times", |fault| (fault.times == 0).then(|| zero.into())));
        faults.extend(each("missingGpu", &self.missing_gpu, ".count", |fault| (fault.count == 0).then(|| zero.into())));
        for (list, entries) in self.pod_faults() {
            faults.extend(each(list, entries, "", |fault| {
                let is_aimed = [&fault.image, &fault.pod].into_iter().flatten().any(|text| !text.is_empty());
                (!is_aimed).then(|| "say which containers with `image` or `pod`".into())
            }));
        }
        faults.extend(each("assumePresent", &self.assume_present, "", |name| {
            let is_whole = name.split_once('/').is_some_and(|(left, right)| !left.is_empty() && !right.is_empty());
            (!is_whole).then(|| format!("write `{name}` as namespace/name"))
        }));
        faults.extend(each("statuses", &self.statuses, ".resource", |Status { resource, .. }| {
            (resource.matches('.').count() < 2)
                .then(|| format!("`{resource}` is not a CRD's name; write it as plural.group"))
        }));
        faults.extend(each("statuses", &self.statuses, ".operator", |status| {
            status.operator.is_empty().then(|| "must not be empty".into())
        }));
        faults
    }

    /// The entries that name no node of these pools, or no GPU.
    pub fn validate_nodes(&self, pools: &[NodePool]) -> Faults {
        let mut faults = each("reboot", &self.reboot, ".nodes", |fault| pool_of(&fault.nodes, pools).err());
        faults.extend(each("lateJoin", &self.late_join, ".nodes", |fault| pool_of(&fault.nodes, pools).err()));
        faults.extend(each("slowDriver", &self.slow_driver, ".nodes", |fault| gpus_of(&fault.nodes, pools).err()));
        faults.extend(each("missingGpu", &self.missing_gpu, ".nodes", |fault| gpus_of(&fault.nodes, pools).err()));
        faults.extend(each("missingGpu", &self.missing_gpu, ".count", |fault| {
            let gpus = gpus_of(&fault.nodes, pools).ok().filter(|gpus| fault.count > *gpus)?;
            Some(format!("these nodes have only {gpus} GPUs"))
        }));
        for (list, entries) in self.pod_faults() {
            faults.extend(each(list, entries, ".nodes", |fault| pool_of(fault.nodes.as_ref()?, pools).err()));
        }
        faults
    }
}

fn each<T>(list: &str, entries: &[T], key: &str, problem: impl Fn(&T) -> Option<String>) -> Faults {
    entries
        .iter()
        .enumerate()
        .filter_map(|(index, entry)| Some((format!("{list}.{index}{key}"), problem(entry)?)))
        .collect()
}

fn pool_of<'a>(nodes: &str, pools: &'a [NodePool]) -> Result<&'a NodePool, String> {
    let has_node = |pool: &&NodePool| {
        let number = nodes.strip_prefix(&pool.name).and_then(|rest| rest.strip_prefix('-'));
        number
            .is_some_and(|text| text.parse().is_ok_and(|n: u32| n.to_string() == text && (1..=pool.count).contains(&n)))
    };
    pools.iter().find(|pool| pool.name == nodes).or_else(|| pools.iter().find(has_node)).ok_or_else(|| {
        let fix = did_you_mean(nodes, pools.iter().map(|pool| pool.name.as_str()));
        format!("there is no pool or node `{nodes}` (nodes are named <pool>-1 to <pool>-<count>); {fix}")
    })
}

fn gpus_of(nodes: &str, pools: &[NodePool]) -> Result<u32, String> {
    let pool = pool_of(nodes, pools)?;
    let profile = pool.profile.as_deref().and_then(profile::find);
    profile.map(|profile| profile.gpus).ok_or_else(|| format!("pool `{}` has no GPU profile", pool.name))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    #[rstest]
    #[case(json!({"reboot": [{"nodes": "gpu-2"}], "slowDriver": [{"nodes": "gpu", "takes": "1s"}]}), &[])]
    #[case(json!({"reboot": [{"nodes": "gpu-3", "times": 0}]}), &["reboot.0.times", "reboot.0.nodes"])]
    #[case(json!({"lateJoin": [{"nodes": "gpu-01", "after": "1s"}]}), &["lateJoin.0.nodes"])]
    #[case(json!({"missingGpu": [{"nodes": "system"}, {"nodes": "gpu", "count": 9}]}), &["missingGpu.0.nodes", "missingGpu.1.count"])]
    #[case(json!({"crashLoop": [{"nodes": "gpu"}], "assumePresent": ["tls"]}), &["crashLoop.0", "assumePresent.0"])]
    fn a_fault_that_could_hit_nothing_is_refused(#[case] section: Value, #[case] paths: &[&str]) {
        let pools = json!([{"name": "system", "count": 1}, {"name": "gpu", "count": 2, "profile": "h100"}]);
        let pools: Vec<NodePool> = serde_json::from_value(pools).unwrap();
        let section: Simulate = serde_json::from_value(section).unwrap();
        let faults = [section.validate(), section.validate_nodes(&pools)].concat();
        assert_eq!(faults.iter().map(|(path, _)| path).collect::<Vec<_>>(), paths);
    }
}
