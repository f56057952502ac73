//! Telling whether a stack is still the one that was checked.

use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::{Content, Release, tree};
use crate::error::{Context, Result};
use crate::files;

/// A digest of everything that these releases install, wherever their charts are staged.
pub fn fingerprint<'a>(releases: impl IntoIterator<Item = &'a Release>) -> Result<String> {
    let mut hash = Sha256::new();
    for release in releases.into_iter().sorted_by_key(|release| &release.name) {
        hash.update(files::to_json(&[&release.name, &release.namespace]));
        match release.content.clone() {
            Content::Chart { path, values, .. } => {
                hash.update(files::to_json(&values));
                for file in tree::files(&path)? {
                    hash.update(file.as_os_str().as_encoded_bytes());
                    hash.update(std::fs::read(path.join(&file)).or_bad_file(file)?);
                }
            }
            Content::Manifests(mut objects) => {
                // A lane fills in the namespaces that the files leave out.
                let metadata = objects.iter_mut().filter_map(|object| object["metadata"].as_object_mut());
                metadata.for_each(|metadata| _ = metadata.remove("namespace"));
                hash.update(files::to_json(&objects));
            }
            Content::RemoteChart { .. } => {}
        }
    }
    Ok(hex::encode(hash.finalize()))
}
