//! `parity`: how the lanes' end states are compared.

use globset::Glob;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;
use crate::compare::Pattern;

/// How the lanes' end states are compared.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Parity {
    /// Differences that you accept. Reports show how often each entry was used.
    pub ignore: Vec<Ignore>,
}

/// A difference that does not fail the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Ignore {
    /// `Kind/name`, in which `*` stands for any text.
    pub object: String,
    /// Only objects in this namespace.
    #[serde(default)]
    pub namespace: Option<String>,
    /// The field and all below it, as reports print it: `.data.y`, `.metadata.labels["a/b"]`, `.spec.ports[].name`.
    /// By default, the whole object.
    #[serde(default)]
    pub path: Option<String>,
    /// Why the difference does not matter.
    pub reason: String,
}

impl Parity {
    /// Every fault in the section.
    pub fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        for (index, ignore) in self.ignore.iter().enumerate() {
            let mut refuse = |key: &str, message: String| faults.push((format!("ignore[{index}].{key}"), message));
            if Glob::new(&ignore.object).is_err() || !ignore.object.contains(['/', '*']) {
                refuse("object", format!("`{}` names no object; write `Kind/name` or `Kind/*`", ignore.object));
            }
            if let Some(Err(message)) = ignore.path.as_deref().map(str::parse::<Pattern>) {
                refuse("path", message);
            }
            if ignore.reason.trim().is_empty() {
                refuse("reason", "say why the difference does not matter; reports show it".into());
            }
        }
        faults
    }
}
