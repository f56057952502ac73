//! An Argo CD app-of-apps, as plain files or as a Helm chart.

mod credentials;
mod helm;
mod kustomize;
mod retarget;
mod source;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Value, json};

use super::document::Document;
use super::location::{self, Expected, Location};
use super::{Outcome, Reading, kustomization, names, records};
use crate::bundle::{Bundle, Content, Entry, Release};
use crate::error::Result;
use crate::model::{Deployer, ObjectId, kinds};
use source::{Own, sources};

const NAMESPACE: &str = "argocd";
const WAVE: &str = "argocd.argoproj.io/sync-wave";
const USUAL_ENTRY: &str = "app-of-apps.yaml";

/// One Application, with the others that it applies as indexes.
struct App {
    document: Document,
    id: ObjectId,
    children: Vec<usize>,
    /// What it installs besides Applications.
    content: Option<Content>,
}

pub async fn read_files(reading: &Reading<'_>) -> Result<Outcome> {
    let tree = reading.tree;
    let entry = records::entrypoint(tree).or_else(|| tree.has(USUAL_ENTRY).then(|| USUAL_ENTRY.into()));
    let own = Own::learn(reading, entry.as_deref());
    let (written, ours) = roots(reading, &own, entry.as_deref());
    let is_ours = ours.is_some();
    let roots = without_rendered_descendants(reading, &own, ours.map_or(written, |root| vec![root])).await?;
    let apps = walk(reading, &own, roots.clone()).await?;
    if apps.is_empty() {
        tree.fault_in(entry.unwrap_or_default(), None, "there is no Argo CD Application here");
        return Ok(Outcome::Unreadable);
    }
    let users = apps.iter().skip(usize::from(is_ours)).map(|app| &app.document).collect_vec();
    let own_sources = users.iter().flat_map(|app| sources(app)).filter(|source| own.has(source));
    let named = own_sources.map(|source| Location {
        url: source.key("repoURL").text().into(),
        revision: source.key("targetRevision").scalar(),
    });
    let expected = reading.expected(&named.collect_vec());
    check(reading, &own, &users, &expected);
    if expected.is_elsewhere() {
        tree.verdict()?;
        if retarget::retarget(tree, &expected.location, &Location::of(reading.address))? {
            reading.log.setting_changed("`$values` files were put inline, since Argo CD serves them only from Git");
        }
        reading.log_retargeted(&expected.location.url);
        return Ok(Outcome::Rewritten);
    }
    let taken: HashSet<_> = apps.iter().map(|app| &app.document.file).collect();
    let written = tree.plain_objects().iter().filter(|object| object.kind() == kinds::APPLICATION);
    for file in written.map(|app| &app.file).unique().filter(|file| !taken.contains(file)) {
        reading.log.note(format!("no root Application takes {}, so it is not installed", file.display()));
    }
    let entry = Entry::Applications(entry_objects(reading, &roots, &apps));
    Ok(Outcome::Read(bundle(reading, Deployer::Argocd, entry, &apps, roots.len())))
}

