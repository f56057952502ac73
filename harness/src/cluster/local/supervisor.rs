//! The host's child processes.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::error::{Context, Error, Result};
use crate::process::Command;
use crate::secret;
use crate::tools::{Tool, Tools};

const LAST_LINES: usize = 8;
const LAST_BYTES: u64 = 4096;

/// Starts servers, and notices when one exits unasked.
pub struct Supervisor {
    dir: PathBuf,
    tools: Tools,
    running: Mutex<BTreeMap<String, Running>>,
    deaths: watch::Sender<Vec<Death>>,
}

struct Running {
    stop: oneshot::Sender<Duration>,
    task: JoinHandle<()>,
}

pub struct Death {
    pub server: String,
    report: String,
}

impl Supervisor {
    pub fn new(dir: &Path, tools: Tools) -> Result<Self> {
        std::fs::create_dir_all(dir.join("tmp")).or_cannot(format_args!("write in {}", dir.display()))?;
        Ok(Self { dir: dir.into(), tools, running: Mutex::default(), deaths: watch::Sender::default() })
    }

    /// A program that sees none of the user's settings, and writes only in the cluster's folder.
    pub fn command(&self, tool: Tool) -> Command {
        let command = self.tools.command(tool).clean_env().dir(&self.dir);
        // Starting is bound by CPU, much of it Go's garbage collection. The limit keeps a large cluster from paying for that.
        command.env("HOME", &self.dir).env("TMPDIR", self.dir.join("tmp")).env("GOGC", "400").env("GOMEMLIMIT", "2GiB")
    }

    pub fn start(&self, server: &str, command: Command) -> Result<()> {
        let log = self.dir.join(super::LOGS).join(format!("{server}.log"));
        let mut child = command.log(&log).spawn()?;
        self.deaths.send_modify(|deaths| deaths.retain(|death| death.server != server));
        let (stop, asked_to_stop) = oneshot::channel();
        let (deaths, name) = (self.deaths.clone(), server.to_owned());
        let task = tokio::spawn(async move {
            tokio::select! {
                grace = asked_to_stop => child.stop(grace.unwrap_or_default()).await,
                status = child.wait() => {
                    let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
                    let report = format!("the local cluster's {name} exited ({status}){}", end_of(&log));
                    deaths.send_modify(|deaths| deaths.push(Death { server: name, report }));
                }
            }
        });
        self.running().insert(server.into(), Running { stop, task });
        Ok(())
    }

    /// Asks a server to stop, kills it after `grace`, and waits until it is gone.
    pub async fn stop(&self, server: &str, grace: Duration) {
        let Some(Running { stop, task }) = self.running().remove(server) else { return };
        let _ = stop.send(grace);
        let _ = task.await;
    }

    pub async fn kill_all(&self) {
        let servers: Vec<_> = self.running().keys().cloned().collect();
        futures::future::join_all(servers.iter().map(|server| self.stop(server, Duration::ZERO))).await;
    }

    /// Completes once the servers that are dead are too many.
    pub async fn failure(&self, is_fatal: impl Fn(&[Death]) -> bool) -> Error {
        let mut deaths = self.deaths.subscribe();
        let deaths =
            deaths.wait_for(|deaths| !deaths.is_empty() && is_fatal(deaths)).await.expect("we hold the sender");
        Error::environment(deaths.iter().map(|death| &death.report).join("\n"))
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<String, Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The last lines of a log as the end of a sentence, or nothing.
pub fn end_of(log: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LAST_BYTES)))?;
        file.take(LAST_BYTES).read_to_end(&mut bytes)
    });
    let end = String::from_utf8_lossy(&bytes).lines().tail(LAST_LINES).join("\n");
    if end.is_empty() { end } else { format!("; its log ends:\n{}", secret::mask(&end)) }
}
