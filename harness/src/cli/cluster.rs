//! `cluster up`, `down`, `list` and `sweep`.

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;

use super::shared::{self, ConfigArgs, Format, OutputArgs};
use crate::cluster::inventory::{Entry, Inventory, Scope, Swept};
use crate::cluster::{self, Cluster, Request};
use crate::config::{Choice, Plan, Source, Span};
use crate::deadline::Deadline;
use crate::deploy::controllers;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Deployer, Event, Happened, Leftover};
use crate::tools::Tools;
use crate::{files, report};

const LEFT_BEHIND: u8 = 5;
const LISTING_BUDGET: Duration = Duration::from_secs(600);

const EXAMPLES: &str = "\
Examples:
  shakedown cluster up stack.yaml --name dev --deployer argocd   A cluster with Argo CD, until it is taken down
  shakedown cluster down dev
  shakedown cluster down --config stack.yaml --cluster eks       The config's kept cluster, from any machine
  shakedown cluster sweep --region us-east-1                     List leftovers; add --delete to delete them";

/// Clusters that outlive a command, and leftovers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Up(Up),
    Down(Down),
    List(List),
    Sweep(Sweep),
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let log = Log::new(Vec::new(), vec![Box::new(show)]);
        match self.action {
            Action::Up(up) => up.run(&log).await,
            Action::Down(down) => down.run(&log).await,
            Action::List(list) => list.run(&log).await,
            Action::Sweep(sweep) => sweep.run(&log).await,
        }
    }
}

/// Make a config's cluster, with the deployers' controllers, and leave it running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shakedown cluster up --name dev
  export KUBECONFIG=$(shakedown cluster up stack.yaml --cluster kind -o json | jq -r .kubeconfig)")]
struct Up {
    #[command(flatten)]
    config: ConfigArgs,
    /// The cluster's id [default: the config's name and a random suffix]
    #[arg(long)]
    name: Option<String>,
    /// Run these deployers' controllers, in place of the config's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    deployer: Vec<Deployer>,
    /// When `cluster sweep` may delete it [default: the config's, or 24h]
    #[arg(long, value_name = "TIME")]
    expires_after: Option<Span>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Up {
    async fn run(self, log: &Log) -> Result<u8> {
        let signals = Deadline::on_signal()?;
        let choice = Choice { deployers: self.deployer, ..self.config.choice() };
        let Plan { config, dir, deployers, .. } = Source::read(&self.config.config)?.plan(&choice)?;
        let mut spec = config.cluster;
        if spec.kind == ClusterType::Existing {
            return Err(Error::input("an `existing` cluster is already up; choose another type with `--cluster`"));
        }
        spec.expires_after = self.expires_after.or(spec.expires_after);
        let id = self.name.unwrap_or_else(|| format!("{:.33}-{:06x}", config.name, fastrand::u32(..1 << 24)));
        let request = Request { id, name: &config.name, spec: &spec, dir: &dir, deployers, keep: true };
        let checking = signals.within(config.budget.check.0);
        cluster::preflight(&request, log, &checking).await?;
        Tools::get(&cluster::tools(&request), log, &checking).await?;

        let (create, teardown) = spec.default_budgets();
        let (create, teardown) = (config.budget.cluster.unwrap_or(create), config.budget.teardown.unwrap_or(teardown));
        let mut cluster = Cluster::reserve(&request)?;
        if let Err(error) = bring_up(&mut cluster, &request.deployers, log, &signals.within(create.0)).await {
            shared::complain(&error);
            let leftovers = cluster.destroy(log, &Deadline::after(teardown.0)).await;
            return Ok(announce(&leftovers).unwrap_or(error.exit_code()));
        }
        drop(cluster);
        let entry = Entry::recorded(&request.id)?.ok_or_else(|| Error::environment("the cluster's record is gone"))?;
        shared::print(&match self.output.output {
            Format::Json => files::to_json(&entry),
            Format::Text => {
                let kubeconfig = entry.kubeconfig.unwrap_or_default();
                let registry = entry.registry.map(|url| format!("registry: {url}\n")).unwrap_or_default();
                format!(
                    "id: {}\nkubeconfig: {}\n{registry}expires: {}\n",
                    entry.id,
                    kubeconfig.display(),
                    entry.expires
                )
            }
        });
        Ok(0)
    }
}

async fn bring_up(cluster: &mut Cluster, deployers: &[Deployer], log: &Log, deadline: &Deadline) -> Result<()> {
    cluster.create(log, deadline).await?;
    let kubeconfig = cluster.kubeconfig();
    let api = crate::api::Api::connect(Some(&kubeconfig), None, deadline).await?;
    for deployer in deployers {
        controllers::ensure(*deployer, false, &api, &kubeconfig, log, deadline).await?;
    }
    Ok(())
}

/// Delete a cluster that Shakedown made, and confirm that it is gone
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shakedown cluster down dev                                 By this machine's record
  shakedown cluster down dev --region us-east-1              An EKS cluster that another machine made
  shakedown cluster down --config stack.yaml --cluster eks   The one kept cluster of this config, if there is one")]
struct Down {
    /// The cluster's id, or a config file as for --config
    #[arg(required_unless_present = "config")]
    id: Option<String>,
    /// The config that it was made from, which says where to look
    #[arg(long, value_name = "CONFIG")]
    config: Option<PathBuf>,
    /// One of the config's environments
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// The type of cluster, whatever the config says
    #[arg(long, value_name = "TYPE")]
    cluster: Option<ClusterType>,
    #[command(flatten)]
    regions: Regions,
    /// How long teardown may take [default: the config's budget, or the cluster type's]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
}

impl Down {
    async fn run(mut self, log: &Log) -> Result<u8> {
        // No id has a dot or a slash.
        if self.config.is_none() {
            self.config = self.id.take_if(|id| id.contains(['.', '/'])).map(PathBuf::from);
        }
        let choice = Choice { environment: self.env.clone(), cluster: self.cluster, ..Default::default() };
        let plan = self.config.as_ref().map(|file| Source::read(file)?.plan(&choice)).transpose()?;
        let Some(entry) = self.find(plan.as_ref(), log).await? else {
            shared::print("there is no such cluster, so nothing was deleted\n");
            return Ok(0);
        };
        let budget = self.timeout.or(plan.and_then(|plan| plan.config.budget.teardown));
        let deadline = Deadline::after(budget.unwrap_or(entry.teardown_budget()).0);
        outlast_signals(log)?;
        Ok(announce(&entry.delete(log, &deadline).await?).unwrap_or_else(|| {
            shared::print(&format!("deleted {}\n", subject(&entry)));
            0
        }))
    }