pub async fn read_chart(reading: &Reading<'_>) -> Result<Outcome> {
    let Reading { tree, address, .. } = reading;
    let file = Path::new("Chart.yaml");
    let Some(chart) = tree.has(file).then(|| tree.documents(file).pop()).flatten().filter(|it| it.value.is_object())
    else {
        tree.fault_in("", None, "there is no chart here; an argocd-helm bundle has a Chart.yaml at its top");
        return Ok(Outcome::Unreadable);
    };
    let (prefix, name) = address.pull.rsplit_once('/').unwrap_or_default();
    if semver::Version::parse(&address.tag).is_err() {
        tree.fault(
            &chart.at("version"),
            format!("the tag `{}` is not strict semver, so Helm cannot find it", address.tag),
        );
    }
    if chart.at("name").text() != name {
        let old = chart.at("name").scalar();
        if !reading.may_retarget {
            let why = format!(
                "so its Applications point at `oci://{prefix}/{old}`, but it is pushed to `oci://{}`",
                address.pull
            );
            tree.fault(
                &chart.at("name"),
                format!("the chart is named `{old}`, {why}; give it and the config one name"),
            );
            return Ok(Outcome::Unreadable);
        }
        tree.verdict()?;
        let mut renamed = chart.to_json();
        renamed["name"] = name.into();
        crate::files::write(&tree.path(file), crate::yaml::to_string(&renamed))?;
        reading.log.setting_changed(format!("the chart `{old}` was pushed as `{name}`, the config's name"));
        return Ok(Outcome::Rewritten);
    }
    let values = json!({"repoURL": format!("oci://{prefix}"), "targetRevision": address.tag});
    let rendered =
        reading.template(&chart.root(), Path::new(""), name, NAMESPACE, std::slice::from_ref(&values)).await?;
    let roots = rendered.into_iter().filter(|object| is_application(reading, object)).collect_vec();
    if !roots.iter().map(wave).all_equal() {
        reading
            .log
            .note("Helm creates this chart's Applications all at once, so their sync waves give no order to check");
    }
    let own = Own::learn(reading, None);
    let count = roots.len();
    let apps = walk(reading, &own, roots).await?;
    let expected = Expected { location: Location::of(address), address };
    check(reading, &own, &apps.iter().map(|app| &app.document).collect_vec(), &expected);
    let entry = Entry::Chart { release: name.into(), namespace: NAMESPACE.into(), values };
    Ok(Outcome::Read(bundle(reading, Deployer::ArgocdHelm, entry, &apps, count)))
}

fn is_application(reading: &Reading, object: &Document) -> bool {
    if object.kind().parts() == ("argoproj.io", "ApplicationSet") {
        let why = "the Applications of an ApplicationSet cannot be known from the bundle, so none could be awaited";
        reading.tree.fault(&object.at("kind"), format!("{why}; write them out with `argocd appset generate`"));
    }
    object.kind() == kinds::APPLICATION
}

/// The Applications that no other applies and, where only a parent can give them their order or form, one of ours.
fn roots(reading: &Reading, own: &Own, entry: Option<&Path>) -> (Vec<Document>, Option<Document>) {
    let tree = reading.tree;
    let apps_in =
        |file: &Path| tree.objects_in(file).into_iter().filter(|it| is_application(reading, it)).collect_vec();
    if let Some(entry) = entry {
        return (apps_in(entry), None);
    }
    let all = tree.plain_files().iter().flat_map(|file| apps_in(file)).collect_vec();
    let quiet = tree.quiet();
    let reaches = all.iter().map(|app| source::reach(&quiet, own, app)).collect_vec();
    let mut readers: HashMap<&PathBuf, Vec<usize>> = HashMap::new();
    for (index, (files, _)) in reaches.iter().enumerate() {
        files.iter().for_each(|file| readers.entry(file).or_default().push(index));
    }
    let parents_of = |index: usize| readers.get(&all[index].file).into_iter().flatten().filter(move |&&it| it != index);
    let parents: HashSet<_> = (0..all.len()).flat_map(parents_of).collect();
    let top = (0..all.len()).filter(|&index| parents_of(index).next().is_none());
    let parents = top.filter(|index| parents.contains(index) || reaches[*index].1).collect_vec();
    if !parents.is_empty() {
        // Beside a root, an Application that it leaves out is meant to be left out.
        return (parents.into_iter().map(|index| all[index].clone()).collect(), None);
    }
    let settings = match kustomization::file_in(tree, Path::new("")) {
        Some(_) => json!({}),
        None if all.iter().map(wave).all_equal() => return (all, None),
        None => {
            let files = all.iter().map(|app| app.file.to_string_lossy().replace(['{', '}', '[', ']', ',', '\\'], "?"));
            json!({"directory": {"recurse": true, "include": format!("{{{}}}", files.unique().join(","))}})
        }
    };
    let mut unique = names::Unique::default();
    all.iter().for_each(|app| drop(unique.take(app.name(), "x")));
    let root = our_root(reading, &unique.take(reading.name, "root"), settings);
    (all, Some(root))
}

