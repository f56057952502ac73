//! What a HelmRelease installs.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::source::{Own, copied, references};
use super::{Applied, Objects};
use crate::bundle::Content;
use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::names;
use crate::bundle::foreign::tree::{Tree, within};
use crate::bundle::foreign::values::{Values, chart_content, typed};
use crate::model::{GroupKind, kinds, sha256};

pub fn content(tree: &Tree, own: &Own, objects: &Objects, release: &Applied) -> Content {
    let document = &release.document;
    let chart = chart(tree, own, objects, release);
    let is_rewritten = document.at("spec").has_any(&["postRenderers", "commonMetadata"]);
    let values = values(tree, objects, release).filter(|_| !is_rewritten);
    chart_content(tree, chart, &helm_name(document), values)
}

/// The name under which helm-controller installs it.
fn helm_name(release: &Document) -> String {
    let name = match (release.at("spec.releaseName").text(), release.at("spec.targetNamespace").text()) {
        ("", "") => release.name().to_owned(),
        ("", namespace) => format!("{namespace}-{}", release.name()),
        (name, _) => name.to_owned(),
    };
    if name.len() <= names::LONGEST_HELM_NAME {
        return name;
    }
    format!("{name:.40}-{:.12}", sha256(&name))
}

/// The artifact of this name, among those that the bundle's ArtifactGenerators make.
pub fn generated<'a>(objects: &'a Objects, namespace: &str, name: &str) -> Option<Node<'a>> {
    let generators = objects.of_kind(kinds::ARTIFACT_GENERATOR).filter(|generator| generator.id.namespace == namespace);
    generators
        .flat_map(|it| it.document.at("spec.artifacts").items())
        .find(|artifact| artifact.key("name").text() == name)
}

/// The chart's place in the bundle, if it has one.
fn chart(tree: &Tree, own: &Own, objects: &Objects, release: &Applied) -> Option<PathBuf> {
    let reference = references(&release.document).pop()?;
    if own.serves(&reference) {
        return tree.follow(&release.document.at("spec.chart.spec.chart"), Path::new(""), reference.path);
    }
    let id = Some(reference.id(&release.id.namespace)).filter(|id| id.kind == kinds::EXTERNAL_ARTIFACT)?;
    let artifact = generated(objects, &id.namespace, &id.name)?;
    let (alias, path) = copied(&artifact.key("copy").items().exactly_one().ok()?)?;
    let source = references(artifact.document).into_iter().find(|source| source.node.key("alias").text() == alias)?;
    within(Path::new(""), path).filter(|_| own.serves(&source))
}

/// Its values, unless some come from an object that only the cluster has.
fn values(tree: &Tree, objects: &Objects, release: &Applied) -> Option<Values> {
    let mut values = Values::default();
    let mut targeted = Vec::new();
    for from in release.document.at("spec.valuesFrom").items() {
        let id = GroupKind::new("", from.key("kind").text()).id(&release.id.namespace, from.key("name").text());
        let (place, text) = objects.get(&id)?.document.entry(from.key("valuesKey").or("values.yaml"))?;
        if from.key("targetPath").exists() {
            targeted.push((from.key("targetPath"), text));
        } else if let Err(message) = values.merge_text(&text) {
            tree.fault(&place, message);
        }
    }
    values.merge(release.document.at("spec.values").value);
    for (path, text) in targeted {
        if let Err(message) = values.set(path.text(), typed(&text)) {
            tree.fault(&path, message);
        }
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_target_namespace_goes_before_the_name_and_a_long_name_is_shortened() {
        let name = |name: &str| {
            let value = json!({"metadata": {"name": name}, "spec": {"targetNamespace": "gpu"}});
            helm_name(&Document { value: value.into(), file: PathBuf::new(), outline: Default::default() })
        };
        assert_eq!(name("operator"), "gpu-operator");
        assert_eq!(name(&"x".repeat(50)).len(), 53);
    }
}
