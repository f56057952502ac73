//! The stack: its components, or a bundle made elsewhere.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;
use crate::error::did_you_mean;
use crate::model::{Policy, levels};

/// Helm's limit for a release's name.
const LONGEST_RELEASE: usize = 53;
const LONGEST_NAMESPACE: usize = 63;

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
    /// Whether an `oci://` chart's registry speaks HTTP. The default is true only for a loopback address.
    #[serde(default)]
    pub plain_http: Option<bool>,
    /// APIs that the cluster serves and the stack does not, such as `monitoring.coreos.com/v1`, for rendering offline.
    #[serde(default)]
    pub api_versions: Vec<String>,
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

    /// The chart's name in a repository or registry, if it is not on this machine.
    pub fn remote_chart(&self) -> Option<&str> {
        self.chart.as_deref().filter(|chart| self.repo.is_some() || chart.starts_with("oci://"))
    }

    /// Each fault's key, and its message.
    fn faults(&self) -> Vec<(&'static str, String)> {
        let (name, namespace) = (&self.name, self.namespace());
        let is_pinned = |chart: &str| {
            let exact = |version: &String| semver::Version::parse(version.trim_start_matches('v')).is_ok();
            self.version.as_ref().map_or_else(|| chart.rsplit('/').next().is_some_and(|last| last.contains(':')), exact)
        };
        let checks = [
            (is_dns_label(name, LONGEST_RELEASE), "name", bad_label("name", name, LONGEST_RELEASE)),
            (
                self.namespace.is_none() || is_dns_label(namespace, LONGEST_NAMESPACE),
                "namespace",
                bad_label("namespace", namespace, LONGEST_NAMESPACE),
            ),
            (
                self.chart.is_some() != self.manifests.is_some(),
                "chart",
                format!("component `{name}` needs either `chart` or `manifests`"),
            ),
            (
                self.manifests.is_none() || self.values.is_empty(),
                "values",
                format!("component `{name}` has `values`, which only a chart takes"),
            ),
            (
                self.remote_chart().is_none_or(is_pinned),
                "version",
                format!("component `{name}` needs the exact `version` of its chart, such as 1.2.3"),
            ),
            (
                self.remote_chart().is_some() || (self.version.is_none() && self.repo.is_none()),
                "version",
                format!(
                    "component `{name}` has a `version` or `repo`, which only a remote chart takes; give `chart` and `repo`, or an oci:// chart"
                ),
            ),
        ];
        checks.into_iter().filter(|(holds, ..)| !holds).map(|(_, key, message)| (key, message)).collect()
    }
}

/// The faults of the `components` list. `root` is the one name that no component may take.
pub fn validate(components: &[Component], root: &str) -> Faults {
    let mut faults = Faults::new();
    let mut indexes = BTreeMap::new();
    for (index, component) in components.iter().enumerate() {
        let name = component.name.as_str();
        faults.extend(component.faults().into_iter().map(|(key, message)| (format!("{index}.{key}"), message)));
        if indexes.insert(name, index).is_some() {
            faults.push((format!("{index}.name"), format!("two components are named `{name}`")));
        }
        if name == root {
            faults.push((format!("{index}.name"), format!("`{name}` is the name of the stack's root; choose another")));
        }
    }
    for (index, Component { name, needs, .. }) in components.iter().enumerate() {
        for (position, need) in needs.iter().enumerate().filter(|(_, need)| !indexes.contains_key(need.as_str())) {
            let fix = did_you_mean(need, indexes.keys().copied().filter(|other| other != name));
            faults.push((
                format!("{index}.needs.{position}"),
                format!("`{name}` needs `{need}`, which is no component; {fix}"),
            ));
        }
    }
    if let Err(cycle) = levels(components.iter().map(|component| (component.name.as_str(), component.needs.as_slice())))
    {
        faults.push((format!("{}.needs", indexes[cycle[0]]), format!("dependency cycle: {}", cycle.join(" -> "))));
    }
    faults
}

pub fn is_dns_label(text: &str, longest: usize) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=longest).contains(&text.len()) && text.chars().all(is_allowed) && text.trim_matches('-') == text
}

pub fn bad_label(what: &str, text: &str, longest: usize) -> String {
    format!("{what} `{text}` must be at most {longest} lower-case letters, digits and inner hyphens")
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
