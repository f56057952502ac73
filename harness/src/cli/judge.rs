use std::fs::File;
use std::path::{Path, PathBuf};

use super::shared::OutputArgs;
use crate::config::gate::Gpus;
use crate::error::{Context, Result};
use crate::files;
use crate::judge::{self, Rules, Scope};
use crate::model::{Object, Policy, Snapshot};

const INPUT_LIMIT: u64 = 256 << 20;

const EXAMPLES: &str = "\
Examples:
  kubectl get applications -A -o json | shakedown judge - --revision 11507a0
  shakedown judge nodes.yaml operator.yaml --gpu-nodes 2 --gpus-per-node 8
  shakedown judge saved.yaml --policy tolerant --output json";

/// Judge saved objects by the same rules as a run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON objects or Lists, up to 256 MiB each; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The commit, digest or version that must be installed
    #[arg(long, value_name = "REVISION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    revision: Option<String>,
    /// Which Argo CD states count as installed
    #[arg(long, value_enum, default_value_t)]
    policy: Policy,
    /// The least number of GPU nodes
    #[arg(long, value_name = "N", requires = "gpus_per_node", value_parser = clap::value_parser!(u32).range(1..))]
    gpu_nodes: Option<u32>,
    /// The least number of GPUs on each of them
    #[arg(long, value_name = "M", requires = "gpu_nodes", value_parser = clap::value_parser!(u32).range(1..))]
    gpus_per_node: Option<u32>,
    /// A taint, as KEY or KEY=VALUE, that a node carries until it is fit for work; may be repeated
    #[arg(long, value_name = "TAINT")]
    startup_taint: Vec<String>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let objects = self.files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?;
        let snapshot: Snapshot = objects.into_iter().flatten().collect();
        let mut rules = Rules::new(Scope::Everything { namespace: None });
        (rules.policy, rules.revision) = (self.policy, self.revision);
        rules.gate.gpus = self.gpu_nodes.zip(self.gpus_per_node).map(|(nodes, each)| Gpus::new(nodes, each));
        rules.gate.startup_taints = self.startup_taint;
        let code = self.output.judgement(&rules.judge(&snapshot, Vec::new()));
        // Freeing a large snapshot string by string takes longer than judging it.
        std::mem::forget(snapshot);
        Ok(code)
    }
}

fn read(file: &Path) -> Result<Vec<Object>> {
    let (name, text) = if file == Path::new("-") {
        let name = Path::new("standard input");
        (name, files::decode(std::io::stdin().lock(), name, INPUT_LIMIT)?)
    } else {
        (file, files::decode(File::open(file).or_bad_file(file)?, file, INPUT_LIMIT)?)
    };
    Ok(judge::saved_objects(&text, name)?)
}
