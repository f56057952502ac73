//! A run's folder: its event log, and the reports that are computed from it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::console;
use crate::error::{Context, Error, Problem, Result};
use crate::files;
use crate::log::{Listener, Log};
use crate::model::{Event, FORMAT_VERSION, Happened};
use crate::report::{self, Report};

const EVENTS: &str = "events.jsonl";
/// Where runs go when `--out` names no place.
const RUNS: &str = "shakedown-runs";

/// A run folder. Its log stays locked while this process may write to it.
pub struct Folder {
    path: PathBuf,
    /// The first failure to write the log.
    failure: Arc<OnceLock<io::Error>>,
}

impl Folder {
    /// Makes the folder (by default `shakedown-runs/<id>`), with a log that goes to `events.jsonl` and the console.
    /// An earlier run in the same place moves to `<folder>.1`, `.2` and so on. Anything else there is refused.
    pub fn create(out: Option<&Path>, id: &str) -> Result<(Self, Log)> {
        let path = out.map_or_else(|| Path::new(RUNS).join(id), Path::to_owned);
        if out.is_none() && !Path::new(RUNS).exists() {
            files::write(&Path::new(RUNS).join(".gitignore"), "*\n")?;
        }
        fs::create_dir_all(&path).or_bad_file(&path)?;
        let is_empty = fs::read_dir(&path).or_bad_file(&path)?.next().is_none();
        let moved = if is_empty { None } else { Some(move_earlier_run(&path)?) };
        let file = File::options().append(true).create_new(true).open(path.join(EVENTS)).or_bad_file(&path)?;
        lock(&file, &path)?;
        if let Some(moved) = moved {
            note(format!("the earlier run in {} is now in {}", path.display(), moved.display()));
        }
        Ok(Self::follow(path, file, Vec::new()))
    }

    /// Opens a saved run to go on with it.
    pub fn reopen(path: &Path) -> Result<(Self, Log)> {
        let log = log_of(path)?;
        let mut file = File::options().append(true).open(&log).or_bad_file(&log)?;
        lock(&file, path)?;
        let (events, whole) = read_log(&log)?;
        let mended = file.set_len(whole.trim_ascii_end().len() as u64).and_then(|()| file.write_all(b"\n"));
        mended.or_cannot(format_args!("write {}", log.display()))?;
        Ok(Self::follow(path.into(), file, started(events, &log)?))
    }

    /// A saved run's events. A last line that was cut short is left out.
    pub fn read_events(path: &Path) -> Result<Vec<Event>> {
        let log = log_of(path)?;
        started(read_log(&log)?.0, &log)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes every report, and the CI's step summary. Returns the closing summary, for standard output.
    pub fn finish(&self, log: &Log) -> Result<String> {
        console::clear();
        let report = Report::of(&log.events());
        let summary = publish(&report, Some(&self.path));
        if let Some(failure) = self.failure.get() {
            let (log, verdict) = (self.path.join(EVENTS), report.verdict);
            let message = format!("cannot write {}: {failure}; the run's verdict was {verdict}", log.display());
            return Err(Error::environment(message));
        }
        summary
    }

    fn follow(path: PathBuf, file: File, earlier: Vec<Event>) -> (Self, Log) {
        let failure = Arc::new(OnceLock::new());
        let log = Log::new(earlier, vec![appender(file, failure.clone()), console::progress()]);
        (Self { path, failure }, log)
    }
}

/// Writes the reports into a folder, if one is given, and the CI's step summary. Returns the closing summary.
pub fn publish(report: &Report, folder: Option<&Path>) -> Result<String> {
    if let Some(folder) = folder {
        report.files().iter().try_for_each(|(name, text)| files::write(&folder.join(name), text))?;
    }
    add_step_summary(&report::markdown::summary(report));
    let commands = if is_github_actions() { report::github::commands(report) } else { String::new() };
    Ok(commands + &report::summary(report, folder))
}

/// Whether a GitHub Actions runner reads our output.
pub fn is_github_actions() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Appends to the CI's step summary, if there is one. It is a copy, so a failure changes no verdict.
pub fn add_step_summary(markdown: &str) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    let text = crate::secret::mask(markdown);
    let file = File::options().append(true).create(true).open(&path);
    if let Err(error) = file.and_then(|mut file| writeln!(file, "{}", report::github::step_summary(&text))) {
        note(format!("cannot add to the step summary in {}: {error}", path.display()));
    }
}

/// Says something on the console that belongs in no run's log.
fn note(message: String) {
    Log::new(Vec::new(), vec![console::progress()]).note(message);
}

/// Whether a folder holds a run's log.
pub fn is_run(folder: &Path) -> bool {
    folder.join(EVENTS).is_file()
}

/// Appends each event in one write. It stops at the first failure, since a log with a hole could read as a pass.
fn appender(mut file: impl Write + Send + 'static, failure: Arc<OnceLock<io::Error>>) -> Listener {
    Box::new(move |event| {
        if failure.get().is_none() {
            let line = serde_json::to_string(event).map_err(io::Error::from);
            if let Err(error) = line.and_then(|line| file.write_all((line + "\n").as_bytes())) {
                let _ = failure.set(error);
            }
        }
    })
}

fn refuse(path: &Path, message: impl Into<String>) -> Error {
    Problem::new(message).at(path, None).into()
}

