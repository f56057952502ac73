//! The clusters that we made, by this machine's records and by tags in AWS, and which of them a sweep may delete.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::credentials::Credentials;
use super::record::{Folder, Record, Stage};
use super::{Cluster, eks, kubeconfig_of, local};
use crate::config::{self, Span};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Leftover};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Its owner lives or, for one known only by its tags, may live.
    Running,
    /// It was left up on purpose.
    Kept,
    Expired,
    /// Its owner died, or failed to delete it.
    Abandoned,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Kept => "kept",
            Self::Expired => "expired",
            Self::Abandoned => "abandoned",
        }
    }

    pub fn is_leftover(self) -> bool {
        matches!(self, Self::Expired | Self::Abandoned)
    }

    /// Of a cluster with a record here. `has_died` is for one whose processes should be running and are not.
    fn recorded(record: &Record, is_owned: bool, has_died: bool, now: Timestamp) -> Self {
        if is_owned {
            Self::Running
        } else if record.keep && record.stage == Stage::Ready && !has_died {
            Self::tagged(record, now)
        } else {
            Self::Abandoned
        }
    }

    /// Of a cluster whose owner we cannot see.
    fn tagged(record: &Record, now: Timestamp) -> Self {
        match (record.expires <= now, record.keep) {
            (true, _) => Self::Expired,
            (false, true) => Self::Kept,
            (false, false) => Self::Running,
        }
    }
}

/// One cluster, as `cluster up`, `list` and `sweep` print it.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: ClusterType,
    pub config: String,
    pub state: State,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub region: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    /// Its own registry, as this machine reaches it.
    pub registry: Option<String>,
    /// What it has in other registries.
    pub artifacts: Vec<String>,
    #[serde(skip)]
    record: Record,
    #[serde(skip)]
    is_recorded: bool,
}

/// What a sweep did about one cluster.
pub enum Swept {
    Deleted,
    /// It is no leftover any more.
    Spared,
    Left(Vec<Leftover>),
}

impl Entry {
    fn new(record: Record, state: State, folder: Option<&Folder>) -> Self {
        let (kind, artifacts) = (record.spec.kind, record.artifacts.iter().map(|artifact| &artifact.address));
        Self {
            id: record.id.clone(),
            kind,
            config: record.name.clone(),
            state,
            created: record.created,
            expires: record.expires,
            region: record.spec.eks.region.clone().filter(|_| kind == ClusterType::Eks),
            kubeconfig: folder.map(|folder| kubeconfig_of(kind, folder)).filter(|file| file.exists()),
            registry: record.registry.as_ref().map(|registry| registry.url.clone()),
            artifacts: artifacts.map(|address| format!("{}:{}", address.push, address.tag)).collect(),
            is_recorded: folder.is_some(),
            record,
        }
    }

    fn read(folder: &Folder, is_owned: bool) -> Result<Self> {
        let record = folder.read()?;
        let has_died = record.spec.kind == ClusterType::Local && !local::is_running(&folder.host());
        let state = State::recorded(&record, is_owned, has_died, Timestamp::now());
        Ok(Self::new(record, state, Some(folder)))
    }

    /// The cluster with this id, if this machine has its record.
    pub fn recorded(id: &str) -> Result<Option<Self>> {
        let folder = Folder::of(id)?;
        folder.has_record().then(|| Self::read(&folder, folder.is_owned())).transpose()
    }

    /// A `command` cluster that another machine made. Only the user's word says that it is there.
    pub fn presumed(id: &str, name: &str, spec: &config::cluster::Cluster, dir: &Path) -> Self {
        Self::new(Record { stage: Stage::Ready, ..Record::new(id, name, spec.clone(), dir, true) }, State::Kept, None)
    }

    pub fn was_kept(&self) -> bool {
        self.record.keep
    }

    pub fn teardown_budget(&self) -> Span {
        self.record.spec.default_budgets().1
    }

    async fn take(&self, deadline: &Deadline) -> Result<Cluster> {
        if self.is_recorded {
            return Cluster::recorded(&self.id, deadline).await;
        }
        Cluster::unrecorded(self.record.clone())
    }

