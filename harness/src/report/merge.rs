//! Several runs as one report, whose lanes are the cells of a matrix.

use itertools::Itertools;
use serde::Serialize;

use super::wording::{self, count, duration};
use super::{Lane, Report, Track};
use crate::model::{Deployer, Finding, Parity, State, Verdict};

/// Which lane ran which config, where, and through which deployer.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Matrix {
    pub cells: Vec<Cell>,
    /// What each comparison of end states showed.
    pub comparisons: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    /// The config, its environment and the type of cluster.
    pub row: String,
    pub deployer: Deployer,
    pub run: String,
    /// The name of its entry in `lanes`.
    pub lane: String,
    pub status: String,
    pub seconds: f64,
}

/// End states that were compared across runs.
pub struct Comparison {
    /// What the runs have in common.
    pub of: String,
    pub parity: Parity,
}

impl Matrix {
    pub(super) fn deployers(&self) -> Vec<Deployer> {
        self.cells.iter().map(|cell| cell.deployer).sorted().dedup().collect()
    }

    /// Each row's name, and its cell for each of [`Self::deployers`].
    pub(super) fn rows(&self) -> Vec<(&str, Vec<Option<&Cell>>)> {
        let deployers = self.deployers();
        let cells = |row: &str| deployers.iter().map(|deployer| self.cell(row, *deployer)).collect();
        self.cells.iter().map(|cell| cell.row.as_str()).unique().map(|row| (row, cells(row))).collect()
    }

    fn cell(&self, row: &str, deployer: Deployer) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.row == row && cell.deployer == deployer)
    }

    pub(super) fn table(&self) -> Vec<Vec<String>> {
        let header = ["config".into()].into_iter().chain(self.deployers().iter().map(Deployer::to_string)).collect();
        let text =
            |cell: Option<&Cell>| cell.map_or("-".into(), |it| format!("{} {}", it.status, duration(it.seconds)));
        let rows = self
            .rows()
            .into_iter()
            .map(|(row, cells)| [row.into()].into_iter().chain(cells.into_iter().map(text)).collect());
        std::iter::once(header).chain(rows).collect()
    }
}

impl Report {
    /// What a lane has in common with those of other runs that should end up the same.
    pub fn row_of(&self, lane: &Lane) -> String {
        let is_fleet = lane.info.name != lane.info.deployer.name();
        format!("{} on {}", self.title(), if is_fleet { &lane.info.name } else { lane.info.cluster.name() })
    }

    /// One report of many runs, with the worst of their verdicts. `gaps` are the cells that gave no run.
    pub fn merge(runs: &[Report], across: &[Comparison], gaps: Vec<Finding>) -> Self {
        let (mut matrix, mut lanes, mut parity) = (Matrix::default(), Vec::new(), Parity::default());
        let mut verdict = gaps.iter().map(|gap| gap.state.into()).fold(Verdict::Pass, Verdict::max);
        let mut shared = Track { findings: gaps, ..Default::default() };
        for run in runs {
            verdict = verdict.max(run.verdict);
            for lane in &run.lanes {
                let (first, deployer) = (run.row_of(lane), lane.info.deployer);
                let mut rows = (1..).map(|n: usize| if n == 1 { first.clone() } else { format!("{first}, run {n}") });
                let row = rows.find(|row| matrix.cell(row, deployer).is_none()).unwrap_or_default();
                let mut lane = lane.clone();
                lane.info.name = format!("{row} / {deployer}");
                let (name, status, seconds) = (lane.info.name.clone(), lane.status(), lane.seconds);
                matrix.cells.push(Cell { row, deployer, run: run.id.clone(), lane: name, status, seconds });
                lanes.push(lane);
            }
            shared.findings.extend(run.own_findings());
            shared.leftovers.extend(run.shared.leftovers.iter().cloned());
        }

        let within = runs.iter().filter(|run| !run.comparisons().is_empty()).map(|run| (run.title(), &run.parity));
        let within = within.filter(|(_, it)| it.compared.len() > 1 || !it.differences.is_empty());
        for (title, compared) in within.chain(across.iter().map(|it| (it.of.clone(), &it.parity))) {
            matrix.comparisons.push(format!("{title}: {}", wording::parity(compared)));
            parity.objects += compared.objects;
            parity.compared.extend(compared.compared.iter().map(|side| format!("{title} / {side}")));
            parity.notes.extend(compared.notes.iter().map(|note| format!("{title}: {note}")));
            parity.differences.extend(compared.differences.iter().cloned().map(|mut difference| {
                let values = difference.values.into_iter();
                difference.values = values.map(|(side, value)| (format!("{title} / {side}"), value)).collect();
                difference
            }));
            for rule in &compared.set_aside {
                match parity.set_aside.iter_mut().find(|known| known.rule == rule.rule) {
                    Some(known) => known.hits += rule.hits,
                    None => parity.set_aside.push(rule.clone()),
                }
            }
        }
        if !parity.differences.is_empty() {
            verdict = verdict.max(Verdict::Fail);
        }

        // As in a single run, what was left behind outranks every verdict.
        let leak = runs.iter().find(|run| run.tracks().any(|(_, track)| !track.leftovers.is_empty()));
        let decisive = leak.or_else(|| runs.iter().find(|run| run.verdict == verdict));
        Self {
            verdict,
            exit_code: decisive.map_or(verdict.exit_code(), |run| run.exit_code),
            finished: runs.iter().all(|run| run.finished || run.paused.is_some()),
            name: count(runs.len(), "run"),
            id: runs.iter().map(|run| &run.id).unique().join(", "),
            command: "report".into(),
            version: runs.iter().map(|run| &run.version).unique().join(", "),
            unordered: runs
                .iter()
                .all(|run| run.unordered || run.tracks().all(|(_, it)| it.order_violations().is_empty())),
            started: runs.iter().map(|run| run.started).min().unwrap_or_default(),
            seconds: runs.iter().map(|run| run.seconds).fold(0.0, f64::max),
            lanes,
            parity,
            shared,
            matrix: Some(matrix),
            ..Self::of(&[])
        }
    }

    /// Why the run did not pass, where neither its lanes nor its parity say so.
    fn own_findings(&self) -> Vec<Finding> {
        match self.verdict {
            Verdict::Pass => Vec::new(),
            _ if !self.shared.findings.is_empty() => self.shared.findings.clone(),
            _ if !self.causes().is_empty() || !self.parity.differences.is_empty() => Vec::new(),
            _ => {
                let message = format!("{}: {}", self.title(), self.headline());
                vec![
                    Finding::about(format!("Run/{}", self.id), State::Error, "Unfinished", message).blame_environment(),
                ]
            }
        }
    }
}
