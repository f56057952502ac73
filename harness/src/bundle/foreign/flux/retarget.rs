//! Makes the private copy take its own files from the entry OCIRepository, whichever source it named for them.

use std::path::Path;

use serde_json::{Value, json};

use super::source::{Own, references};
use crate::bundle::foreign::document::Document;
use crate::bundle::foreign::tree::{Tree, within};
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
    // A generator takes no dot in an artifact's name, no `apiVersion` in a source, and no `.` in a pattern.
    let name = format!("{}-chart", release.name().replace('.', "-"));
    let reference = release.at("spec.chart.spec.sourceRef");
    let mut source = json!({"alias": "bundle", "kind": "OCIRepository", "name": reference.key("name").text()});
    if reference.key("namespace").exists() {
        source["namespace"] = reference.key("namespace").value.clone();
    }
    let folder = within(Path::new(""), chart).unwrap_or_else(|| chart.into());
    let from = format!("@bundle/{}", folder.join("**").display());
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

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("./charts/app/", "@bundle/charts/app/**")]
    #[case("./", "@bundle/**")]
    fn the_generator_is_one_that_source_watcher_accepts(#[case] chart: &str, #[case] from: &str) {
        let source = json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "name": "git"});
        let value = json!({"metadata": {"name": "app.v2"}, "spec": {"chart": {"spec": {"sourceRef": source}}}});
        let release = Document { value: value.into(), file: Default::default(), outline: Default::default() };
        let expected = json!({
            "sources": [{"alias": "bundle", "kind": "OCIRepository", "name": "git"}],
            "artifacts": [{"name": "app-v2-chart", "copy": [{"from": from, "to": "@artifact/chart/"}]}],
        });
        assert_eq!(through_a_generator(&release, chart)[0]["spec"], expected);
    }
}