/// Which files a chart's Applications lead to shows only once it is rendered, so some of the roots may be none.
async fn without_rendered_descendants(
    reading: &Reading<'_>,
    own: &Own<'_>,
    mut roots: Vec<Document>,
) -> Result<Vec<Document>> {
    let quiet = Reading { tree: &reading.tree.quiet(), ..*reading };
    let charts = roots.iter().filter(|root| roots.len() > 1 && source::reach(quiet.tree, own, root).1).cloned();
    for chart in charts.collect_vec() {
        let below = walk(&quiet, own, vec![chart]).await?;
        roots.retain(|root| !below[1..].iter().any(|app| names::is_same_document(&app.document, root)));
    }
    Ok(roots)
}

fn our_root(reading: &Reading, name: &str, mut source: Value) -> Document {
    let Location { url, revision } = Location::of(reading.address);
    (source["repoURL"], source["targetRevision"], source["path"]) = (url.into(), revision.into(), ".".into());
    let root = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "project": "default",
            "source": source,
            "destination": {"server": "https://kubernetes.default.svc", "namespace": NAMESPACE},
            "syncPolicy": {"automated": {}},
        },
    });
    Document { value: root.into(), file: PathBuf::new(), outline: Default::default() }
}

fn wave(app: &Document) -> i64 {
    let number = |key| app.at("metadata.annotations").key(key).scalar().parse().ok();
    number(WAVE).or_else(|| number("helm.sh/hook-weight")).unwrap_or_default()
}

/// Every Application that the roots lead to. The roots come first, and a parent before its children.
async fn walk(reading: &Reading<'_>, own: &Own<'_>, roots: Vec<Document>) -> Result<Vec<App>> {
    let mut apps: Vec<App> = Vec::new();
    let mut known: HashMap<ObjectId, usize> = HashMap::new();
    let mut add = |apps: &mut Vec<App>, document: Document, namespace: &str| {
        let id = document.id(namespace);
        if let Some(first) = known.get(&id).map(|&index| &apps[index].document) {
            if !names::is_same_document(first, &document) {
                names::report_duplicate(reading.tree, &id, &document.at("metadata.name"), &first.at("metadata.name"));
            }
            return None;
        }
        known.insert(id.clone(), apps.len());
        apps.push(App { document, id, children: Vec::new(), content: None });
        Some(apps.len() - 1)
    };
    for root in roots {
        add(&mut apps, root, NAMESPACE);
    }
    let mut next = 0;
    while let Some(document) = apps.get(next).map(|app| app.document.clone()) {
        let found = source::read(reading, own, &document).await?;
        let (children, others): (Vec<_>, Vec<_>) =
            found.objects.into_iter().partition(|it| is_application(reading, it));
        let namespace = document.at("spec.destination.namespace").or(NAMESPACE);
        let is_parent = !children.is_empty();
        apps[next].children = children.into_iter().filter_map(|child| add(&mut apps, child, namespace)).collect();
        let manifests = Content::Manifests(others.iter().map(Document::to_json).collect());
        apps[next].content = found.content.or((!is_parent || !others.is_empty()).then_some(manifests));
        next += 1;
    }
    Ok(apps)
}

