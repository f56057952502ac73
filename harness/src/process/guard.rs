//! Clean-up that survives SIGKILL.
//!
//! A guard is a shell that blocks on a pipe from the harness. However the harness ends, the kernel closes the
//! pipe and the guard acts. Unlike a parent-death signal, this reaches grandchildren and works on macOS.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::error::{Context, Result};

#[derive(Debug)]
struct Guard(Child);

impl Guard {
    fn start(action: &str, argument: &Path) -> Result<Self> {
        let script = format!("trap '' TERM INT HUP; read -r released || {action}");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script, "shakedown-guard"]).arg(argument).process_group(0);
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
            .or_cannot("start /bin/sh")
    }

    /// Ends the guard without its action.
    fn release(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
    }

    fn is_released(&self) -> bool {
        self.0.stdin.is_none()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A process group that is killed when this is dropped. The guard leads it, so its id cannot be reused meanwhile.
#[derive(Debug)]
pub(super) struct Group(Guard);

impl Group {
    pub fn new() -> Result<Self> {
        Guard::start("kill -s KILL 0", Path::new("")).map(Self)
    }

    pub fn id(&self) -> i32 {
        self.0.0.id().cast_signed()
    }

    pub fn signal(&self, signal: Signal) {
        let _ = killpg(Pid::from_raw(self.id()), signal);
    }

    /// Lets the group's processes live on.
    pub fn release(&mut self) {
        self.0.release();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.0.is_released() {
            self.signal(Signal::SIGKILL);
        }
    }
}

/// A private temporary folder that is removed however the harness ends.
#[derive(Debug)]
pub struct Scratch {
    dir: tempfile::TempDir,
    guard: Guard,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let private = std::fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new()
            .prefix("shakedown-")
            .permissions(private)
            .tempdir()
            .or_cannot("make a temporary folder")?;
        // The pause lets the other guards kill whatever still writes there.
        let guard = Guard::start(r#"{ sleep 0.2; rm -rf -- "$1"; }"#, dir.path())?;
        Ok(Self { dir, guard })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::fs::remove_dir_all(self.path()).is_ok() {
            self.guard.release();
        }
    }
}
