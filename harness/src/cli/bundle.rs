use std::path::PathBuf;

use super::shared::{self, ConfigArgs, LaneArgs};
use crate::bundle::generate::Target;
use crate::bundle::{self, Stack, tree};
use crate::deadline::Deadline;
use crate::error::{Error, Problem, Result};
use crate::model::Deployer;
use crate::run::check;

const EXAMPLES: &str = "\
Examples:
  shakedown bundle --deployer helmfile --to out
  shakedown bundle --deployer argocd --to out --registry oci://registry.example.com/stacks --run-id 42";

/// Write one deployer's bundle to a folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    lanes: LaneArgs,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Leave `needs` out of the bundle
    #[arg(long)]
    unordered: bool,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let plan = check::plan(&self.config.config, &self.lanes.choice(&self.config))?;
        let [deployer] = plan.deployers[..] else {
            return Err(Error::input("a bundle is for one deployer; choose it with --deployer"));
        };
        if self.to.exists() && self.to.read_dir().map_or(true, |mut entries| entries.next().is_some()) {
            return Err(Problem::new("this is in the way; name a new or empty folder").at(&self.to, None).into());
        }
        let (log, run_id) = (shared::console_log(), self.lanes.run_id());
        let deadline = Deadline::on_signal()?.within(plan.config.budget.check.0);
        let stack = Stack::read(plan, &run_id, &log, &deadline).await?;
        let address = bundle::address(&stack.plan, None, deployer, &run_id, deployer.name());
        let reference = format!("oci://{address}");
        let target = Target { unordered: self.unordered, ..stack.target(deployer, address) };
        tree::copy_all(&stack.bundle(&target, deployer.name(), &log, &deadline).await?.dir, &self.to)?;
        if stack.plan.config.registry.is_none() && deployer != Deployer::Helmfile {
            log.note(
                "no registry is set, so the bundle names one on this machine; set `registry.url`, or pass --registry",
            );
        }
        shared::print(&format!("wrote the {deployer} bundle to {}, to be pushed as {reference}\n", self.to.display()));
        Ok(0)
    }
}
