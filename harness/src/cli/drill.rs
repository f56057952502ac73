//! `drill control-plane`.

use std::io::IsTerminal;
use std::path::PathBuf;

use itertools::Itertools;

use super::shared::{self, ConfigArgs};
use crate::config::{Choice, Plan};
use crate::drill::{self, Request, Route, Step};
use crate::error::{Context, Error, Result};
use crate::model::{ClusterType, Deployer};
use crate::{report, run};

const EXAMPLES: &str = "\
Examples:
  shakedown drill control-plane                      Rehearse on three local members (cluster.controlPlanes: 3)
  shakedown drill control-plane --on ID              On a cluster that `run --keep` left running
  shakedown drill control-plane prod.yaml --dry-run  Walk every phase on an existing cluster, and change nothing
  shakedown drill control-plane prod.yaml --node cp-2 --from drain --yes";

/// Rehearse or carry out risky maintenance while watching the stack
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    drill: Drill,
}

#[derive(clap::Subcommand)]
enum Drill {
    ControlPlane(ControlPlane),
}

/// Update the control-plane nodes one at a time, the etcd leader last, with a health gate after each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
struct ControlPlane {
    #[command(flatten)]
    config: ConfigArgs,
    /// What installs the stack on a new cluster [default: the config's first]
    #[arg(long, value_name = "NAME")]
    deployer: Option<Deployer>,
    /// Drill this kept cluster, which has the stack already (see `cluster list`)
    #[arg(long, value_name = "ID", conflicts_with = "keep")]
    on: Option<String>,
    /// Only this node; may be repeated
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// Only this phase
    #[arg(long, conflicts_with = "from")]
    phase: Option<Step>,
    /// Begin the first --node at this phase, to go on after a stop
    #[arg(long, value_name = "PHASE", requires = "node", hide_possible_values = true)]
    from: Option<Step>,
    /// Walk every phase and say what it would do, but change no node
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before changing a cluster that Shakedown did not make
    #[arg(long, short)]
    yes: bool,
    /// Leave a new cluster running afterwards
    #[arg(long)]
    keep: bool,
    /// The run folder [default: shakedown-runs/<ID>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let Drill::ControlPlane(args) = self.drill;
        let choice = Choice { deployers: args.deployer.into_iter().collect(), ..args.config.choice() };
        let mut plan = run::check::plan(&args.config.config, &choice)?;
        plan.deployers.truncate(1);
        let mut request = args.request();
        if request.route.only.is_some_and(Step::changes_node) && request.route.nodes.len() != 1 {
            return Err(Error::input("this phase changes a node, so it runs alone on exactly one --node"));
        }
        request.check(&plan)?;
        if plan.config.cluster.kind == ClusterType::Existing
            && request.on.is_none()
            && request.changes_nodes()
            && !request.is_confirmed
        {
            confirm(&plan)?;
            request.is_confirmed = true;
        }
        let conclusion = drill::control_plane(plan, &request).await?;
        shared::print(&conclusion.summary);
        Ok(conclusion.exit_code)
    }
}

impl ControlPlane {
    fn request(self) -> Request {
        let ConfigArgs { config, env, cluster } = &self.config;
        let flags = [
            env.as_ref().map(|env| vec!["--env", env]),
            cluster.map(|cluster| vec!["--cluster", cluster.name()]),
            self.deployer.map(|deployer| vec!["--deployer", deployer.name()]),
            self.dry_run.then(|| vec!["--dry-run"]),
            self.yes.then(|| vec!["--yes"]),
        ];
        let words = ["shakedown", "drill", "control-plane", &config.to_string_lossy()].map(String::from);
        Request {
            command: words.into_iter().chain(flags.into_iter().flatten().flatten().map(String::from)).collect(),
            route: Route { nodes: self.node.into_iter().unique().collect(), only: self.phase, from: self.from },
            on: self.on,
            keep: self.keep,
            dry_run: self.dry_run,
            is_confirmed: self.yes,
            out: self.out,
        }
    }
}

/// Anything but a yes is an error.
fn confirm(plan: &Plan) -> Result<()> {
    let context = report::inert(plan.config.cluster.context.as_deref().unwrap_or_default());
    let warning = format!("the drill cordons, drains and updates control-plane nodes of `{context}`");
    if !std::io::stdin().is_terminal() {
        return Err(Error::input(format!("{warning}; pass --yes to agree, or --dry-run to see what it would do")));
    }
    eprint!("Shakedown did not make this cluster, and {warning}. Type `yes` to go on: ");
    let answer = std::io::stdin().lines().next().transpose().or_cannot("read the answer")?;
    if answer.is_some_and(|answer| answer.trim() == "yes") { Ok(()) } else { Err(Error::input("nothing was changed")) }
}
