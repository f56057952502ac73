//! Faults in the Flux objects that a bundle applies.

use std::path::Path;

use itertools::Itertools;

use super::source::{Own, copied, references};
use super::{Applied, Objects, is_source, release};
use crate::bundle::foreign::document::Node;
use crate::bundle::foreign::tree::Tree;
use crate::bundle::foreign::{Reading, location, names};
use crate::error::did_you_mean;
use crate::model::kinds;

pub fn check(reading: &Reading, own: &Own, objects: &Objects) {
    let tree = reading.tree;
    for object in objects.flux() {
        let document = &object.document;
        if is_source(&object.id.kind) {
            if object.id.kind != kinds::BUCKET && object.id.kind != kinds::HELM_CHART {
                location::check_filled_in(tree, &document.at("spec.url"), reading.address);
            }
            location::check_is_text(tree, &document.at("spec.ref.tag"));
            continue;
        }
        names::check(tree, &document.at("metadata.name"), names::LONGEST_NAME);
        if document.at("spec.releaseName").exists() {
            names::check(tree, &document.at("spec.releaseName"), names::LONGEST_HELM_NAME);
        }
        location::check_is_text(tree, &document.at("spec.chart.spec.version"));
        check_references(tree, own, objects, object);
    }
}

fn check_references(tree: &Tree, own: &Own, objects: &Objects, object: &Applied) {
    let references = references(&object.document);
    if references.is_empty() {
        tree.fault(&object.document.at("spec"), format!("{} names no source", object.id));
    }
    for reference in &references {
        let id = reference.id(&object.id.namespace);
        let is_generated =
            id.kind == kinds::EXTERNAL_ARTIFACT && release::generated(objects, &id.namespace, &id.name).is_some();
        match objects.get(&id) {
            _ if id.kind == kinds::OCI_REPOSITORY && reference.node.path == "spec.chart.spec.sourceRef" => {
                let fix = "use `chartRef`, with an ArtifactGenerator for a chart in the bundle";
                tree.fault(&reference.node, format!("`chart` cannot come from an OCIRepository; {fix}"));
            }
            // A digest or a range takes the tag's place.
            Some(source)
                if reference.node.path == "spec.chartRef"
                    && !source.document.at("spec.ref").has_any(&["digest", "semver"]) =>
            {
                check_chart_tag(tree, &source.document.at("spec.ref.tag"))
            }
            None if !is_generated && !own.serves(reference) => {
                let known = objects.of_kind(id.kind.clone()).map(|source| &*source.id.name);
                let fix = did_you_mean(&id.name, known);
                tree.fault(&reference.node, format!("{id} in {} is not in the bundle; {fix}", id.namespace));
            }
            _ => {}
        }
    }
    let served = references.iter().filter(|it| own.serves(it)).map(|it| it.node.key("alias").text()).collect_vec();
    for copy in object.document.at("spec.artifacts").items().flat_map(|artifact| artifact.key("copy").items()) {
        if let Some((_, path)) = copied(&copy).filter(|(alias, _)| served.contains(alias)) {
            tree.follow(&copy.key("from"), Path::new(""), path);
        }
    }
}

/// helm-controller wants a tag that it can read as a version to be the chart's, and it reads `1234` as one.
fn check_chart_tag(tree: &Tree, tag: &Node) {
    let core = tag.text().trim_start_matches('v').split(['-', '_', '+']).next().unwrap_or_default();
    if !core.is_empty() && core.bytes().all(|byte| byte.is_ascii_digit()) {
        let why =
            format!("Flux reads the tag `{}` as the version {core}.0.0, and refuses a chart of any other", tag.text());
        tree.fault(tag, format!("{why}; use the chart's version, a digest, or a tag that begins with a word"));
    }
}

/// The objects that one names in `dependsOn`, as indexes. A name of nothing is a problem.
pub fn dependencies(tree: &Tree, objects: &Objects, object: &Applied) -> Vec<usize> {
    let resolve = |entry: Node| {
        let id = object.id.kind.id(entry.key("namespace").or(&object.id.namespace), entry.key("name").text());
        let found = objects.index.get(&id).copied();
        if found.is_none() {
            let others = objects.of_kind(id.kind.clone()).map(|other| &other.id).collect_vec();
            let fix = match others.iter().find(|other| other.name == id.name) {
                Some(other) => format!("add `namespace: {}`", other.namespace),
                None => did_you_mean(&id.name, others.iter().map(|other| &*other.name)),
            };
            tree.fault(&entry, format!("dependsOn names {id} in {}, which is not in the bundle; {fix}", id.namespace));
        }
        found
    };
    object.document.at("spec.dependsOn").items().filter_map(resolve).collect()
}
