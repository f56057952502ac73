//! A folder of Flux objects, and the entry objects that hand it to Flux.

mod layout;
mod lint;
mod release;
mod retarget;
mod source;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Value, json};

use super::document::{Document, Node};
use super::location::Location;
use super::values::Values;
use super::{Outcome, Reading, kustomization, names};
use crate::bundle::{Bundle, Content, Entry, Release};
use crate::error::Result;
use crate::model::{GroupKind, ObjectId, kinds};
use source::{Own, references};

const NAMESPACE: &str = "flux-system";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
/// With one of these keys, a Kustomization changes what its path holds.
const TRANSFORMS: [&str; 8] =
    ["targetNamespace", "patches", "images", "components", "postBuild", "namePrefix", "nameSuffix", "commonMetadata"];

/// One object that Flux would apply.
struct Applied {
    document: Document,
    id: ObjectId,
    /// The index of the Kustomization that applies it.
    parent: usize,
}

/// All of them. The entry Kustomization is first, and each Kustomization comes before what it applies.
#[derive(Default)]
struct Objects {
    list: Vec<Applied>,
    index: HashMap<ObjectId, usize>,
}

impl Objects {
    fn get(&self, id: &ObjectId) -> Option<&Applied> {
        self.index.get(id).map(|&index| &self.list[index])
    }

    fn of_kind(&self, kind: GroupKind) -> impl Iterator<Item = &Applied> {
        self.list.iter().filter(move |object| object.id.kind == kind)
    }

    /// The bundle's own sources, Kustomizations, HelmReleases and ArtifactGenerators.
    fn flux(&self) -> impl Iterator<Item = &Applied> {
        self.list.iter().skip(1).filter(|object| is_flux(&object.id.kind))
    }
}

fn is_source(kind: &GroupKind) -> bool {
    kind.group == kinds::OCI_REPOSITORY.group
}

pub fn is_flux(kind: &GroupKind) -> bool {
    is_source(kind) || [kinds::KUSTOMIZATION, kinds::HELM_RELEASE, kinds::ARTIFACT_GENERATOR].contains(kind)
}

pub async fn read(reading: &Reading<'_>) -> Result<Outcome> {
    let tree = reading.tree;
    let own = Own::learn(reading);
    if layout::prepare_top(tree, &own)? {
        reading.log.setting_changed(
            "a kustomization.yaml that lists the bundle's top-level objects was added to the pushed copy",
        );
    }
    let (name, source_name) = entry_names(reading, &own);
    let objects = walk(reading, &own, entry_kustomization(&name, &source_name)).await?;
    if objects.list.len() == 1 {
        tree.fault_in("", None, "there is no manifest here for Flux to apply");
        return Ok(Outcome::Unreadable);
    }
    lint::check(reading, &own, &objects);
    let releases = releases(reading, &own, &objects);
    let defined = objects.flux().filter(|object| own.has(&object.id.kind, &object.id.name)).collect_vec();
    let named = defined.iter().map(|source| Location {
        url: source.document.at("spec.url").text().into(),
        revision: revision(&source.document).scalar(),
    });
    let expected = reading.expected(&named.collect_vec());
    for source in &defined {
        expected.check(tree, &source.document.at("spec.url"), &revision(&source.document));
    }
    let served =
        || objects.list.iter().flat_map(|it| references(&it.document).into_iter().map(move |source| (it, source)));
    let from_git = served().find(|(_, source)| own.serves(source) && source.kind() == kinds::GIT_REPOSITORY);
    if from_git.is_some() || expected.is_elsewhere() || reading.may_retarget && !defined.is_empty() {
        check_movable(reading, &own, &objects);
        tree.verdict()?;
        retarget::retarget(tree, &own)?;
        let from =
            from_git.map_or(expected.location.url, |(object, source)| source.id(&object.id.namespace).to_string());
        reading.log_retargeted(&from);
        return Ok(Outcome::Rewritten);
    }
    for object in objects.flux().filter(|object| applies_outside_files(&own, object)) {
        reading.log.note(format!("{} applies files from outside the bundle, which are known only to Flux", object.id));
    }
    let wanted =
        served().filter(|(_, source)| own.serves(source)).map(|(object, source)| source.id(&object.id.namespace));
    let sources: BTreeSet<_> = wanted.filter(|id| objects.get(id).is_none()).collect();
    let namespaces = sources.iter().map(|id| &id.namespace).filter(|name| *name != NAMESPACE).unique();
    let namespaces =
        namespaces.map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    let entry = Entry::Flux {
        objects: namespaces
            .chain(sources.iter().map(|id| entry_source(reading, id)))
            .chain([objects.list[0].document.to_json()])
            .collect(),
        needs_source_watcher: objects.of_kind(kinds::ARTIFACT_GENERATOR).next().is_some(),
    };
    // A HelmRepository of type `oci` is only an address, and never gets a status.
    let has_status = |object: &Applied| is_flux(&object.id.kind) && object.document.at("spec.type").text() != "oci";
    let awaited = objects.list.iter().zip(&releases).filter(|(object, _)| has_status(object));
    let awaited =
        awaited.map(|(object, release)| (object.id.clone(), release.as_ref().map(|release| release.name.clone())));
    let awaited = sources.into_iter().map(|id| (id, None)).chain(awaited).collect();
    let releases = releases.into_iter().flatten().collect();
    Ok(Outcome::Read(Bundle {
        deployer: crate::model::Deployer::Flux,
        dir: tree.dir.clone(),
        entry,
        releases,
        awaited,
    }))
}

