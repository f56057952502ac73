//! Clusters: made, opened again and deleted.

mod command;
mod credentials;
mod destroy;
mod eks;
mod existing;
pub mod inventory;
mod kind;
mod kubeconfig;
pub mod local;
mod record;
mod teardown;
mod upkeep;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::config;
use crate::config::registry::Registry;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Deployer};
use crate::oci::Address;
use crate::tools::Tool;
use credentials::Credentials;
pub use credentials::with_renewed_credentials;
pub use destroy::down_command;
use local::Local;
use record::{Artifact, Claim, Folder, Record, Stage};
use upkeep::renew_kubeconfig;

/// The label that names a real node's pool.
const POOL_LABEL: &str = "shakedown.dev/pool";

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
        ClusterType::Kind => kind::preflight(&request.id, spec, dir, &kind::Engine::chosen(), deadline).await,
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
}

fn own_registry(push: &str, pull: Option<&str>) -> Registry {
    let url = |address| format!("oci://{address}/shakedown");
    Registry { url: url(push), pull_url: pull.map(url), plain_http: true, ..Default::default() }
}

fn kubeconfig_of(kind: ClusterType, folder: &Folder) -> PathBuf {
    if kind == ClusterType::Local { local::kubeconfig(&folder.host()) } else { folder.kubeconfig() }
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