    /// Deletes it, unless a process on this machine is using it.
    pub async fn delete(&self, log: &Log, deadline: &Deadline) -> Result<Vec<Leftover>> {
        Ok(self.take(deadline).await?.destroy(log, deadline).await)
    }

    /// Deletes it if it is still a leftover once we hold its lock.
    pub async fn sweep(&self, log: &Log, deadline: &Deadline) -> Result<Swept> {
        if self.is_recorded && Self::recorded(&self.id)?.is_none_or(|now| !now.state.is_leftover()) {
            return Ok(Swept::Spared);
        }
        let cluster = self.take(deadline).await?;
        if cluster.claim.record.mark != self.record.mark
            || self.is_recorded && !Self::read(&cluster.claim.folder, false)?.state.is_leftover()
        {
            return Ok(Swept::Spared);
        }
        let leftovers = cluster.destroy(log, deadline).await;
        Ok(if leftovers.is_empty() { Swept::Deleted } else { Swept::Left(leftovers) })
    }
}

/// Where to look beyond this machine's records.
#[derive(Default)]
pub struct Scope {
    pub regions: Vec<String>,
    /// The config's refresh hook, and the folder that it runs in.
    pub refresh: (Vec<String>, PathBuf),
}

impl Scope {
    /// Adds the place where such clusters are made.
    pub fn include(&mut self, spec: &config::cluster::Cluster, dir: &Path) -> Result<()> {
        if spec.kind == ClusterType::Eks && self.regions.is_empty() {
            self.regions.push(eks::region(spec)?);
        }
        self.refresh = (spec.refresh.clone(), dir.into());
        Ok(())
    }
}

/// The clusters that were found, and why others may have been missed.
#[derive(Default)]
pub struct Inventory {
    pub entries: Vec<Entry>,
    pub errors: Vec<Error>,
}

impl Inventory {
    /// One record or region that cannot be read hides no other.
    pub async fn take(scope: &Scope, log: &Log, deadline: &Deadline) -> Result<Self> {
        let mut inventory = Self::default();
        for folder in Folder::all()? {
            match Entry::read(&folder, folder.is_owned()) {
                Ok(entry) => inventory.entries.push(entry),
                // Its owner has just deleted it.
                Err(_) if !folder.has_record() => {}
                Err(error) => inventory.errors.push(error),
            }
        }
        for region in &scope.regions {
            if let Err(error) = inventory.add_region(region, scope, log, deadline).await {
                inventory.errors.push(error);
            }
        }
        Ok(inventory)
    }

    async fn add_region(&mut self, region: &str, scope: &Scope, log: &Log, deadline: &Deadline) -> Result<()> {
        let (hook, dir) = &scope.refresh;
        let credentials = Credentials::new(hook, dir, |hook| hook)?;
        super::teardown::renew(&credentials, log, deadline).await;
        for mut record in eks::discover(region, &credentials, log, deadline).await? {
            if !self.entries.iter().any(|known| known.record.mark == record.mark) {
                (record.spec.refresh, record.dir) = scope.refresh.clone();
                let state = State::tagged(&record, Timestamp::now());
                self.entries.push(Entry::new(record, state, None));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::a_live_owner_outlasts_the_expiry(false, Stage::Ready, true, 99, State::Running)]
    #[case::killed(false, Stage::Ready, false, 0, State::Abandoned)]
    #[case::kept(true, Stage::Ready, false, 23, State::Kept)]
    #[case::kept_too_long(true, Stage::Ready, false, 24, State::Expired)]
    #[case::killed_before_it_could_be_kept(true, Stage::Creating, false, 0, State::Abandoned)]
    #[case::half_deleted(true, Stage::Deleting, false, 0, State::Abandoned)]
    fn only_what_nobody_wants_is_a_leftover(
        #[case] keep: bool,
        #[case] stage: Stage,
        #[case] is_owned: bool,
        #[case] hours: u64,
        #[case] state: State,
    ) {
        let record = Record { stage, ..Record::new("id", "name", Default::default(), Path::new("/"), keep) };
        let now = record.created + Duration::from_secs(hours * 3600);
        assert_eq!(State::recorded(&record, is_owned, false, now), state);
    }
}
