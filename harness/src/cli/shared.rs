//! Arguments and output that several commands have in common.

use std::io::Write;
use std::path::PathBuf;

use crate::config;
use crate::config::gate::Gate;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Deployer, Judgement};
use crate::{files, report, run, secret};

/// Which config, and which of its environments.
#[derive(clap::Args)]
pub struct ConfigArgs {
    /// The config file
    #[arg(default_value = config::DEFAULT_FILE)]
    pub config: PathBuf,
    /// One of the config's environments
    #[arg(long, value_name = "NAME")]
    pub env: Option<String>,
    /// Use this type of cluster, whatever the config says
    #[arg(long, value_name = "TYPE")]
    pub cluster: Option<ClusterType>,
}

impl ConfigArgs {
    pub fn choice(&self) -> config::Choice {
        config::Choice { environment: self.env.clone(), cluster: self.cluster, ..Default::default() }
    }
}

/// Which lanes, under which id.
#[derive(clap::Args)]
pub struct LaneArgs {
    /// Use these deployers, whatever the config says
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub deployer: Vec<Deployer>,
    /// Push to this registry, in place of the config's `registry.url`
    #[arg(long, env = "SHAKEDOWN_REGISTRY", value_name = "URL", value_parser = registry_url)]
    registry: Option<String>,
    /// The id in the bundle's tag, `run-<ID>` [default: the time and a random suffix]
    #[arg(long, value_name = "ID", value_parser = run::parse_id)]
    run_id: Option<String>,
}

impl LaneArgs {
    pub fn choice(&self, config: &ConfigArgs) -> config::Choice {
        let registry = self.registry.clone().filter(|url| !url.is_empty());
        config::Choice { deployers: self.deployer.clone(), registry, ..config.choice() }
    }

    pub fn run_id(&self) -> String {
        self.run_id.clone().unwrap_or_else(run::new_id)
    }
}

/// CI sets a variable that has no value to the empty string.
fn registry_url(url: &str) -> Result<String, String> {
    if url.is_empty() { Ok(url.into()) } else { config::registry::location(url).map(|_| url.into()) }
}

/// A log for a command that keeps no run folder.
pub fn console_log() -> Log {
    Log::new(Vec::new(), vec![run::console::progress()])
}

/// What the nodes must offer.
#[derive(clap::Args)]
pub struct NodeArgs {
    /// The number of GPU nodes
    #[arg(long, value_name = "N", requires = "gpus_per_node", value_parser = clap::value_parser!(u32).range(1..))]
    gpu_nodes: Option<u32>,
    /// The number of GPUs that each must offer
    #[arg(long, value_name = "M", requires = "gpu_nodes", value_parser = clap::value_parser!(u32).range(1..))]
    gpus_per_node: Option<u32>,
    /// A taint that must be gone from every node; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]")]
    startup_taint: Vec<String>,
}

impl NodeArgs {
    pub fn add_to(self, gate: &mut Gate) {
        if let Some((nodes, per_node)) = self.gpu_nodes.zip(self.gpus_per_node) {
            gate.require_gpus(nodes, per_node);
        }
        gate.startup_taints.extend(self.startup_taint);
    }
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// How to print the result
    #[arg(long, short, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Format,
}

impl OutputArgs {
    /// Prints a judgement, and returns its exit code.
    pub fn judgement(&self, judgement: &Judgement) -> u8 {
        print(&match self.output {
            Format::Text => report::judgement_text(judgement),
            Format::Json => files::to_json(judgement),
        });
        judgement.verdict.exit_code()
    }
}

/// Writes a result to standard output. A reader that has gone away changes no exit code.
pub fn print(text: &str) {
    crate::run::console::clear();
    let _ = std::io::stdout().write_all(secret::mask(text).as_bytes());
}

pub fn complain(error: &Error) {
    crate::run::console::clear();
    let messages = match error {
        Error::Input(problems) => problems.iter().map(ToString::to_string).collect(),
        other => vec![other.to_string()],
    };
    for message in messages {
        let label = console::style("error:").for_stderr().red().bold();
        let _ = writeln!(std::io::stderr(), "{label} {}", report::inert(&secret::mask(&message)));
    }
}
