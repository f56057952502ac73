//! The `cluster` section. Settings for another type than the chosen one are ignored, so one file serves every type.

mod eks;
mod pool;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::simulate::Simulate;
use super::{Faults, Span};
use crate::model::ClusterType;
pub use eks::{Eks, EksPool, RESERVATION_FORM, TAG_PREFIX, is_reservation};
pub use pool::NodePool;

/// The most nodes that one cluster may have.
const MAX_NODES: u64 = 5000;

/// Where the stack is installed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Cluster {
    /// The type of cluster. `--cluster` overrides it.
    #[serde(rename = "type")]
    pub kind: ClusterType,
    /// For `local` and `kind`: 1, or 3 for a highly available control plane.
    pub control_planes: Option<u8>,
    /// The node pools of `local`, `kind` and `eks`. The default is one small system pool.
    pub nodes: Vec<NodePool>,
    /// Faults to inject on simulated nodes.
    pub simulate: Simulate,
    /// For `existing`: the kubeconfig file. The default is `$KUBECONFIG`, or `~/.kube/config`.
    pub kubeconfig: Option<String>,
    /// For `existing`: the context to use. It is required, since the current context is never used.
    pub context: Option<String>,
    /// For `command`: makes the cluster `$SHAKEDOWN_CLUSTER`, and writes its kubeconfig to `$KUBECONFIG`.
    pub up: Vec<String>,
    /// For `command`: deletes the cluster `$SHAKEDOWN_CLUSTER`, however far `up` got.
    pub down: Vec<String>,
    /// For `command`: exits 0 while the cluster exists and 1 once it is gone. Without it, the API server is asked.
    pub exists: Vec<String>,
    /// For `eks`, `existing` and `command`: renews credentials. The default is `$SHAKEDOWN_REFRESH`.
    pub refresh: Vec<String>,
    /// How often `refresh` runs. The default is 10m.
    pub refresh_every: Option<Span>,
    /// When `cluster sweep` may delete a cluster that nobody is using. The default is 24h if it is kept, else 6h.
    pub expires_after: Option<Span>,
    /// Settings for `kind`.
    #[serde(rename = "kind")]
    pub on_kind: Kind,
    /// Settings for `eks`.
    pub eks: Eks,
}

/// Settings for `kind`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Kind {
    /// A kind config of your own. If it lists nodes, they are the real ones.
    pub config: Option<String>,
    /// The node image. The default is kind's own.
    pub image: Option<String>,
    /// Whether the real nodes have GPUs, so that no pool is simulated.
    pub real_gpus: bool,
}

impl Kind {
    /// Whether the pool's nodes are kind's own, and not simulated.
    pub fn is_real(&self, pool: &NodePool) -> bool {
        pool.profile.is_none() || self.real_gpus
    }
}

impl Cluster {
    pub fn validate(&self) -> Faults {
        let mut faults = within("simulate", self.simulate.validate());
        faults.extend(within("simulate", self.simulate.validate_nodes(&self.pools())));
        for (index, pool) in self.nodes.iter().enumerate() {
            let mut own = pool.validate();
            if self.nodes[..index].iter().any(|earlier| earlier.name == pool.name) {
                own.push(("name".into(), format!("two pools are named `{}`", pool.name)));
            }
            match self.kind {
                ClusterType::Eks => own.extend(pool.validate_for_eks()),
                ClusterType::Kind if self.on_kind.is_real(pool) => own.extend(pool.validate_for_kubelet()),
                _ => {}
            }
            faults.extend(within(&format!("nodes.{index}"), own));
        }
        let mut refuse = |path: &str, message: &str| faults.push((path.into(), message.into()));
        let nodes: u64 = self.pools().iter().map(|pool| u64::from(pool.count)).sum();
        if !(1..=MAX_NODES).contains(&nodes) {
            refuse("nodes", &format!("the pools have {nodes} nodes in all; a cluster has 1 to {MAX_NODES}"));
        }
        if !matches!(self.control_planes, None | Some(1 | 3)) {
            refuse("controlPlanes", "`controlPlanes` is 1, or 3 for a highly available cluster");
        }
        if self.refresh_every.is_some_and(|every| every < Span::seconds(1)) {
            refuse("refreshEvery", "`refreshEvery` must be at least 1s");
        }
        match self.kind {
            ClusterType::Existing if self.context.as_deref().is_none_or(|name| name.trim().is_empty()) => refuse(
                "context",
                "an `existing` cluster needs its context named, since the current one is never used; \
                 add `context: NAME` under `cluster`",
            ),
            ClusterType::Command => {
                for (key, words) in [("up", &self.up), ("down", &self.down)] {
                    if words.first().is_none_or(String::is_empty) {
                        refuse(key, &format!("a `command` cluster needs `{key}`, such as `{key}: [./{key}.sh]`"));
                    }
                }
            }
            ClusterType::Eks => faults.extend(within("eks", self.eks.validate())),
            _ => {}
        }
        faults
    }

