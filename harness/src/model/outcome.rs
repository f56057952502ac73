//! The results of the checks that follow the gate.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Verdict;

/// How the lanes' end states compare.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Parity {
    /// The sides that were compared. With fewer than two, nothing is proven.
    pub compared: Vec<String>,
    /// How many objects were compared.
    pub objects: usize,
    /// What differs. Any entry fails the run.
    pub differences: Vec<Difference>,
    /// The rules that set differences aside.
    pub set_aside: Vec<SetAside>,
    /// What differs by design, such as a hook that only one deployer runs.
    pub notes: Vec<String>,
}

/// One field that is not the same on every side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// `Kind/name`.
    pub object: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The field as a jq path; `.` when the whole object is absent on a side.
    pub path: String,
    /// The value on each side; null where it is absent.
    pub values: BTreeMap<String, Value>,
}

/// A rule that sets differences aside, and how often it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    /// The rule's name.
    pub rule: String,
    /// Why such a difference means nothing.
    pub reason: String,
    /// How many fields it set aside.
    pub hits: usize,
}

/// How a lane's observed timeline fits the components' `needs`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Order {
    /// Components that were applied too early. They fail the run unless it is unordered.
    pub violations: Vec<OrderViolation>,
    /// The chain of components that set the install's length, first to last.
    pub critical_path: Vec<String>,
}

/// A component that was applied before one of its needs was ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OrderViolation {
    /// The component that came too early.
    pub component: String,
    /// What it should have waited for.
    pub need: String,
    /// Both times, in a sentence.
    pub message: String,
}

/// What one of the config's `steps` showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepResult {
    /// The step's name.
    pub name: String,
    /// Its answer.
    pub verdict: Verdict,
    /// What was measured, or what went wrong.
    pub message: String,
    /// How long it took.
    pub seconds: f64,
    /// What simulated nodes left unproven.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_proven: Option<String>,
}

/// Something that teardown could not remove.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    /// What is left, and why.
    pub what: String,
    /// A command that removes it.
    pub remove_with: String,
}

/// How the API server answered a steady probe during part of a drill.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Availability {
    /// The part of the drill, such as a node's name.
    pub during: String,
    /// How many requests were sent.
    pub requests: usize,
    /// How many of them failed.
    pub failed: usize,
    /// The median latency.
    pub median_ms: f64,
    /// The 99th percentile of latency.
    pub p99_ms: f64,
    /// The longest time with no good answer.
    pub longest_outage_ms: f64,
}
