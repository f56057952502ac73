use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Cluster {
    #[serde(rename = "type")]
    pub kind: crate::model::ClusterType,
    /// 3 makes `local` highly available.
    pub control_planes: Option<u8>,
    /// Empty means the default: one small system pool.
    pub nodes: Vec<NodePool>,
    /// Faults to inject on simulated nodes.
    pub simulate: super::simulate::Simulate,
    pub kubeconfig: Option<String>,
    pub context: Option<String>,
}

impl Cluster {
    pub fn validate(&self) -> Faults {
        Vec::new()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct NodePool {
    pub name: String,
    pub count: u32,
    /// `h100` or `gb200`.
    pub profile: Option<String>,
    pub labels: std::collections::BTreeMap<String, String>,
    /// Each as `key=value:Effect`, beside the profile's own.
    pub taints: Vec<String>,
}

impl Cluster {
    /// The pools, or the default ones.
    pub fn pools(&self) -> Vec<NodePool> {
        if self.nodes.is_empty() {
            vec![NodePool { name: "system".into(), count: 2, ..Default::default() }]
        } else {
            self.nodes.clone()
        }
    }

    /// The default budgets for making and for deleting such a cluster.
    pub fn default_budgets(&self) -> (super::Span, super::Span) {
        (super::Span::minutes(3), super::Span::minutes(1))
    }
}
