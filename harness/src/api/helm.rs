//! Helm's record of its releases, read from their Secrets.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde::Deserialize;

use super::Api;
use crate::deadline::Deadline;
use crate::error::{Context, Result};
use crate::model::{Object, kinds};

const LARGEST_RECORD: u64 = 64 << 20;

/// One revision of a release.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub version: u64,
    pub info: Info,
    pub manifest: String,
    pub hooks: Vec<Hook>,
    chart: Chart,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Info {
    pub status: String,
    pub description: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Chart {
    metadata: ChartMetadata,
    files: Option<Vec<File>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ChartMetadata {
    name: String,
    version: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct File {
    name: String,
    data: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Hook {
    pub kind: String,
    pub name: String,
    pub last_run: HookRun,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HookRun {
    /// Empty for a hook that has not run.
    pub phase: String,
}

impl Release {
    /// The chart, as `helm list` shows it.
    pub fn chart(&self) -> String {
        let ChartMetadata { name, version } = &self.chart.metadata;
        if name.is_empty() { "an unknown chart".into() } else { format!("{name}-{version}") }
    }

    /// Whether the object is one of its hooks or comes from its `crds` folder. Helm annotates neither.
    pub fn made_unmarked(&self, object: &Object) -> bool {
        let is_hook = |hook: &Hook| hook.kind == object.kind().kind && hook.name == object.name();
        let defines = |file: &File| {
            let text = BASE64_STANDARD.decode(file.data.as_deref().unwrap_or_default()).unwrap_or_default();
            let documents = crate::yaml::documents::<Object>(&String::from_utf8_lossy(&text), file.name.as_ref());
            documents.is_ok_and(|documents| documents.iter().any(|document| document.id() == object.id()))
        };
        if *object.kind() == kinds::CRD {
            return self.chart.files.iter().flatten().filter(|file| file.name.starts_with("crds/")).any(defines);
        }
        self.hooks.iter().any(is_hook)
    }

    /// A record that does not decode still has its labels.
    fn of(secret: &Object) -> Self {
        let label = |key| secret.label(key).unwrap_or_default();
        record(secret).unwrap_or_else(|_| Self {
            name: label("name").into(),
            namespace: secret.namespace().into(),
            version: label("version").parse().unwrap_or(0),
            info: Info { status: label("status").into(), description: String::new() },
            ..Self::default()
        })
    }
}

/// Every revision, oldest first, of the releases whose Secrets match the `labels` selector, which may be empty.
pub async fn releases(api: &Api, namespace: Option<&str>, labels: &str, deadline: &Deadline) -> Result<Vec<Release>> {
    let secrets = secrets(api, namespace, labels, deadline).await?;
    let order = |release: &Release| (release.namespace.clone(), release.name.clone(), release.version);
    Ok(secrets.iter().map(Release::of).sorted_by_key(order).collect())
}

/// Helm's Secrets that match the `labels` selector, which may be empty.
pub async fn secrets(api: &Api, namespace: Option<&str>, labels: &str, deadline: &Deadline) -> Result<Vec<Object>> {
    let selector = ["owner=helm", labels].iter().filter(|part| !part.is_empty()).join(",");
    api.list(&kinds::SECRET, namespace, &selector, deadline).await
}

/// The revision that a Secret holds.
pub fn record(secret: &Object) -> Result<Release> {
    let reading = format!("read Helm's record {}", secret.id());
    // Helm encodes its gzip in base64, and the Secret encodes that again.
    let stored = BASE64_STANDARD.decode(secret.at("data.release").text()).or_cannot(&reading)?;
    let gzip = BASE64_STANDARD.decode(stored).or_cannot(&reading)?;
    let json = std::io::read_to_string(flate2::read::GzDecoder::new(&gzip[..]).take(LARGEST_RECORD));
    serde_json::from_str(&json.or_cannot(&reading)?).or_cannot(&reading)
}
