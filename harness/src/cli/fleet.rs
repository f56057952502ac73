use std::path::{Path, PathBuf};

use super::shared::{self, Format, OutputArgs};
use crate::config;
use crate::deadline::Deadline;
use crate::error::{Problem, Result};
use crate::fleet::Request;
use crate::fleet::check::{Checked, check};
use crate::fleet::rollout::{Rollout, Saved};
use crate::model::ClusterType;
use crate::run::{self, Conclusion, console, folder};
use crate::{files, report};

const EXAMPLES: &str = "\
Examples:
  shakedown fleet check --env prd --summary fleet.md    Find every mistake, and write a summary for a pull request
  shakedown fleet rollout --cluster local               Rehearse on local clusters
  shakedown fleet rollout --label role=data --dry-run   Show the stages, and change nothing
  shakedown fleet rollout --component tracer            Add one new component
  shakedown fleet rollout --resume shakedown-runs/ID    Go on after an interruption";

/// Check a stack for many clusters at once, and roll it out in stages
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Check(Check),
    Rollout(Roll),
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        match self.action {
            Action::Check(check) => check.run().await,
            Action::Rollout(rollout) => rollout.run().await,
        }
    }
}

#[derive(clap::Args)]
struct Selection {
    /// The config file
    #[arg(default_value = config::DEFAULT_FILE)]
    config: PathBuf,
    /// Only the clusters with these names
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    name: Vec<String>,
    /// Only the clusters in these environments
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    env: Vec<String>,
    /// Only the clusters that have all of these labels
    #[arg(long, short, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    label: Vec<(String, String)>,
    /// Only this component, which is new to the clusters
    #[arg(long, value_name = "NAME")]
    component: Option<String>,
    /// Use this type of cluster for each, whatever the config says
    #[arg(long, value_name = "TYPE")]
    cluster: Option<ClusterType>,
    /// Saved Applications, such as a central Argo CD's, whose names are taken
    #[arg(long, value_name = "FILE")]
    applications: Vec<PathBuf>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

impl Selection {
    fn request(self) -> Request {
        let Self { config, name, env, label, component, cluster, applications } = self;
        let labels = label.into_iter().collect();
        Request { config, names: name, envs: env, labels, component, cluster, applications, offline: false }
    }
}

/// Find every mistake on every chosen cluster, and change nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
struct Check {
    #[command(flatten)]
    selection: Selection,
    /// Do not ask `existing` clusters which Applications they have
    #[arg(long)]
    offline: bool,
    /// Write a Markdown summary to this file
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Check {
    async fn run(self) -> Result<u8> {
        let request = Request { offline: self.offline, ..self.selection.request() };
        let checked = checked(&request, &Deadline::on_signal()?).await?;
        let markdown = checked.markdown();
        self.summary.iter().try_for_each(|file| files::write(file, &*crate::secret::mask(&markdown)))?;
        folder::add_step_summary(&markdown);
        match self.output.output {
            Format::Json => shared::print(&files::to_json(&checked.json())),
            Format::Text => show(&checked),
        }
        Problem::refuse(checked.problems()).map(|()| 0)
    }
}

/// Check, and then install stage by stage until a cluster does not pass
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
struct Roll {
    #[command(flatten)]
    selection: Selection,
    /// Check and show the stages, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The run folder [default: shakedown-runs/ID]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The id in the bundles' tags [default: the time and a random suffix]
    #[arg(long, value_name = "ID", value_parser = run::parse_id)]
    run_id: Option<String>,
    /// Go on with this rollout, from the clusters that have not passed
    #[arg(long, value_name = "RUN_DIR", exclusive = true)]
    resume: Option<PathBuf>,
}

impl Roll {
    async fn run(self) -> Result<u8> {
        let conclusion = match &self.resume {
            Some(folder) => resume(folder).await?,
            None => {
                let signals = Deadline::on_signal()?;
                let rollout = planned(&self.selection.request(), &signals).await?;
                if self.dry_run {
                    return Ok(0);
                }
                rollout.start(&self.run_id.unwrap_or_else(run::new_id), self.out.as_deref(), &signals).await?
            }
        };
        shared::print(&conclusion.summary);
        Ok(conclusion.exit_code)
    }
}

pub(super) async fn resume(folder: &Path) -> Result<Conclusion> {
    let (saved, signals) = (Saved::read(folder)?, Deadline::on_signal()?);
    planned(&saved.request, &signals).await?.resume(&saved, folder, &signals).await
}

/// Shows the check and, if it is clean, the stages.
async fn planned(request: &Request, signals: &Deadline) -> Result<Rollout> {
    let checked = checked(request, signals).await?;
    show(&checked);
    Problem::refuse(checked.problems())?;
    let rollout = Rollout::new(&checked, request)?;
    shared::print(&format!("\n{}", rollout.text()));
    Ok(rollout)
}

async fn checked(request: &Request, signals: &Deadline) -> Result<Checked> {
    let checked = check(request, &shared::console_log(), signals).await;
    console::clear();
    checked
}

fn show(checked: &Checked) {
    if folder::is_github_actions() {
        checked.problems().iter().for_each(|problem| shared::print(&report::github::annotate(problem)));
    }
    shared::print(&checked.text());
}
