//! What the rest of the harness knows of a bundle, whoever made it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Deployer, ObjectId, Policy};

/// One deployer's files, and what they should install.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    pub deployer: Deployer,
    /// The folder that is pushed.
    pub dir: PathBuf,
    pub entry: Entry,
    pub releases: Vec<Release>,
    /// Every Application, or every Flux source, Kustomization and HelmRelease, that must reach terminal-pass,
    /// each with its release's name. Empty for helmfile.
    pub awaited: Vec<(ObjectId, Option<String>)>,
}

/// How a bundle is handed to its deployer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    /// `helmfile sync` of this file, which is relative to the bundle's folder.
    Helmfile { file: PathBuf },
    /// These Applications are applied.
    Applications(Vec<Value>),
    /// The pushed chart is installed as this release, with these values.
    Chart { release: String, namespace: String, values: Value },
    /// These Flux objects are applied, with each OCIRepository pinned to the pushed digest.
    Flux { objects: Vec<Value>, needs_source_watcher: bool },
}

/// One unit of install: a Helm release, an Application or a Kustomization.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    /// Unique in the bundle.
    pub name: String,
    pub namespace: String,
    /// The releases that must be ready first.
    pub needs: Vec<String>,
    pub policy: Option<Policy>,
    pub content: Content,
}

/// What a release installs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    /// A chart folder or archive on this machine. Later values win.
    Chart { path: PathBuf, helm_name: String, values: Vec<Value> },
    /// A chart or folder that the deployer fetches itself, so that its objects are known only from the deployer.
    RemoteChart { helm_name: String },
    /// Objects, as they are applied.
    Manifests(Vec<Value>),
}

impl Release {
    /// Whether only its deployer knows its objects.
    pub fn is_remote(&self) -> bool {
        matches!(self.content, Content::RemoteChart { .. })
    }

    /// The namespace and name under which Helm stores it.
    pub fn helm_id(&self) -> (String, String) {
        let name = match &self.content {
            Content::Chart { helm_name, .. } | Content::RemoteChart { helm_name } => helm_name,
            Content::Manifests(_) => &self.name,
        };
        (self.namespace.clone(), name.clone())
    }
}
