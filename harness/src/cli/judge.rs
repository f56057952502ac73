use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::shared::{NodeArgs, OutputArgs};
use crate::error::{Context, Result};
use crate::files;
use crate::judge::{Rules, Saved, Scope};
use crate::model::Policy;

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
    /// Which Argo CD states count as installed [default: strict]
    #[arg(long, value_enum)]
    policy: Option<Policy>,
    #[command(flatten)]
    nodes: NodeArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let mut saved = Saved::default();
        for file in &self.files {
            let (name, input): (&Path, Box<dyn Read>) = if file == Path::new("-") {
                (Path::new("standard input"), Box::new(std::io::stdin()))
            } else {
                (file, Box::new(File::open(file).or_bad_file(file)?))
            };
            saved.add(&files::decode(input, name, INPUT_LIMIT)?, name)?;
        }
        let recorded = saved.recording.as_ref().map(|recording| recording.rules.clone());
        let mut rules = recorded.unwrap_or(Rules::new(Scope::Everything { namespace: None }));
        rules.policy = self.policy.unwrap_or(rules.policy);
        rules.revision = self.revision.or(rules.revision);
        self.nodes.add_to(&mut rules.gate);
        Ok(self.output.judgement(&saved.judge(&rules)))
    }
}
