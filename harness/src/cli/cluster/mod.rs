//! `cluster up`, `down`, `list` and `sweep`.

mod down;
mod list;
mod up;

use std::time::Duration;

use itertools::Itertools;

use super::shared;
use crate::cluster::inventory::{Entry, Inventory, Scope};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Event, Happened, Leftover};
use crate::report;
use down::Down;
use list::{List, Sweep};
use up::Up;

const LEFT_BEHIND: u8 = 5;
const LISTING_BUDGET: Duration = Duration::from_secs(600);

const EXAMPLES: &str = "\
Examples:
  shakedown cluster up stack.yaml --name dev --deployer argocd   A cluster with Argo CD, until it is taken down
  shakedown cluster down dev
  shakedown cluster down --config stack.yaml --cluster eks       The config's kept cluster, from any machine
  shakedown cluster sweep --region us-east-1                     List leftovers; add --delete to delete them";

/// Clusters that outlive a command, and leftovers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Up(Up),
    Down(Down),
    List(List),
    Sweep(Sweep),
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let log = Log::new(Vec::new(), vec![Box::new(show)]);
        match self.action {
            Action::Up(up) => up.run(&log).await,
            Action::Down(down) => down.run(&log).await,
            Action::List(list) => list.run(&log).await,
            Action::Sweep(sweep) => sweep.run(&log).await,
        }
    }
}

#[derive(clap::Args)]
struct Regions {
    /// Also look in this AWS region for EKS clusters with Shakedown's tags
    #[arg(long, value_name = "REGION", value_delimiter = ',')]
    region: Vec<String>,
}

impl Regions {
    fn scope(&self) -> Scope {
        let regions = self.region.iter().filter(|region| !region.is_empty()).unique().cloned().collect();
        Scope { regions, ..Default::default() }
    }

    async fn inventory(&self, log: &Log) -> Result<Inventory> {
        let inventory = Inventory::take(&self.scope(), log, &Deadline::after(LISTING_BUDGET)).await?;
        inventory.errors.iter().for_each(shared::complain);
        Ok(inventory)
    }
}

/// From here on no signal cuts a teardown short.
fn outlast_signals(log: &Log) -> Result<()> {
    let (signals, log) = (Deadline::on_signal()?, log.clone());
    tokio::spawn(async move {
        log.note(format!("{}; teardown goes on, so that nothing is left behind", signals.ended("tearing down").await));
    });
    Ok(())
}

/// What deleting the entry deletes.
fn subject(entry: &Entry) -> String {
    match entry.kind {
        ClusterType::Existing => format!("the record and artifacts of {}, and left its cluster alone", entry.id),
        kind => format!("{kind} cluster {}", entry.id),
    }
}

/// Says what teardown left, and returns the exit code for that.
fn announce(leftovers: &[Leftover]) -> Option<u8> {
    for Leftover { what, remove_with } in leftovers {
        shared::complain(&Error::environment(format!("teardown left {what}\n  remove it with: {remove_with}")));
    }
    (!leftovers.is_empty()).then_some(LEFT_BEHIND)
}

fn show(event: &Event) {
    let (label, message) = match &event.what {
        Happened::Progress { message } => ("", message),
        Happened::Note { message } => ("note: ", message),
        Happened::Simulated { message } => ("simulated: ", message),
        Happened::SettingChanged { message } => ("changed: ", message),
        _ => return,
    };
    // A closed terminal must not stop a teardown.
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("{label}{}\n", report::inert(message)).as_bytes());
}
