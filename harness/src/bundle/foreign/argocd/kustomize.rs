//! A source's `kustomize` settings.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::tree::within;
use crate::bundle::foreign::values::{Values, typed};
use crate::bundle::foreign::{Reading, kustomization};
use crate::error::Result;

/// The objects of a source whose `folder` is a kustomization.
pub async fn objects(reading: &Reading<'_>, source: &Node<'_>, folder: &Path) -> Result<Vec<Document>> {
    let (tree, path, settings) = (reading.tree, source.key("path"), source.key("kustomize"));
    if kustomization::file_in(tree, folder).is_none() {
        tree.fault(&path, format!("`{}` has kustomize settings but no kustomization.yaml", path.text()));
        return Ok(Vec::new());
    }
    let inputs = kustomization::inputs(tree, vec![folder.into()]);
    if !inputs.transforms && !settings.has_more_than(&["version"]) {
        return Ok(inputs.objects);
    }
    let is_there = |component: &Node| within(folder, component.text()).is_some_and(|path| tree.path(path).exists());
    let is_added = |component: &Node| !settings.key("ignoreMissingComponents").is_true() || is_there(component);
    let components = settings.key("components").items().filter(is_added).map(|it| it.value.clone()).collect();
    reading.kustomize(&path, folder, |kustomization| edit(kustomization, &settings, components)).await
}

/// Makes the changes that Argo CD makes with `kustomize edit`.
fn edit(kustomization: &mut Value, settings: &Node, components: Vec<Value>) {
    let mut edited = Values(kustomization.take());
    for key in ["namePrefix", "nameSuffix", "namespace", "commonAnnotations"] {
        if settings.key(key).exists() {
            edited.merge(&json!({key: settings.key(key).value}));
        }
    }
    let labels = Some(settings.key("commonLabels")).filter(Node::exists).map(|labels| {
        json!({
            "pairs": labels.value,
            "includeSelectors": !settings.key("labelWithoutSelector").is_true(),
            "includeTemplates": settings.key("labelIncludeTemplates").is_true(),
        })
    });
    let replica = |entry: Node| json!({"name": entry.key("name").value, "count": typed(&entry.key("count").scalar())});
    let additions = [
        ("labels", Vec::from_iter(labels)),
        ("images", settings.key("images").items().map(|entry| image(entry.text())).collect()),
        ("replicas", settings.key("replicas").items().map(replica).collect()),
        ("patches", settings.key("patches").items().map(|entry| entry.value.clone()).collect_vec()),
        ("components", components),
    ];
    for (key, added) in additions.into_iter().filter(|(_, added)| !added.is_empty()) {
        let is_replaced = |old: &&Value| old["name"].is_string() && added.iter().any(|new| new["name"] == old["name"]);
        let kept = edited.0[key].as_array().into_iter().flatten().filter(|old| !is_replaced(old));
        let all: Value = kept.chain(&added).cloned().collect();
        edited.merge(&json!({key: all}));
    }
    *kustomization = edited.0;
}

/// `[old=]name[:tag][@digest]` as an entry of `images`.
fn image(written: &str) -> Value {
    let (old, new) = written.split_once('=').map_or((None, written), |(old, new)| (Some(old), new));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (new, tag) = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((new, ""));
    json!({"name": old.unwrap_or(new), "newName": new, "newTag": tag, "digest": digest})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_override_keeps_a_registrys_port_out_of_its_tag() {
        assert_eq!(image("a=r:5000/b"), json!({"name": "a", "newName": "r:5000/b", "newTag": "", "digest": ""}));
        assert_eq!(image("a:2"), json!({"name": "a", "newName": "a", "newTag": "2", "digest": ""}));
    }
}
