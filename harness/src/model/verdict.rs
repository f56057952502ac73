//! Answers, and the findings that support them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ObjectId;

/// What a rule says of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Ready, on positive and current evidence.
    Pass,
    /// May still become ready unaided.
    Pending,
    /// The harness could not tell.
    Error,
    /// Cannot become ready without a change.
    Fail,
}

/// The answer for a wait, a lane or a run. When several are combined, the greatest stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Everything that was expected is ready.
    Pass,
    /// Something was still pending when time ran out.
    Pending,
    /// The harness could not tell.
    Error,
    /// Something cannot become ready without a change.
    Fail,
    /// A signal ended the work.
    Interrupted,
}

impl Verdict {
    /// The process's exit code. An interrupted command takes its code from the signal instead.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Pending => 3,
            Self::Error => 4,
            Self::Interrupted => 130,
        }
    }
}

impl From<State> for Verdict {
    fn from(state: State) -> Self {
        match state {
            State::Pass => Self::Pass,
            State::Pending => Self::Pending,
            State::Error => Self::Error,
            State::Fail => Self::Fail,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Whose fault a finding is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blame {
    /// The charts, values or manifests under test.
    #[default]
    Stack,
    /// The cluster, its nodes, a registry, a credential or a program.
    Environment,
}

/// One thing that is not ready, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// `Kind/name`.
    pub object: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// How bad it is.
    pub state: State,
    /// A short, stable word for the cause. Grace periods are set by it.
    pub reason: String,
    /// The cause in a sentence.
    pub message: String,
    /// Whose fault it is.
    #[serde(default)]
    pub blame: Blame,
    /// The value that the rule wants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<String>,
    /// The value that it saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<String>,
    /// The component that declares the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub component: Option<String>,
    /// The objects, as `Kind/name`, that merely wait on this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<String>,
    /// Recent events and log lines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
}

impl Finding {
    /// A finding about an object.
    pub fn new(id: &ObjectId, state: State, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { namespace: id.namespace.clone(), ..Self::about(id.to_string(), state, reason, message) }
    }

    /// A finding about something that is no Kubernetes object, such as `Check/tuned` or `Phase/push`.
    pub fn about(
        subject: impl Into<String>,
        state: State,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            object: subject.into(),
            namespace: String::new(),
            state,
            reason: reason.into(),
            message: message.into(),
            blame: Blame::Stack,
            wanted: None,
            observed: None,
            component: None,
            blocks: Vec::new(),
            evidence: Vec::new(),
        }
    }

    /// Adds the value that was wanted and the one that was seen.
    pub fn values(self, wanted: impl ToString, observed: impl ToString) -> Self {
        Self { wanted: Some(wanted.to_string()), observed: Some(observed.to_string()), ..self }
    }

    /// Puts the fault outside the stack.
    pub fn blame_environment(self) -> Self {
        Self { blame: Blame::Environment, ..self }
    }
}

/// A verdict and its grounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Judgement {
    /// The answer.
    pub verdict: Verdict,
    /// What is not ready, the root cause first.
    pub findings: Vec<Finding>,
    /// How many objects were judged.
    #[serde(default)]
    pub judged: usize,
    /// The objects that pass only by existing, since they report no state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_judged: Vec<String>,
    /// Each use of a lenient arm of the `tolerant` policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lenient: Vec<String>,
    /// The cause of each restart of the hold window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<String>,
}

impl Judgement {
    /// The judgement that follows from these findings: the worst of their states.
    pub fn of(findings: Vec<Finding>) -> Self {
        Self {
            verdict: findings.iter().map(|finding| finding.state).max().unwrap_or(State::Pass).into(),
            findings,
            judged: 0,
            not_judged: Vec::new(),
            lenient: Vec::new(),
            restarts: Vec::new(),
        }
    }

    /// Whether the verdict is a pass.
    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Pass
    }
}
