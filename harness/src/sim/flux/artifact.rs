//! Sources' artifacts. Each is kept as a folder, from which every user takes a copy of its own.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::sourceignore::Rules;
use super::status::Status;
use super::{Ended, Flux, interval};
use crate::model::{Object, ObjectId};
use crate::sim::runtime::{Failure, Outcome, stamp};

/// Runs file work off the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Outcome<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(io::Error::other)??)
}

/// The regular files under `root`, by their relative paths, in a fixed order.
pub fn files(root: &Path) -> io::Result<Vec<PathBuf>> {
    let entries: Vec<_> = WalkDir::new(root).sort_by_file_name().into_iter().collect::<Result<_, _>>()?;
    let files = entries.iter().filter(|entry| entry.file_type().is_file());
    Ok(files.filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_owned())).collect())
}

pub fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop)
}

/// A path from a spec, which cannot lead out of `root`.
pub fn join(root: &Path, path: &str) -> PathBuf {
    let mut inside = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => drop(inside.pop()),
            _ => {}
        }
    }
    root.join(inside)
}

impl Flux {
    pub(super) fn scratch(&self) -> Outcome<TempDir> {
        fs::create_dir_all(&self.dir)?;
        Ok(tempfile::tempdir_in(&self.dir)?)
    }

    /// Keeps the files of `content` that the rules let through, and returns what goes into `status.artifact`.
    pub(super) async fn store(
        &self,
        id: &ObjectId,
        content: PathBuf,
        revision: Option<String>,
        rules: Rules,
    ) -> Outcome<Value> {
        let (storage, folder) =
            (self.dir.join("artifacts"), format!("{}/{}/{}", id.kind.kind.to_lowercase(), id.namespace, id.name));
        blocking(move || {
            let kept: Vec<_> = files(&content)?.into_iter().filter(|file| rules.keep(file)).collect();
            let (mut hash, mut size) = (Sha256::new(), 0);
            for file in &kept {
                let bytes = fs::read(content.join(file))?;
                hash.update(format!("{} {}\n", file.display(), bytes.len()));
                hash.update(&bytes);
                size += bytes.len();
            }
            let hex = hex::encode(hash.finalize());
            let (path, digest) = (format!("{folder}/{hex}.tar.gz"), format!("sha256:{hex}"));
            if !storage.join(&path).exists() {
                fs::create_dir_all(storage.join(&path))?;
                kept.iter().try_for_each(|file| copy_file(&content.join(file), &storage.join(&path).join(file)))?;
            }
            Ok(json!({
                "revision": revision.unwrap_or_else(|| format!("latest@{digest}")), "digest": digest, "size": size,
                "url": format!("http://source-controller.flux-system.svc.cluster.local./{path}"), "path": path,
                "lastUpdateTime": stamp(Timestamp::now()),
            }))
        })
        .await
    }

    /// The folder of a source's artifact, which must not be written to.
    pub(super) fn stored(&self, source: &Object) -> PathBuf {
        join(&self.dir.join("artifacts"), source.at("status.artifact.path").text())
    }

    pub(super) async fn check_out(&self, source: &Object, to: &Path) -> Outcome {
        let (from, to) = (self.stored(source), to.to_owned());
        blocking(move || {
            fs::create_dir_all(&to)?;
            files(&from)?.iter().try_for_each(|file| copy_file(&from.join(file), &to.join(file)))
        })
        .await
    }
}

/// Why a source has no new artifact.
pub struct Unfetched {
    pub reason: &'static str,
    pub message: String,
    pub stalls: bool,
}

impl Unfetched {
    pub fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message, stalls: false }
    }
}

impl From<Failure> for Unfetched {
    fn from(failure: Failure) -> Self {
        Self::new("StorageOperationFailed", failure.message)
    }
}

impl Status<'_> {
    /// A source shows its work only when it has no artifact yet or its spec has changed.
    pub async fn begin_fetch(&mut self) -> Outcome {
        if self.object.at("status.observedGeneration") != self.object.at("metadata.generation") {
            self.reconciling("building artifact");
            if self.get("Ready")["status"] != "False" {
                self.set("Ready", "Unknown", "Progressing", "building artifact");
            }
        }
        self.save().await
    }

    /// An artifact that has not changed keeps its time.
    pub fn keep_artifact(&mut self, artifact: Value) {
        if ["digest", "revision"].iter().any(|key| self.fields["artifact"][key] != artifact[key]) {
            self.fields["artifact"] = artifact;
        }
    }

    /// Ends a source's pass with its artifact and the message for it, or with why there is none.
    pub fn end_fetch(&mut self, reason: &str, fetched: Result<(Value, String), Unfetched>) -> Ended {
        match fetched {
            Ok((artifact, message)) => {
                self.keep_artifact(artifact);
                self.remove("FetchFailed");
                self.set("ArtifactInStorage", "True", reason, &message);
                self.succeed(reason, &message);
                Ended::After(interval(&self.object))
            }
            Err(Unfetched { reason, message, stalls }) => {
                self.set("FetchFailed", "True", reason, &message);
                self.retry(reason, &message);
                if stalls { self.stall(reason, &message) } else { Ended::Failed }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_inside_the_artifact() {
        let joined = ["./a/b", "/a/b", "../../a/c/../b"].map(|path| join(Path::new("/root"), path));
        assert_eq!(joined, ["/root/a/b"; 3].map(PathBuf::from));
    }
}
