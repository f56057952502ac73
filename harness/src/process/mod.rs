//! The only place that starts programs. Each runs in a process group that cannot outlive the harness.

mod guard;
mod output;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;

use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::secret;
use guard::Group;
pub use guard::Scratch;
pub use output::Output;

/// How long a program gets between SIGTERM and SIGKILL. Helm needs it to release its lock.
pub const STOP_GRACE: Duration = Duration::from_secs(5);
/// How long to read on after a program exits, since a daemon that it started may hold its pipes for ever.
const DRAIN: Duration = Duration::from_millis(500);

/// A program to run.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Command {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, Option<OsString>)>,
    clean_env: bool,
    dir: Option<PathBuf>,
    stdin: Option<Vec<u8>>,
    log: Option<PathBuf>,
    leaves_daemons: bool,
    stop_grace: Option<Duration>,
}

impl Command {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    /// A command from the config. It runs in `dir`, against which a relative program is resolved, and through no shell.
    pub fn of_user(words: &[String], dir: &Path) -> Self {
        let (program, args) = words.split_first().map_or(("", words), |(program, args)| (program, args));
        let dir = std::path::absolute(dir.join(".")).unwrap_or_else(|_| dir.into());
        let program = if program.contains('/') { dir.join(program) } else { program.into() };
        Self::new(program).args(args).dir(dir)
    }

    /// Why [`Self::of_user`] could not start this command, in words that follow its owner's name.
    pub fn fault(words: &[String], dir: &Path) -> Option<String> {
        let program = words.first()?;
        let is_missing = which::which_in(program, std::env::var_os("PATH"), dir).is_err();
        is_missing.then(|| format!("runs `{program}`, which is not an executable file, here or on PATH"))
    }

    /// The `shakedown` binary, for work that needs a process of its own.
    pub fn of_self() -> Result<Self> {
        let current = std::env::current_exe().or_cannot("find this program")?;
        if crate::cli::is_main() {
            return Ok(Self::new(current));
        }
        // A test binary lies in `deps`, one folder below the binaries that Cargo built with it.
        let built = current.ancestors().skip(1).take(2).map(|dir| dir.join("shakedown")).find(|path| path.is_file());
        let found =
            std::env::var_os("SHAKEDOWN_BIN").map(PathBuf::from).or(built).or_else(|| which::which("shakedown").ok());
        found.map(Self::new).ok_or_else(|| {
            Error::environment("cannot find the `shakedown` binary; put it on PATH or set SHAKEDOWN_BIN")
        })
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds `--name=value`, so that a value which starts with a dash stays a value.
    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut flag = OsString::from(format!("--{name}="));
        flag.push(value);
        self.arg(flag)
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), Some(value.as_ref().to_owned())));
        self
    }

    pub fn envs(self, pairs: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        pairs.into_iter().fold(self, |command, (name, value)| command.env(name, value))
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), None));
        self
    }

    /// Passes on none of the harness's own environment.
    pub fn clean_env(self) -> Self {
        Self { clean_env: true, ..self }
    }

    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Some(input.into()), ..self }
    }

    /// Also appends the program's output to a file, as it comes. [`Self::output`] masks it.
    pub fn log(self, path: impl Into<PathBuf>) -> Self {
        Self { log: Some(path.into()), ..self }
    }

    /// Lets what the program started live on once it has succeeded, as a cluster's `up` command needs.
    pub fn leaves_daemons(self) -> Self {
        Self { leaves_daemons: true, ..self }
    }

    /// Replaces [`STOP_GRACE`].
    pub fn stop_grace(self, grace: Duration) -> Self {
        Self { stop_grace: Some(grace), ..self }
    }

    /// Runs to the end, and fails unless the program succeeds. Returns its standard output.
    pub async fn run(self, deadline: &Deadline) -> Result<String> {
        self.output(deadline).await?.checked()
    }

    /// Runs to the end, whatever the exit status.
    pub async fn output(self, deadline: &Deadline) -> Result<Output> {
        self.output_unless(deadline.ended(format!("running `{self}`"))).await
    }

    /// As [`Self::output`], but the program is stopped as soon as `stop` completes.
    pub async fn output_unless(&self, stop: impl Future<Output = Error>) -> Result<Output> {
        let log = self.open_log()?;
        let stdin = if self.stdin.is_some() { Stdio::piped() } else { Stdio::null() };
        let mut child = self.start(stdin, Stdio::piped(), Stdio::piped())?;
        let (input, out, err) = (child.process.stdin.take(), child.process.stdout.take(), child.process.stderr.take());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = {
            let feed = async {
                if let (Some(mut pipe), Some(bytes)) = (input, &self.stdin) {
                    // A program that exits without reading says why in its own output.
                    let _ = pipe.write_all(bytes).await;
                }
            };
            let pipes = async {
                tokio::join!(
                    feed,
                    output::capture(out, &mut stdout, log.as_ref()),
                    output::capture(err, &mut stderr, log.as_ref())
                );
            };
            let exit = async {
                tokio::select! {
                    biased;
                    error = stop => {
                        child.stop(self.stop_grace.unwrap_or(STOP_GRACE)).await;
                        Err(error)
                    }
                    status = child.wait() => status,
                }
            };
            tokio::pin!(pipes, exit);
            tokio::select! {
                () = &mut pipes => exit.await?,
                status = &mut exit => {
                    let status = status?;
                    let _ = tokio::time::timeout(DRAIN, pipes).await;
                    status
                }
            }
        };
        if self.leaves_daemons && status.success() {
            child.group.release();
        }
        Output::new(self.to_string(), status, &stdout, &stderr)
    }

    /// Starts a server. Its output goes to its log, and it dies when the handle is dropped.
    pub fn spawn(&self) -> Result<Child> {
        let sink = || Ok::<_, Error>(self.open_log()?.map_or_else(Stdio::null, Stdio::from));
        self.start(Stdio::null(), sink()?, sink()?)
    }

    /// Starts a program that outlives the harness unless it chooses not to. Its input and output are pipes.
    pub fn spawn_unguarded(&self) -> Result<tokio::process::Child> {
        let stderr = self.open_log()?.map_or_else(Stdio::null, Stdio::from);
        self.spawn_in_group(0, Stdio::piped(), Stdio::piped(), stderr)
    }

    fn start(&self, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> Result<Child> {
        let group = Group::new()?;
        Ok(Child { process: self.spawn_in_group(group.id(), stdin, stdout, stderr)?, group })
    }

    fn spawn_in_group(&self, group: i32, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> Result<tokio::process::Child> {
        let mut command = std::process::Command::new(&self.program);
        command.args(&self.args).process_group(group).stdin(stdin).stdout(stdout).stderr(stderr);
        if self.clean_env {
            command.env_clear();
        }
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        tokio::process::Command::from(command).spawn().or_cannot(format_args!("start `{}`", self.program.display()))
    }

    fn open_log(&self) -> Result<Option<File>> {
        let open = |path: &PathBuf| {
            let file = path
                .parent()
                .map_or(Ok(()), std::fs::create_dir_all)
                .and_then(|()| File::options().create(true).append(true).open(path));
            file.or_cannot(format_args!("write {}", path.display()))
        };
        self.log.as_ref().map(open).transpose()
    }
}

/// The command line, in a form that can be pasted into a shell.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.program.file_name().unwrap_or_default();
        let words: Vec<_> = std::iter::once(program)
            .chain(self.args.iter().map(OsString::as_os_str))
            .map(OsStr::to_string_lossy)
            .collect();
        f.write_str(&secret::mask(&shell_words::join(words)))
    }
}

