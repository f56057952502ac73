//! `cluster down`.

use std::path::PathBuf;

use itertools::Itertools;

use super::{LISTING_BUDGET, Regions, announce, outlast_signals, subject};
use crate::cli::shared;
use crate::cluster::inventory::{Entry, Inventory};
use crate::config::{Choice, Plan, Source, Span};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::ClusterType;

/// Delete a cluster that Shakedown made, and confirm that it is gone
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shakedown cluster down dev                                 By this machine's record
  shakedown cluster down dev --region us-east-1              An EKS cluster that another machine made
  shakedown cluster down --config stack.yaml --cluster eks   The one kept cluster of this config, if there is one")]
pub struct Down {
    /// The cluster's id, or a config file as for --config
    #[arg(required_unless_present = "config")]
    id: Option<String>,
    /// The config that it was made from, which says where to look
    #[arg(long, value_name = "CONFIG")]
    config: Option<PathBuf>,
    /// One of the config's environments
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// The type of cluster, whatever the config says
    #[arg(long, value_name = "TYPE")]
    cluster: Option<ClusterType>,
    #[command(flatten)]
    regions: Regions,
    /// How long teardown may take [default: the config's budget, or the cluster type's]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
}

impl Down {
    pub async fn run(mut self, log: &Log) -> Result<u8> {
        // No id has a dot or a slash.
        if self.config.is_none() {
            self.config = self.id.take_if(|id| id.contains(['.', '/'])).map(PathBuf::from);
        }
        let choice = Choice { environment: self.env.clone(), cluster: self.cluster, ..Default::default() };
        let plan = self.config.as_ref().map(|file| Source::read(file)?.plan(&choice)).transpose()?;
        let Some(entry) = self.find(plan.as_ref(), log).await? else {
            shared::print("there is no such cluster, so nothing was deleted\n");
            return Ok(0);
        };
        let budget = self.timeout.or(plan.and_then(|plan| plan.config.budget.teardown));
        let deadline = Deadline::after(budget.unwrap_or(entry.teardown_budget()).0);
        outlast_signals(log)?;
        Ok(announce(&entry.delete(log, &deadline).await?).unwrap_or_else(|| {
            shared::print(&format!("deleted {}\n", subject(&entry)));
            0
        }))
    }

    async fn find(&self, plan: Option<&Plan>, log: &Log) -> Result<Option<Entry>> {
        if let Some(entry) = self.id.as_deref().map(Entry::recorded).transpose()?.flatten() {
            return Ok(Some(entry));
        }
        let mut scope = self.regions.scope();
        match (&self.id, plan) {
            (Some(id), Some(Plan { config, dir, .. })) if config.cluster.kind == ClusterType::Command => {
                return Ok(Some(Entry::presumed(id, &config.name, &config.cluster, dir)));
            }
            (Some(id), None) if scope.regions.is_empty() => {
                let fix = "see `shakedown cluster list`, or say where to look with --config or --region";
                return Err(Error::input(format!("this machine has no record of a cluster named {id}; {fix}")));
            }
            (_, Some(plan)) => scope.include(&plan.config.cluster, &plan.dir)?,
            (_, None) => {}
        }
        let Inventory { entries, errors } = Inventory::take(&scope, log, &Deadline::after(LISTING_BUDGET)).await?;
        // What could not be listed may be the very cluster.
        if let Some(error) = errors.into_iter().next() {
            return Err(error);
        }
        let is_meant = |entry: &Entry| match (&self.id, plan) {
            (Some(id), _) => entry.id == *id,
            (None, plan) => plan.is_some_and(|Plan { config, .. }| {
                entry.was_kept() && entry.config == config.name && entry.kind == config.cluster.kind
            }),
        };
        entries.into_iter().filter(is_meant).at_most_one().map_err(|several| {
            Error::input(format!("several clusters match, so name one: {}", several.map(|entry| entry.id).join(", ")))
        })
    }
}