    /// The pools, or the default ones.
    pub fn pools(&self) -> Vec<NodePool> {
        if self.nodes.is_empty() {
            vec![NodePool { name: "system".into(), count: 2, ..Default::default() }]
        } else {
            self.nodes.clone()
        }
    }

    /// The default budgets for making and for deleting such a cluster.
    pub fn default_budgets(&self) -> (Span, Span) {
        let (create, delete) = match self.kind {
            ClusterType::Local => (3, 1),
            ClusterType::Kind => (15, 5),
            ClusterType::Eks => (60, 60),
            ClusterType::Existing => (10, 3),
            ClusterType::Command => (60, 30),
        };
        (Span::minutes(create), Span::minutes(delete))
    }

    /// How long the cluster is safe from `cluster sweep`.
    pub fn lifetime(&self, kept: bool) -> Span {
        self.expires_after.unwrap_or(Span::minutes(if kept { 24 * 60 } else { 6 * 60 }))
    }

    pub fn refresh_interval(&self) -> Span {
        self.refresh_every.unwrap_or(Span::minutes(10))
    }
}

fn within(section: &str, faults: Faults) -> Faults {
    let place = |path: String| if path.is_empty() { section.to_owned() } else { format!("{section}.{path}") };
    faults.into_iter().map(|(path, message)| (place(path), message)).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn read(text: &str) -> Cluster {
        crate::yaml::parse(text, "cluster.yaml".as_ref()).unwrap()
    }

    #[rstest]
    #[case("{type: existing, kubeconfig: k}", "context", "needs its context named")]
    #[case("{type: existing, context: ' '}", "context", "needs its context named")]
    #[case("{type: command, up: [x]}", "down", "needs `down`")]
    #[case("{controlPlanes: 2}", "controlPlanes", "1, or 3")]
    #[case("{nodes: [{name: a, count: 1}, {name: a, count: 1}]}", "nodes.1.name", "two pools")]
    #[case("{nodes: [{name: GPU, count: 1}]}", "nodes.0.name", "lower-case")]
    #[case("{nodes: [{name: a, count: 4294967295}, {name: b, count: 1}]}", "nodes", "1 to 5000")]
    #[case("{nodes: [{name: a, count: 1, profile: h10}]}", "nodes.0.profile", "did you mean `h100`?")]
    #[case("{nodes: [{name: a, count: 1, taints: ['a=b']}]}", "nodes.0.taints.0", "key=value:Effect")]
    #[case("{nodes: [{name: a, count: 1, taints: ['a:NoSchedul']}]}", "nodes.0.taints.0", "`NoSchedule`?")]
    #[case("{nodes: [{name: a, count: 1, labels: {a: 'b,c'}}]}", "nodes.0.labels.a", "not a valid label")]
    #[case("{type: eks, nodes: [{name: a, count: 1, eks: {reservation: x}}]}", "nodes.0.eks.reservation", "cr-")]
    #[case(
        "{type: kind, nodes: [{name: a, labels: {k8s.io/a: b, node.kubernetes.io/a: b}}]}",
        "nodes.0.labels.k8s.io/a",
        "kubelet"
    )]
    #[case(
        "{type: eks, nodes: [{name: a, labels: {a.kubernetes.io/b: c}}]}",
        "nodes.0.labels.a.kubernetes.io/b",
        "kubelet"
    )]
    #[case("{type: eks, nodes: [{name: a, labels: {a: ''}}]}", "nodes.0.labels.a", "empty value")]
    #[case(
        "{type: eks, nodes: [{name: a, eks: {ami: ami-1, amiFamily: Ubuntu2404}}]}",
        "nodes.0.eks.ami",
        "Ubuntu2404"
    )]
    #[case("{type: eks, nodes: [{name: a, profile: gb200}]}", "nodes.0.eks", "set `eks.ami`")]
    #[case("{type: eks, eks: {zones: [us-east-1a]}}", "eks.zones", "two zones")]
    #[case("{type: eks, eks: {tags: {shakedown.dev/expires: never}}}", "eks.tags", "reserved")]
    #[case("{type: eks, eks: {merge: {metadata: {name: prod}}}}", "eks.merge", "`metadata`")]
    fn a_fault_is_named_with_its_place(#[case] text: &str, #[case] path: &str, #[case] message: &str) {
        let faults = read(text).validate();
        assert!(matches!(&faults[..], [(at, said)] if at == path && said.contains(message)), "{faults:?}");
    }

    #[test]
    fn one_section_serves_every_type_and_survives_json() {
        let mut cluster = read(
            "{context: c, up: [u], down: [d], kind: {realGpus: true}, eks: {region: us-east-1, version: 1.30},
              nodes: [{name: gpu, count: 2, profile: h100, taints: ['a/b:NoExecute'], eks: {volumeSize: 9}}]}",
        );
        for kind in <ClusterType as clap::ValueEnum>::value_variants() {
            cluster.kind = *kind;
            assert_eq!(cluster.validate(), []);
        }
        let again: Cluster = serde_json::from_value(serde_json::to_value(&cluster).unwrap()).unwrap();
        assert_eq!((again.eks.version.as_deref(), again.on_kind.real_gpus), (Some("1.30"), true));
    }
}
