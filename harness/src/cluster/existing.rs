//! A cluster that is already there, and is never deleted.

use std::path::{Path, PathBuf};

use super::kubeconfig::{self, Single};
use super::record::Claim;
use crate::config::cluster::Cluster;
use crate::deadline::Deadline;
use crate::deploy::controllers;
use crate::error::{Error, Result};

/// The named context, out of the user's kubeconfig.
pub fn context(spec: &Cluster, dir: &Path) -> Result<Single> {
    let name = spec.context.as_deref().ok_or_else(|| Error::input("an `existing` cluster needs its context named"))?;
    let file = spec.kubeconfig.as_deref().map(|file| dir.join(with_home(file)));
    Single::read(file.as_deref(), Some(name))
}

fn with_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(dirs::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// Takes back the registry credentials that the run put in the cluster.
pub async fn revoke_pulls(claim: &Claim, deadline: &Deadline) -> Result<()> {
    for artifact in &claim.record.artifacts {
        let api = kubeconfig::probe(&claim.folder.kubeconfig(), deadline).await?;
        controllers::revoke_pull(&artifact.address, &api, deadline).await?;
    }
    Ok(())
}
