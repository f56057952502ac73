//! Clusters: made, opened again and deleted.

pub mod local;

use std::path::{Path, PathBuf};

use crate::config::{self, Plan};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::model::{Deployer, Leftover};
use crate::tools::Tool;

/// A cluster to make or to use.
pub struct Request<'a> {
    /// Unique, and a DNS label of at most 40 characters. It names the record and the cluster.
    pub id: String,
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
    todo!()
}

/// Checks whatever can be checked without making anything.
pub async fn preflight(request: &Request<'_>, log: &Log, deadline: &Deadline) -> Result<()> {
    todo!()
}

pub struct Cluster {}

impl Cluster {
    /// Writes the record, and makes nothing. From here on the caller must `destroy` or keep it.
    pub fn reserve(request: &Request) -> Result<Self> {
        todo!()
    }
    /// A kept cluster, by its record. Credentials are renewed.
    pub async fn open(id: &str, log: &Log, deadline: &Deadline) -> Result<Self> {
        todo!()
    }
    pub fn id(&self) -> &str {
        todo!()
    }
    /// Makes the cluster, and logs what is simulated and each deployer setting that was changed.
    /// On `local` this starts the deployers' controllers too. Credentials are renewed for as long as the value lives.
    pub async fn create(&mut self, log: &Log, deadline: &Deadline) -> Result<()> {
        todo!()
    }
    /// A private file whose current context is this cluster.
    pub fn kubeconfig(&self) -> PathBuf {
        todo!()
    }
    /// The cluster's own registry, once it is created.
    pub fn registry(&self) -> Option<config::registry::Registry> {
        todo!()
    }
    /// Log files of the controllers that run on this machine.
    pub fn controller_logs(&self) -> Vec<PathBuf> {
        todo!()
    }
    /// Completes with the cause if a process that the cluster needs has died.
    pub async fn broken(&self) -> crate::error::Error {
        todo!()
    }
    /// Notes an artifact in the record before it is pushed, so that `destroy` and `cluster sweep` delete it.
    pub fn record_artifact(&mut self, address: &crate::oci::Address, run_id: &str) -> Result<()> {
        todo!()
    }
    /// Deletes what we made, artifacts included, however far `create` got, and confirms that it is gone.
    pub async fn destroy(self, log: &Log, deadline: &Deadline) -> Vec<Leftover> {
        todo!()
    }
}
