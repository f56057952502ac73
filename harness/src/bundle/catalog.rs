//! The kinds that a cluster will serve, as far as can be known offline.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::model::{GroupKind, kinds};

/// The version that charts are rendered for when there is no cluster to ask.
pub const KUBERNETES_VERSION: &str = "1.34.3";
/// What `kubectl api-resources` lists for that version.
const BUILT_IN: &str = include_str!("builtin_kinds.txt");

/// Kubernetes' own kinds, and those that a stack's CRDs add.
#[derive(Clone)]
pub struct Catalog {
    namespaced: HashMap<GroupKind, bool>,
    api_versions: BTreeSet<String>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self { namespaced: HashMap::new(), api_versions: BTreeSet::new() };
        for (name, scope) in BUILT_IN.lines().filter_map(|line| line.split_once(' ')) {
            let (api_version, kind) = name.rsplit_once('/').unwrap_or_default();
            catalog.add(api_version, kind, scope == "namespaced");
        }
        catalog
    }
}

impl Catalog {
    fn add(&mut self, api_version: &str, kind: &str, namespaced: bool) {
        self.namespaced.insert(GroupKind::of(api_version, kind), namespaced);
        self.api_versions.extend([api_version.to_owned(), format!("{api_version}/{kind}")]);
    }

    /// Adds the kinds that the CRDs among these objects define.
    pub fn learn<'a>(&mut self, objects: impl IntoIterator<Item = &'a Value>) {
        for spec in objects.into_iter().filter(|object| kind_of(object) == kinds::CRD).map(|crd| &crd["spec"]) {
            let versions =
                spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] != false);
            for version in versions {
                let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                self.add(&api_version, text(&spec["names"]["kind"]), spec["scope"] != "Cluster");
            }
        }
    }

    /// Each served `group/version` and `group/version/Kind`, as Helm's capabilities list them.
    pub fn api_versions(&self) -> Vec<String> {
        self.api_versions.iter().cloned().collect()
    }

    /// Gives an object the namespace that it will have once it is applied. An unknown kind is taken to have one.
    pub fn place(&self, object: &mut Value, namespace: &str) {
        let is_namespaced = self.namespaced.get(&kind_of(object)).copied().unwrap_or(true);
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
        if !is_namespaced {
            metadata.remove("namespace");
        } else if metadata.get("namespace").is_none_or(|given| text(given).is_empty()) && !namespace.is_empty() {
            metadata.insert("namespace".into(), namespace.into());
        }
    }
}

pub fn kind_of(object: &Value) -> GroupKind {
    GroupKind::of(text(&object["apiVersion"]), text(&object["kind"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