fn check(reading: &Reading, own: &Own, apps: &[&Document], expected: &Expected) {
    let tree = reading.tree;
    for app in apps {
        names::check(tree, &app.at("metadata.name"), names::LONGEST_NAME);
        location::check_is_text(tree, &app.at("metadata.annotations").key(WAVE));
        helm::check_no_values_over_oci(tree, app);
        for source in sources(app) {
            let (url, revision) = (source.key("repoURL"), source.key("targetRevision"));
            location::check_filled_in(tree, &url, reading.address);
            location::check_is_text(tree, &revision);
            // Only without `oci://` does Argo CD add `chart` to the URL.
            let adds_chart = source.key("chart").exists() && !location::is_oci(url.text());
            if own.has(&source) && !adds_chart {
                expected.check(tree, &url, &revision);
            }
        }
    }
    credentials::check(reading, apps);
}

fn is_automated(app: &Document) -> bool {
    let automated = app.at("spec.syncPolicy.automated");
    automated.exists() && *automated.key("enabled").value != false
}

/// The roots, after the projects and credentials that they need and that no Application applies.
fn entry_objects(reading: &Reading, roots: &[Document], apps: &[App]) -> Vec<Value> {
    let applied = |object: &Document| {
        apps.iter()
            .any(|app| matches!(&app.content, Some(Content::Manifests(objects)) if objects.contains(&object.value)))
    };
    let is_needed = |object: &&Document| {
        let is_project = object.kind() == kinds::APP_PROJECT;
        let is_roots = is_project && roots.iter().any(|root| root.at("spec.project").text() == object.name());
        is_roots || (is_project || credentials::is_credential(object)) && !applied(object)
    };
    let placed = |object: &Document| {
        let mut value = object.to_json();
        value["metadata"]["namespace"] = object.id(NAMESPACE).namespace.into();
        if object.kind() == kinds::APPLICATION && !is_automated(object) {
            reading.log.setting_changed(format!("Application/{} was given an automated sync policy", object.name()));
            let mut synced = super::values::Values(value);
            synced.merge(&json!({"spec": {"syncPolicy": {"automated": {"enabled": true}}}}));
            return synced.0;
        }
        value
    };
    reading.tree.plain_objects().iter().filter(is_needed).chain(roots).map(placed).collect()
}

fn bundle(reading: &Reading, deployer: Deployer, entry: Entry, apps: &[App], roots: usize) -> Bundle {
    let mut unique = names::Unique::default();
    let names =
        apps.iter().map(|app| app.content.as_ref().map(|_| unique.take(&app.id.name, &app.id.namespace))).collect_vec();
    // Children come after their parents, so one pass backwards gathers each Application's releases...
    let mut within = vec![Vec::new(); apps.len()];
    for (index, app) in apps.iter().enumerate().rev() {
        within[index] =
            names[index].iter().chain(app.children.iter().flat_map(|&child| &within[child])).cloned().collect();
    }
    // ...and one pass forwards hands each wave the releases of the wave before it.
    let mut needs = vec![Vec::new(); apps.len()];
    for (index, app) in apps.iter().enumerate() {
        let mut waves: BTreeMap<i64, Vec<usize>> = BTreeMap::new();
        app.children.iter().for_each(|&child| waves.entry(wave(&apps[child].document)).or_default().push(child));
        let mut earlier = needs[index].clone();
        for wave in waves.values() {
            wave.iter().for_each(|&child| needs[child] = earlier.clone());
            earlier = wave.iter().flat_map(|&child| within[child].clone()).collect();
        }
        if index >= roots && !is_automated(&app.document) {
            reading.log.note(format!("{} has no automated sync policy, so it waits for someone to sync it", app.id));
        }
    }
    let release = |((app, name), needs): ((&App, &Option<String>), Vec<String>)| {
        let namespace = app.document.at("spec.destination.namespace").or("default").into();
        Some(Release { name: name.clone()?, namespace, needs, policy: None, content: app.content.clone()? })
    };
    let releases = apps.iter().zip(&names).zip(needs).filter_map(release).collect();
    let awaited = apps.iter().map(|app| app.id.clone()).zip(names).collect();
    Bundle { deployer, dir: reading.tree.dir.clone(), entry, releases, awaited }
}
