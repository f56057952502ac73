//! Node pools, as every type of cluster reads them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EksPool;
use crate::config::Faults;
use crate::config::component::is_dns_label;
use crate::error::did_you_mean;
use crate::sim::profile::PROFILES;

/// What every pool with a profile carries.
const GPU_TAINT: &str = "nvidia.com/gpu=present:NoSchedule";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
/// The labels in Kubernetes' own domains that a kubelet may set, beside those under its two prefixes.
const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];
const LABEL_NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";

static LABEL_KEY: LazyLock<Regex> = LazyLock::new(|| whole(&format!("([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{LABEL_NAME}")));
static LABEL_VALUE: LazyLock<Regex> = LazyLock::new(|| whole(&format!("({LABEL_NAME})?")));

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^{pattern}$")).expect("the pattern is a constant")
}

/// Nodes that are alike.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodePool {
    /// The pool's name, which its nodes' names begin with.
    pub name: String,
    /// How many nodes it has.
    #[serde(default = "one")]
    pub count: u32,
    /// The GPU hardware: `h100` or `gb200`. A pool without a profile has no GPUs.
    #[serde(default)]
    pub profile: Option<String>,
    /// Labels for its nodes.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Taints for its nodes, each as `key=value:Effect`, beside the profile's own.
    #[serde(default)]
    pub taints: Vec<String>,
    /// What the pool is made of on `eks`.
    #[serde(default)]
    pub eks: EksPool,
}

fn one() -> u32 {
    1
}

impl NodePool {
    /// The pool's own taints, without the profile's.
    pub fn parsed_taints(&self) -> Vec<Taint> {
        self.taints.iter().filter_map(|taint| taint.parse().ok()).collect()
    }

    /// The profile's taints and the pool's own, which replace any with the same key and effect.
    pub fn all_taints(&self) -> Vec<Taint> {
        let profile = self.profile.as_ref().and(GPU_TAINT.parse().ok());
        let taints = self.parsed_taints().into_iter().chain(profile);
        taints.unique_by(|taint| (taint.key.clone(), taint.effect.clone())).collect()
    }

    pub(super) fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        if !is_dns_label(&self.name, 40) {
            let message =
                format!("`{}` cannot name a pool; use up to 40 lower-case letters, digits and dashes", self.name);
            faults.push(("name".into(), message));
        }
        let profiles: Vec<_> = PROFILES.iter().map(|profile| profile.name).collect();
        if let Some(profile) = self.profile.as_deref().filter(|profile| !profiles.contains(profile)) {
            faults
                .push(("profile".into(), format!("unknown profile `{profile}`; {}", did_you_mean(profile, profiles))));
        }
        for (key, value) in self.labels.iter().filter(|(key, value)| !is_label(key, value)) {
            faults.push((format!("labels.{key}"), format!("`{key}={value}` is not a valid label")));
        }
        for (index, taint) in self.taints.iter().enumerate() {
            faults.extend(taint.parse::<Taint>().err().map(|message| (format!("taints.{index}"), message)));
        }
        faults
    }

    /// A real node does not start with a label that only the control plane may set.
    pub(super) fn validate_for_kubelet(&self) -> Faults {
        let fault = |key| {
            let message = format!("a kubelet may not give itself `{key}`; use a prefix such as node.kubernetes.io/");
            (format!("labels.{key}"), message)
        };
        self.labels.keys().filter(|key| is_reserved(key)).map(fault).collect()
    }
}

fn is_reserved(key: &str) -> bool {
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    let is_under = |domain: &str| prefix == domain || prefix.ends_with(&format!(".{domain}"));
    (is_under("kubernetes.io") || is_under("k8s.io"))
        && !(is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io") || KUBELET_LABELS.contains(&key))
}

fn is_label(key: &str, value: &str) -> bool {
    LABEL_KEY.is_match(key) && LABEL_VALUE.is_match(value)
}

/// A node taint. It serialises as Kubernetes' own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not a taint; write key=value:Effect, such as dedicated=gpu:NoSchedule");
        let (pair, effect) = text.rsplit_once(':').ok_or_else(malformed)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if !is_label(key, value) {
            return Err(malformed());
        }
        if !EFFECTS.contains(&effect) {
            return Err(format!("unknown taint effect `{effect}`; {}", did_you_mean(effect, EFFECTS)));
        }
        Ok(Self { key: key.into(), value: value.into(), effect: effect.into() })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}
