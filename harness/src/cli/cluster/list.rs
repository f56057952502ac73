//! `cluster list` and `cluster sweep`.

use itertools::Itertools;
use serde_json::json;

use super::{Regions, announce, outlast_signals, subject};
use crate::cli::shared::{self, Format, OutputArgs};
use crate::cluster::inventory::{Entry, Inventory, Swept};
use crate::config::Span;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::Leftover;
use crate::{cluster, files, report};

/// List the clusters that Shakedown made
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shakedown cluster list\n  shakedown cluster list --region us-east-1 -o json")]
pub struct List {
    #[command(flatten)]
    regions: Regions,
    #[command(flatten)]
    output: OutputArgs,
}

impl List {
    pub async fn run(self, log: &Log) -> Result<u8> {
        let Inventory { entries, errors } = self.regions.inventory(log).await?;
        shared::print(&match self.output.output {
            Format::Json => files::to_json(&json!({"clusters": entries})),
            Format::Text if entries.is_empty() => "no clusters\n".into(),
            Format::Text => table(&entries),
        });
        Ok(errors.first().map_or(0, Error::exit_code))
    }
}

/// Find what killed runs left and what has expired. Only lists, unless told to delete
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shakedown cluster sweep\n  shakedown cluster sweep --region us-east-1 --delete")]
pub struct Sweep {
    /// Delete the leftovers
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    regions: Regions,
    /// How long each teardown may take [default: the cluster type's budget]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Sweep {
    pub async fn run(self, log: &Log) -> Result<u8> {
        let Inventory { mut entries, errors } = self.regions.inventory(log).await?;
        entries.retain(|entry| entry.state.is_leftover());
        outlast_signals(log)?;
        let sweeps = entries.iter().filter(|_| self.delete).map(|entry| async move {
            let deadline = Deadline::after(self.timeout.unwrap_or(entry.teardown_budget()).0);
            (entry, entry.sweep(log, &deadline).await)
        });
        let (mut deleted, mut left) = (Vec::new(), Vec::new());
        for (entry, outcome) in futures::future::join_all(sweeps).await {
            match outcome {
                Ok(Swept::Deleted) => deleted.push(entry),
                Ok(Swept::Spared) => {}
                Ok(Swept::Left(leftovers)) => left.extend(leftovers),
                Err(error) => left.push(Leftover {
                    what: format!("{}: {error}", subject(entry)),
                    remove_with: cluster::down_command(&entry.id, entry.region.as_deref()),
                }),
            }
        }
        shared::print(&match self.output.output {
            Format::Json => {
                let deleted: Vec<_> = deleted.iter().map(|entry| &entry.id).collect();
                files::to_json(&json!({"clusters": entries, "deleted": deleted, "left": left}))
            }
            Format::Text if entries.is_empty() => "no leftovers found\n".into(),
            Format::Text if self.delete => deleted.iter().map(|entry| format!("deleted {}\n", subject(entry))).join(""),
            Format::Text => table(&entries) + "nothing was deleted; add --delete to delete these\n",
        });
        Ok(announce(&left).or(errors.first().map(Error::exit_code)).unwrap_or(0))
    }
}

fn table(entries: &[Entry]) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(["ID", "TYPE", "CONFIG", "STATE", "EXPIRES", "WHERE"]);
    for entry in entries {
        let kubeconfig = entry.kubeconfig.iter().map(|file| file.display().to_string());
        let places = entry.region.iter().cloned().chain(kubeconfig).chain(entry.artifacts.iter().cloned()).join(" ");
        let cells =
            [&entry.id, entry.kind.name(), &entry.config, entry.state.name(), &entry.expires.to_string(), &places];
        table.add_row(cells.map(|cell| report::inert(cell).to_string()));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}
