use std::path::PathBuf;

use super::check::Checked;
use super::shared::{self, ConfigArgs, LaneArgs};
use crate::error::Result;
use crate::model::Phase;
use crate::run::{self, Request};

const EXAMPLES: &str = "\
Examples:
  shakedown run                                  Every deployer, on local clusters
  shakedown run stack.yaml --deployer argocd --keep
  shakedown run stack.yaml --cluster eks --deployer helmfile --dry-run
  shakedown run --until sync --out run && shakedown resume run";

/// Install the stack through each deployer, gate it, and compare the results
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    lanes: LaneArgs,
    /// The run folder [default: shakedown-runs/<ID>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Leave the clusters running afterwards
    #[arg(long)]
    keep: bool,
    /// Stop after this phase, for `resume` to go on from
    #[arg(long, value_name = "PHASE")]
    until: Option<Phase>,
    /// Install everything at once, and tell whether the stack converges by itself
    #[arg(long)]
    unordered: bool,
    /// Remove the pending revision of a Helm release that a killed install left locked
    #[arg(long)]
    clear_pending: bool,
    /// Check the input, print the plan and the worst-case time, and start nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let Self { keep, unordered, clear_pending, until, .. } = self;
        let (id, choice) = (self.lanes.run_id(), self.lanes.choice(&self.config));
        if self.dry_run {
            let plan = run::check::plan(&self.config.config, &choice)?;
            run::check::runnable(&plan, keep || until.is_some(), unordered)?;
            shared::print(&Checked::of(plan, &id).await?.text());
            return Ok(0);
        }
        let request =
            Request { id, config: self.config.config, choice, keep, unordered, clear_pending, ..Request::default() };
        let conclusion = run::start(&request, self.out.as_deref(), until).await?;
        shared::print(&conclusion.summary);
        Ok(conclusion.exit_code)
    }
}
