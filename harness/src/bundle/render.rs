//! The objects that a bundle's releases declare, found offline.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use futures::StreamExt;
use itertools::Itertools;
use regex::bytes::Regex;
use serde_json::Value;

use super::catalog::Catalog;
use super::helm::{Helm, Template, renders_at_once};
use super::{Content, Release, tree};
use crate::config::{Faults, Plan};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::judge::Expected;
use crate::model::{Object, ObjectId, kinds, levels};

/// Template functions whose result is not the same twice.
static UNREPEATABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?-u)\b(rand[A-Z]|gen[A-Z]|(uuidv4|now|ago|bcrypt|htpasswd|shuffle|encryptAES)\b|(keys|values) +[.$(])",
    )
    .expect("the pattern is valid")
});

/// What one release declares.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub component: String,
    /// What must exist for as long as the release does.
    pub objects: Vec<Object>,
    /// What runs around an install, and may be gone afterwards.
    pub hooks: Vec<Object>,
    /// Whether a chart made it, which may declare other objects on a live cluster than offline.
    pub is_rendered: bool,
}

impl Declared {
    pub fn expected(&self) -> impl Iterator<Item = Expected> {
        self.objects.iter().map(|object| Expected {
            id: object.id().clone(),
            component: Some(self.component.clone()),
            policy: None,
        })
    }
}

/// Renders every release, each with the CRDs of those that it needs. Manifests get their namespaces in place.
pub async fn render(plan: &Plan, releases: &mut [Release], helm: &Helm, deadline: &Deadline) -> Result<Vec<Declared>> {
    let mut rendered: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    let mut failures = Vec::new();
    for level in by_level(releases) {
        let render = async |release: &Release| {
            let mut catalog = Catalog::default();
            let needs = all_needs(release, releases);
            catalog.learn(needs.iter().filter_map(|need| rendered.get(*need)).flatten());
            // What fails only for want of a broken need's CRDs would hide the real fault.
            let is_blocked = needs.iter().any(|need| !rendered.contains_key(*need));
            let objects = objects_of(plan, release, &catalog, helm, deadline).await;
            (
                release.name.clone(),
                objects.or_else(|error| if is_blocked && !failures.is_empty() { Ok(Vec::new()) } else { Err(error) }),
            )
        };
        for (name, objects) in
            futures::stream::iter(level).map(render).buffered(renders_at_once()).collect::<Vec<_>>().await
        {
            match objects {
                Ok(objects) => drop(rendered.insert(name, objects)),
                Err(error) => failures.push(error),
            }
        }
    }
    Error::gather(failures.into_iter().map(Err::<(), _>))?;
    let mut catalog = Catalog::default();
    catalog.learn(rendered.values().flatten());
    let declare = |release: &mut Release| {
        let mut objects = rendered.remove(&release.name).unwrap_or_default();
        objects.iter_mut().for_each(|object| catalog.place(object, &release.namespace));
        if let Content::Manifests(manifests) = &mut release.content {
            manifests.clone_from(&objects);
        }
        let (hooks, objects) = objects.into_iter().filter_map(identified).partition(is_hook);
        Declared {
            component: release.name.clone(),
            objects,
            hooks,
            is_rendered: !matches!(release.content, Content::Manifests(_)),
        }
    };
    let declared = releases.iter_mut().map(declare).collect_vec();
    plan.source.refuse(clashes(plan, &declared)).map(|()| declared)
}

