//! What a program printed.

use std::fs::File;
use std::io::Write;
use std::process::ExitStatus;

use itertools::Itertools;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::error::{Error, Result};
use crate::secret;

/// The most that is kept of one stream.
const LIMIT: usize = 256 << 20;
const LONGEST_LINE: u64 = 1 << 20;
const COMPLAINT_LINES: usize = 12;

/// A finished program.
#[derive(Clone, Debug)]
pub struct Output {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub(super) fn new(command: String, status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Result<Self> {
        if stdout.len() > LIMIT {
            return Err(Error::environment(format!("`{command}` printed more than the limit of {} MiB", LIMIT >> 20)));
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self { command, status, stdout: text(stdout), stderr: text(stderr) })
    }

    /// The program's last words, masked: the end of its standard error or, if that is empty, of its output.
    pub fn complaint(&self) -> String {
        let said = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines = said.lines().filter(|line| !line.trim().is_empty());
        secret::mask(&lines.tail(COMPLAINT_LINES).join("\n")).into_owned()
    }

    /// The standard output of a program that succeeded.
    pub fn checked(self) -> Result<String> {
        if self.status.success() {
            return Ok(self.stdout);
        }
        Err(Error::environment(format!("`{}` failed ({}): {}", self.command, self.status, self.complaint())))
    }
}

/// Reads a pipe to its end. The log gets whole lines, so that a secret is never split across two masks.
pub(super) async fn capture(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>, mut log: Option<&File>) {
    let Some(mut pipe) = pipe.map(BufReader::new) else { return };
    loop {
        let start = kept.len();
        if !matches!((&mut pipe).take(LONGEST_LINE).read_until(b'\n', kept).await, Ok(1..)) {
            return;
        }
        if let Some(log) = &mut log {
            // A full disk must not change the program's result.
            let _ = log.write_all(secret::mask(&String::from_utf8_lossy(&kept[start..])).as_bytes());
        }
        kept.truncate(LIMIT + 1);
    }
}
