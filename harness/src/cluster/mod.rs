//! Clusters: made, opened again and deleted.

mod command;
mod credentials;
mod eks;
mod existing;
pub mod inventory;
mod kind;
mod kubeconfig;
pub mod local;
mod record;
mod teardown;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::config;
use crate::config::registry::Registry;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Deployer, Leftover};
use crate::oci::{self, Address};
use crate::tools::Tool;
use credentials::Credentials;
pub use credentials::with_renewed_credentials;
use kubeconfig::Single;
use local::Local;
use record::{Artifact, Claim, Folder, Record, Stage};

/// The label that names a real node's pool.
const POOL_LABEL: &str = "shakedown.dev/pool";
const UPKEEP_BUDGET: std::time::Duration = std::time::Duration::from_secs(300);

/// A cluster to make or to use.
pub struct Request<'a> {
    /// Unique, and a DNS label of at most 40 characters. It names the record and the cluster.
    pub id: String,
    /// The config's name.
    pub name: &'a str,
    pub spec: &'a config::cluster::Cluster,
    /// The folder that the spec's paths are relative to.
    pub dir: &'a Path,
    /// Whose controllers the cluster must run; several for `cluster up`.
    pub deployers: Vec<Deployer>,
    /// Whether it outlives this process.
    pub keep: bool,
}

/// The programs that such a cluster needs.
pub fn tools(request: &Request) -> Vec<Tool> {
    let installers = request.deployers.iter().filter_map(|deployer| crate::deploy::controllers::installer(*deployer));
    match request.spec.kind {
        ClusterType::Local => local::Spec::lane(request.spec, &request.deployers).tools(),
        ClusterType::Kind => installers.chain([Tool::Kind]).collect(),
        ClusterType::Eks => installers.chain([Tool::Aws, Tool::Eksctl]).collect(),
        // These may well have their controllers already.
        ClusterType::Existing | ClusterType::Command => Vec::new(),
    }
}

/// Checks whatever can be checked without making anything.
pub async fn preflight(request: &Request<'_>, log: &Log, deadline: &Deadline) -> Result<()> {
    let (spec, dir) = (request.spec, request.dir);
    Folder::of(&request.id)?;
    let renewed = async {
        let credentials = Credentials::new(&spec.refresh, dir, |hook| hook.env("SHAKEDOWN_CLUSTER", &request.id))?;
        credentials.renew(deadline).await.map(|()| credentials)
    };
    match spec.kind {
        ClusterType::Local => Ok(()),
        ClusterType::Kind => kind::preflight(&request.id, spec, dir, deadline).await,
        ClusterType::Eks => eks::preflight(&request.id, spec, &renewed.await?, log, deadline).await.map(drop),
        ClusterType::Existing => {
            renewed.await?;
            existing::context(spec, dir).map(drop)
        }
        ClusterType::Command => command::preflight(spec, dir),
    }
}

/// A cluster that this process owns.
pub struct Cluster {
    claim: Claim,
    deployers: Vec<Deployer>,
    credentials: Arc<Credentials>,
    /// The processes on this machine: all of a `local` cluster, or kind's simulator.
    host: Option<Local>,
    upkeep: Option<AbortOnDropHandle<()>>,
}

impl Cluster {
    /// Writes the record, and makes nothing. From here on the caller must `destroy` or keep it.
    pub fn reserve(request: &Request) -> Result<Self> {
        forget_vanished();
        let record = Record::new(&request.id, request.name, request.spec.clone(), request.dir, request.keep);
        Ok(Self { deployers: request.deployers.clone(), ..Self::unrecorded(record)? })
    }

    fn unrecorded(record: Record) -> Result<Self> {
        let credentials = Credentials::of(&record, &Folder::of(&record.id)?)?;
        Ok(Self::new(Claim::new(record)?, credentials))
    }

    /// Takes a cluster over in whatever state it is, without touching it.
    async fn recorded(id: &str, deadline: &Deadline) -> Result<Self> {
        let claim = Claim::take(id, deadline).await?;
        let credentials = Credentials::of(&claim.record, &claim.folder)?;
        Ok(Self::new(claim, credentials))
    }

    fn new(claim: Claim, credentials: Credentials) -> Self {
        Self { claim, deployers: Vec::new(), credentials: credentials.into(), host: None, upkeep: None }
    }

    /// A kept cluster, by its record. Credentials are renewed.
    pub async fn open(id: &str, log: &Log, deadline: &Deadline) -> Result<Self> {
        let mut cluster = Self::recorded(id, deadline).await?;
        let Claim { record, folder, .. } = &cluster.claim;
        if record.stage != Stage::Ready {
            return Err(Error::environment(format!("cluster {id} is not up; run `shakedown cluster down {id}`")));
        }
        cluster.credentials.renew(deadline).await?;
        renew_kubeconfig(record, folder, &cluster.credentials)?;
        if record.spec.kind == ClusterType::Local || folder.host().exists() {
            cluster.host = Some(Local::attach(&folder.host(), deadline).await?);
        }
        if record.spec.kind == ClusterType::Eks {
            eks::extend_lease(record, &cluster.credentials, log, deadline).await?;
        }
        cluster.start_upkeep(log);
        Ok(cluster)
    }

