//! `gate`: the gate alone, on any cluster.

use std::path::PathBuf;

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
    /// The number of GPU nodes
    #[arg(long, value_name = "N", requires = "gpus_per_node", value_parser = clap::value_parser!(u32).range(1..))]
    gpu_nodes: Option<u32>,
    /// The number of GPUs that each must offer
    #[arg(long, value_name = "M", requires = "gpu_nodes", value_parser = clap::value_parser!(u32).range(1..))]
    gpus_per_node: Option<u32>,
    /// A taint that must be gone from every node; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]")]
    startup_taint: Vec<String>,
    #[command(flatten)]
    wait: WaitArgs,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let gate = match &self.config {
            Some(config) => Wait::gate_of(config, self.env.as_deref())?,
            None => {
                let gate = Wait::gate();
                let hold = gate.rules.gate.hold.0.min(self.wait.timeout.map_or(gate.timeout, |span| span.0) / 2);
                gate.hold(hold)
            }
        };
        let census = self.gpu_nodes.zip(self.gpus_per_node);
        let gate = census.into_iter().fold(gate, |gate, (nodes, per_node)| gate.gpus(nodes, per_node));
        self.wait.run(self.startup_taint.into_iter().fold(gate, Wait::startup_taint)).await
    }
}
