//! Reproducible archives, and registries.

use std::path::{Path, PathBuf};

use crate::deadline::Deadline;
use crate::error::Result;
use crate::model::Leftover;
use crate::secret::Secret;

/// Each `NAME.tgz` in this top-level folder of a bundle is pushed as a layer of its own, after the bundle's, byte for byte.
pub const LAYERS_DIR: &str = "oci-layers";

/// The media type of such a layer, by which Flux's `layerSelector` finds it.
pub fn layer_media_type(name: &str) -> String {
    format!("application/vnd.shakedown.chart.{name}.v1.tar+gzip")
}

/// Where one lane's bundle goes.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    /// `host/prefix/name`, as this machine reaches it.
    pub push: String,
    /// The same repository, as the cluster reaches it.
    pub pull: String,
    pub tag: String,
    pub plain_http: bool,
    /// A private CA's certificate.
    pub ca_file: Option<PathBuf>,
}

impl Address {
    /// The repository `name` under a configured registry. `dir` is the config's folder.
    pub fn under(registry: &crate::config::registry::Registry, dir: &Path, name: &str, tag: &str) -> Self {
        todo!()
    }
}

/// What a folder is pushed as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packaging {
    /// One `application/vnd.oci.image.layer.v1.tar+gzip` layer with the files at its root.
    Folder,
    /// A Helm chart, with Helm's media types. The tag replaces the chart's version.
    Chart,
}

/// Writes a reproducible `.tar.gz` of `dir`, with its entries under `prefix` (which may be empty). Blocks.
pub fn archive(dir: &Path, prefix: &str, to: &Path) -> Result<()> {
    todo!()
}

/// Proves that we may push there, and makes the repository where the registry needs that.
pub async fn preflight(address: &Address, deadline: &Deadline) -> Result<()> {
    todo!()
}

/// Returns the manifest's digest. `run_id` goes into an annotation, so that no two runs share a digest.
pub async fn push(
    dir: &Path,
    packaging: Packaging,
    address: &Address,
    run_id: Option<&str>,
    deadline: &Deadline,
) -> Result<String> {
    todo!()
}

/// Deletes the artifact under this tag if it carries `run_id`, and confirms that it is gone.
pub async fn delete(address: &Address, run_id: &str, deadline: &Deadline) -> Result<(), Leftover> {
    todo!()
}

/// The user name and password with which a cluster can pull, if the registry needs any.
pub async fn pull_credentials(address: &Address, deadline: &Deadline) -> Result<Option<(String, Secret)>> {
    todo!()
}