fn lock(log: &File, folder: &Path) -> Result<()> {
    match log.try_lock() {
        Err(TryLockError::WouldBlock) => Err(refuse(folder, "a run is still going in this folder")),
        // Some network file systems have no locks, which is no reason to refuse a run.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

/// Moves a run that has ended to the first free name beside it, and leaves an empty folder.
fn move_earlier_run(path: &Path) -> Result<PathBuf> {
    let log = path.join(EVENTS);
    let (Ok(file), Ok((events, _))) = (File::open(&log), read_log(&log)) else {
        return Err(refuse(path, "this folder holds files that are not a run's; give --out a new or empty folder"));
    };
    lock(&file, path)?;
    if Report::of(&events).paused.is_some() {
        let resume = format!("shakedown resume {}", shell_words::quote(&path.to_string_lossy()));
        let message =
            format!("this folder holds a paused run; go on with `{resume}`, or end it with `--teardown` added");
        return Err(refuse(path, message));
    }
    let real = path.canonicalize().or_bad_file(path)?;
    if std::env::current_dir().is_ok_and(|current| current.starts_with(&real)) {
        return Err(refuse(path, "this folder holds an earlier run and the working directory; give --out another"));
    }
    let mut names = (1..).map(|number: u32| real.with_added_extension(number.to_string()));
    let aside = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
    fs::rename(&real, &aside).and_then(|()| fs::create_dir(&real)).map_err(|error| {
        refuse(path, format!("cannot move the earlier run out of this folder: {error}; give --out another"))
    })?;
    Ok(aside)
}

fn log_of(folder: &Path) -> Result<PathBuf> {
    match folder.join(EVENTS) {
        log if log.is_file() => Ok(log),
        _ if folder.exists() => Err(refuse(folder, format!("this is not a run folder: it has no {EVENTS}"))),
        _ => Err(refuse(folder, "there is no such run folder")),
    }
}

/// A log's events, and the bytes that hold them.
fn read_log(log: &Path) -> Result<(Vec<Event>, Vec<u8>)> {
    let mut bytes = fs::read(log).or_bad_file(log)?;
    let (mut events, mut whole) = (Vec::new(), 0);
    for (index, line) in bytes.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let bad_line = |message: String| Error::from(Problem::new(message).at(log, Some(index + 1)));
        match serde_json::from_slice::<Event>(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)) {
            Ok(Event { what: Happened::RunStarted(run), .. }) if run.format_version > FORMAT_VERSION => {
                let (format, release) = (run.format_version, run.version);
                return Err(bad_line(format!("format version {format} is too new; use Shakedown {release} or later")));
            }
            Ok(event) => events.push(event),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(_) if !line.ends_with(b"\n") && index > 0 => break,
            Err(error) => return Err(bad_line(format!("this line is not an event: {error}"))),
        }
        whole += line.len();
    }
    bytes.truncate(whole);
    Ok((events, bytes))
}

fn started(events: Vec<Event>, log: &Path) -> Result<Vec<Event>> {
    let has_start = events.iter().any(|event| matches!(event.what, Happened::RunStarted(_)));
    if has_start { Ok(events) } else { Err(refuse(log, "the log does not record the start of a run")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_surfaces_when_the_run_finishes() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, log) = Folder::follow(dir.path().into(), File::create("/dev/full").unwrap(), Vec::new());
        log.record(Happened::RunFinished { verdict: crate::model::Verdict::Pass, exit_code: 0 });
        let error = folder.finish(&log).unwrap_err();
        assert_eq!(error.exit_code(), 4);
        assert!(error.to_string().contains("events.jsonl: No space left"), "{error}");
    }

    fn start(out: &Path) -> Result<(Folder, Log)> {
        let (folder, log) = Folder::create(Some(out), "id")?;
        log.record(Happened::RunStarted(Default::default()));
        Ok((folder, log))
    }

    #[test]
    fn an_earlier_run_moves_aside_unless_it_is_going_or_paused() {
        let dir = tempfile::tempdir().unwrap();
        let out = dir.path().join("out.d");
        let going = start(&out).unwrap();
        assert!(start(&out).err().unwrap().to_string().contains("still going"));
        drop(going);
        drop(start(&out).unwrap());
        start(&out).unwrap().1.record(Happened::RunPaused { after: crate::model::Phase::Push });
        assert!(start(&out).err().unwrap().to_string().contains("paused run"));
        for (name, events) in [("out.d.1", 1), ("out.d.2", 1), ("out.d", 2)] {
            assert_eq!(Folder::read_events(&dir.path().join(name)).unwrap().len(), events);
        }
    }

    #[test]
    fn a_folder_of_the_users_is_refused_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("report.json"), "mine").unwrap();
        assert_eq!(start(dir.path()).err().unwrap().exit_code(), 2);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_reopened_log_goes_on_after_its_last_whole_line() {
        let dir = tempfile::tempdir().unwrap();
        drop(start(dir.path()).unwrap());
        File::options().append(true).open(dir.path().join(EVENTS)).unwrap().write_all(b"{\"time\":\"\xc3").unwrap();
        Folder::reopen(dir.path()).unwrap().1.simulated("nodes");
        assert_eq!(Folder::read_events(dir.path()).unwrap().len(), 2);
    }
}
