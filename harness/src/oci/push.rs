//! Uploading an artifact.

use std::path::Path;
use std::time::Duration;

use futures::TryStreamExt;
use http::{HeaderValue, Method};
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::package::{Blob, Package};
use super::repository::{USER_AGENT, is_loopback, reference};
use super::retry::{Failure, Operation, REQUEST_LIMIT, quote};
use super::{Address, Packaging, Repository, digest_of, ecr};
use crate::config::registry::Provider;
use crate::deadline::Deadline;
use crate::error::{Context, Result};

const UPLOADS_AT_ONCE: usize = 8;
/// An upload that is slower than this, in bytes a second, has stalled.
const SLOWEST_UPLOAD: u64 = 16 << 10;

/// Proves that we may push there, and makes the repository where the registry needs that.
pub async fn preflight(address: &Address, deadline: &Deadline) -> Result<()> {
    // Only a write shows the right to write. Every bundle needs this two-byte blob anyway.
    Uploader::connect(address, deadline).await?.upload(&Blob::empty_config(), false, deadline).await
}

/// Returns the manifest's digest. `run_id` goes into an annotation, so that no two runs share a digest.
pub async fn push(
    dir: &Path,
    packaging: Packaging,
    address: &Address,
    run_id: Option<&str>,
    deadline: &Deadline,
) -> Result<String> {
    let (dir, tag) = (dir.to_owned(), address.tag.clone());
    let packing = tokio::task::spawn_blocking(move || Package::of(&dir, packaging, &tag));
    let packing = deadline.run("packing the bundle", async { packing.await.or_cannot("pack the bundle")? });
    // A fault in the folder is reported even when the registry fails sooner.
    let connecting = async { Ok(Uploader::connect(address, deadline).await) };
    let (package, uploader) = tokio::try_join!(packing, connecting)?;
    let uploader = uploader?;

    let blobs = futures::stream::iter(package.layers.iter().chain([&package.config]).map(Ok).collect::<Vec<_>>());
    blobs.try_for_each_concurrent(UPLOADS_AT_ONCE, |blob| uploader.upload(blob, true, deadline)).await?;

    let (manifest, Uploader { client, reference, repository }) = (package.manifest(run_id), &uploader);
    let put = || async {
        Ok(client
            .push_manifest_raw(reference, manifest.clone(), HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE))
            .await?)
    };
    repository.operation("push to").run(deadline, put).await?;
    Ok(digest_of(&manifest))
}

struct Uploader {
    repository: Repository,
    client: Client,
    reference: Reference,
}

impl Uploader {
    async fn connect(address: &Address, deadline: &Deadline) -> Result<Self> {
        let (repository, reference) = (Repository::open(address, deadline).await?, reference(address));
        if address.provider() == Provider::Ecr {
            ecr::ensure_repository(address, deadline).await?;
        }
        let config = client_config(&repository)?;
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
        let client = client.or_cannot("load the system's CA certificates")?.or_cannot("set up a registry client")?;
        if repository.asks_for_login {
            let auth = repository.login.as_ref().map_or(RegistryAuth::Anonymous, |login| {
                RegistryAuth::Basic(login.user.clone(), login.password.expose().to_owned())
            });
            let authenticate = || async {
                match client.auth(&reference, &auth, RegistryOperation::Push).await {
                    // The client drops the token service's status. A request of our own tells an outage from a refusal.
                    Err(OciDistributionError::AuthenticationFailure(body)) => {
                        repository.request(Method::HEAD, &format!("manifests/{}", address.tag)).await?;
                        Err(Failure::Broken(format!("its token service refused: {}", quote(&body))))
                    }
                    answer => Ok(answer?),
                }
            };
            repository.operation("push to").run(deadline, authenticate).await?;
        }
        Ok(Self { repository, client, reference })
    }

    async fn upload(&self, blob: &Blob, unless_present: bool, deadline: &Deadline) -> Result<()> {
        let Self { repository, client, reference } = self;
        let attempt = || async {
            // Some registries refuse reads of a repository until its first push.
            let is_present = || async { client.blob_exists(reference, &blob.digest).await.unwrap_or(false) };
            if unless_present && is_present().await {
                return Ok(());
            }
            match client.push_blob_stream(reference, blob.chunks().err_into(), &blob.digest, Some(blob.size)).await {
                // crane's registry does not say where it put a blob.
                Err(OciDistributionError::RegistryNoLocationError) if is_present().await => Ok(()),
                sent => Ok(sent.map(drop)?),
            }
        };
        let limit = REQUEST_LIMIT + Duration::from_secs(blob.size / SLOWEST_UPLOAD);
        Operation { limit, ..repository.operation("push to") }.run(deadline, attempt).await
    }
}

fn client_config(repository: &Repository) -> Result<ClientConfig> {
    let pem = |text: String| Certificate { encoding: CertificateEncoding::Pem, data: text.into_bytes() };
    // The client takes one certificate from each entry, and a CA file may hold a chain.
    let chain = repository.ca.iter().flat_map(|text| text.split_inclusive("-----END CERTIFICATE-----"));
    let plain_http = repository.address.plain_http;
    let mut config = ClientConfig {
        protocol: if plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
        // ECR and GHCR each break chunked uploads in a way of their own.
        use_monolithic_push: true,
        extra_root_certificates: chain
            .filter(|part| part.contains("BEGIN CERTIFICATE"))
            .map(|part| pem(part.into()))
            .collect(),
        user_agent: USER_AGENT,
        ..ClientConfig::default()
    };
    if is_loopback(&repository.root) {
        // The client ignores the environment's proxy only when it is given one, here one that exempts the registry.
        config.http_proxy = Some(repository.root.to_string());
        config.no_proxy = Some("localhost,127.0.0.0/8,::1".into());
        if plain_http {
            // Likewise, it skips a slow load of the system's roots only when it is given another root.
            let unused = rcgen::generate_simple_self_signed([]).or_cannot("make a certificate")?;
            config.tls_certs_only = vec![pem(unused.cert.pem())];
        }
    }
    Ok(config)
}
