use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::diff::read_inventory;
use super::matrix::{Cell, Cells};
use super::shared::{self, Format, OutputArgs};
use crate::error::{Context, Error, Problem, Result};
use crate::model::{Finding, State, Verdict};
use crate::report::{Comparison, Report};
use crate::run::folder::{self, Folder};
use crate::{compare, files};

const EXAMPLES: &str = "\
Examples:
  shakedown report shakedown-runs/ID                Write a saved run's reports again, from its event log
  shakedown report runs/* --out merged              Merge many runs into one matrix
  shakedown report runs/* --parity --expect cells.json --out merged
                                                    Also compare their end states, and require a run of every cell

The exit code is that of the worst run.";

/// Write a saved run's reports again, or merge many runs into one matrix
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Run folders, from any machines
    #[arg(value_name = "RUN_DIR", required_unless_present = "expect")]
    runs: Vec<PathBuf>,
    /// Where to write the reports [default: a single run's own folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Compare the end states of runs that share a config, an environment and a type of cluster
    #[arg(long)]
    parity: bool,
    /// The output of `shakedown matrix`; a cell with no run is an error
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let same_place = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let folders = self.runs.iter().unique_by(|path| same_place(path)).collect_vec();
        let mut runs = Error::gather(folders.iter().map(|path| Ok(Report::of(&Folder::read_events(path)?))))?;
        let is_single = runs.len() == 1 && self.expect.is_none();
        let is_own = |out: &Path| is_single && same_place(out) == same_place(folders[0]);
        if let Some(out) = self.out.as_deref().filter(|out| folder::is_run(out) && !is_own(out)) {
            return Err(Problem::new("this folder holds a run, whose reports would be lost").at(out, None).into());
        }

        let (report, out) = if is_single {
            (runs.remove(0), self.out.as_ref().or(Some(folders[0])))
        } else {
            let mut gaps = self.expect.as_deref().map_or(Ok(Vec::new()), |file| cells_with_no_run(file, &runs))?;
            let comparisons = if self.parity { compare_across(&runs, &folders, &mut gaps) } else { Vec::new() };
            (Report::merge(&runs, &comparisons, gaps), self.out.as_ref())
        };
        let summary = folder::publish(&report, out.map(PathBuf::as_path))?;
        shared::print(&if self.output.output == Format::Json { files::to_json(&report) } else { summary });
        Ok(report.exit_code)
    }
}

fn cells_with_no_run(file: &Path, runs: &[Report]) -> Result<Vec<Finding>> {
    let cells: Cells = serde_json::from_str(&files::read_text(file)?).or_bad_file(file)?;
    if cells.include.is_empty() {
        return Err(Problem::new("it names no cell").at(file, None).into());
    }
    let has_run = |cell: &Cell| {
        let runs = runs
            .iter()
            .filter(|it| it.name == cell.name && it.environment.as_deref().unwrap_or("") == cell.environment);
        runs.flat_map(|run| &run.lanes).any(|it| (it.info.deployer, it.info.cluster) == (cell.deployer, cell.cluster))
    };
    let missing = cells.include.iter().filter(|cell| !has_run(cell));
    Ok(missing.map(|cell| gap(format!("Cell/{}", cell.id), "NoRun", "this cell left no run folder".into())).collect())
}

/// Compares the lanes that passed. Those of a single run have been compared already.
fn compare_across(runs: &[Report], folders: &[&PathBuf], gaps: &mut Vec<Finding>) -> Vec<Comparison> {
    let passed = runs.iter().zip(folders).flat_map(|(run, folder)| {
        let lanes = run.lanes.iter().filter(|lane| lane.verdict == Verdict::Pass);
        lanes.map(move |lane| (run.row_of(lane), (*folder, &lane.info)))
    });
    let mut comparisons = Vec::new();
    for (of, lanes) in passed.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
        if lanes.iter().map(|(folder, _)| folder).all_equal() {
            continue;
        }
        let are_unique = lanes.iter().map(|(_, lane)| &lane.name).all_unique();
        let sides = lanes.iter().map(|(folder, lane)| {
            let place = folder.join(&lane.name);
            let side = if are_unique { lane.name.clone() } else { place.display().to_string() };
            Ok((side, read_inventory(&place.join(compare::INVENTORY_FILE))?))
        });
        match Error::gather(sides).map(|sides| compare::parity(&sides)) {
            Ok(parity) => {
                if parity.differences.is_empty() && parity.skipped_secret_values() {
                    let message = "Secret values could not be compared; give every run the same SHAKEDOWN_PARITY_KEY";
                    gaps.push(gap(format!("Parity/{of}"), "OtherParityKey", message.into()));
                }
                comparisons.push(Comparison { of, parity });
            }
            Err(error) => gaps.push(gap(format!("Parity/{of}"), "NoInventory", error.to_string())),
        }
    }
    comparisons
}

fn gap(subject: String, reason: &str, message: String) -> Finding {
    Finding::about(subject, State::Error, reason, message).blame_environment()
}
