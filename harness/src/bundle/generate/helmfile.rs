//! A helmfile project.

use serde_json::{Value, json};

use super::{Item, Layout, Target, chart_file, emit_files, yaml_item};
use crate::bundle::catalog::kind_of;
use crate::bundle::helm::{merge_values, to_inert_json};
use crate::bundle::{Content, Entry, Release};
use crate::model::kinds;

const FILE: &str = "helmfile.yaml";

pub(super) fn layout(releases: &[Release], target: &Target) -> Layout {
    let mut items = Vec::new();
    let mut entries = Vec::new();
    for release in releases {
        let Release { name, namespace, .. } = release;
        // For a folder that is not named after its chart, helmfile starts one more Helm.
        let chart = format!("charts/{name}");
        let mut entry = json!({"name": name, "namespace": namespace, "chart": format!("./{chart}")});
        match &release.content {
            Content::Chart { path, values, .. } => {
                let file = format!("values/{name}.yaml");
                entry["values"] = json!([file]);
                items.extend([
                    (chart, Item::Folder(path.clone())),
                    (file, Item::Text(to_inert_json(&merge_values(values)))),
                ]);
            }
            Content::Manifests(objects) => {
                items.extend(wrapper_chart(name, objects).map(|(path, item)| (format!("{chart}/{path}"), item)))
            }
            Content::RemoteChart { .. } => {}
        }
        let needed = releases.iter().filter(|other| target.needs(release).contains(&other.name));
        let needs: Vec<_> = needed.map(|other| format!("{}/{}", other.namespace, other.name)).collect();
        if !needs.is_empty() {
            entry["needs"] = needs.into();
        }
        entries.push(entry);
    }
    let defaults = json!({"wait": true, "waitForJobs": true, "createNamespace": true, "skipDeps": true, "timeout": target.timeout.as_secs().max(1)});
    items.push((FILE.into(), yaml_item(&json!({"helmDefaults": defaults, "releases": entries}))));
    Layout { items, entry: Entry::Helmfile { file: FILE.into() }, awaited: Vec::new() }
}

/// Manifests as a chart, since helmfile installs nothing else. CRDs go where Helm installs them before their instances.
fn wrapper_chart(name: &str, objects: &[Value]) -> impl Iterator<Item = (String, Item)> {
    let files = objects.iter().enumerate().map(|(index, object)| {
        let folder = if kind_of(object) == kinds::CRD { "crds" } else { "objects" };
        (format!("{folder}/{index:04}.json"), Item::Text(to_inert_json(object)))
    });
    files.chain([
        ("Chart.yaml".into(), chart_file(name, "0.0.0")),
        ("templates/objects.yaml".into(), Item::Text(emit_files("objects"))),
    ])
}
