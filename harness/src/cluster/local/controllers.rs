//! The controller manager and the scheduler.
//!
//! The controller manager starts by asking for `/healthz`, and asks again only after a second. So it reaches the API
//! servers through the host, which holds that first call and answers it the moment that they can be used.

use std::io;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::control_plane::{CA, CERTIFICATE, KEY};
use super::host::{Host, accept, listen};
use super::until_served;
use crate::error::{Context, Result};
use crate::process::Command;
use crate::tools::Tool;

/// Controllers with nothing to do where no kubelet runs and no certificate is asked for.
const IDLE_CONTROLLERS: [&str; 6] = [
    "certificatesigningrequest-approving-controller",
    "certificatesigningrequest-cleaner-controller",
    "certificatesigningrequest-signing-controller",
    "legacy-serviceaccount-token-cleaner-controller",
    "persistentvolume-attach-detach-controller",
    "persistentvolume-expander-controller",
];

/// A controller manager that waits to be told that the API servers can be used.
pub(super) struct HeldManager(oneshot::Sender<()>);

impl HeldManager {
    /// Returns once pods can be created.
    pub async fn release(self, client: &kube::Client) {
        let _ = self.0.send(());
        until_served(client, "/api/v1/namespaces/default/serviceaccounts/default").await;
    }
}

impl Host {
    /// It needs no API server yet.
    pub(super) async fn start_controller_manager(&self) -> Result<HeldManager> {
        let (address, kubeconfig) = (self.ports().controller_manager(), self.dir.join("controller-manager.kubeconfig"));
        let (listener, tls, balancer) = (listen(address).await?, self.acceptor()?, self.balancer.clone());
        let (release, released) = oneshot::channel();
        tokio::spawn(async move {
            tokio::spawn(hold_health_check(accept(&listener).await, tls, released));
            balancer.serve(listener).await;
        });
        self.write_kubeconfig(&kubeconfig, address, "default")?;
        let manager = (self.controller(Tool::KubeControllerManager).flag("kubeconfig", kubeconfig))
            .flag("controllers", format!("*,-{}", IDLE_CONTROLLERS.join(",-")))
            .flag("service-account-private-key-file", KEY)
            .flag("root-ca-file", CA)
            // This etcd is too old for streamed lists, so each would be tried in vain first.
            .flag("feature-gates", "WatchListClient=false")
            // Argo CD calls an autoscaler healthy only once it has been looked at.
            .flag("horizontal-pod-autoscaler-sync-period", "1s")
            .flag("flex-volume-plugin-dir", "tmp");
        self.supervisor.start("kube-controller-manager", manager)?;
        Ok(HeldManager(release))
    }

    pub(super) fn start_scheduler(&self) -> Result<()> {
        let scheduler = self.controller(Tool::KubeScheduler).flag("kubeconfig", self.kubeconfig());
        self.supervisor.start("kube-scheduler", scheduler)
    }

    fn controller(&self, tool: Tool) -> Command {
        let flags = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"];
        self.supervisor.command(tool).args(flags)
    }

    fn acceptor(&self) -> Result<TlsAcceptor> {
        const ACTION: &str = "load the local cluster's certificate";
        let certificate = CertificateDer::from_pem_file(self.dir.join(CERTIFICATE)).or_cannot(ACTION)?;
        let key = PrivateKeyDer::from_pem_file(self.dir.join(KEY)).or_cannot(ACTION)?;
        crate::tls::server(vec![certificate], key).map(Into::into).or_cannot(ACTION)
    }
}

/// Any other request is dropped, and reaches an API server when it is sent again.
async fn hold_health_check(stream: TcpStream, tls: TlsAcceptor, released: oneshot::Receiver<()>) -> io::Result<()> {
    let (mut stream, mut request) = (BufReader::new(tls.accept(stream).await?), String::new());
    stream.read_line(&mut request).await?;
    if request.starts_with("GET /healthz") && released.await.is_ok() {
        stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok").await?;
    }
    stream.shutdown().await
}
