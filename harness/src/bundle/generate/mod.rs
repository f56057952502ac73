//! One deployer's files for a stack's releases. What to write is decided without I/O.

mod argocd;
mod flux;
mod helmfile;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Bundle, Entry, Release, tree};
use crate::error::Result;
use crate::files;
use crate::model::{Deployer, ObjectId, Policy};
use crate::oci::{self, Address};

/// Everything but the releases that a bundle's files depend on.
#[derive(Clone, Debug)]
pub struct Target {
    pub deployer: Deployer,
    pub address: Address,
    /// Where the deployer's own objects live.
    pub namespace: String,
    pub names: Names,
    pub policy: Policy,
    /// Whether to leave `needs` out, and retry instead.
    pub unordered: bool,
    /// Whether Argo CD gets the components' Applications directly, and no root.
    pub rootless: bool,
    /// How long the deployer may wait for one release.
    pub timeout: Duration,
    /// What each Flux OCIRepository's spec needs to reach the registry.
    pub flux_access: Value,
}

/// What the deployer's own objects are called.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub root: String,
    /// By component. One that is absent goes by its own name.
    pub components: BTreeMap<String, String>,
}

impl Names {
    fn of<'a>(&'a self, component: &'a str) -> &'a str {
        self.components.get(component).map_or(component, String::as_str)
    }
}

impl Target {
    fn needs<'a>(&self, release: &'a Release) -> &'a [String] {
        if self.unordered { &[] } else { &release.needs }
    }
}

/// What one path of a bundle holds.
enum Item {
    Text(String),
    Folder(PathBuf),
    /// A chart folder, as a `.tgz`.
    Archive(PathBuf),
}

/// A bundle that has not been written yet.
struct Layout {
    items: Vec<(String, Item)>,
    entry: Entry,
    awaited: Vec<(ObjectId, Option<String>)>,
}

/// Writes the bundle into `dir`.
pub fn write(releases: &[Release], target: &Target, dir: &Path) -> Result<Bundle> {
    let Layout { items, entry, awaited } = match target.deployer {
        Deployer::Helmfile => helmfile::layout(releases, target),
        Deployer::Argocd => argocd::layout(releases, target),
        Deployer::ArgocdHelm => argocd::chart_layout(releases, target),
        Deployer::Flux => flux::layout(releases, target),
    };
    for (path, item) in items {
        let path = dir.join(path);
        match item {
            Item::Text(text) => files::write(&path, text)?,
            Item::Folder(from) => tree::copy_all(&from, &path)?,
            Item::Archive(from) => {
                files::make_dir(path.parent().unwrap_or(dir))?;
                oci::archive(&from, "chart", &path)?;
            }
        }
    }
    Ok(Bundle { deployer: target.deployer, dir: dir.into(), entry, releases: releases.to_vec(), awaited })
}

fn yaml_item(value: &Value) -> Item {
    Item::Text(crate::yaml::to_string(value))
}

fn chart_file(name: &str, version: &str) -> Item {
    yaml_item(&json!({"apiVersion": "v2", "name": name, "version": version}))
}

/// A template that emits the chart's files under `folder` as they are, so that their text is never evaluated.
fn emit_files(folder: &str) -> String {
    format!(
        "{{{{- range $path, $_ := .Files.Glob \"{folder}/*\" }}}}\n---\n{{{{ $.Files.Get $path }}}}\n{{{{- end }}}}\n"
    )
}
