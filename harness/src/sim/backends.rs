//! Answers the calls that the API server makes into the cluster: to aggregated APIs, conversion webhooks and kubelets.
//!
//! The API server's egress setting sends them all here, so no object of the user's has to be edited, and no made-up
//! address is ever dialled.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{Acceptor, ParsedCertificate};
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;

use super::Running;
use super::resources::SECRETS;
use super::runtime::Client;
use crate::error::{Context, Result};
use crate::files;
use crate::process::Command;

const HEAD_LIMIT: u64 = 64 << 10;
const BODY_LIMIT: u64 = 256 << 20;
const LOG: &str = "This pod is simulated: no container ran, so it has no log.\n";

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// The far end of the API server's route into the cluster.
pub struct Backends {
    listener: Arc<UnixListener>,
    issuer: Arc<Issuer<'static, KeyPair>>,
    egress_file: PathBuf,
    ca_file: PathBuf,
}

impl Backends {
    /// Opens the socket, and writes what the API server needs into `dir`.
    pub fn bind(dir: &Path) -> Result<Self> {
        // A socket's path may have about 100 bytes. Linux's abstract names need no path, and leave no file.
        let socket = match cfg!(target_os = "linux") {
            true => format!("\0shakedown-{:032x}", fastrand::u128(..)),
            false => dir.join("egress").display().to_string(),
        };
        let transport = json!({"uds": {"udsName": socket.replace('\0', "@")}});
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": transport}}],
        });
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "shakedown simulated backends");
        let key = KeyPair::generate().or_cannot("make a key")?;
        let (egress_file, ca_file) = (dir.join("egress.json"), dir.join("backends-ca.pem"));
        files::write(&egress_file, egress.to_string())?;
        files::write(&ca_file, authority.self_signed(&key).or_cannot("make a certificate")?.pem())?;
        let listener = Arc::new(UnixListener::bind(socket).or_cannot("open the simulator's socket")?);
        Ok(Self { listener, issuer: Arc::new(Issuer::new(authority, key)), egress_file, ca_file })
    }

    /// Points an API server here. An object with no `caBundle` is checked against the system's roots, so ours replaces them.
    pub fn configure(&self, api_server: Command) -> Command {
        api_server
            .flag("egress-selector-config-file", &self.egress_file)
            .flag("disable-admission-plugins", "MutatingAdmissionWebhook,ValidatingAdmissionWebhook")
            .env("SSL_CERT_FILE", &self.ca_file)
    }

    pub fn serve(&self, client: kube::Client) -> Running {
        let (listener, issuer, client) = (self.listener.clone(), self.issuer.clone(), Client(client));
        let mut running = Running::default();
        running.tasks.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    accepted = listener.accept() => if let Ok((stream, _)) = accepted {
                        connections.spawn(converse(stream, issuer.clone(), client.clone()));
                    },
                    // The API server reports a broken call itself, on the object that it was for.
                    Some(_) = connections.join_next() => {}
                }
            }
        });
        running
    }
}

async fn converse(stream: UnixStream, issuer: Arc<Issuer<'static, KeyPair>>, client: Client) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    read_request(&mut stream).await?;
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
    let name = handshake.client_hello().server_name().unwrap_or("node").to_owned();
    let provider = CryptoProvider::get_default().ok_or_else(|| io::Error::other("TLS is not set up"))?.clone();
    let (chain, key) = match charts_identity(&client, &name, &provider).await {
        Some(identity) => identity,
        None => own_identity(&issuer, &name).map_err(io::Error::other)?,
    };
    let config = crate::tls::server(chain, key).map_err(io::Error::other)?;
    let mut stream = BufReader::new(handshake.into_stream(config).await?);
    loop {
        let (path, body) = read_request(&mut stream).await?;
        let (status, body) = answer(&path, &body);
        let head =
            format!("HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all((head + &body).as_bytes()).await?;
        stream.flush().await?;
    }
}

/// The path and the body of the next request.
async fn read_request(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<(String, Vec<u8>)> {
    let (mut head, mut limited) = (Vec::new(), (&mut *stream).take(HEAD_LIMIT));
    while !head.ends_with(b"\r\n\r\n") {
        if limited.read_until(b'\n', &mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let length = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let length: u64 = length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()).unwrap_or_default();
    let path = request.path.unwrap_or_default().split('?').next().unwrap_or_default().to_owned();
    let mut body = Vec::new();
    stream.take(length.min(BODY_LIMIT)).read_to_end(&mut body).await?;
    Ok((path, body))
}

fn answer(path: &str, body: &[u8]) -> (&'static str, String) {
    let review: Value = serde_json::from_slice(body).unwrap_or_default();
    let found = match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        _ if review["kind"] == "ConversionReview" => converted(&review),
        ["apis", group, version] => {
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/{version}"), "resources": []})
        }
        ["containerLogs", ..] => return ("200 OK", LOG.into()),
        _ => {
            let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404,
                "message": "this backend is simulated and serves nothing"});
            return ("404 Not Found", status.to_string());
        }
    };
    ("200 OK", found.to_string())
}

/// Changes only `apiVersion`, as a CRD with no conversion webhook would.
fn converted(review: &Value) -> Value {
    let request = &review["request"];
    let mut objects = request["objects"].as_array().cloned().unwrap_or_default();
    for object in objects.iter_mut().filter_map(Value::as_object_mut) {
        object.insert("apiVersion".into(), request["desiredAPIVersion"].clone());
    }
    let response = json!({"uid": request["uid"], "convertedObjects": objects, "result": {"status": "Success"}});
    json!({"apiVersion": review["apiVersion"], "kind": "ConversionReview", "response": response})
}

/// A chart that sets its own `caBundle` keeps the matching certificate in a Secret beside its Service.
async fn charts_identity(client: &Client, name: &str, provider: &CryptoProvider) -> Option<Identity> {
    let (_, namespace) = name.strip_suffix(".svc")?.split_once('.')?;
    let list = format!("{}?fieldSelector=type!%3Dhelm.sh/release.v1", SECRETS.collection(namespace));
    let (secrets, name) = (client.read(&list).await.ok()?, ServerName::try_from(name).ok()?);
    let fits = |leaf: &CertificateDer| {
        ParsedCertificate::try_from(leaf).is_ok_and(|leaf| rustls::client::verify_server_name(&leaf, &name).is_ok())
    };
    secrets["items"].as_array()?.iter().find_map(|secret| {
        let values = secret["data"].as_object()?.values();
        let files: Vec<_> = values.filter_map(|value| BASE64_STANDARD.decode(value.as_str()?).ok()).collect();
        let mut chains = files.iter().map(|file| CertificateDer::pem_slice_iter(file).flatten().collect::<Vec<_>>());
        let chain = chains.find(|chain| chain.first().is_some_and(fits))?;

        let mut keys = files.iter().filter_map(|file| PrivateKeyDer::from_pem_slice(file).ok());
        let key =
            keys.find(|key| rustls::sign::CertifiedKey::from_der(chain.clone(), key.clone_key(), provider).is_ok())?;
        Some((chain, key))
    })
}

fn own_identity(issuer: &Issuer<KeyPair>, name: &str) -> Result<Identity, rcgen::Error> {
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([name.to_owned()])?.signed_by(&key, issuer)?;
    Ok((vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into())))
}
