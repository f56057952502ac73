//! A real control plane as child processes.
//!
//! A host process (`shakedown host`) owns the programs, the simulator and a private folder. This file is the
//! handle on a host: whoever starts one holds its standard input, and the host cleans up when that closes.

mod api_docs;
mod argocd;
mod balancer;
mod built_in;
mod control;
mod control_plane;
mod controllers;
pub mod host;
mod ports;
mod spec;
mod supervisor;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::deadline::{Attempt, Deadline};
use crate::error::{Context, Error, Result};
use crate::files;
use crate::log::Log;
use crate::process::Command;
use crate::secret::Secret;
use crate::tools::{Tool, Tools};
pub use argocd::APPLICATION_HEALTH;
use control::{Contact, Request};
pub use spec::Spec;

const SPEC_FILE: &str = "spec.json";
/// The host holds this file's lock for as long as it lives.
const LOCK_FILE: &str = "host.lock";
const KUBE_CACHE: &str = "kube-cache";
const LOGS: &str = "logs";
const HOST_LOG: &str = "logs/host.log";
/// How long a host that was asked to stop may take, before it is taken for frozen and killed.
const STOP_GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// A running host.
#[derive(Debug)]
pub struct Local {
    dir: PathBuf,
    spec: Spec,
    contact: Contact,
    /// The host's standard input, unless it is kept.
    _leash: Option<OwnedFd>,
}

impl Local {
    /// Starts a host in `dir`, which becomes the host's to remove, and returns once everything is ready.
    pub async fn start(dir: &Path, spec: &Spec, keep: bool, log: &Log, deadline: &Deadline) -> Result<Self> {
        Tools::get(&spec.tools(), log, deadline).await?;
        spec.disclose(log);
        let dir = std::path::absolute(dir).or_cannot("resolve the cluster's folder")?;
        // Whatever the host runs may be killed, and must leave its temporary files where they go with the cluster.
        let command = Command::of_self()?.arg("host").arg(&dir).env("TMPDIR", &dir).log(dir.join(HOST_LOG));
        fs::create_dir_all(&dir)
            .and_then(|()| fs::set_permissions(&dir, fs::Permissions::from_mode(0o700)))
            .or_cannot(format_args!("make {}", dir.display()))?;
        // Whoever keeps a cluster may ask it anything next, `/readyz` included.
        let spec = Spec { head_start: spec.head_start.clone().filter(|_| !keep), ..spec.clone() };
        files::write_private(&dir.join(SPEC_FILE), files::to_json(&spec))?;

        let mut host = command.spawn_unguarded()?;
        let (mut input, output) = host.stdin.take().zip(host.stdout.take()).expect("both are pipes");
        let mut lines = BufReader::new(output).lines();
        let answer = async { lines.next_line().await.or_cannot("hear from the cluster's host") };
        let answer = deadline.run("starting the local cluster", answer).await?;
        let started: Option<Result<(), String>> = answer.and_then(|line| serde_json::from_str(&line).ok());
        started.ok_or_else(|| host_died(&dir))?.map_err(Error::environment)?;

        let local = Self::read(dir)?;
        if keep {
            input.write_all(b"keep\n").await.or_cannot("keep the local cluster")?;
            return Ok(local);
        }
        Ok(Self { _leash: Some(input.into_owned_fd().or_cannot("hold on to the local cluster")?), ..local })
    }

    /// The kept host that runs in `dir`.
    pub async fn attach(dir: &Path, deadline: &Deadline) -> Result<Self> {
        if !is_running(dir) {
            return Err(Error::environment(format!("the local cluster in {} is no longer running", dir.display())));
        }
        let local = Self::read(dir.into())?;
        deadline.within(STOP_GRACE).run("reaching the cluster's host", local.contact.ask(Request::Ping)).await?;
        Ok(local)
    }

    fn read(dir: PathBuf) -> Result<Self> {
        let contact = Contact::read(&dir)?;
        // Teaches this process's mask the credentials.
        Secret::new(&contact.token);
        Ok(Self { spec: control::read_json(&dir.join(SPEC_FILE))?, contact, dir, _leash: None })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.spec.other_cluster.clone().unwrap_or_else(|| kubeconfig(&self.dir))
    }

    /// A `KUBECACHEDIR` that makes Helm faster on this cluster.
    pub fn kube_cache(&self) -> PathBuf {
        self.dir.join(KUBE_CACHE)
    }

    /// The registry's `host:port`. It speaks plain HTTP.
    pub fn registry(&self) -> Option<String> {
        self.spec.registry.then(|| self.contact.ports.registry().to_string())
    }

    /// Logs what is simulated, as [`Self::start`] does.
    pub fn disclose(&self, log: &Log) {
        self.spec.disclose(log);
    }