/// Objects that two of the config's components declare differently. Which one stood would be left to chance.
fn clashes(plan: &Plan, declared: &[Declared]) -> Faults {
    let objects = declared.iter().flat_map(|it| it.objects.iter().map(|object| (object.id(), (&it.component, object))));
    // Charts often share these, and Helm installs a `crds` folder only where they are absent.
    let owned = objects.filter(|(id, _)| ![kinds::NAMESPACE, kinds::CRD].contains(&id.kind));
    let clash = |(id, versions): (&ObjectId, Vec<(&String, &Object)>)| {
        let ((first, theirs), others) = versions.split_first()?;
        let (second, _) = others.iter().find(|(other, ours)| other != first && ours != theirs)?;
        let index = plan.config.components.iter().position(|component| component.name == **second)?;
        let place = if id.namespace.is_empty() { String::new() } else { format!(" in {}", id.namespace) };
        let message =
            format!("`{first}` and `{second}` both declare {id}{place}, differently; leave it to one of them");
        Some((format!("components.{index}"), message))
    };
    owned.into_group_map().into_iter().filter_map(clash).collect()
}

async fn objects_of(
    plan: &Plan,
    release: &Release,
    catalog: &Catalog,
    helm: &Helm,
    deadline: &Deadline,
) -> Result<Vec<Value>> {
    let (chart, helm_name, values) = match &release.content {
        Content::Chart { path, helm_name, values } => (path, helm_name, values),
        Content::RemoteChart { .. } => return Ok(Vec::new()),
        Content::Manifests(objects) => return Ok(objects.clone()),
    };
    let component = plan.config.components.iter().find_position(|component| component.name == release.name);
    let mut api_versions = catalog.api_versions();
    api_versions.extend(component.iter().flat_map(|(_, component)| component.api_versions.clone()));
    let template =
        Template { chart, release: helm_name, namespace: &release.namespace, values, api_versions: &api_versions };
    helm.template(&template, deadline).await?.map_err(|complaint| {
        let path = component.map_or("bundle".into(), |(index, _)| format!("components.{index}.chart"));
        plan.source.problem(&path, format!("the chart of `{}` does not render: {complaint}", release.name)).into()
    })
}

/// A hook with `generateName` goes by that prefix. Nothing else without a name can be awaited.
fn identified(mut document: Value) -> Option<Object> {
    let metadata = document.get_mut("metadata")?.as_object_mut()?;
    let is_named = metadata.get("name").and_then(Value::as_str).is_some_and(|name| !name.is_empty());
    if !is_named {
        metadata.insert("name".into(), metadata.get("generateName")?.clone());
    }
    Object::from_json(document).ok().filter(|object| is_named || is_hook(object))
}

fn is_hook(object: &Object) -> bool {
    ["helm.sh/hook", "argocd.argoproj.io/hook"].iter().any(|key| object.annotation(key).is_some())
}

/// The releases in groups that can be installed at once, first to last.
pub fn by_level(releases: &[Release]) -> Vec<Vec<&Release>> {
    let levels =
        levels(releases.iter().map(|release| (release.name.as_str(), release.needs.as_slice()))).unwrap_or_default();
    let grouped = releases.iter().into_group_map_by(|release| levels.get(release.name.as_str()));
    grouped.into_iter().sorted_by_key(|(level, _)| *level).map(|(_, group)| group).collect()
}

fn all_needs<'a>(release: &'a Release, releases: &'a [Release]) -> BTreeSet<&'a str> {
    let (mut found, mut open) = (BTreeSet::new(), vec![release]);
    while let Some(next) = open.pop() {
        let new: Vec<_> = next.needs.iter().filter(|need| found.insert(need.as_str())).collect();
        open.extend(releases.iter().filter(|release| new.contains(&&release.name)));
    }
    found
}

/// Whether a second render could differ from the first. An archive is not looked into, and so could.
pub fn may_vary(release: &Release) -> bool {
    let Content::Chart { path, values, .. } = &release.content else { return false };
    let file_may_vary = |file: &Path| {
        file.extension().is_some_and(|extension| extension == "tgz")
            || std::fs::read(path.join(file))
                .ok()
                .is_none_or(|text| !file.starts_with("crds") && UNREPEATABLE.is_match(&text))
    };
    values.iter().any(|values| UNREPEATABLE.is_match(values.to_string().as_bytes()))
        || !path.is_dir()
        || tree::files(path).ok().is_none_or(|files| files.iter().any(|file| file_may_vary(file)))
}
