//! `wait argocd|flux`, and the arguments that the other commands on a live cluster share with it.

use std::path::PathBuf;

use super::shared::{Format, OutputArgs, console_log};
use crate::config::Span;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::model::{Judgement, Policy};
use crate::run::console;
use crate::wait::could_not_tell;
use crate::{Target, Wait};

const EXAMPLES: &str = "\
Examples:
  shakedown wait argocd -n argocd --root stack --revision sha256:4f1c...
  shakedown wait argocd --policy tolerant --timeout 10m
  shakedown wait flux -n flux-system --output json";

/// Wait for Argo CD's or Flux's own objects to reach terminal-pass, on any cluster (read-only)
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Whose objects to wait for
    deployer: Controller,
    /// Wait only for this Application or Kustomization and the tree under it
    #[arg(long, value_name = "NAME")]
    root: Option<String>,
    /// The commit, digest or version that must be installed
    #[arg(long, value_name = "R")]
    revision: Option<String>,
    /// Which Argo CD states count as installed
    #[arg(long, value_enum, default_value_t)]
    policy: Policy,
    #[command(flatten)]
    wait: WaitArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Controller {
    /// Applications
    Argocd,
    /// Sources, Kustomizations and HelmReleases
    Flux,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let wait = match self.deployer {
            Controller::Argocd => Wait::argocd(),
            Controller::Flux => Wait::flux(),
        };
        let wait = self.root.into_iter().fold(wait.policy(self.policy), Wait::root);
        self.wait.run(self.revision.into_iter().fold(wait, Wait::revision)).await
    }
}

/// kubectl's way to choose a cluster.
#[derive(clap::Args)]
pub struct TargetArgs {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl TargetArgs {
    pub fn target(&self) -> Target {
        Target { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// Look in this namespace only [default: all]
    #[arg(long, short, value_name = "NS")]
    namespace: Option<String>,
    /// Look in every namespace, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The longest to wait [default: 30m for wait; for gate, 60m or the config's budget.gate]
    #[arg(long, value_name = "T")]
    pub timeout: Option<Span>,
    /// How long everything must stay ready without a break [default: 0 for wait; for gate, the config's gate.hold, or
    /// else 30s and at most half the timeout]
    #[arg(long, value_name = "T")]
    hold: Option<Span>,
    /// How long a failure must last before the wait stops on it [default: 3s]
    #[arg(long, value_name = "T")]
    confirm: Option<Span>,
    /// How long a reason may stay pending before it fails, such as CrashLoopBackOff=2m; may be repeated
    #[arg(long, value_name = "REASON=T", value_parser = grace)]
    grace: Vec<(String, Span)>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
}

fn grace(text: &str) -> Result<(String, Span), String> {
    let (reason, span) = text.split_once('=').ok_or("write a reason and a duration, such as CrashLoopBackOff=2m")?;
    Ok((reason.into(), span.parse()?))
}

impl WaitArgs {
    /// Adds these arguments to a wait, runs it and prints its judgement.
    pub async fn run(self, wait: Wait) -> Result<u8> {
        let wait = self.namespace.into_iter().fold(wait, Wait::namespace);
        let wait = self.timeout.into_iter().fold(wait, |wait, span| wait.timeout(span.0));
        let wait = self.hold.into_iter().fold(wait, |wait, span| wait.hold(span.0));
        let wait = self.confirm.into_iter().fold(wait, |wait, span| wait.confirm(span.0));
        let wait = self.grace.into_iter().fold(wait, |wait, (reason, span)| wait.grace(reason, span.0));

        let deadline = Deadline::on_signal()?.within(wait.timeout);
        let log = console_log();
        let hold = wait.rules.gate.hold;
        if hold.0 >= wait.timeout && !wait.timeout.is_zero() {
            log.note(format!(
                "a hold of {hold} does not fit in the timeout of {}, so this cannot pass",
                Span(wait.timeout)
            ));
        }
        let ended = wait.run(&self.target.target(), &log, &deadline).await;
        console::clear();
        match ended {
            Ok(judgement) => Ok(self.output.judgement(&judgement)),
            Err(error) if self.output.output == Format::Json && !matches!(error, Error::Input(_)) => {
                self.output.judgement(&Judgement { verdict: error.verdict(), ..could_not_tell(&error) });
                Ok(error.exit_code())
            }
            Err(error) => Err(error),
        }
    }
}