    /// The log file of each program.
    pub fn logs(&self) -> Vec<PathBuf> {
        fs::read_dir(self.dir.join(LOGS)).into_iter().flatten().flatten().map(|entry| entry.path()).sorted().collect()
    }

    /// Completes with the cause once the cluster has lost a process that it cannot do without.
    pub async fn broken(&self) -> Error {
        self.contact.ask(Request::AwaitFailure).await.err().unwrap_or_else(|| host_died(&self.dir))
    }

    /// Stops the etcd member and API server of a control-plane node, counted from 1, and starts them again.
    pub async fn restart_member(&self, member: u8, deadline: &Deadline) -> Result<()> {
        deadline.run("restarting a control-plane member", self.contact.ask(Request::Restart { member })).await
    }

    /// `etcdctl`, set to talk to that member alone.
    pub fn etcdctl(&self, tools: &Tools, member: u8) -> Command {
        control_plane::etcdctl(Command::new(tools.path(Tool::Etcdctl)), &self.dir, self.contact.ports, member)
    }

    /// The URL of that member's own API server.
    pub fn member_url(&self, member: u8) -> String {
        format!("https://{}", self.contact.ports.api_server(member))
    }
}

/// The kubeconfig of the cluster in `dir`.
pub fn kubeconfig(dir: &Path) -> PathBuf {
    dir.join("kubeconfig")
}

/// Whether a host lives in `dir`.
pub fn is_running(dir: &Path) -> bool {
    File::open(dir.join(LOCK_FILE)).is_ok_and(|lock| is_held(&lock))
}

/// If it is not, `lock` now keeps a host from starting until it is closed.
fn is_held(lock: &File) -> bool {
    matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock))
}

/// Ends whatever runs in `dir`, however far it got, and returns once its processes and the folder are gone.
pub async fn stop(dir: &Path, deadline: &Deadline) -> Result<()> {
    let lock = File::open(dir.join(LOCK_FILE)).ok();
    let is_alive = || lock.as_ref().is_some_and(is_held);
    let grace = deadline.within(STOP_GRACE.min(deadline.remaining() / 2));
    while is_alive() {
        if let Ok(contact) = Contact::read(dir) {
            let asked = grace.run("asking the cluster's host to stop", contact.ask(Request::Stop)).await;
            // While the lock is held, the process id cannot have passed to another process.
            if matches!(asked, Err(Error::TimedOut(_))) && is_alive() {
                let _ = kill(Pid::from_raw(contact.pid), Signal::SIGKILL);
            }
        }
        deadline.sleep("stopping the local cluster", POLL).await?;
    }
    remove(dir, &deadline.within(STOP_GRACE)).await
}

/// Programs that are being killed may write for a moment longer, so it may take several tries.
async fn remove(dir: &Path, deadline: &Deadline) -> Result<()> {
    let remove = || async {
        match fs::remove_dir_all(dir) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Attempt::again(error)),
            _ => Ok(()),
        }
    };
    deadline.retry(format!("removing {}", dir.display()), remove).await
}

fn host_died(dir: &Path) -> Error {
    let last_words = supervisor::end_of(&dir.join(HOST_LOG));
    Error::environment(format!("the local cluster's host process ended{last_words}"))
}

/// Polls until `is_ready`. Starting programs announce nothing, and whoever waits for the host bounds the wait.
async fn until<F: Future<Output = bool>>(is_ready: impl Fn() -> F) {
    while !is_ready().await {
        tokio::time::sleep(3 * POLL).await;
    }
}

async fn until_listening(address: std::net::SocketAddr) {
    until(|| async { tokio::net::TcpStream::connect(address).await.is_ok() }).await;
}

/// A client that retries nothing and ignores proxy settings. `server` replaces the kubeconfig's.
pub async fn client(kubeconfig: &Path, server: Option<&str>) -> Result<kube::Client> {
    const ACTION: &str = "load the local cluster's kubeconfig";
    crate::tls::choose_provider();
    let file = kube::config::Kubeconfig::read_from(kubeconfig).or_cannot(ACTION)?;
    let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.or_cannot(ACTION)?;
    (config.proxy_url, config.default_retry) = (None, false);
    if let Some(server) = server {
        config.cluster_url = server.parse().or_cannot(ACTION)?;
    }
    config.try_into().or_cannot(ACTION)
}

/// One GET of `path`, for its status alone.
pub async fn get(client: &kube::Client, path: &str) -> kube::Result<()> {
    let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
    client.request_text(request).await.map(drop)
}

async fn until_served(client: &kube::Client, path: &str) {
    until(|| async { get(client, path).await.is_ok() }).await;
}