    pub fn id(&self) -> &str {
        &self.claim.record.id
    }

    fn kind(&self) -> ClusterType {
        self.claim.record.spec.kind
    }

    /// Makes the cluster, and logs what is simulated and each deployer setting that was changed.
    /// On `local` this starts the deployers' controllers too. Credentials are renewed for as long as the value lives.
    pub async fn create(&mut self, log: &Log, deadline: &Deadline) -> Result<()> {
        self.credentials.renew(deadline).await?;
        self.start_upkeep(log);
        let (claim, credentials) = (&mut self.claim, &*self.credentials);
        match claim.record.spec.kind {
            ClusterType::Local => {
                claim.advance(Stage::Creating)?;
                let spec = local::Spec::lane(&claim.record.spec, &self.deployers);
                let host = Local::start(&claim.folder.host(), &spec, claim.record.keep, log, deadline).await?;
                claim.record.registry = host.registry().map(|address| own_registry(&address, None));
                self.host = Some(host);
            }
            ClusterType::Kind => self.host = kind::create(claim, log, deadline).await?,
            ClusterType::Eks => eks::create(claim, credentials, log, deadline).await?,
            ClusterType::Existing => {
                renew_kubeconfig(&claim.record, &claim.folder, credentials)?;
                kubeconfig::probe(&claim.folder.kubeconfig(), deadline).await?;
            }
            ClusterType::Command => command::create(claim, credentials, log, deadline).await?,
        }
        self.claim.advance(Stage::Ready)
    }

    fn start_upkeep(&mut self, log: &Log) {
        if !self.credentials.has_hook() && self.kind() != ClusterType::Eks {
            return;
        }
        let (folder, credentials, log) = (self.claim.folder.clone(), self.credentials.clone(), log.clone());
        let interval = self.claim.record.spec.refresh_interval().0;
        self.upkeep = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(interval).await;
                if let Err(error) = keep_up(&folder, &credentials, &log).await {
                    log.note(error.to_string());
                }
            }
        })));
    }

    /// A private file whose current context is this cluster.
    pub fn kubeconfig(&self) -> PathBuf {
        kubeconfig_of(self.kind(), &self.claim.folder)
    }

    /// The cluster's own registry, once it is created.
    pub fn registry(&self) -> Option<Registry> {
        self.claim.record.registry.clone()
    }

    /// The processes of a `local` cluster.
    pub fn local(&self) -> Option<&Local> {
        self.host.as_ref().filter(|_| self.kind() == ClusterType::Local)
    }

    /// Log files of the controllers that run on this machine, and of the program that made the cluster.
    pub fn controller_logs(&self) -> Vec<PathBuf> {
        let creation = Some(self.claim.folder.join("create.log")).filter(|log| log.exists());
        self.host.iter().flat_map(Local::logs).chain(creation).collect()
    }

    /// Completes with the cause if a process that the cluster needs has died.
    pub async fn broken(&self) -> Error {
        match &self.host {
            Some(host) => host.broken().await,
            None => std::future::pending().await,
        }
    }

    /// Notes an artifact in the record before it is pushed, so that `destroy` and `cluster sweep` delete it.
    pub fn record_artifact(&mut self, address: &Address, run_id: &str) -> Result<()> {
        let artifact = Artifact { address: address.clone(), run_id: run_id.into() };
        let url = format!("oci://{}", address.push);
        let dies_with_cluster = self.registry().is_some_and(|own| url.starts_with(&format!("{}/", own.url)));
        if dies_with_cluster || self.claim.record.artifacts.contains(&artifact) {
            return Ok(());
        }
        self.claim.update(|record| record.artifacts.push(artifact))
    }

    /// Deletes what we made, artifacts included, however far `create` got, and confirms that it is gone.
    /// The record stays for as long as anything else does.
    pub async fn destroy(mut self, log: &Log, deadline: &Deadline) -> Vec<Leftover> {
        let begun = self.claim.record.stage != Stage::Absent;
        if begun {
            // A full disk must not stop a teardown.
            let _ = self.claim.advance(Stage::Deleting);
        }
        if begun || !self.claim.record.artifacts.is_empty() {
            teardown::renew(&self.credentials, log, deadline).await;
            // Only the steps that need the API server depend on this, and they say so if it fails.
            let _ = renew_kubeconfig(&self.claim.record, &self.claim.folder, &self.credentials);
        }
        let cluster = async { if begun { self.delete(log, deadline).await.err() } else { None } };
        let artifacts = self.claim.record.artifacts.iter().map(|artifact| async {
            let left = oci::delete(&artifact.address, &artifact.run_id, deadline).await.err()?;
            Some((artifact.clone(), left))
        });
        let (cluster, artifacts) = tokio::join!(cluster, futures::future::join_all(artifacts));
        let (artifacts, mut leftovers): (Vec<_>, Vec<_>) = artifacts.into_iter().flatten().unzip();
        let stage = if cluster.is_some() { Stage::Deleting } else { Stage::Absent };
        leftovers.splice(..0, cluster);

        drop((self.upkeep, self.host));
        let noted = if leftovers.is_empty() {
            self.claim.forget()
        } else {
            self.claim.update(|record| (record.stage, record.artifacts) = (stage, artifacts))
        };
        if let Err(error) = noted {
            log.note(error.to_string());
        }
        leftovers
    }

    async fn delete(&self, log: &Log, deadline: &Deadline) -> Result<(), Leftover> {
        let (claim, credentials) = (&self.claim, &*self.credentials);
        let deleted = match self.kind() {
            ClusterType::Local => local::stop(&claim.folder.host(), deadline).await.map_err(|error| error.to_string()),
            ClusterType::Kind => teardown::until_gone(&kind::Target(claim, log), credentials, log, deadline).await,
            ClusterType::Eks => eks::delete(claim, credentials, log, deadline).await,
            ClusterType::Existing => {
                if let Err(error) = existing::revoke_pulls(claim, deadline).await {
                    log.note(format!("the run's pull Secret may still be in the cluster: {error}"));
                }
                Ok(())
            }
            ClusterType::Command => {
                teardown::until_gone(&command::Target(claim, credentials), credentials, log, deadline).await
            }
        };
        let region = claim.record.spec.eks.region.as_deref().filter(|_| self.kind() == ClusterType::Eks);
        deleted.map_err(|why| Leftover {
            what: format!("{} cluster {}: {why}", self.kind(), self.id()),
            remove_with: down_command(self.id(), region),
        })
    }
}

