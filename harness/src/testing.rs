//! Programs and clusters for test suites. Both are installed on first use, and need no Docker.
//!
//! ```no_run
//! use shakedown::testing::{LocalCluster, program};
//!
//! # async fn example() -> shakedown::Result<()> {
//! let cluster = LocalCluster::builder().nodes("gpu", 2, Some("h100")).start().await?;
//! let mut helm = std::process::Command::new(program("helm").await?);
//! helm.env("KUBECONFIG", cluster.kubeconfig()).args(["install", "stack", "charts/stack"]);
//! # Ok(())
//! # }
//! ```

use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::local::{self, Local, Spec};
use crate::config::cluster::{Cluster, NodePool};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result, did_you_mean};
use crate::log::Log;
use crate::tools::{Tool, Tools};

const INSTALL_BUDGET: Duration = Duration::from_secs(15 * 60);
const START_BUDGET: Duration = Duration::from_secs(3 * 60);

/// The path of a pinned program, such as `helm` or `kubectl`.
pub async fn program(name: &str) -> Result<PathBuf> {
    let tool = Tool::ALL.iter().find(|tool| tool.program() == name).ok_or_else(|| {
        let fix = did_you_mean(name, Tool::ALL.iter().map(|tool| tool.program()));
        Error::input(format!("there is no pinned program `{name}`; {fix}"))
    })?;
    Ok(Tools::get(&[*tool], &Log::silent(), &Deadline::after(INSTALL_BUDGET)).await?.path(*tool))
}

/// [`program`], for a test that is not async.
pub fn program_blocking(name: &str) -> Result<PathBuf> {
    block_on(program(name))
}

/// A real API server as child processes. It ends when this is dropped or the test's process dies.
#[derive(Debug)]
pub struct LocalCluster(Local);

impl LocalCluster {
    /// Describes a bare API server, to which parts can be added.
    pub fn builder() -> LocalClusterBuilder {
        LocalClusterBuilder::default()
    }

    /// A kubeconfig whose current context is this cluster's administrator.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.kubeconfig()
    }

    /// The registry's `host:port`, if there is one. It speaks plain HTTP and asks for no credentials.
    pub fn registry(&self) -> Option<String> {
        self.0.registry()
    }

    /// A client for this cluster.
    pub async fn client(&self) -> Result<kube::Client> {
        local::client(&self.kubeconfig(), None).await
    }

    /// The log file of each of its programs.
    pub fn logs(&self) -> Vec<PathBuf> {
        self.0.logs()
    }
}

/// The parts of a [`LocalCluster`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LocalClusterBuilder {
    parts: Spec,
    pools: Vec<NodePool>,
    faults: Option<serde_json::Value>,
}

impl LocalClusterBuilder {
    /// Adds the controller manager and the scheduler.
    pub fn controllers(mut self) -> Self {
        self.parts.controllers = true;
        self
    }

    /// Adds a pool of simulated nodes, with a profile such as `h100`, and the controllers.
    pub fn nodes(mut self, pool: &str, count: u32, profile: Option<&str>) -> Self {
        self.pools.push(NodePool { name: pool.into(), count, profile: profile.map(Into::into), ..Default::default() });
        self.controllers()
    }

    /// Injects faults on the simulated nodes, written as under `cluster.simulate` in a config.
    pub fn simulate(mut self, faults: serde_json::Value) -> Self {
        self.faults = Some(faults);
        self.controllers()
    }

    /// Adds an OCI registry.
    pub fn registry(mut self) -> Self {
        self.parts.registry = true;
        self
    }

    /// Adds Argo CD's application controller and repo server, which watch the namespace `argocd`.
    pub fn argocd(mut self) -> Self {
        self.parts.argocd = true;
        self
    }

    /// Adds Flux's CRDs and the emulated reconciler.
    pub fn flux(mut self) -> Self {
        self.parts.flux = true;
        self
    }

    /// Adds the parts to a cluster that is already running, with its own controllers, in place of starting one.
    pub fn beside(mut self, kubeconfig: impl Into<PathBuf>) -> Self {
        self.parts.other_cluster = Some(kubeconfig.into());
        self
    }

    /// Starts the cluster, and returns once it is ready.
    pub async fn start(self) -> Result<LocalCluster> {
        let (spec, log) = (self.spec()?, Log::silent());
        Tools::get(&spec.tools(), &log, &Deadline::after(INSTALL_BUDGET)).await?;
        let dir = tempfile::Builder::new().prefix("shakedown-").tempdir().or_cannot("make a temporary folder")?;
        let local = Local::start(dir.path(), &spec, false, &log, &Deadline::after(START_BUDGET)).await?;
        // The host removes it.
        let _ = dir.keep();
        Ok(LocalCluster(local))
    }

    /// [`Self::start`], for a test that is not async.
    pub fn start_blocking(self) -> Result<LocalCluster> {
        block_on(self.start())
    }

    fn spec(self) -> Result<Spec> {
        let has_nodes = !self.pools.is_empty() || self.faults.is_some();
        let simulate = self.faults.map(serde_json::from_value).transpose().or_bad_file("simulate")?;
        let cluster = Cluster { nodes: self.pools, simulate: simulate.unwrap_or_default(), ..Default::default() };
        if let Some((path, fault)) = cluster.validate().first() {
            return Err(Error::input(format!("{path}: {fault}")));
        }
        let simulator = Spec::lane(&cluster, &[]).simulator.filter(|_| has_nodes);
        let Some(kubeconfig) = &self.parts.other_cluster else {
            return Ok(Spec { members: 1, simulator, ..self.parts });
        };
        if self.parts.argocd {
            return Err(Error::input("Argo CD cannot be added to a cluster that is already running"));
        }
        let other_cluster = Some(std::path::absolute(kubeconfig).or_bad_file(kubeconfig)?);
        Ok(Spec { other_cluster, simulator, controllers: false, ..self.parts })
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().or_cannot("start a runtime")?.block_on(work)
}
