//! etcd, the API server and their credentials.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use itertools::Itertools;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use serde_json::json;

use super::controllers::HeldManager;
use super::host::{Host, listen, when};
use super::ports::Ports;
use super::supervisor::Death;
use super::{built_in, until_listening, until_served};
use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::process::Command;
use crate::tools::Tool;
use crate::{files, yaml};

pub(super) const CA: &str = "ca.crt";
/// Serves etcd and the API, and is etcd's only client certificate. Its key also signs service account tokens.
pub(super) const CERTIFICATE: &str = "tls.crt";
pub(super) const KEY: &str = "tls.key";
const TOKENS: &str = "tokens.csv";
/// Long enough for an API server to finish its requests, and for etcd to hand over its leadership.
const RESTART_GRACE: Duration = Duration::from_secs(5);

impl Host {
    /// Returns once every API server serves requests, which is a second before it calls itself ready.
    pub(super) async fn start_control_plane(&self) -> Result<Option<HeldManager>> {
        self.write_credentials()?;
        if self.spec.members > 1 {
            tokio::spawn(self.balancer.clone().serve(listen(self.ports().balancer()).await?));
        }
        self.balancer.rotation().extend((1..=self.spec.members).map(|member| self.ports().api_server(member)));
        let members = try_join_all((1..=self.spec.members).map(|member| self.start_member(member)));
        let (_, manager) = tokio::try_join!(members, when(self.spec.controllers, self.start_controller_manager()))?;
        Ok(manager)
    }

    /// Returns once the API servers can be used, with their built-in roles and priority classes in place.
    pub(super) async fn control_plane_ready(&self, api: &Api, deadline: &Deadline) -> Result<()> {
        let all_answer =
            |path| try_join_all((1..=self.spec.members).map(move |member| self.until_answers(member, path)));
        let Some(cache) = &self.spec.head_start else { return all_answer("/readyz").await.map(drop) };
        all_answer(built_in::READY_BUT_FOR_THEM).await?;
        let saved = built_in::file(cache, api, deadline).await?;
        if built_in::restore(&saved, api, deadline).await.is_err() {
            all_answer("/readyz").await?;
            // A cache that cannot be written only costs each cluster a second.
            let _ = built_in::save(&saved, api, deadline).await;
        }
        Ok(())
    }

    async fn start_member(&self, member: u8) -> Result<()> {
        let [etcd, api_server] = servers_of(member);
        self.supervisor.start(&etcd, self.etcd(member))?;
        // An API server that finds etcd's socket closed tries again only after a second.
        until_listening(self.ports().etcd_client(member)).await;
        self.supervisor.start(&api_server, self.api_server(member))?;
        self.until_answers(member, "/api/v1/namespaces/default").await
    }

    async fn until_answers(&self, member: u8, path: &str) -> Result<()> {
        let client = super::client(&self.kubeconfig(), Some(&https(self.ports().api_server(member)))).await?;
        until_served(&client, path).await;
        Ok(())
    }

    pub(super) async fn restart_member(&self, member: u8) -> Result<()> {
        if !(1..=self.spec.members).contains(&member) {
            return Err(Error::environment(format!("the local cluster has no control-plane member {member}")));
        }
        let servers = servers_of(member);
        self.balancer.rotation().remove(&self.ports().api_server(member));
        for server in servers.iter().rev() {
            self.supervisor.stop(server, RESTART_GRACE).await;
        }
        let start = async {
            self.start_member(member).await?;
            self.until_answers(member, "/readyz").await?;
            self.balancer.rotation().insert(self.ports().api_server(member));
            Ok(())
        };
        tokio::select! {
            biased;
            started = start => started,
            error = self.supervisor.failure(|deaths| deaths.iter().any(|death| servers.contains(&death.server))) => Err(error),
        }
    }

    pub(super) async fn stop_api_servers(&self) {
        for [_, api_server] in (1..=self.spec.members).map(servers_of) {
            self.supervisor.stop(&api_server, Duration::ZERO).await;
        }
    }

    /// A highly available cluster can spare the servers of one member.
    pub(super) fn survives(&self, deaths: &[Death]) -> bool {
        let are_all_of = |member| deaths.iter().all(|death| servers_of(member).contains(&death.server));
        self.spec.members > 2 && (1..=self.spec.members).any(are_all_of)
    }