fn applies_outside_files(own: &Own, object: &Applied) -> bool {
    object.id.kind == kinds::KUSTOMIZATION && !references(&object.document).iter().any(|source| own.serves(source))
}

/// The part of a source's `ref` that Flux follows.
fn revision(source: &Document) -> Node<'_> {
    let keys = ["digest", "commit", "name", "semver", "branch"].map(|key| source.at("spec.ref").key(key));
    keys.into_iter().find(Node::exists).unwrap_or(source.at("spec.ref.tag"))
}

fn check_movable(reading: &Reading, own: &Own, objects: &Objects) {
    for release in objects.of_kind(kinds::HELM_RELEASE).map(|release| &release.document) {
        if !references(release).iter().any(|source| own.serves(source)) {
            continue;
        }
        let [files, chart] = ["valuesFiles", "chart"].map(|key| release.at("spec.chart.spec").key(key));
        if files.exists() {
            reading.tree.fault(&files, "`valuesFiles` cannot be served from a registry; use `values` or `valuesFrom`");
        }
        if reading.tree.has(chart.text()) {
            reading.tree.fault(&chart, "a packaged chart cannot be served from the bundle; unpack it into a folder");
        }
    }
}

/// Names for the entry Kustomization and its source: the source that the bundle refers to, if it leaves one to us.
fn entry_names(reading: &Reading, own: &Own) -> (String, String) {
    let objects = reading.tree.plain_objects();
    let mut unique = names::Unique::default();
    let defined: BTreeSet<_> = objects.iter().filter(|it| is_flux(&it.kind())).map(Document::name).collect();
    defined.iter().for_each(|name| drop(unique.take(name, "")));
    let name = unique.take(reading.name, "entry");
    let is_defined = |name: &str| objects.iter().any(|it| it.kind() == kinds::OCI_REPOSITORY && it.name() == name);
    let referred = objects.iter().flat_map(references).find(|source| own.serves(source) && !is_defined(source.name()));
    (name.clone(), referred.map_or(name, |source| source.name().into()))
}

fn entry_kustomization(name: &str, source: &str) -> Document {
    let value = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "sourceRef": {"kind": "OCIRepository", "name": source},
            "path": "./",
            "prune": true,
            "interval": "10m",
            "retryInterval": "2s",
            // The run's own deadline ends the wait.
            "timeout": "24h",
        },
    });
    Document { value: value.into(), file: PathBuf::new(), outline: Default::default() }
}

fn entry_source(reading: &Reading, id: &ObjectId) -> Value {
    let Location { url, revision } = Location::of(reading.address);
    json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "OCIRepository",
        "metadata": {"name": id.name, "namespace": id.namespace},
        "spec": {
            "url": url,
            "ref": {"tag": revision},
            "insecure": reading.address.plain_http,
            "interval": "1m",
            "layerSelector": {"mediaType": LAYER, "operation": "extract"},
            // Flux's default rules would drop archives and images from charts.
            "ignore": "!*\n",
        },
    })
}

async fn walk(reading: &Reading<'_>, own: &Own<'_>, entry: Document) -> Result<Objects> {
    let id = entry.id(NAMESPACE);
    let mut objects =
        Objects { index: [(id.clone(), 0)].into(), list: vec![Applied { document: entry, id, parent: 0 }] };
    let mut next = 0;
    while next < objects.list.len() {
        let built = if objects.list[next].id.kind == kinds::KUSTOMIZATION {
            build(reading, own, &objects, next).await?
        } else {
            Vec::new()
        };
        for document in built {
            let id = document.id("");
            let name = document.at("metadata.name");
            if is_flux(&id.kind) && id.namespace.is_empty() {
                reading.tree.fault(&name, format!("{id} has no namespace, and Flux gives it none"));
            }
            match objects.get(&id) {
                Some(first) if is_flux(&id.kind) || first.parent == next => {
                    if first.parent == next || !names::is_same_document(&first.document, &document) {
                        names::report_duplicate(reading.tree, &id, &name, &first.document.at("metadata.name"));
                    }
                }
                _ => {
                    objects.index.insert(id.clone(), objects.list.len());
                    objects.list.push(Applied { document, id, parent: next });
                }
            }
        }
        next += 1;
    }
    Ok(objects)
}

