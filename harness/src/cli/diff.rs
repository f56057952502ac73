use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::shared::{Format, OutputArgs, print};
use crate::compare::{self, INVENTORY_FILE, Inventory, SavedRun};
use crate::error::{Context, Error, Problem, Result};
use crate::model::{FORMAT_VERSION, Parity, Verdict};
use crate::report::Report;
use crate::run::folder::Folder;
use crate::{files, report};

const INVENTORY_LIMIT: u64 = 256 << 20;

const EXAMPLES: &str = "\
Examples:
  shakedown diff runs/dev runs/prod
  shakedown diff last-night tonight --output json

Each lane is compared with the lane of the same name. Secret values are compared only if both runs had the same
parity key: they ran under one user, or with the same SHAKEDOWN_PARITY_KEY.

It exits 1 if the runs differ, and 4 if nothing differs but Secret values could not be compared.";

/// Compare what two saved runs installed, field by field
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A run's folder
    #[arg(value_name = "RUN_DIR")]
    first: PathBuf,
    /// The run to compare it with
    #[arg(value_name = "RUN_DIR")]
    second: PathBuf,
    /// Pass even if Secret values cannot be compared, because the runs had different parity keys
    #[arg(long)]
    allow_other_key: bool,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Document<'a> {
    verdict: Verdict,
    #[serde(flatten)]
    parity: &'a Parity,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let parity = compare::between_runs(&read_run(&self.first)?, &read_run(&self.second)?);
        let verdict = match parity.differences.is_empty() {
            false => Verdict::Fail,
            true if parity.skipped_secret_values() && !self.allow_other_key => Verdict::Error,
            true => Verdict::Pass,
        };
        print(&match self.output.output {
            Format::Text => report::parity_text(&parity),
            Format::Json => files::to_json(&Document { verdict, parity: &parity }),
        });
        if verdict == Verdict::Error {
            let fix = "give both the same SHAKEDOWN_PARITY_KEY, or pass --allow-other-key";
            return Err(Error::environment(format!(
                "cannot tell whether the runs' Secrets hold the same values; {fix}"
            )));
        }
        Ok(verdict.exit_code())
    }
}

fn read_run(folder: &Path) -> Result<SavedRun> {
    let run = Report::of(&Folder::read_events(folder)?);
    let mut lanes = BTreeMap::new();
    for lane in fs::read_dir(folder).or_bad_file(folder)? {
        let lane = lane.or_bad_file(folder)?;
        let file = lane.path().join(INVENTORY_FILE);
        if file.is_file() {
            lanes.insert(lane.file_name().to_string_lossy().into_owned(), read_inventory(&file)?);
        }
    }
    if lanes.is_empty() {
        let message = format!("there is nothing to compare: no lane has an {INVENTORY_FILE}, which it gets by passing");
        return Err(Problem::new(message).at(folder, None).into());
    }
    let unfinished =
        run.lanes.into_iter().map(|lane| lane.info.name).filter(|lane| !lanes.contains_key(lane)).collect();
    Ok(SavedRun { name: folder.display().to_string(), environment: run.environment, lanes, unfinished })
}

pub(super) fn read_inventory(file: &Path) -> Result<Inventory> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Header {
        format_version: u32,
    }
    let text = files::decode(File::open(file).or_bad_file(file)?, file, INVENTORY_LIMIT)?;
    let Header { format_version } = serde_json::from_str(&text).or_bad_file(file)?;
    if format_version > FORMAT_VERSION {
        let message = format!("it has format {format_version}, and this release reads up to {FORMAT_VERSION}; upgrade");
        return Err(Problem::new(message).at(file, None).into());
    }
    serde_json::from_str(&text).or_bad_file(file)
}
