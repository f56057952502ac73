//! Clusters that the user's own commands make and delete.

use std::time::Duration;

use super::credentials::Credentials;
use super::kubeconfig::{self, Single};
use super::record::{Claim, Folder, Record, Stage};
use super::teardown::Removable;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::process::Command;

/// Terraform needs time to save its state, without which `down` would miss things.
const STOP_GRACE: Duration = Duration::from_secs(30);
const LAST_LOOK: Duration = Duration::from_secs(3);

/// Tells one of the user's commands which cluster it is about.
pub fn about(command: Command, record: &Record, folder: &Folder) -> Command {
    command.env("SHAKEDOWN_CLUSTER", &record.id).env("KUBECONFIG", folder.written_kubeconfig())
}

fn user_command(words: &[String], claim: &Claim, credentials: &Credentials) -> Command {
    let command = Command::of_user(words, &claim.record.dir).stop_grace(STOP_GRACE);
    credentials.apply(about(command, &claim.record, &claim.folder))
}

/// A `down` that cannot start would be found out only once there is a cluster to leak.
pub fn preflight(spec: &crate::config::cluster::Cluster, dir: &std::path::Path) -> Result<()> {
    for (key, words) in [("up", &spec.up), ("down", &spec.down), ("exists", &spec.exists)] {
        if let Some(fault) = Command::fault(words, dir) {
            return Err(Error::input(format!("`cluster.{key}` {fault}")));
        }
    }
    Ok(())
}

pub async fn create(claim: &mut Claim, credentials: &Credentials, log: &Log, deadline: &Deadline) -> Result<()> {
    if ask_exists(claim, credentials, deadline).await? == Some(true) {
        return Err(Error::input(format!("a cluster named {} already exists; choose another name", claim.record.id)));
    }
    claim.advance(Stage::Creating)?;
    let up = user_command(&claim.record.spec.up, claim, credentials).leaves_daemons();
    log.progress(format!("running `{up}`"));
    up.log(claim.folder.join("create.log")).run(deadline).await?;
    publish_kubeconfig(&claim.folder, credentials)?;
    kubeconfig::reach(&claim.folder.kubeconfig(), deadline).await.map(drop)
}

pub fn publish_kubeconfig(folder: &Folder, credentials: &Credentials) -> Result<()> {
    Single::written_by("`up`", &folder.written_kubeconfig())?.publish(folder, credentials)
}

async fn ask_exists(claim: &Claim, credentials: &Credentials, deadline: &Deadline) -> Result<Option<bool>> {
    if claim.record.spec.exists.is_empty() {
        return Ok(None);
    }
    let answer = user_command(&claim.record.spec.exists, claim, credentials).output(deadline).await?;
    if answer.status.code() == Some(1) { Ok(Some(false)) } else { answer.checked().map(|_| Some(true)) }
}

pub struct Target<'a>(pub &'a Claim, pub &'a Credentials);

impl Removable for Target<'_> {
    async fn remove(&mut self, deadline: &Deadline) -> Result<()> {
        user_command(&self.0.record.spec.down, self.0, self.1).run(deadline).await.map(drop)
    }

    async fn remains(&self, deadline: &Deadline) -> Result<Option<String>> {
        if let Some(exists) = ask_exists(self.0, self.1, deadline).await? {
            return Ok(exists.then(|| "`exists` still finds it".into()));
        }
        let answers = kubeconfig::reach(&self.0.folder.kubeconfig(), &deadline.within(LAST_LOOK)).await.is_ok();
        Ok(answers.then(|| "its API server still answers; if that is as it should be, set `cluster.exists`".into()))
    }

    /// A silent API server says nothing of the machines behind it.
    fn can_prove_absence(&self) -> bool {
        !self.0.record.spec.exists.is_empty()
    }
}
