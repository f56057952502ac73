//! The host process: it starts the parts, answers requests, and leaves nothing behind.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::balancer::Balancer;
use super::control::{self, Contact, Request};
use super::ports::Ports;
use super::supervisor::Supervisor;
use super::{KUBE_CACHE, LOCK_FILE, SPEC_FILE, Spec, api_docs, until_listening};
use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::{Context, Result};
use crate::log::Log;
use crate::secret::Secret;
use crate::sim;
use crate::tools::{Tool, Tools};

pub(super) struct Host {
    pub dir: PathBuf,
    pub spec: Spec,
    pub contact: Contact,
    pub supervisor: Supervisor,
    pub balancer: Balancer,
    /// Where the API servers' calls to simulated pods go.
    pub backends: Option<sim::Backends>,
    tools: Tools,
    asked_to_stop: Notify,
}

/// Runs what the spec in `dir` asks for. One line on standard output says how the start went.
pub async fn serve(dir: &Path) -> Result<()> {
    let spec = control::read_json(&dir.join(SPEC_FILE))?;
    let lock = File::create(dir.join(LOCK_FILE)).and_then(|file| file.lock().map(|()| file));
    // Released only by the exit, so that whoever waits for the lock finds the process gone.
    std::mem::forget(lock.or_cannot("lock the cluster's folder")?);
    if let Err(error) = run(dir, spec).await {
        announce(Err(error.to_string()));
    }
    super::remove(dir, &Deadline::after(super::STOP_GRACE)).await
}

async fn run(dir: &Path, spec: Spec) -> Result<()> {
    let signals = Deadline::on_signal()?;
    let tools = Tools::get(&spec.tools(), &Log::silent(), &signals).await?;
    // A kept host must not hold its starter's working folder, which the tools' variables may be relative to.
    std::env::set_current_dir(dir).or_cannot("enter the cluster's folder")?;
    let (ports, listener) = Ports::claim().await?;
    let contact = Contact { pid: std::process::id().cast_signed(), ports, token: Secret::random().expose().into() };
    contact.write(dir)?;
    let backends = (spec.members > 0 && spec.simulator.is_some()).then(|| sim::Backends::bind(dir)).transpose()?;
    let host = Arc::new(Host {
        backends,
        dir: dir.into(),
        spec,
        contact,
        supervisor: Supervisor::new(dir, tools.clone())?,
        balancer: Balancer::default(),
        tools,
        asked_to_stop: Notify::new(),
    });
    tokio::spawn(host.clone().answer(listener));

    let live = async {
        let _stand_ins = tokio::select! {
            started = host.start(&signals) => started?,
            error = host.supervisor.failure(|_| true) => return Err(error),
        };
        announce(Ok(()));
        std::future::pending().await
    };
    let result = tokio::select! {
        result = live => result,
        () = abandoned() => Ok(()),
        () = host.asked_to_stop.notified() => Ok(()),
        _ = signals.ended("hosting a cluster") => Ok(()),
    };
    OptionFuture::from(host.spec.argocd.then(|| host.let_syncs_end())).await;
    host.supervisor.kill_all().await;
    result
}

/// Completes when the starter lets go without having asked to keep the cluster.
async fn abandoned() {
    if tokio::io::stdin().read_u8().await.is_ok() {
        std::future::pending::<()>().await;
    }
}

fn announce(started: Result<(), String>) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(started));
}

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.or_cannot(format_args!("listen on {address}"))
}

/// The next connection. A failure to accept one, as when file descriptors run short, passes.
pub(super) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Runs `part` only if it is wanted.
pub(super) async fn when<T>(is_wanted: bool, part: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    if is_wanted { part.await.map(Some) } else { Ok(None) }
}

impl Host {
    pub fn ports(&self) -> Ports {
        self.contact.ports
    }

    /// Starts each part as soon as what it needs is there. The stand-ins run until the result is dropped.
    async fn start(&self, deadline: &Deadline) -> Result<impl Sized> {
        let spec = &self.spec;
        let kubernetes = async {
            let manager = when(spec.members > 0, self.start_control_plane()).await?.flatten();
            let client = super::client(&self.kubeconfig(), None).await?;
            let api = Api::connect(Some(&self.kubeconfig()), None, deadline).await?;
            let controllers = async {
                manager.iter().try_for_each(|_| self.start_scheduler())?;
                self.control_plane_ready(&api, deadline).await?;
                Ok(OptionFuture::from(manager.map(|manager| manager.release(&client))).await)
            };
            let simulator = OptionFuture::from(spec.simulator.clone().map(|nodes| sim::start(client.clone(), nodes)));
            let kube_cache = self.dir.join(KUBE_CACHE);
            tokio::try_join!(
                std::future::ready(Ok(self.backends.as_ref().map(|backends| backends.serve(client.clone())))),
                controllers,
                when(spec.helmfile || spec.argocd || spec.flux, api_docs::prefill(&kube_cache, &api, deadline)),
                when(spec.argocd, self.start_application_controller(&api, deadline)),
                async { simulator.await.transpose() },
                when(
                    spec.flux,
                    sim::flux::start(
                        client.clone(),
                        self.kubeconfig(),
                        kube_cache.clone(),
                        self.tools.clone(),
                        self.dir.join("flux")
                    )
                ),
            )
        };
        tokio::try_join!(
            kubernetes,
            when(spec.registry, self.start_registry()),
            when(spec.argocd, self.start_repo_server())
        )
    }

    async fn start_registry(&self) -> Result<()> {
        let address = self.ports().registry();
        let crane = self.supervisor.command(Tool::Crane).args(["registry", "serve"]);
        self.supervisor.start("registry", crane.flag("address", address.to_string()))?;
        until_listening(address).await;
        Ok(())
    }

    async fn answer(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (stream, host) = (accept(&listener).await, self.clone());
            tokio::spawn(async move { host.contact.answer(stream, |request| host.handle(request)).await });
        }
    }

    async fn handle(&self, request: Request) -> Result<()> {
        match request {
            Request::Ping => Ok(()),
            Request::AwaitFailure => Err(self.supervisor.failure(|deaths| !self.survives(deaths)).await),
            Request::Restart { member } => self.restart_member(member).await,
            Request::Stop => {
                self.asked_to_stop.notify_one();
                std::future::pending().await
            }
        }
    }
}
