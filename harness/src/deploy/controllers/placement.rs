//! Where controllers may run: on real nodes and, if there is a choice, not on the GPU nodes that a stack reboots.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::model::{Object, kinds};
use crate::sim::SIMULATED_LABEL;

const GPU: &str = "nvidia.com/gpu";

pub struct Placement {
    pub tolerations: Vec<Value>,
}

impl Placement {
    pub async fn find(what: &str, api: &Api, deadline: &Deadline) -> Result<Self> {
        let nodes = api.list(&kinds::NODE, None, &format!("!{SIMULATED_LABEL}"), deadline).await?;
        if nodes.is_empty() {
            return Err(Error::environment(format!("the cluster has no {what}, and no real node to install it on")));
        }
        Ok(Self::among(&nodes))
    }

    /// The match expressions of a node affinity.
    pub fn real_nodes() -> Value {
        json!([{"key": SIMULATED_LABEL, "operator": "DoesNotExist"}])
    }

    /// Tolerates the taints of the best class of node: system nodes, then GPU nodes, then the control plane.
    fn among(nodes: &[Object]) -> Self {
        let best = nodes.iter().min_set_by_key(|node| {
            let has_gpus = taint_keys(node).contains(GPU) || node.at("status.capacity").key(GPU).exists();
            (taint_keys(node).contains("node-role.kubernetes.io/control-plane"), has_gpus)
        });
        let tolerations = best
            .iter()
            .flat_map(|node| node.at("spec.taints").items())
            // These report a node's health, which no controller should ignore.
            .filter(|taint| !taint.key("key").text().starts_with("node.kubernetes.io/"))
            .map(|taint| ["key", "value", "effect"].map(|field| taint.key(field).text()))
            .unique()
            .map(|[key, value, effect]| json!({"key": key, "operator": "Equal", "value": value, "effect": effect}));
        Self { tolerations: tolerations.collect() }
    }
}

fn taint_keys(node: &Object) -> impl Iterator<Item = &str> {
    node.at("spec.taints").items().map(|taint| taint.key("key").text())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tolerated(nodes: &[&[&str]]) -> Vec<Value> {
        let node = |keys: &&[&str]| {
            let taints: Vec<_> = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
            let node =
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "spec": {"taints": taints}});
            Object::from_json(node).unwrap()
        };
        let nodes: Vec<_> = nodes.iter().map(node).collect();
        Placement::among(&nodes).tolerations.iter().map(|toleration| toleration["key"].clone()).collect()
    }

    #[test]
    fn gpu_taints_are_tolerated_only_when_there_is_no_system_node() {
        let control_plane: &[&str] = &["node-role.kubernetes.io/control-plane"];
        let system: &[&str] = &["dedicated", "node.kubernetes.io/not-ready"];
        assert_eq!(tolerated(&[control_plane, system, system, &[GPU, "tuning"]]), ["dedicated"]);
        assert_eq!(tolerated(&[control_plane, &[GPU]]), [GPU]);
    }
}
