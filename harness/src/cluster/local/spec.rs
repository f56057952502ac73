//! What a host runs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::argocd;
use crate::config::cluster::Cluster;
use crate::log::Log;
use crate::model::Deployer;
use crate::tools::Tool;
use crate::{files, sim};

/// The parts to start. The default is none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// How many pairs of etcd member and API server.
    pub members: u8,
    /// The kubeconfig of a cluster to serve in place of one of our own.
    pub other_cluster: Option<PathBuf>,
    /// The controller manager and the scheduler.
    pub controllers: bool,
    pub simulator: Option<sim::Spec>,
    pub registry: bool,
    pub helmfile: bool,
    pub argocd: bool,
    pub flux: bool,
    /// The user's cache, if the cluster is wanted as soon as it can be used: a second before `/readyz` says so.
    pub head_start: Option<PathBuf>,
}

impl Spec {
    /// Everything that these deployers need.
    pub fn lane(cluster: &Cluster, deployers: &[Deployer]) -> Self {
        let members = cluster.control_planes.unwrap_or(1);
        let simulator = sim::Spec {
            pools: cluster.pools(),
            simulate: cluster.simulate.clone(),
            control_plane_nodes: if members > 1 { members } else { 0 },
            beside_real_nodes: false,
        };
        Self {
            members,
            other_cluster: None,
            controllers: true,
            simulator: Some(simulator),
            registry: true,
            helmfile: deployers.contains(&Deployer::Helmfile),
            argocd: deployers.iter().any(|deployer| deployer.is_argocd()),
            flux: deployers.contains(&Deployer::Flux),
            head_start: files::cache_dir().ok().filter(|_| members == 1),
        }
    }

    /// Simulated nodes for a cluster that runs elsewhere.
    pub fn simulator_only(kubeconfig: PathBuf, simulator: sim::Spec) -> Self {
        Self { other_cluster: Some(kubeconfig), simulator: Some(simulator), ..Self::default() }
    }

    pub fn tools(&self) -> Vec<Tool> {
        let parts: [(bool, &[Tool]); 5] = [
            (self.members > 0, &[Tool::Etcd, Tool::KubeApiserver]),
            (self.controllers, &[Tool::KubeControllerManager, Tool::KubeScheduler]),
            (self.registry, &[Tool::Crane]),
            (self.argocd, argocd::TOOLS),
            (self.flux, sim::flux::TOOLS),
        ];
        parts.into_iter().filter(|(is_wanted, _)| *is_wanted).flat_map(|(_, tools)| tools).copied().collect()
    }

    /// Logs what is simulated, and each deployer setting that is not the default.
    pub fn disclose(&self, log: &Log) {
        self.simulator.iter().flat_map(sim::Spec::disclosures).for_each(|message| log.simulated(message));
        if self.flux {
            log.simulated(sim::flux::DISCLOSURE);
        }
        if self.helmfile || self.flux {
            log.setting_changed("Helm may read shortened OpenAPI documents, which tell it the same as the whole ones");
        }
        if self.argocd {
            argocd::disclose(log);
        }
    }
}
