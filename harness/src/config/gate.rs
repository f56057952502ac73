use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Gate {
    pub hold: super::Span,
    pub gpus: Option<Gpus>,
    pub checks: Vec<Check>,
}

impl Gate {
    pub fn validate(&self) -> Faults {
        Vec::new()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Gpus {
    pub nodes: u32,
    pub per_node: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Check {
    pub name: String,
}
