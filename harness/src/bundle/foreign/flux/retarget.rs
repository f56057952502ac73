//! Makes the private copy take its own files from the entry OCIRepository, whichever source it named for them.

use serde_json::{Value, json};

use super::source::{Own, references};
use crate::bundle::foreign::document::Document;
use crate::bundle::foreign::tree::Tree;
use crate::error::Result;
use crate::model::kinds;
use crate::{files, yaml};

/// Drops the bundle's definitions of itself, and turns its references to them into ones to an OCIRepository.
pub fn retarget(tree: &Tree, own: &Own) -> Result<()> {
    let quiet = tree.quiet();
    for file in tree.plain_files() {
        let documents = quiet.documents(&file);
        let moved: Vec<_> = documents.iter().flat_map(|document| moved(own, document)).collect();
        if !moved.iter().eq(documents.iter().map(|document| &*document.value)) {
            files::write(&tree.path(file), yaml::to_stream(&moved))?;
        }
    }
    Ok(())
}

fn moved(own: &Own, document: &Document) -> Vec<Value> {
    if own.has(&document.kind(), document.name()) {
        return Vec::new();
    }
    let mut value = document.to_json();
    for reference in references(document).iter().filter(|reference| own.serves(reference)) {
        if document.kind() == kinds::HELM_RELEASE {
            return through_a_generator(document, reference.path);
        }
        if let Some(source) =
            value.pointer_mut(&format!("/{}", reference.node.path.replace('.', "/"))).and_then(Value::as_object_mut)
        {
            source.insert("kind".into(), "OCIRepository".into());
        }
    }
    vec![value]
}

/// A HelmRelease cannot name a folder of an OCIRepository, so an ArtifactGenerator cuts its chart out.
fn through_a_generator(release: &Document, chart: &str) -> Vec<Value> {
    let name = format!("{}-chart", release.name());
    let mut source = release.at("spec.chart.spec.sourceRef").value.clone();
    (source["alias"], source["kind"]) = ("bundle".into(), "OCIRepository".into());
    let from = format!("@bundle/{}/**", chart.trim_start_matches("./").trim_end_matches('/'));
    let mut generator = json!({
        "apiVersion": "source.extensions.fluxcd.io/v1beta1",
        "kind": "ArtifactGenerator",
        "metadata": {"name": name},
        "spec": {"sources": [source], "artifacts": [{"name": name, "copy": [{"from": from, "to": "@artifact/chart/"}]}]},
    });
    if release.at("metadata.namespace").exists() {
        generator["metadata"]["namespace"] = release.at("metadata.namespace").value.clone();
    }
    let mut moved = release.to_json();
    moved["spec"].as_object_mut().map(|spec| spec.remove("chart"));
    moved["spec"]["chartRef"] = json!({"kind": "ExternalArtifact", "name": name});
    vec![generator, moved]
}
