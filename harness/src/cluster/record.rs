//! What we know of each cluster that we made, on disk before the cluster is.
//!
//! A cluster has one private folder. Its owner holds a lock there, which the kernel frees however the owner ends.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config;
use crate::config::component::is_dns_label;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Context, Error, Result};
use crate::files;
use crate::oci::Address;

const FORMAT_VERSION: u32 = 1;
const RECORD: &str = "record.json";
const LOCK: &str = "lock";
/// A listing holds the lock for an instant, and must not be taken for an owner.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Everything that teardown needs, so that it depends on no config file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format_version: u32,
    pub id: String,
    /// The name of the config that it was made from.
    pub name: String,
    /// Tells what we made from something else of the same name.
    pub mark: String,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub keep: bool,
    pub stage: Stage,
    pub spec: config::cluster::Cluster,
    /// The folder that the spec's paths are relative to.
    pub dir: PathBuf,
    /// The AWS account that holds it.
    pub account: Option<String>,
    /// When a teardown last found it in AWS. What is made under its name long after that is another cluster's.
    pub last_seen: Option<Timestamp>,
    /// The container engine that kind was told to use. It is empty if kind chose.
    pub engine: Option<String>,
    pub registry: Option<config::registry::Registry>,
    pub artifacts: Vec<Artifact>,
}

/// How far a cluster has got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// There is no cluster to delete: it was never begun, or it is confirmed gone.
    Absent,
    Creating,
    Ready,
    Deleting,
}

/// A bundle in a registry that outlives the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    pub address: Address,
    pub run_id: String,
}

impl Record {
    pub fn new(id: &str, name: &str, spec: config::cluster::Cluster, dir: &Path, keep: bool) -> Self {
        let created = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        Self {
            format_version: FORMAT_VERSION,
            id: id.into(),
            name: name.into(),
            mark: format!("{:032x}", fastrand::u128(..)),
            created,
            expires: created + spec.lifetime(keep).0,
            keep,
            stage: Stage::Absent,
            spec,
            dir: dir.into(),
            account: None,
            last_seen: None,
            engine: None,
            registry: None,
            artifacts: Vec::new(),
        }
    }
}

/// A cluster's private folder.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(id: &str) -> Result<Self> {
        if !is_dns_label(id, 40) {
            let rule = "use up to 40 lower-case letters, digits and dashes";
            return Err(Error::input(format!("`{id}` cannot name a cluster; {rule}")));
        }
        Ok(Self(root()?.join(id)))
    }

    /// The folders that hold a record, in order of their ids.
    pub fn all() -> Result<Vec<Self>> {
        let root = root()?;
        let mut paths: Vec<_> = match fs::read_dir(&root) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries
                .or_cannot(format_args!("read {}", root.display()))?
                .flatten()
                .map(|entry| entry.path())
                .collect(),
        };
        paths.sort();
        Ok(paths.into_iter().map(Self).filter(Self::has_record).collect())
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.join("kubeconfig")
    }

    /// Where eksctl or the user's `up` writes a kubeconfig, from which the one that lanes use is made.
    pub fn written_kubeconfig(&self) -> PathBuf {
        self.join("written.kubeconfig")
    }

    /// The part of the folder that the host process owns.
    pub fn host(&self) -> PathBuf {
        self.join("host")
    }

    pub fn has_record(&self) -> bool {
        self.join(RECORD).exists()
    }

    pub fn read(&self) -> Result<Record> {
        let path = self.join(RECORD);
        let action = format!("read {}", path.display());
        let json: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).or_cannot(&action)?).or_cannot(&action)?;
        if json["formatVersion"].as_u64() > Some(FORMAT_VERSION.into()) {
            return Err(Error::environment(format!("cannot {action}: a later release of Shakedown wrote it")));
        }
        serde_json::from_value(json).or_cannot(action)
    }

    /// Whether a live process owns the cluster. When in doubt, one does.
    pub fn is_owned(&self) -> bool {
        File::open(self.join(LOCK))
            .map_or_else(|error| error.kind() != ErrorKind::NotFound, |lock| lock.try_lock_shared().is_err())
    }

    /// `None` while another process holds the lock.
    fn lock(&self) -> Result<Option<File>> {
        let action = format!("lock {}", self.0.display());
        let lock = File::options().create(true).append(true).open(self.join(LOCK)).or_cannot(&action)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            result => result.map(|()| Some(lock)).or_cannot(action),
        }
    }
}

fn root() -> Result<PathBuf> {
    Ok(files::state_dir()?.join("clusters"))
}

/// A record, with the sole right to change or delete its cluster.
pub struct Claim {
    pub record: Record,
    pub folder: Folder,
    _lock: File,
}

impl Claim {
    /// Saves a new record, unless its id is taken.
    pub fn new(record: Record) -> Result<Self> {
        let folder = Folder::of(&record.id)?;
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder.0);
        made.or_cannot(format_args!("make {}", folder.0.display()))?;
        let Some(lock) = folder.lock()?.filter(|_| !folder.has_record()) else {
            let id = &record.id;
            let fix = format!("choose another name, or run `shakedown cluster down {id}`");
            return Err(Error::input(format!("there is already a cluster named {id}; {fix}")));
        };
        let mut claim = Self { record, folder, _lock: lock };
        claim.update(|_| ())?;
        Ok(claim)
    }

    /// `None` while its owner lives.
    pub fn try_take(folder: &Folder) -> Result<Option<Self>> {
        folder.lock()?.map(|lock| Ok(Self { record: folder.read()?, folder: folder.clone(), _lock: lock })).transpose()
    }

    pub async fn take(id: &str, deadline: &Deadline) -> Result<Self> {
        let folder = Folder::of(id)?;
        if !folder.has_record() {
            return Err(Error::input(format!("this machine has no record of a cluster named {id}")));
        }
        let attempt = || async { Self::try_take(&folder)?.ok_or_else(|| Attempt::again("it is locked")) };
        match deadline.within(LOCK_PATIENCE).retry("taking over the cluster", attempt).await {
            Err(Error::TimedOut(_)) => {
                Err(Error::environment(format!("cluster {id} is in use by a running `shakedown`; stop that first")))
            }
            result => result,
        }
    }

    /// Changes the record, and saves it.
    pub fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record);
        files::write_private(&self.folder.join(RECORD), files::to_json(&self.record))
    }

    pub fn advance(&mut self, stage: Stage) -> Result<()> {
        self.update(|record| record.stage = stage)
    }

    /// Removes the record and the credentials beside it.
    pub fn forget(self) -> Result<()> {
        fs::remove_dir_all(&self.folder.0).or_cannot(format_args!("remove {}", self.folder.0.display()))
    }
}
