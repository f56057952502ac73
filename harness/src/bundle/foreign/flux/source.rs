//! Flux's sources: who refers to which, and which of them are the bundle itself.

use std::collections::{BTreeSet, HashMap};

use crate::bundle::foreign::Reading;
use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::location::{is_named, is_near};
use crate::model::{GroupKind, ObjectId, kinds};

/// The name that `flux bootstrap` gives to the repository that it was run on.
const BOOTSTRAP: &str = "flux-system";

/// One object's reference to a source.
pub struct Reference<'a> {
    pub node: Node<'a>,
    /// What it takes from the source.
    pub path: &'a str,
}

impl Reference<'_> {
    pub fn kind(&self) -> GroupKind {
        GroupKind::new(&kinds::OCI_REPOSITORY.group, self.node.key("kind").text())
    }

    pub fn name(&self) -> &str {
        self.node.key("name").text()
    }

    /// The source's identity, when the referring object is in `namespace`.
    pub fn id(&self, namespace: &str) -> ObjectId {
        self.kind().id(self.node.key("namespace").or(namespace), self.name())
    }
}

/// The references of a Kustomization, HelmRelease or ArtifactGenerator.
pub fn references(object: &Document) -> Vec<Reference<'_>> {
    let reference = |node, path| Reference { node: object.at(node), path };
    let kind = object.kind();
    let all = if kind == kinds::KUSTOMIZATION {
        vec![reference("spec.sourceRef", object.at("spec.path").text())]
    } else if kind == kinds::HELM_RELEASE {
        vec![
            reference("spec.chart.spec.sourceRef", object.at("spec.chart.spec.chart").text()),
            reference("spec.chartRef", ""),
        ]
    } else if kind == kinds::ARTIFACT_GENERATOR {
        let with_path = |node: Node<'_>| {
            let mut copies = object.at("spec.artifacts").items().flat_map(|artifact| artifact.key("copy").items());
            let path = copies.find_map(|copy| copied(&copy).filter(|(alias, _)| *alias == node.key("alias").text()));
            path.map_or("", |(_, path)| path)
        };
        object.at("spec.sources").items().map(|node| Reference { path: with_path(node.clone()), node }).collect()
    } else {
        Vec::new()
    };
    all.into_iter().filter(|reference| reference.node.exists()).collect()
}

/// The alias in a copy's `from: "@alias/path/**"`, and the path up to its first wildcard.
pub fn copied<'a>(copy: &Node<'a>) -> Option<(&'a str, &'a str)> {
    let (alias, path) = copy.key("from").text().strip_prefix('@')?.split_once('/')?;
    let fixed =
        path.find(['*', '?', '[', '{']).map_or(path, |at| path[..at].rsplit_once('/').map_or("", |(folder, _)| folder));
    Some((alias, fixed))
}

/// Tells the sources that mean the bundle itself, rightly addressed or not, from other people's repositories.
pub struct Own<'a> {
    defined: HashMap<(GroupKind, &'a str), &'a Document>,
    /// The defined sources in which something looks for a path that the bundle has.
    used: BTreeSet<(GroupKind, String)>,
    referred: BTreeSet<(GroupKind, String)>,
    /// A `chartRef` takes a whole artifact as the chart, so the sources that one names are never the bundle.
    charts: BTreeSet<(GroupKind, String)>,
    reading: &'a Reading<'a>,
}

impl<'a> Own<'a> {
    pub fn learn(reading: &'a Reading<'a>) -> Self {
        let objects = reading.tree.plain_objects();
        let defined = objects.iter().map(|object| ((object.kind(), object.name()), object)).collect();
        let named = |keep: &dyn Fn(&Reference) -> bool| {
            objects.iter().flat_map(references).filter(keep).map(|it| (it.kind(), it.name().into())).collect()
        };
        let (used, charts) = (named(&|it| reading.tree.holds(it.path)), named(&|it| it.node.path == "spec.chartRef"));
        Self { defined, used, referred: named(&|_| true), charts, reading }
    }

    /// A repository that the bundle uses and does not define is the one that it expects to be served from.
    pub fn has(&self, kind: &GroupKind, name: &str) -> bool {
        let is_ours = |source: &&Document| {
            let url = source.at("spec.url").text();
            is_near(url, self.reading.address)
                || is_named(url, self.reading.name)
                || name == BOOTSTRAP
                // Generators write a source for the bundle's repository even when no chart comes from it.
                || *kind == kinds::GIT_REPOSITORY && !self.referred.contains(&(kind.clone(), name.into()))
                || self.used.contains(&(kind.clone(), name.into()))
        };
        [kinds::OCI_REPOSITORY, kinds::GIT_REPOSITORY].contains(kind)
            && !self.charts.contains(&(kind.clone(), name.into()))
            && self.defined.get(&(kind.clone(), name)).is_none_or(is_ours)
    }

    pub fn serves(&self, reference: &Reference) -> bool {
        self.has(&reference.kind(), reference.name())
    }
}