    async fn find(&self, plan: Option<&Plan>, log: &Log) -> Result<Option<Entry>> {
        if let Some(entry) = self.id.as_deref().map(Entry::recorded).transpose()?.flatten() {
            return Ok(Some(entry));
        }
        let mut scope = self.regions.scope();
        match (&self.id, plan) {
            (Some(id), Some(Plan { config, dir, .. })) if config.cluster.kind == ClusterType::Command => {
                return Ok(Some(Entry::presumed(id, &config.name, &config.cluster, dir)));
            }
            (Some(id), None) if scope.regions.is_empty() => {
                let fix = "see `shakedown cluster list`, or say where to look with --config or --region";
                return Err(Error::input(format!("this machine has no record of a cluster named {id}; {fix}")));
            }
            (_, Some(plan)) => scope.include(&plan.config.cluster, &plan.dir)?,
            (_, None) => {}
        }
        let Inventory { entries, errors } = Inventory::take(&scope, log, &Deadline::after(LISTING_BUDGET)).await?;
        // What could not be listed may be the very cluster.
        if let Some(error) = errors.into_iter().next() {
            return Err(error);
        }
        let is_meant = |entry: &Entry| match (&self.id, plan) {
            (Some(id), _) => entry.id == *id,
            (None, plan) => plan.is_some_and(|Plan { config, .. }| {
                entry.was_kept() && entry.config == config.name && entry.kind == config.cluster.kind
            }),
        };
        entries.into_iter().filter(is_meant).at_most_one().map_err(|several| {
            Error::input(format!("several clusters match, so name one: {}", several.map(|entry| entry.id).join(", ")))
        })
    }
}

#[derive(clap::Args)]
struct Regions {
    /// Also look in this AWS region for EKS clusters with Shakedown's tags
    #[arg(long, value_name = "REGION", value_delimiter = ',')]
    region: Vec<String>,
}

impl Regions {
    fn scope(&self) -> Scope {
        let regions = self.region.iter().filter(|region| !region.is_empty()).unique().cloned().collect();
        Scope { regions, ..Default::default() }
    }