    fn etcd(&self, member: u8) -> Command {
        let (ports, members) = (self.ports(), self.spec.members);
        let (client, peer) = (https(ports.etcd_client(member)), https(ports.etcd_peer(member)));
        let cluster = (1..=members).map(|n| format!("control-plane-{n}={}", https(ports.etcd_peer(n)))).join(",");
        let mut etcd = self.supervisor.command(Tool::Etcd).args(["--logger=zap", "--enable-grpc-gateway=false"]);
        for side in ["", "peer-"] {
            etcd = etcd
                .flag(&format!("{side}cert-file"), CERTIFICATE)
                .flag(&format!("{side}key-file"), KEY)
                .flag(&format!("{side}trusted-ca-file"), CA)
                .flag(&format!("{side}client-cert-auth"), "true");
        }
        // A lone member has nobody to wait for before it elects itself, and is never restarted with its data.
        let tuning: &[&str] = match members {
            1 => &["--heartbeat-interval=10", "--election-timeout=50", "--unsafe-no-fsync"],
            _ => &["--pre-vote", "--election-timeout=2000"],
        };
        etcd.args(tuning)
            .envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")))
            .flag("name", format!("control-plane-{member}"))
            .flag("data-dir", self.dir.join(format!("etcd-{member}")))
            .flag("listen-client-urls", format!("{},{client}", etcd_socket(member)))
            .flag("advertise-client-urls", &client)
            .flag("listen-peer-urls", &peer)
            .flag("initial-advertise-peer-urls", &peer)
            .flag("initial-cluster", cluster)
    }

    fn api_server(&self, member: u8) -> Command {
        let command = self.supervisor.command(Tool::KubeApiserver);
        let command = match &self.backends {
            Some(backends) => backends.configure(command),
            // A Service with no endpoints is then refused at once, and its made-up address is not dialled.
            None => command.arg("--enable-aggregator-routing"),
        };
        command
            .flag("etcd-servers", etcd_socket(member))
            .flag("secure-port", self.ports().api_server(member).port().to_string())
            .flag("tls-cert-file", CERTIFICATE)
            .flag("tls-private-key-file", KEY)
            .flag("token-auth-file", TOKENS)
            .flag("service-account-key-file", CERTIFICATE)
            .flag("service-account-signing-key-file", KEY)
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--anonymous-auth=false",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--allow-privileged",
                "--enable-priority-and-fairness=false",
                "--profiling=false",
                "--shutdown-watch-termination-grace-period=1s",
            ])
    }

    fn write_credentials(&self) -> Result<()> {
        let (ca, certificate, key) = issue_certificates().or_cannot("make the local cluster's certificates")?;
        let tokens = format!("{},admin,admin,system:masters\n", self.contact.token);
        for (file, content) in [(CA, ca), (CERTIFICATE, certificate), (KEY, key), (TOKENS, tokens)] {
            files::write_private(&self.dir.join(file), content)?;
        }
        self.write_kubeconfig(&self.kubeconfig(), self.server(), "default")
    }

    pub(super) fn server(&self) -> SocketAddr {
        if self.spec.members > 1 { self.ports().balancer() } else { self.ports().api_server(1) }
    }

    pub(super) fn write_kubeconfig(&self, path: &Path, server: SocketAddr, namespace: &str) -> Result<()> {
        let ca = std::fs::read(self.dir.join(CA)).or_cannot("read the local cluster's certificate")?;
        let cluster = json!({"server": https(server), "certificate-authority-data": BASE64_STANDARD.encode(ca)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "shakedown",
            "clusters": [{"name": "shakedown", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.contact.token}}],
            "contexts": [{"name": "shakedown", "context": {"cluster": "shakedown", "user": "admin", "namespace": namespace}}],
        });
        files::write_private(path, yaml::to_string(&config))
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.spec.other_cluster.clone().unwrap_or_else(|| super::kubeconfig(&self.dir))
    }
}

pub(super) fn etcdctl(program: Command, dir: &Path, ports: Ports, member: u8) -> Command {
    let command = program.clean_env().dir(dir).flag("endpoints", https(ports.etcd_client(member)));
    command.flag("cacert", CA).flag("cert", CERTIFICATE).flag("key", KEY)
}

fn servers_of(member: u8) -> [String; 2] {
    [format!("etcd-{member}"), format!("kube-apiserver-{member}")]
}

/// A socket in the private folder, which spares the API server's 130 connections their TLS handshakes.
/// Its path is relative, so it cannot be too long, and etcd wants it to look like a host and port.
fn etcd_socket(member: u8) -> String {
    format!("unix://etcd:{member}")
}

fn https(address: SocketAddr) -> String {
    format!("https://{address}")
}

/// An authority's certificate, and the only certificate and key that it will ever sign, since its own key is dropped.
fn issue_certificates() -> Result<(String, String, String), rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.distinguished_name.push(DnType::CommonName, "shakedown authority");
    authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let ca = authority.self_signed(&authority_key)?;

    let mut leaf = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    leaf.distinguished_name.push(DnType::CommonName, "shakedown");
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    leaf.use_authority_key_identifier_extension = true;
    let certificate = leaf.signed_by(&key, &Issuer::new(authority, authority_key))?;
    Ok((ca.pem(), certificate.pem(), key.serialize_pem()))
}
