//! `cluster up`.

use super::announce;
use crate::cli::shared::{self, ConfigArgs, Format, OutputArgs};
use crate::cluster::inventory::Entry;
use crate::cluster::{self, Cluster, Request};
use crate::config::{Choice, Plan, Source, Span};
use crate::deadline::Deadline;
use crate::deploy::controllers;
use crate::error::{Error, Result};
use crate::files;
use crate::log::Log;
use crate::model::{ClusterType, Deployer};
use crate::tools::Tools;

/// Make a config's cluster, with the deployers' controllers, and leave it running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shakedown cluster up --name dev
  export KUBECONFIG=$(shakedown cluster up stack.yaml --cluster kind -o json | jq -r .kubeconfig)")]
pub struct Up {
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
    pub async fn run(self, log: &Log) -> Result<u8> {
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
