//! The console's text and every report, computed from the event log.

mod cases;
pub mod escape;
mod fold;
pub mod github;
pub mod markdown;
mod merge;
mod page;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod wording;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{Availability, Finding, LaneInfo, Leftover, Order, Parity, Phase, StepResult, Verdict};
pub use escape::inert;
pub use merge::{Comparison, Matrix};
pub use text::{judgement_text, paint, parity_text, summary, table};
pub use wording::{count, duration, list};

/// Everything that a run's log says. It is `report.json`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub format_version: u32,
    pub verdict: Verdict,
    pub exit_code: u8,
    /// Whether the log has its last event. A run that was killed, or is still going, has not.
    pub finished: bool,
    /// The phase after which `--until` stopped the run.
    pub paused: Option<Phase>,
    pub name: String,
    pub id: String,
    pub command: String,
    pub version: String,
    pub environment: Option<String>,
    pub unordered: bool,
    pub started: Timestamp,
    pub seconds: f64,
    pub worst_case_seconds: u64,
    pub lanes: Vec<Lane>,
    pub parity: Parity,
    /// What belongs to no one lane.
    pub shared: Track,
    /// Only in a report that merges several runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<Matrix>,
}

/// One deployer on one cluster.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lane {
    #[serde(flatten)]
    pub info: LaneInfo,
    pub verdict: Verdict,
    /// Whether it was planned and never started.
    pub untouched: bool,
    pub start: f64,
    pub seconds: f64,
    #[serde(flatten)]
    pub track: Track,
}

/// What happened in one lane, or outside all of them. Times are seconds since the run started.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Track {
    /// The root cause comes first.
    pub findings: Vec<Finding>,
    pub simulated: Vec<String>,
    pub phases: Vec<PhaseTime>,
    pub changed_settings: Vec<String>,
    pub lenient: Vec<String>,
    pub judged: usize,
    pub not_judged: Vec<String>,
    pub restarts: Vec<Setback>,
    pub components: Vec<Component>,
    pub order: Option<Order>,
    pub steps: Vec<StepResult>,
    pub availability: Vec<Availability>,
    pub leftovers: Vec<Leftover>,
    pub notes: Vec<String>,
    pub bundle: Option<Pushed>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PhaseTime {
    pub name: Phase,
    pub seconds: f64,
    pub start: f64,
    /// None when the log ends inside the phase.
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Component {
    pub name: String,
    pub needs: Vec<String>,
    pub applied: Option<f64>,
    pub ready: Option<f64>,
    pub retries: Vec<Setback>,
}

/// A retry of a component, or a restart of the hold window.
#[derive(Clone, Debug, Serialize)]
pub struct Setback {
    pub at: f64,
    pub cause: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pushed {
    pub reference: String,
    pub digest: String,
}

impl Lane {
    /// Its verdict, or that it has none because it never started.
    pub fn status(&self) -> String {
        if self.untouched { "untouched".into() } else { self.verdict.to_string() }
    }
}

impl Report {
    /// The reports that a run folder holds: each one's file name and text.
    pub fn files(&self) -> [(&'static str, String); 5] {
        [
            ("report.json", crate::files::to_json(self)),
            ("junit.xml", cases::junit(self)),
            ("ctrf.json", cases::ctrf(self)),
            ("summary.md", markdown::summary(self)),
            ("report.html", page::html(self)),
        ]
    }

    /// Each track with its lane's name; the shared one has none.
    fn tracks(&self) -> impl Iterator<Item = (Option<&str>, &Track)> {
        let lanes = self.lanes.iter().map(|lane| (Some(lane.info.name.as_str()), &lane.track));
        std::iter::once((None, &self.shared)).chain(lanes)
    }
}
