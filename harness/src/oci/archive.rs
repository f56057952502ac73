//! A folder as a `.tar.gz` whose bytes depend only on its files' names, contents and execute bits.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use tar::{EntryType, Header};
use walkdir::WalkDir;

use super::gzip::ParallelGzip;
use crate::error::{Context, Error, Problem, Result};
use crate::helmignore::Ignored;

/// Links to folders can multiply a small tree without bound.
pub const MOST_ENTRIES: usize = 200_000;
const READ_BUFFER: u64 = 128 << 10;

/// One member of an archive.
pub struct Entry {
    /// Relative to the archive's root.
    pub name: PathBuf,
    pub content: Content,
}

pub enum Content {
    Folder,
    /// A regular file, by a path whose last part is no link.
    File(PathBuf),
    Text(String),
}

/// Writes a reproducible `.tar.gz` of `dir`, with its entries under `prefix` (which may be empty). Blocks.
///
/// With a prefix the folder is a chart, and its `.helmignore` is obeyed.
pub fn archive(dir: &Path, prefix: &str, to: &Path) -> Result<()> {
    let entries = entries(dir, !prefix.is_empty())?;
    let file = to.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(to));
    write(&entries, prefix, file.or_cannot(format_args!("write {}", to.display()))?).map(drop)
}

/// What `dir` holds, in name order. A link stands for its target, since Flux drops links; none may lead outside.
pub fn entries(dir: &Path, is_chart: bool) -> Result<Vec<Entry>> {
    let refuse = |path: &Path, message: String| Error::from(Problem::new(message).at(path, None));
    let root = dir.canonicalize().or_bad_file(dir)?;
    if !root.is_dir() {
        return Err(refuse(dir, "this is not a folder".into()));
    }
    let ignored = if is_chart { Ignored::of_chart(dir)? } else { Ignored::default() };
    let walk = WalkDir::new(dir).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let is_wanted = |entry: &walkdir::DirEntry| {
        let path = entry.path().strip_prefix(dir).unwrap_or(entry.path());
        entry.file_name() != ".git" && !ignored.covers(path, entry.file_type().is_dir())
    };
    let mut entries = Vec::new();
    for found in walk.filter_entry(is_wanted) {
        let found = found.map_err(|error| refuse(error.path().unwrap_or(dir), error.to_string()))?;
        let path = found.path();
        let source = if found.path_is_symlink() { path.canonicalize().or_bad_file(path)? } else { path.to_owned() };
        if found.path_is_symlink() && !source.starts_with(&root) {
            let message = format!("this symbolic link leads outside the folder, to {}", source.display());
            return Err(refuse(path, format!("{message}; copy its target in, or remove it")));
        }
        let content = match found.file_type() {
            kind if kind.is_dir() => Content::Folder,
            kind if kind.is_file() => Content::File(source),
            _ => return Err(refuse(path, "only files and folders can be archived; remove this".into())),
        };
        if entries.len() == MOST_ENTRIES {
            return Err(refuse(dir, format!("the folder holds more than the limit of {MOST_ENTRIES} entries")));
        }
        entries.push(Entry { name: path.strip_prefix(dir).or_bad_file(path)?.to_owned(), content });
    }
    Ok(entries)
}

pub fn write<W: Write>(entries: &[Entry], prefix: &str, out: W) -> Result<W> {
    let mut tar = tar::Builder::new(ParallelGzip::new(out).or_cannot("write the archive")?);
    for Entry { name, content } in entries {
        let name = Path::new(prefix).join(name);
        let appended = match content {
            Content::Folder => tar.append_data(&mut header(EntryType::Directory, 0o755, 0), &name, io::empty()),
            Content::Text(text) => {
                tar.append_data(&mut header(EntryType::Regular, 0o644, text.len() as u64), &name, text.as_bytes())
            }
            Content::File(source) => append_file(&mut tar, &name, open(source)?),
        };
        appended.or_cannot(format_args!("archive {}", name.display()))?;
    }
    tar.into_inner().and_then(ParallelGzip::finish).or_cannot("write the archive")
}

