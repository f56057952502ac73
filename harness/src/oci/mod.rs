//! Reproducible archives, and registries.

mod address;
mod archive;
mod credentials;
mod delete;
mod ecr;
mod ghcr;
mod gzip;
mod package;
mod pull;
mod push;
mod repository;
mod retry;

pub use address::Address;
pub use archive::{MOST_ENTRIES, archive};
pub use credentials::Login;
pub use delete::delete;
pub use package::Packaging;
pub use pull::Artifact;
pub use push::{preflight, push};
pub use repository::Repository;

use crate::deadline::Deadline;
use crate::error::Result;
use crate::secret::Secret;

/// Each `NAME.tgz` in this top-level folder of a bundle is pushed as a layer of its own, after the bundle's, byte for byte.
pub const LAYERS_DIR: &str = "oci-layers";

/// The manifest annotation that says which run pushed an artifact.
const RUN_ANNOTATION: &str = "dev.shakedown.run-id";

/// The media type of such a layer, by which Flux's `layerSelector` finds it.
pub fn layer_media_type(name: &str) -> String {
    format!("application/vnd.shakedown.chart.{name}.v1.tar+gzip")
}

/// The user name and password with which a cluster can pull, if the registry needs any.
pub async fn pull_credentials(address: &Address, deadline: &Deadline) -> Result<Option<(String, Secret)>> {
    Ok(Repository::open(address, deadline).await?.login.map(|login| (login.user, login.password)))
}

fn digest(hash: sha2::Sha256) -> String {
    format!("sha256:{}", hex::encode(sha2::Digest::finalize(hash)))
}

fn digest_of(content: &[u8]) -> String {
    digest(sha2::Digest::new_with_prefix(content))
}