/// The command that deletes a cluster. With its region, it works on any machine.
pub fn down_command(id: &str, region: Option<&str>) -> String {
    let region = region.into_iter().flat_map(|region| ["--region", region]);
    shell_words::join(["shakedown", "cluster", "down", id].into_iter().chain(region))
}

fn own_registry(push: &str, pull: Option<&str>) -> Registry {
    let url = |address| format!("oci://{address}/shakedown");
    Registry { url: url(push), pull_url: pull.map(url), plain_http: true, ..Default::default() }
}

fn kubeconfig_of(kind: ClusterType, folder: &Folder) -> PathBuf {
    if kind == ClusterType::Local { local::kubeconfig(&folder.host()) } else { folder.kubeconfig() }
}

/// One round of the work that keeps a cluster usable through a long wait.
async fn keep_up(folder: &Folder, credentials: &Credentials, log: &Log) -> Result<()> {
    let deadline = Deadline::after(UPKEEP_BUDGET);
    teardown::renew(credentials, log, &deadline).await;
    let record = folder.read()?;
    if record.stage != Stage::Ready {
        return Ok(());
    }
    renew_kubeconfig(&record, folder, credentials)?;
    if record.spec.kind == ClusterType::Eks {
        eks::extend_lease(&record, credentials, log, &deadline).await?;
    }
    Ok(())
}

/// Copies the kubeconfig from its source, which the refresh hook may have changed.
fn renew_kubeconfig(record: &Record, folder: &Folder, credentials: &Credentials) -> Result<()> {
    match record.spec.kind {
        ClusterType::Local | ClusterType::Kind => Ok(()),
        ClusterType::Eks => eks::publish_kubeconfig(folder, credentials),
        ClusterType::Existing => publish(existing::context(&record.spec, &record.dir)?, folder, credentials),
        ClusterType::Command => command::publish_kubeconfig(folder, credentials),
    }
}

/// Writes the kubeconfig that lanes use, such that running clients pick up renewed credentials.
fn publish(context: Single, folder: &Folder, credentials: &Credentials) -> Result<()> {
    let context = if credentials.has_hook() { context.with_token_in(&folder.join("token"))? } else { context };
    context.wrap_plugin(&credentials.plugin_wrapper()).write(&folder.kubeconfig())
}

/// Drops the records of `local` clusters that died with their owners and left nothing behind.
fn forget_vanished() {
    let has_vanished = |record: &Record, folder: &Folder| {
        record.spec.kind == ClusterType::Local && !record.keep && record.artifacts.is_empty() && !folder.host().exists()
    };
    for folder in Folder::all().unwrap_or_default() {
        if let Ok(Some(claim)) = Claim::try_take(&folder)
            && has_vanished(&claim.record, &folder)
        {
            // `cluster sweep` reports a record that cannot be removed.
            let _ = claim.forget();
        }
    }
}