/// Opens a listed file, unless it has become a link since.
pub fn open(source: &Path) -> Result<File> {
    File::options()
        .read(true)
        .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
        .open(source)
        .or_bad_file(source)
}

fn append_file(tar: &mut tar::Builder<impl Write>, name: &Path, file: File) -> io::Result<()> {
    let metadata = file.metadata()?;
    let (size, mode) = (metadata.len(), if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 });
    let mut content = BufReader::with_capacity(size.min(READ_BUFFER) as usize, file.take(size));
    tar.append_data(&mut header(EntryType::Regular, mode, size), name, &mut content)?;
    match content.get_ref().limit() {
        0 => Ok(()),
        _ => Err(io::Error::other("the file shrank while it was read")),
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_mtime(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::time::SystemTime;

    use rstest::rstest;

    use super::*;

    fn folder(files: &[&str]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|name| crate::files::write(&dir.path().join(name), name).unwrap());
        dir
    }

    fn pack(dir: &Path, prefix: &str) -> Result<Vec<u8>> {
        write(&entries(dir, !prefix.is_empty())?, prefix, Vec::new())
    }

    fn files(archive: &[u8]) -> Vec<String> {
        let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive));
        let files = tar.entries().unwrap().map(Result::unwrap).filter(|entry| entry.header().entry_type().is_file());
        files
            .map(|entry| {
                format!("{}={}", entry.path().unwrap().into_owned().display(), io::read_to_string(entry).unwrap())
            })
            .collect()
    }

    #[test]
    fn times_modes_and_the_order_of_creation_change_no_byte() {
        let long = format!("{}/é ü.yaml", "deep/".repeat(30).trim_end_matches('/'));
        let (first, second) = (folder(&["a", "b/c", &long]), folder(&[&long, "b/c", "a", ".git/config"]));
        let file = File::open(second.path().join("a")).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        file.set_permissions(PermissionsExt::from_mode(0o600)).unwrap();
        let packed = pack(first.path(), "").unwrap();
        assert_eq!(packed, pack(second.path(), "").unwrap());
        assert_eq!(files(&packed), ["a=a", "b/c=b/c", &format!("{long}={long}")]);
    }

    #[test]
    fn a_link_inside_the_folder_stands_for_its_target() {
        let dir = folder(&["base/a"]);
        symlink("base", dir.path().join("copy")).unwrap();
        symlink("../base/a", dir.path().join("base/b")).unwrap();
        let expected = ["base/a=base/a", "base/b=base/a", "copy/a=base/a", "copy/b=base/a"];
        assert_eq!(files(&pack(dir.path(), "").unwrap()), expected);
    }

    #[rstest]
    #[case::file_outside("../bundle-secrets/key")]
    #[case::folder_outside("../bundle-secrets")]
    #[case::parent("..")]
    #[case::cycle(".")]
    #[case::dangling("nowhere")]
    fn any_other_link_is_refused_by_name(#[case] target: &str) {
        let dir = folder(&["bundle/a", "bundle-secrets/key"]);
        symlink(target, dir.path().join("bundle/stray")).unwrap();
        let error = pack(&dir.path().join("bundle"), "").unwrap_err();
        assert!(error.exit_code() == 2 && error.to_string().contains("bundle/stray: "), "{error}");
    }

    #[test]
    fn a_chart_leaves_out_what_helm_ignores() {
        let dir = folder(&["Chart.yaml", "notes.bak", "ci/values.yaml"]);
        std::fs::write(dir.path().join(".helmignore"), "*.bak\nci/\n.helmignore\n").unwrap();
        assert_eq!(files(&pack(dir.path(), "web").unwrap()), ["web/Chart.yaml=Chart.yaml"]);
    }
}