/// A running program, with all that it has started.
#[derive(Debug)]
pub struct Child {
    process: tokio::process::Child,
    group: Group,
}

impl Child {
    /// Waits for the program to exit.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.process.wait().await.or_cannot("wait for a child process")
    }

    /// Asks the program to stop, kills it after `grace`, and waits until it is gone.
    pub async fn stop(&mut self, grace: Duration) {
        if !grace.is_zero() {
            self.group.signal(Signal::SIGTERM);
            let _ = tokio::time::timeout(grace, self.process.wait()).await;
        }
        self.group.signal(Signal::SIGKILL);
        // The program itself may have left its group.
        let _ = self.process.kill().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str) -> Command {
        Command::new("sh").args(["-c", script])
    }

    #[tokio::test]
    async fn a_failure_keeps_the_command_and_what_it_said() {
        let error = sh("cat >&2; exit 3")
            .stdin("no such chart")
            .run(&Deadline::after(Duration::from_secs(60)))
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), "`sh -c 'cat >&2; exit 3'` failed (exit status: 3): no such chart");
    }

    #[tokio::test]
    async fn a_stopped_program_gets_sigterm_first() {
        let dir = tempfile::tempdir().unwrap();
        let command = sh("trap 'touch asked; exit' TERM; touch ready; while :; do sleep 0.05; done").dir(dir.path());
        let stop = async {
            while !dir.path().join("ready").exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Error::TimedOut("testing".into())
        };
        assert!(matches!(command.output_unless(stop).await, Err(Error::TimedOut(_))));
        assert!(dir.path().join("asked").exists());
    }

    #[tokio::test]
    async fn a_log_never_holds_a_secret() {
        let dir = tempfile::tempdir().unwrap();
        let (token, log) = (secret::Secret::random(), dir.path().join("log"));
        sh("echo token=$T")
            .env("T", token.expose())
            .log(&log)
            .run(&Deadline::after(Duration::from_secs(60)))
            .await
            .unwrap();
        assert_eq!(std::fs::read_to_string(log).unwrap(), "token=***\n");
    }
}
