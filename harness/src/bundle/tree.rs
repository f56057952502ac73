//! Walking a user's folder without leaving it.

use std::path::{Path, PathBuf};

use crate::error::{Context, Problem, Result};
use crate::helmignore::{self, Ignored};

/// The most that one chart or folder of manifests may hold. It is Helm's own limit for a chart.
pub const SIZE_LIMIT: u64 = 100 << 20;

/// The files under `root`, relative to it and in order, less any `.git`. A link must lead to a place inside `root`.
pub fn files(root: &Path) -> Result<Vec<PathBuf>> {
    walk(root, &Ignored::default(), |_| false)
}

/// As [`files`], less what Helm leaves out. A subchart may be a link to a folder elsewhere.
pub fn chart_files(chart: &Path) -> Result<Vec<PathBuf>> {
    let is_subchart =
        |link: &Path| link.parent().is_some_and(|dir| dir.ends_with("charts")) && link.join("Chart.yaml").is_file();
    let mut files = walk(chart, &Ignored::of_chart(chart)?, is_subchart)?;
    // It has been applied. Helm reads it in a folder but not in an archive, which could set the lanes apart.
    files.retain(|file| file != Path::new(helmignore::FILE));
    Ok(files)
}

fn walk(root: &Path, ignored: &Ignored, may_leave_to: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let is_kept = |entry: &walkdir::DirEntry| {
        let path = entry.path().strip_prefix(root).unwrap_or(entry.path());
        entry.depth() == 0 || (entry.file_name() != ".git" && !ignored.covers(path, entry.file_type().is_dir()))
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
    copy(&files(from)?, from, to)
}
