use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Step {
    pub name: String,
}

impl Step {
    pub fn validate(&self) -> Faults {
        Vec::new()
    }
}
