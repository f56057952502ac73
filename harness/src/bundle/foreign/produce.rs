//! Running the bundle's command, and taking a private copy of what it wrote.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use walkdir::WalkDir;

use super::tree::Tree;
use crate::config::Plan;
use crate::config::component::ForeignBundle;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result, with_causes};
use crate::model::Deployer;
use crate::oci::Address;
use crate::oci::MOST_ENTRIES;
use crate::process::Command;

const LOCK_POLL: Duration = Duration::from_millis(20);
/// The most that is copied. Links to folders can multiply a small tree without bound.
const MOST_BYTES: u64 = 1 << 30;

/// The bundle for one lane, in a folder of its own under `work`.
pub async fn private_copy(
    plan: &Plan,
    bundle: &ForeignBundle,
    deployer: Deployer,
    address: &Address,
    work: &Path,
    deadline: &Deadline,
) -> Result<Tree> {
    let mut from = plan.dir.join(&bundle.path);
    let mut turn = None;
    if !bundle.command.is_empty() {
        turn = Some(take_turn(&plan.dir, deadline).await?);
        let output = work.join("output");
        fs::create_dir_all(&output).or_cannot("make the bundle's folder")?;
        run(plan, &bundle.command, &variables(deployer, address, &output), deadline).await?;
        if fs::read_dir(&output).is_ok_and(|mut entries| entries.next().is_some()) {
            from = output;
        }
    }
    if !from.is_dir() {
        let fix = if turn.is_some() { "; the command must write to it or to $SHAKEDOWN_OUTPUT" } else { "" };
        return Err(plan
            .source
            .problem("bundle.path", format!("the folder `{}` does not exist{fix}", bundle.path))
            .into());
    }
    let shown = plan.source.file.with_file_name("").join(&bundle.path);
    let tree = Tree::new(&work.join("bundle"), &shown);
    let copied = tokio::task::spawn_blocking(move || copy(&from, &tree).map(|()| tree));
    deadline.run("copying the bundle", async { copied.await.or_cannot("copy the bundle")? }).await
}

/// Lanes and runs of one config share its `path`. Locking the folder itself leaves no file in it.
async fn take_turn(dir: &Path, deadline: &Deadline) -> Result<File> {
    let folder = File::open(dir).or_bad_file(dir)?;
    // Some network filesystems lock no folders, and there the command runs unguarded.
    while let Err(TryLockError::WouldBlock) = folder.try_lock() {
        deadline.sleep("waiting for another lane's bundle command", LOCK_POLL).await?;
    }
    Ok(folder)
}

fn variables(deployer: Deployer, address: &Address, output: &Path) -> [(&'static str, String); 6] {
    [
        ("SHAKEDOWN_DEPLOYER", deployer.to_string()),
        ("SHAKEDOWN_OUTPUT", output.to_string_lossy().into()),
        ("SHAKEDOWN_PUSH_URL", format!("oci://{}", address.push)),
        ("SHAKEDOWN_PULL_URL", format!("oci://{}", address.pull)),
        ("SHAKEDOWN_TAG", address.tag.clone()),
        ("SHAKEDOWN_PLAIN_HTTP", address.plain_http.to_string()),
    ]
}

async fn run(plan: &Plan, words: &[String], variables: &[(&str, String)], deadline: &Deadline) -> Result<()> {
    let fill = |word: &String| {
        variables.iter().fold(word.clone(), |word, (name, value)| word.replace(&format!("${{{name}}}"), value))
    };
    let words: Vec<_> = words.iter().map(fill).collect();
    let command = Command::of_user(&words, &plan.dir).envs(variables.iter().cloned());
    command.run(deadline).await.map(drop).map_err(|error| match error {
        Error::Environment(cause) => plan.source.problem("bundle.command", cause).into(),
        other => other,
    })
}

/// Links are replaced by what they name, since Flux drops them, and one that leaves the bundle is a problem.
fn copy(from: &Path, tree: &Tree) -> Result<()> {
    let from = from.canonicalize().or_bad_file(from)?;
    fs::create_dir_all(&tree.dir).or_cannot("make the bundle's folder")?;
    let own = tree.dir.canonicalize().or_cannot("find the bundle's folder")?;
    let relative = |path: &Path| path.strip_prefix(&from).map(PathBuf::from).unwrap_or_default();
    let wanted = |entry: &walkdir::DirEntry| {
        let path = entry.path();
        if entry.path_is_symlink() && !path.canonicalize().is_ok_and(|target| target.starts_with(&from)) {
            tree.fault_in(relative(path), None, "this link leaves the bundle; copy what it names inside");
            return false;
        }
        // A config that lies in its bundle has its runs and perhaps this very copy there too.
        let is_ours = own.starts_with(path) || path.join("events.jsonl").exists();
        entry.file_name() != ".git" && !is_ours
    };
    let (mut entries, mut bytes) = (Vec::new(), 0_u64);
    for entry in WalkDir::new(&from).min_depth(1).follow_links(true).into_iter().filter_entry(wanted) {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((metadata, entry)) => {
                bytes = bytes.saturating_add(if metadata.is_file() { metadata.len() } else { 0 });
                entries.push(entry);
            }
            Err(error) => tree.fault_in(error.path().map(relative).unwrap_or_default(), None, with_causes(&error)),
        }
        if bytes > MOST_BYTES || entries.len() > MOST_ENTRIES {
            let limit = format!("{} GiB or {MOST_ENTRIES} entries", MOST_BYTES >> 30);
            tree.fault_in("", None, format!("the folder holds more than the limit of {limit}; name the bundle alone"));
            return tree.verdict();
        }
    }
    for entry in entries {
        let file = relative(entry.path());
        let copying = format!("copy {}", entry.path().display());
        if entry.file_type().is_dir() {
            fs::create_dir(tree.path(file)).or_cannot(copying)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), tree.path(file)).or_cannot(copying)?;
        } else {
            tree.fault_in(file, None, "a bundle can hold only files and folders");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_over_the_limit_is_refused_before_any_of_it_is_copied() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for name in ["a", "b"] {
            File::create(from.path().join(name)).unwrap().set_len(MOST_BYTES / 2 + 1).unwrap();
        }
        let error = copy(from.path(), &Tree::new(to.path(), Path::new("bundle"))).unwrap_err();
        assert!(error.to_string().contains("more than the limit of 1 GiB"), "{error}");
        assert_eq!(fs::read_dir(to.path()).unwrap().count(), 0);
    }
}
