//! Following a kustomization's paths without running kustomize.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::document::{Document, Node};
use super::tree::{Tree, folder_of};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// What a kustomization is made of.
#[derive(Default)]
pub struct Inputs {
    /// Every file that it reads.
    pub files: BTreeSet<PathBuf>,
    /// Its resources, as they are written.
    pub objects: Vec<Document>,
    /// Whether it does more than list files, so that only kustomize knows its result.
    pub transforms: bool,
}

/// A folder's kustomization file.
pub fn file_in(tree: &Tree, folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| tree.has(file))
}

/// Reads these resources, each a manifest or a kustomization's folder, and reports paths that are missing or leave the bundle.
pub fn inputs(tree: &Tree, resources: Vec<PathBuf>) -> Inputs {
    let mut inputs = Inputs::default();
    let mut open = resources;
    open.reverse();
    while let Some(resource) = open.pop() {
        let Some(file) = file_in(tree, &resource) else {
            inputs.objects.extend(tree.documents(&resource).into_iter().filter(Document::is_object));
            inputs.files.insert(resource);
            continue;
        };
        if !inputs.files.insert(file.clone()) {
            inputs.transforms = true;
            continue;
        }
        for document in tree.documents(&file) {
            inputs.transforms |= document.root().has_more_than(&["apiVersion", "kind", "metadata", "resources"]);
            let listed = ["resources", "bases", "components"].into_iter().flat_map(|key| document.at(key).items());
            let (remote, local): (Vec<_>, Vec<_>) = listed.partition(|entry| is_remote(entry.text()));
            inputs.transforms |= !remote.is_empty();
            open.extend(local.iter().rev().filter_map(|entry| follow_resource(tree, entry)));
            inputs.files.extend(other_files(&document).filter_map(|(node, path)| tree.follow(&node, &resource, path)));
        }
    }
    inputs
}

fn follow_resource(tree: &Tree, entry: &Node) -> Option<PathBuf> {
    let found = tree.follow(entry, folder_of(&entry.document.file), entry.text())?;
    if !tree.has(&found) && file_in(tree, &found).is_none() {
        tree.fault(entry, format!("the folder `{}` has no kustomization.yaml", entry.text()));
        return None;
    }
    Some(found)
}

fn is_remote(resource: &str) -> bool {
    resource.contains("://") || resource.starts_with("git@") || resource.starts_with("github.com/")
}

/// The patches and generators' inputs that a kustomization names.
fn other_files(document: &Document) -> impl Iterator<Item = (Node<'_>, &str)> {
    let each = move |keys: &'static [&'static str]| keys.iter().flat_map(move |key| document.at(key).items());
    let patches = each(&["patches", "patchesJson6902", "replacements"]).map(|patch| patch.key("path"));
    let generated = each(&["configMapGenerator", "secretGenerator"])
        .flat_map(|generator| generator.key("files").items().chain(generator.key("envs").items()));
    let listed = each(&["patchesStrategicMerge", "configurations", "crds", "transformers", "generators"]);
    let nodes = patches.chain(generated).chain(listed);
    // Some of these lists also take a whole document in place of a path.
    let paths = nodes.filter(|node| !node.text().is_empty() && !node.text().contains(['\n', ':']));
    paths.map(|node| {
        let path = node.text().rsplit('=').next().unwrap_or_default();
        (node, path)
    })
}
