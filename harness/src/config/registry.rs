use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Registry {
    /// `oci://host/prefix`.
    pub url: String,
    /// Whether the registry speaks HTTP, not HTTPS.
    pub plain_http: bool,
}

impl Registry {
    pub fn validate(&self) -> Faults {
        Vec::new()
    }
}
