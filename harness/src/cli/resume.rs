use std::path::PathBuf;

use super::shared;
use crate::error::{Problem, Result};
use crate::fleet::rollout;
use crate::model::Phase;
use crate::run;

const EXAMPLES: &str = "\
Examples:
  shakedown resume run --until gate    One more phase
  shakedown resume run                 To the end
  shakedown resume run --teardown      Give up, and delete what the run made";

/// Go on with a run that --until stopped, under the same deadline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The run folder
    run_dir: PathBuf,
    /// Stop again after this phase
    #[arg(long, value_name = "PHASE")]
    until: Option<Phase>,
    /// Go straight to teardown. Exits 0 once nothing is left, whatever the run's verdict
    #[arg(long, conflicts_with = "until")]
    teardown: bool,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let conclusion = match (rollout::is_rollout(&self.run_dir), self.teardown) {
            (true, false) if self.until.is_none() => super::fleet::resume(&self.run_dir).await?,
            (true, _) => {
                let message = "a fleet rollout has no phases to stop at, and holds no cluster once it has ended; \
                    `shakedown cluster sweep` finds what a killed one left";
                return Err(Problem::new(message).at(&self.run_dir, None).into());
            }
            (false, true) => run::abandon(&self.run_dir).await?,
            (false, false) => run::resume(&self.run_dir, self.until).await?,
        };
        shared::print(&conclusion.summary);
        Ok(conclusion.exit_code)
    }
}
