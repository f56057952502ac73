//! The end of a cluster of any type, and of its artifacts and its record.

use super::record::Stage;
use super::upkeep::renew_kubeconfig;
use super::{Cluster, command, eks, existing, kind, local, teardown};
use crate::deadline::Deadline;
use crate::log::Log;
use crate::model::{ClusterType, Leftover};
use crate::oci;

impl Cluster {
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
            // One try can outlast a session.
            self.start_upkeep(log);
        }
        let artifacts = self.claim.record.artifacts.clone();
        let cluster = async { if begun { self.delete(log, deadline).await.err() } else { None } };
        let artifacts = artifacts.iter().map(|artifact| async {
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

    async fn delete(&mut self, log: &Log, deadline: &Deadline) -> Result<(), Leftover> {
        let (claim, credentials) = (&mut self.claim, &*self.credentials);
        let deleted = match claim.record.spec.kind {
            ClusterType::Local => local::stop(&claim.folder.host(), deadline).await.map_err(|error| error.to_string()),
            ClusterType::Kind => teardown::until_gone(kind::Target(claim, log), credentials, log, deadline).await,
            ClusterType::Eks => eks::delete(claim, credentials, log, deadline).await,
            ClusterType::Existing => {
                if let Err(error) = existing::revoke_pulls(claim, deadline).await {
                    log.note(format!("the run's pull Secret may still be in the cluster: {error}"));
                }
                Ok(())
            }
            ClusterType::Command => {
                teardown::until_gone(command::Target(claim, credentials), credentials, log, deadline).await
            }
        };
        let region = self.claim.record.spec.eks.region.as_deref().filter(|_| self.kind() == ClusterType::Eks);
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
