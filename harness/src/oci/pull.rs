//! Reading an artifact.

use std::path::Path;
use std::time::Duration;

use http::Method;
use oci_client::manifest::OciImageManifest;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use super::retry::{Failure, Operation};
use super::{Repository, digest, digest_of};
use crate::deadline::Deadline;
use crate::error::{Error, Result};

const LAYER_LIMIT: Duration = Duration::from_secs(600);

/// What a tag or a digest stands for.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub digest: String,
    /// Empty when the artifact is an index of other manifests.
    pub manifest: OciImageManifest,
}

impl Repository {
    /// Resolves a tag or a `sha256:` digest. `None` when the registry has no such artifact.
    pub async fn resolve(&self, reference: &str, deadline: &Deadline) -> Result<Option<Artifact>> {
        let fetch = || async {
            let Some(response) = self.request(Method::GET, &format!("manifests/{reference}")).await? else {
                return Ok(None);
            };
            let body = response.bytes().await?;
            let digest = digest_of(&body);
            if reference.starts_with("sha256:") && reference != digest {
                return Err(Failure::Broken(format!("the manifest does not match {reference}")));
            }
            Ok(Some(Artifact { digest, manifest: serde_json::from_slice(&body).unwrap_or_default() }))
        };
        self.operation(&format!("read {reference} from")).run(deadline, fetch).await
    }

    /// Saves the artifact's first layer of this media type, or with none its first layer.
    pub async fn pull_layer(
        &self,
        artifact: &Artifact,
        media_type: Option<&str>,
        to: &Path,
        deadline: &Deadline,
    ) -> Result<()> {
        let layer =
            artifact.manifest.layers.iter().find(|layer| media_type.is_none_or(|wanted| layer.media_type == wanted));
        let layer = layer.ok_or_else(|| {
            Error::environment(format!("{} has no layer of type {}", artifact.digest, media_type.unwrap_or("any")))
        })?;
        let unwritable = |error: std::io::Error| Failure::Final(format!("{}: {error}", to.display()));
        let fetch = || async {
            let response = self.request(Method::GET, &format!("blobs/{}", layer.digest)).await?;
            let mut response = response.ok_or_else(|| Failure::Final(format!("{} is not found", layer.digest)))?;
            let (mut file, mut hash) = (tokio::fs::File::create(to).await.map_err(unwritable)?, Sha256::new());
            while let Some(chunk) = response.chunk().await? {
                hash.update(&chunk);
                file.write_all(&chunk).await.map_err(unwritable)?;
            }
            file.flush().await.map_err(unwritable)?;
            (digest(hash) == layer.digest)
                .then_some(())
                .ok_or(Failure::Broken("the layer does not match its digest".into()))
        };
        Operation { limit: LAYER_LIMIT, ..self.operation("pull a layer from") }.run(deadline, fetch).await
    }
}
