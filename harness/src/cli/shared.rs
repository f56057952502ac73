//! Arguments and output that several commands have in common.

use std::io::Write;
use std::path::PathBuf;

use crate::config::{self, Plan};
use crate::error::{Error, Result};
use crate::model::{ClusterType, Judgement};
use crate::{files, report, secret};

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

    pub fn load(&self) -> Result<Plan> {
        config::Source::read(&self.config)?.plan(&self.choice())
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
    let _ = std::io::stdout().write_all(secret::mask(text).as_bytes());
}

pub fn complain(error: &Error) {
    let messages = match error {
        Error::Input(problems) => problems.iter().map(ToString::to_string).collect(),
        other => vec![other.to_string()],
    };
    for message in messages {
        let label = console::style("error:").for_stderr().red().bold();
        let _ = writeln!(std::io::stderr(), "{label} {}", report::inert(&secret::mask(&message)));
    }
}
