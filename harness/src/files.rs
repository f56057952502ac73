//! Reading users' text files, and writing ours.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Problem, Result};

/// The largest config, values file or manifest that is read.
pub const TEXT_LIMIT: u64 = 32 << 20;

/// A user's text file, with any byte-order mark obeyed and dropped.
pub fn read_text(path: &Path) -> Result<String> {
    decode(fs::File::open(path).or_bad_file(path)?, path, TEXT_LIMIT)
}

/// The text of a stream of at most `limit` bytes. `name` stands for it in messages.
pub fn decode(input: impl Read, name: &Path, limit: u64) -> Result<String> {
    let refuse = |message: String| Error::from(Problem::new(message).at(name, None));
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut bytes = Vec::new();
    decoder
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .or_bad_file(name)?;
    if bytes.len() as u64 > limit {
        return Err(refuse(format!("the input is larger than the limit of {} MiB", limit >> 20)));
    }
    if bytes.contains(&0) {
        return Err(refuse("the input is binary, not text".into()));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        Problem::new("the input is binary or not UTF-8 text; save it as UTF-8").at(name, Some(line)).into()
    })
}

/// Writes a whole file or nothing, and makes its folder if need be.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, content.as_ref(), 0o644)
}

/// As [`write`], for a file that only its owner may read.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, content.as_ref(), 0o600)
}

/// As [`write_private`], but a file that is there stays, even if another process has only just written it.
pub fn create_private_once(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let created = beside(path, content.as_ref(), 0o600).and_then(|file| Ok(file.persist_noclobber(path)?));
    if path.is_file() { Ok(()) } else { created.map(drop).or_cannot(format_args!("write {}", path.display())) }
}

fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let replaced = beside(path, content, mode).and_then(|file| Ok(file.persist(path)?));
    replaced.map(drop).or_cannot(format_args!("write {}", path.display()))
}

/// A temporary file with this content, from where it can be renamed to `path`.
fn beside(path: &Path, content: &[u8], mode: u32) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(content)?;
    Ok(file)
}

pub fn make_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).or_cannot(format_args!("make {}", path.display()))
}

/// Pretty JSON with a final newline. GitHub's runner obeys `##[` anywhere in a line, so that is escaped.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("our types have only string keys").replace("##[", r"##\u005b") + "\n"
}

/// The per-user folder for what can be fetched again: programs and charts.
pub fn cache_dir() -> Result<PathBuf> {
    user_dir("SHAKEDOWN_CACHE", dirs::cache_dir())
}

/// The per-user folder for what must not be lost: cluster records and their credentials.
pub fn state_dir() -> Result<PathBuf> {
    user_dir("SHAKEDOWN_STATE", dirs::state_dir().or_else(dirs::data_local_dir))
}

fn user_dir(variable: &str, base: Option<PathBuf>) -> Result<PathBuf> {
    let chosen = std::env::var_os(variable).filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let dir = chosen.or_else(|| Some(base?.join("shakedown")));
    let dir = dir.ok_or_else(|| Error::environment(format!("there is no home folder; set {variable}")))?;
    std::path::absolute(dir).or_cannot(format_args!("resolve {variable}"))
}
