//! `gate`: the gate alone, on any cluster.

use std::path::PathBuf;

use super::shared::NodeArgs;
use super::wait::WaitArgs;
use crate::Wait;
use crate::error::Result;

const EXAMPLES: &str = "\
Examples:
  shakedown gate --gpu-nodes 2 --gpus-per-node 8 --hold 1m   Every workload and node, and 16 GPUs
  shakedown gate -n gpu-operator --timeout 20m               One namespace
  shakedown gate stack.yaml --env prod --context prod        What a config declares, with its checks";

/// Wait until a cluster's workloads, nodes and GPUs are ready and stay so (read-only without a config)
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Judge the objects that this config's stack declares, by its `gate` section
    config: Option<PathBuf>,
    /// One of the config's environments
    #[arg(long, value_name = "NAME", requires = "config")]
    env: Option<String>,
    #[command(flatten)]
    nodes: NodeArgs,
    #[command(flatten)]
    wait: WaitArgs,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let mut gate = match &self.config {
            Some(config) => Wait::gate_of(config, self.env.as_deref())?,
            None => {
                let gate = Wait::gate();
                let hold = gate.rules.gate.hold.0.min(self.wait.timeout.map_or(gate.timeout, |span| span.0) / 2);
                gate.hold(hold)
            }
        };
        self.nodes.add_to(&mut gate.rules.gate);
        self.wait.run(gate).await
    }
}