    async fn inventory(&self, log: &Log) -> Result<Inventory> {
        let inventory = Inventory::take(&self.scope(), log, &Deadline::after(LISTING_BUDGET)).await?;
        inventory.errors.iter().for_each(shared::complain);
        Ok(inventory)
    }
}

/// List the clusters that Shakedown made
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shakedown cluster list\n  shakedown cluster list --region us-east-1 -o json")]
struct List {
    #[command(flatten)]
    regions: Regions,
    #[command(flatten)]
    output: OutputArgs,
}

impl List {
    async fn run(self, log: &Log) -> Result<u8> {
        let Inventory { entries, errors } = self.regions.inventory(log).await?;
        shared::print(&match self.output.output {
            Format::Json => files::to_json(&json!({"clusters": entries})),
            Format::Text if entries.is_empty() => "no clusters\n".into(),
            Format::Text => table(&entries),
        });
        Ok(errors.first().map_or(0, Error::exit_code))
    }
}

/// Find what killed runs left and what has expired. Only lists, unless told to delete
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shakedown cluster sweep\n  shakedown cluster sweep --region us-east-1 --delete")]
struct Sweep {
    /// Delete the leftovers
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    regions: Regions,
    /// How long each teardown may take [default: the cluster type's budget]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Sweep {
    async fn run(self, log: &Log) -> Result<u8> {
        let Inventory { mut entries, errors } = self.regions.inventory(log).await?;
        entries.retain(|entry| entry.state.is_leftover());
        outlast_signals(log)?;
        let sweeps = entries.iter().filter(|_| self.delete).map(|entry| async move {
            let deadline = Deadline::after(self.timeout.unwrap_or(entry.teardown_budget()).0);
            (entry, entry.sweep(log, &deadline).await)
        });
        let (mut deleted, mut left) = (Vec::new(), Vec::new());
        for (entry, outcome) in futures::future::join_all(sweeps).await {
            match outcome {
                Ok(Swept::Deleted) => deleted.push(entry),
                Ok(Swept::Spared) => {}
                Ok(Swept::Left(leftovers)) => left.extend(leftovers),
                Err(error) => left.push(Leftover {
                    what: format!("{}: {error}", subject(entry)),
                    remove_with: cluster::down_command(&entry.id, entry.region.as_deref()),
                }),
            }
        }
        shared::print(&match self.output.output {
            Format::Json => {
                let deleted: Vec<_> = deleted.iter().map(|entry| &entry.id).collect();
                files::to_json(&json!({"clusters": entries, "deleted": deleted, "left": left}))
            }
            Format::Text if entries.is_empty() => "no leftovers found\n".into(),
            Format::Text if self.delete => deleted.iter().map(|entry| format!("deleted {}\n", subject(entry))).join(""),
            Format::Text => table(&entries) + "nothing was deleted; add --delete to delete these\n",
        });
        Ok(announce(&left).or(errors.first().map(Error::exit_code)).unwrap_or(0))
    }
}

/// From here on no signal cuts a teardown short.
fn outlast_signals(log: &Log) -> Result<()> {
    let (signals, log) = (Deadline::on_signal()?, log.clone());
    tokio::spawn(async move {
        log.note(format!("{}; teardown goes on, so that nothing is left behind", signals.ended("tearing down").await));
    });
    Ok(())
}

/// What deleting the entry deletes.
fn subject(entry: &Entry) -> String {
    match entry.kind {
        ClusterType::Existing => format!("the record and artifacts of {}, and left its cluster alone", entry.id),
        kind => format!("{kind} cluster {}", entry.id),
    }
}

fn table(entries: &[Entry]) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(["ID", "TYPE", "CONFIG", "STATE", "EXPIRES", "WHERE"]);
    for entry in entries {
        let kubeconfig = entry.kubeconfig.iter().map(|file| file.display().to_string());
        let places = entry.region.iter().cloned().chain(kubeconfig).chain(entry.artifacts.iter().cloned()).join(" ");
        let cells =
            [&entry.id, entry.kind.name(), &entry.config, entry.state.name(), &entry.expires.to_string(), &places];
        table.add_row(cells.map(|cell| report::inert(cell).to_string()));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

/// Says what teardown left, and returns the exit code for that.
fn announce(leftovers: &[Leftover]) -> Option<u8> {
    for Leftover { what, remove_with } in leftovers {
        shared::complain(&Error::environment(format!("teardown left {what}\n  remove it with: {remove_with}")));
    }
    (!leftovers.is_empty()).then_some(LEFT_BEHIND)
}

fn show(event: &Event) {
    let (label, message) = match &event.what {
        Happened::Progress { message } => ("", message),
        Happened::Note { message } => ("note: ", message),
        Happened::Simulated { message } => ("simulated: ", message),
        Happened::SettingChanged { message } => ("changed: ", message),
        _ => return,
    };
    // A closed terminal must not stop a teardown.
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("{label}{}\n", report::inert(message)).as_bytes());
}
