//! Which files Flux takes from a folder that has no kustomization.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::json;

use super::source::{Own, references};
use crate::bundle::foreign::kustomization;
use crate::bundle::foreign::tree::{Tree, is_yaml, within};
use crate::error::Result;
use crate::model::kinds;

/// The folder itself if it has a kustomization, or else what Flux lists in the one that it generates:
/// each YAML file at any depth, and each subfolder that has a kustomization.
pub fn resources(tree: &Tree, folder: &Path) -> Vec<PathBuf> {
    if kustomization::file_in(tree, folder).is_some() {
        return vec![folder.into()];
    }
    let mut folders = Vec::new();
    let files = tree.files(folder, |inner| {
        let is_listed = kustomization::file_in(tree, inner).is_some();
        folders.extend(is_listed.then(|| inner.to_owned()));
        !is_listed
    });
    files.into_iter().filter(|file| is_yaml(file)).chain(folders).collect()
}

/// Makes sure that the bundle's top can be the entry Kustomization's path. Left to itself Flux would take charts and
/// values for manifests, and apply at once what the bundle's own Kustomizations apply in order.
/// Returns whether a kustomization had to be written.
pub fn prepare_top(tree: &Tree, own: &Own) -> Result<bool> {
    let top = Path::new("");
    if kustomization::file_in(tree, top).is_some() {
        return Ok(false);
    }
    let quiet = tree.quiet();
    let nested = tree.plain_objects().iter().filter(|object| object.kind() == kinds::KUSTOMIZATION).collect_vec();
    let mut taken = BTreeSet::new();
    let mut ordered = false;
    for nested in &nested {
        let served = references(nested).into_iter().filter(|reference| own.serves(reference));
        for folder in served.filter_map(|reference| within(top, reference.path)) {
            let files = kustomization::inputs(&quiet, resources(&quiet, &folder)).files;
            // One that applies itself, as `flux bootstrap` writes it, must still be applied once.
            taken.extend(files.into_iter().filter(|file| *file != nested.file));
            ordered = true;
        }
    }
    let all = resources(tree, top);
    let folders = all.iter().filter(|resource| !tree.has(resource));
    let inputs =
        folders.map(|folder| (folder, kustomization::inputs(&quiet, vec![folder.clone()]).files)).collect_vec();
    let is_wanted = |resource: &&PathBuf| {
        let file = kustomization::file_in(tree, resource).unwrap_or_else(|| resource.to_path_buf());
        let is_a_base = inputs.iter().any(|(folder, files)| folder != resource && files.contains(&file));
        if is_a_base || resource.ancestors().any(|folder| tree.is_helms(folder)) {
            return false;
        }
        match inputs.iter().find(|(folder, _)| folder == resource) {
            // Where Kustomizations choose among overlays, the others are not meant to be applied.
            Some((_, files)) if ordered => {
                nested.iter().any(|it| files.contains(&it.file) && !taken.contains(&it.file))
            }
            Some(_) => true,
            None => !taken.contains(&file) && !tree.objects_in(&file).is_empty(),
        }
    };
    let wanted = all.iter().filter(is_wanted).collect_vec();
    if wanted.len() == all.len() || wanted.is_empty() {
        return Ok(false);
    }
    let listing =
        json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": wanted});
    crate::files::write(&tree.path("kustomization.yaml"), crate::yaml::to_string(&listing))?;
    Ok(true)
}