/// What one Kustomization applies, if the bundle is its source.
async fn build(reading: &Reading<'_>, own: &Own<'_>, objects: &Objects, index: usize) -> Result<Vec<Document>> {
    let (tree, Applied { document, id, .. }) = (reading.tree, &objects.list[index]);
    let path = document.at("spec.path");
    if !references(document).iter().any(|source| own.serves(source)) {
        return Ok(Vec::new());
    }
    let Some(folder) = tree.follow(&path, Path::new(""), path.text().trim_start_matches('/')) else {
        return Ok(Vec::new());
    };
    let inputs = kustomization::inputs(tree, layout::resources(tree, &folder));
    if !inputs.transforms && !document.at("spec").has_any(&TRANSFORMS) {
        return Ok(inputs.objects);
    }
    // Without a cluster, Flux's CLI reads no `substituteFrom`.
    let mut inline = Values(document.to_json());
    for from in document.at("spec.postBuild.substituteFrom").items() {
        let holder = GroupKind::new("", from.key("kind").text()).id(&id.namespace, from.key("name").text());
        let Some(holder) = objects.get(&holder).map(|holder| &holder.document) else { continue };
        let keys = ["data", "stringData"].into_iter().filter_map(|key| holder.at(key).value.as_object()).flatten();
        let variables: Value = keys.filter_map(|(key, _)| Some((key.clone(), holder.entry(key)?.1))).collect();
        inline.merge(&json!({"spec": {"postBuild": {"substitute": variables}}}));
    }
    inline.merge(&document.value);
    reading.flux_build(&path, &folder, &inline.0).await
}

/// For each object, the release that it stands for: every HelmRelease, and every Kustomization that applies more than Flux's own objects.
fn releases(reading: &Reading, own: &Own, objects: &Objects) -> Vec<Option<Release>> {
    let (tree, list) = (reading.tree, &objects.list);
    let mut contents = vec![None; list.len()];
    let mut manifests = vec![Vec::new(); list.len()];
    for (index, object) in list.iter().enumerate() {
        if object.id.kind == kinds::HELM_RELEASE {
            contents[index] = Some(release::content(tree, own, objects, object));
        } else if index > 0 && applies_outside_files(own, object) {
            contents[index] = Some(Content::RemoteChart { helm_name: object.id.name.clone() });
        } else if !is_flux(&object.id.kind) {
            manifests[object.parent].push(object.document.to_json());
        }
    }
    for (index, objects) in manifests.into_iter().enumerate().filter(|(_, objects)| !objects.is_empty()) {
        contents[index] = Some(Content::Manifests(objects));
    }
    let declared =
        list.iter().map(|it| if is_flux(&it.id.kind) { lint::dependencies(tree, objects, it) } else { Vec::new() });
    let declared = declared.collect_vec();
    names::check_acyclic(tree, &list.iter().map(|it| it.document.at("metadata.name")).collect_vec(), &declared);
    // To need a Kustomization is to need all that it applies, and what it needs, its objects need too.
    let mut within = (0..list.len()).map(|index| vec![index]).collect_vec();
    for (index, object) in list.iter().enumerate().skip(1).rev().filter(|(_, it)| is_flux(&it.id.kind)) {
        let inner = within[index].clone();
        within[object.parent].extend(inner);
    }
    let mut needs: Vec<Vec<usize>> = Vec::new();
    for (index, object) in list.iter().enumerate() {
        let inherited = needs.get(object.parent).filter(|_| is_flux(&object.id.kind)).cloned().unwrap_or_default();
        needs.push(declared[index].iter().flat_map(|&need| within[need].clone()).chain(inherited).collect());
    }
    // HelmReleases take their names first, so that they match the other deployers' releases.
    let mut unique = names::Unique::default();
    let named = (0..list.len()).filter(|&index| contents[index].is_some());
    let named = named.sorted_by_key(|&index| list[index].id.kind != kinds::HELM_RELEASE);
    let taken: HashMap<_, _> =
        named.map(|index| (index, unique.take(&list[index].id.name, &list[index].id.namespace))).collect();
    // `disableWait` is the author's word that nothing needs that release to be ready.
    let stands =
        |need: usize| taken.contains_key(&need) && !list[need].document.at("spec.install.disableWait").is_true();
    let release = |(index, content): (usize, Option<Content>)| {
        Some(Release {
            content: content?,
            name: taken[&index].clone(),
            namespace: list[index].document.at("spec.targetNamespace").or(&list[index].id.namespace).into(),
            needs: names::skipping(&needs, index, stands)
                .iter()
                .filter(|need| **need != index)
                .map(|need| taken[need].clone())
                .collect(),
            policy: None,
        })
    };
    contents.into_iter().enumerate().map(release).collect()
}
