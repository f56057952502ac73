//! Keeping a cluster usable through a long wait: its credentials, its kubeconfig and its expiry tag.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::credentials::Credentials;
use super::record::{Folder, Record, Stage};
use super::{Cluster, command, eks, existing, teardown};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::model::ClusterType;

const ROUND_BUDGET: Duration = Duration::from_secs(300);

impl Cluster {
    pub(super) fn start_upkeep(&mut self, log: &Log) {
        if self.upkeep.is_some() || !self.credentials.has_hook() && self.kind() != ClusterType::Eks {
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
}

async fn keep_up(folder: &Folder, credentials: &Credentials, log: &Log) -> Result<()> {
    let deadline = Deadline::after(ROUND_BUDGET);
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
pub fn renew_kubeconfig(record: &Record, folder: &Folder, credentials: &Credentials) -> Result<()> {
    match record.spec.kind {
        ClusterType::Local | ClusterType::Kind => Ok(()),
        ClusterType::Eks => eks::publish_kubeconfig(folder, credentials),
        ClusterType::Existing => existing::context(&record.spec, &record.dir)?.publish(folder, credentials),
        ClusterType::Command => command::publish_kubeconfig(folder, credentials),
    }
}
