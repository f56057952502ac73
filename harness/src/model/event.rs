//! The event log's entries. The console and every report are computed from them.

use serde::{Deserialize, Serialize};

use super::{Availability, ClusterType, Deployer, Judgement, Leftover, Order, Parity, Phase, StepResult, Verdict};

/// The version of a run folder's files.
pub const FORMAT_VERSION: u32 = 1;

/// One line of `events.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// When it happened.
    pub time: jiff::Timestamp,
    /// Seconds since the run started.
    pub seconds: f64,
    /// The lane that it belongs to; none for the run as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lane: Option<String>,
    /// What happened.
    #[serde(flatten)]
    pub what: Happened,
}

/// What an event records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Happened {
    /// The first event of a log.
    RunStarted(RunInfo),
    /// The stack was read. A resumed run must find the same one.
    StackRead { fingerprint: String },
    /// A lane begins. One that never does was left untouched.
    LaneStarted,
    /// A phase begins. A lane's `cluster` may overlap its `bundle` and `push`.
    PhaseStarted { phase: Phase },
    /// A phase ends.
    PhaseFinished { phase: Phase, verdict: Verdict },
    /// What is being waited on now. It replaces the lane's last such message.
    Progress { message: String },
    /// Something that the user should know, and that changes no verdict.
    Note { message: String },
    /// Something was simulated, with what that leaves unproven.
    Simulated { message: String },
    /// The harness changed one of a deployer's settings from its default.
    SettingChanged { message: String },
    /// The bundle is in the registry.
    Pushed { reference: String, digest: String },
    /// What a component is made of, and what it needs.
    ComponentPlanned(ComponentInfo),
    /// The first of a component's objects was created.
    ComponentApplied { component: String },
    /// All of a component's objects are ready for the first time.
    ComponentReady { component: String },
    /// The deployer had to try a component again.
    ComponentRetried { component: String, reason: String },
    /// Everything is ready, and must stay so for this long.
    HoldStarted { hold_seconds: f64 },
    /// The hold window was broken.
    HoldRestarted { cause: String },
    /// A wait ended.
    Judged { phase: Phase, judgement: Judgement },
    /// The install order was checked.
    OrderChecked(Order),
    /// One of the config's steps, or of a drill's, ended.
    StepFinished { step: StepResult },
    /// A drill measured the API server.
    AvailabilityMeasured(Availability),
    /// Teardown left something behind.
    LeftBehind(Leftover),
    /// A lane has its verdict.
    LaneFinished { judgement: Judgement },
    /// The lanes were compared.
    ParityChecked(Parity),
    /// The run stopped after this phase, as `--until` asked, and can be resumed. It has not passed yet.
    RunPaused { after: Phase },
    /// The last event of a finished run.
    RunFinished { verdict: Verdict, exit_code: u8 },
    /// An event that a later release writes.
    #[serde(other)]
    Unknown,
}

impl Happened {
    /// The texts in which a cluster or a deployer may have been quoted. Nothing is decided by them.
    pub fn quotations(&mut self) -> Vec<&mut String> {
        match self {
            Self::Progress { message: text }
            | Self::ComponentRetried { reason: text, .. }
            | Self::HoldRestarted { cause: text }
            | Self::StepFinished { step: StepResult { message: text, .. } } => vec![text],
            Self::Judged { judgement, .. } | Self::LaneFinished { judgement } => {
                let findings = judgement.findings.iter_mut();
                let texts = findings.flat_map(|finding| finding.evidence.iter_mut().chain([&mut finding.message]));
                texts.chain(&mut judgement.restarts).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// What a run is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunInfo {
    /// The [`FORMAT_VERSION`] that wrote it.
    pub format_version: u32,
    /// The release of Shakedown that wrote it.
    pub version: String,
    /// `run`, `fleet rollout` or `drill control-plane`.
    pub command: String,
    /// The run's id.
    pub id: String,
    /// The config's name.
    pub name: String,
    /// The chosen environment.
    pub environment: Option<String>,
    /// The planned lanes.
    pub lanes: Vec<LaneInfo>,
    /// Whether `needs` was ignored on purpose.
    pub unordered: bool,
    /// The longest that the run can take.
    pub worst_case_seconds: u64,
}

/// One deployer on one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaneInfo {
    /// The name of its folder, and of its events: the deployer's, or in a fleet the cluster's.
    pub name: String,
    /// What installs the stack.
    pub deployer: Deployer,
    /// Where.
    pub cluster: ClusterType,
    /// Whether the deployer's controllers are emulated.
    #[serde(default)]
    pub emulated: bool,
    /// Its stage in a fleet rollout, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<usize>,
}

/// A component of a lane's bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentInfo {
    /// Its name.
    pub component: String,
    /// The components that must be ready before it.
    pub needs: Vec<String>,
}
