//! The stack: its components, or a bundle made elsewhere.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Policy;

/// One chart, or one folder of manifests.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Component {
    /// Names its release, Application and Kustomization.
    pub name: String,
    /// Where it is installed. The default is its name.
    #[serde(default)]
    pub namespace: Option<String>,
    /// A folder, a `.tgz`, `oci://host/path`, or a name in `repo`.
    #[serde(default)]
    pub chart: Option<String>,
    /// The URL of the chart's repository.
    #[serde(default)]
    pub repo: Option<String>,
    /// The exact version of a remote chart.
    #[serde(default)]
    pub version: Option<String>,
    /// Values files. Later ones win.
    #[serde(default)]
    pub values: Vec<String>,
    /// A YAML file, a folder of them, or a kustomization, in place of `chart`.
    #[serde(default)]
    pub manifests: Option<String>,
    /// The components that must be ready first.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Replaces the config's `policy` for this component.
    #[serde(default)]
    pub policy: Option<Policy>,
}

impl Component {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(&self.name)
    }
}

/// A bundle that another tool makes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ForeignBundle {
    /// The bundle's folder.
    pub path: String,
    /// A command that writes the bundle. It runs once for each lane.
    #[serde(default)]
    pub command: Vec<String>,
}
