//! Walking a user's folder without leaving it.

use std::path::{Path, PathBuf};

use crate::error::{Context, Problem, Result};

/// The most that one chart or folder of manifests may hold. It is Helm's own limit for a chart.
pub const SIZE_LIMIT: u64 = 100 << 20;

/// The files under `root`, relative to it and in order, less what `ignore_file` lists and any `.git`.
/// A link must lead to a place inside `root`, or to a folder that `may_leave_to` accepts.
pub fn files(root: &Path, ignore_file: Option<&str>, may_leave_to: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut ignored = ignore::gitignore::GitignoreBuilder::new(root);
    if let Some(file) = ignore_file.map(|name| root.join(name)).filter(|file| file.is_file()) {
        for line in crate::files::read_text(&file)?.lines() {
            ignored.add_line(None, line.trim()).or_bad_file(&file)?;
        }
    }
    let ignored = ignored.build().or_bad_file(root)?;
    let is_kept = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || (entry.file_name() != ".git" && !ignored.matched(entry.path(), entry.file_type().is_dir()).is_ignore())
    };
    let mut allowed = vec![root.canonicalize().or_bad_file(root)?];
    let (mut files, mut size) = (Vec::new(), 0);
    for entry in walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_kept) {
        let entry = entry.or_bad_file(root)?;
        let path = entry.path();
        if entry.path_is_symlink() {
            let target = path.canonicalize().or_bad_file(path)?;
            if may_leave_to(path) {
                allowed.push(target);
            } else if !allowed.iter().any(|folder| target.starts_with(folder)) {
                let message = format!(
                    "this link leads out of {}, and would put an outside file into the bundle; copy the file instead",
                    root.display()
                );
                return Err(Problem::new(message).at(path, None).into());
            }
        }
        if entry.file_type().is_file() {
            size += entry.metadata().or_bad_file(path)?.len();
            if size > SIZE_LIMIT {
                return Err(Problem::new(format!("the folder holds more than the limit of {} MiB", SIZE_LIMIT >> 20))
                    .at(root, None)
                    .into());
            }
            files.push(path.strip_prefix(root).unwrap_or(path).to_owned());
        }
    }
    Ok(files)
}

/// Copies these files from one folder to another.
pub fn copy(files: &[PathBuf], from: &Path, to: &Path) -> Result<()> {
    for file in files {
        let content = std::fs::read(from.join(file)).or_bad_file(from.join(file))?;
        crate::files::write(&to.join(file), content)?;
    }
    Ok(())
}

/// Copies a whole folder that holds no links.
pub fn copy_all(from: &Path, to: &Path) -> Result<()> {
    copy(&files(from, None, |_| false)?, from, to)
}
