//! What one Application's sources yield.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::Glob;
use itertools::Itertools;
use regex::Regex;
use serde_json::{Value, json};

use crate::bundle::Content;
use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::location::{self, is_named, is_near, is_oci, is_under, normal};
use crate::bundle::foreign::tree::{Tree, is_yaml, within};
use crate::bundle::foreign::values::{Values, chart_content, typed};
use crate::bundle::foreign::{Reading, kustomization, names};
use crate::error::Result;
use crate::model::kinds;

static APPLICATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^\s*kind:\s*["']?Application(Set)?["']?\s*$"#).expect("the pattern is valid"));

/// An Application's `sources`, or its one `source`.
pub fn sources(app: &Document) -> Vec<Node<'_>> {
    let many = app.at("spec.sources").items().collect_vec();
    if many.is_empty() { vec![app.at("spec.source")] } else { many }
}

/// A values file written as `$name/path`: the source with that `ref`, and the path.
pub fn referenced<'a>(file: &Node<'a>) -> Option<(Option<Node<'a>>, &'a str)> {
    let (name, path) = file.text().strip_prefix('$')?.split_once('/')?;
    Some((sources(file.document).into_iter().find(|source| source.key("ref").text() == name), path))
}

/// Tells the sources that mean the bundle itself, rightly addressed or not, from other people's repositories.
pub struct Own<'a> {
    reading: &'a Reading<'a>,
    urls: BTreeSet<String>,
}

impl<'a> Own<'a> {
    /// Learns the bundle's URLs from its Applications. Those in its `entry` file are known to mean it.
    pub fn learn(reading: &'a Reading<'a>, entry: Option<&Path>) -> Self {
        let mut own = Self { reading, urls: BTreeSet::new() };
        let apps = reading.tree.plain_objects().iter().filter(|object| object.kind() == kinds::APPLICATION);
        let in_entry = |source: &Node| Some(&*source.document.file) == entry && !source.key("chart").exists();
        let known = apps.flat_map(sources).filter(|source| own.has(source) || in_entry(source));
        own.urls = known.map(|source| normal(source.key("repoURL").text())).collect();
        own
    }

    pub fn has(&self, source: &Node) -> bool {
        let Reading { tree, address, name, .. } = self.reading;
        let (url, path) = (source.key("repoURL").text(), source.key("path").text());
        if let Some(chart) = source.key("chart").value.as_str() {
            let url = normal(url.trim_start_matches("oci://"));
            return url == address.pull || format!("{url}/{chart}") == address.pull;
        }
        let files = sources(source.document).into_iter().flat_map(|other| other.at("helm.valueFiles").items());
        let serves_values = files
            .filter_map(|file| referenced(&file))
            .any(|(from, path)| from.is_some_and(|from| from.path == source.path) && tree.holds(path));
        let is_known = self.urls.iter().any(|own| *own == normal(url) || is_under(own, url));
        let lists_the_top = within(Path::new(""), path) == Some(PathBuf::new()) && source.key("directory").exists();
        is_known
            || is_near(url, address)
            || is_named(url, name) && !source.key("helm").exists()
            || tree.holds(path)
            || serves_values
            || lists_the_top
    }
}

/// How Argo CD reads a folder.
enum Style {
    Helm,
    Kustomize,
    Directory,
    /// A plugin or Jsonnet.
    Other,
}

fn style(tree: &Tree, source: &Node, folder: &Path) -> Style {
    match ["plugin", "directory", "helm", "kustomize"].into_iter().find(|key| source.key(key).exists()) {
        Some("plugin") => Style::Other,
        Some("helm") => Style::Helm,
        Some("kustomize") => Style::Kustomize,
        None if tree.is_chart(folder) => Style::Helm,
        None if kustomization::file_in(tree, folder).is_some() => Style::Kustomize,
        _ if listed_files(&tree.quiet(), source, folder, "jsonnet").is_empty() => Style::Directory,
        _ => Style::Other,
    }
}

/// The files with this extension that a `directory` source takes. In its globs `*` also matches `/`.
fn listed_files(tree: &Tree, source: &Node, folder: &Path, extension: &str) -> Vec<PathBuf> {
    let [include, exclude] = ["directory.include", "directory.exclude"].map(|key| {
        let pattern = Some(source.at(key)).filter(|pattern| !pattern.text().is_empty())?;
        let glob = Glob::new(pattern.text()).inspect_err(|error| tree.fault(&pattern, error.to_string()));
        Some(glob.ok()?.compile_matcher())
    });
    let is_taken = |file: &PathBuf| {
        let name = file.strip_prefix(folder).unwrap_or(file);
        (file.extension().is_some_and(|end| end == extension) || extension == "json" && is_yaml(file))
            && include.as_ref().is_none_or(|glob| glob.is_match(name))
            && !exclude.as_ref().is_some_and(|glob| glob.is_match(name))
    };
    tree.files(folder, |_| source.at("directory.recurse").is_true()).into_iter().filter(is_taken).collect()
}

pub fn renders_applications(tree: &Tree, chart: &Path) -> bool {
    let is_template = |file: &&PathBuf| file.iter().any(|step| step == "templates");
    tree.files(chart, |_| true).iter().filter(is_template).any(|file| APPLICATION.is_match(&tree.text(file)))
}

/// Without running a program: the plain files that an Application may read, and whether it has a chart of Applications.
pub fn reach(tree: &Tree, own: &Own, app: &Document) -> (BTreeSet<PathBuf>, bool) {
    let (mut files, mut has_chart) = (BTreeSet::new(), false);
    for source in sources(app).iter().filter(|source| source.key("path").exists() && own.has(source)) {
        let Some(folder) = within(Path::new(""), source.key("path").text()) else { continue };
        match style(tree, source, &folder) {
            Style::Helm => has_chart |= renders_applications(tree, &folder),
            Style::Kustomize => files.extend(kustomization::inputs(tree, vec![folder]).files),
            Style::Directory | Style::Other => files.extend(listed_files(tree, source, &folder, "json")),
        }
    }
    (files, has_chart)
}

/// What an Application applies.
#[derive(Default)]
pub struct Yield {
    pub objects: Vec<Document>,
    /// Set when the objects are left to Helm, or are known to Argo CD alone.
    pub content: Option<Content>,
}

pub async fn read(reading: &Reading<'_>, own: &Own<'_>, app: &Document) -> Result<Yield> {
    let tree = reading.tree;
    let is_only_a_ref = |source: &Node| source.key("ref").exists() && !source.has_any(&["path", "chart"]);
    let sources = sources(app).into_iter().filter(|source| !is_only_a_ref(source)).collect_vec();
    let mut found = Yield::default();
    for source in &sources {
        let name = Some(source.at("helm.releaseName")).filter(Node::exists).unwrap_or(app.at("metadata.name"));
        let path = source.key("path");
        let folder = own.has(source).then(|| tree.follow(&path, Path::new(""), path.text())).flatten();
        let style = folder.as_ref().map(|folder| style(tree, source, folder));
        let mut values = None;
        if matches!(style, Some(Style::Helm)) || source.has_any(&["chart", "helm"]) {
            names::check(tree, &name, names::LONGEST_HELM_NAME);
            values = helm_values(tree, own, source, folder.as_deref());
        }
        let unknown = Some(Content::RemoteChart { helm_name: name.scalar() });
        match folder.zip(style) {
            Some((file, _)) if tree.has(&file) => {
                tree.fault(&path, format!("`{}` is a file, not a folder", path.text()))
            }
            Some((folder, Style::Helm)) if !tree.is_chart(&folder) => {
                tree.fault(&path, format!("`{}` has Helm settings but no Chart.yaml", path.text()));
            }
            Some((folder, Style::Helm)) => match chart_content(tree, Some(folder.clone()), name.text(), values) {
                Content::Chart { values, .. } if sources.len() > 1 || renders_applications(tree, &folder) => {
                    let namespace = app.at("spec.destination.namespace").or("default");
                    found.objects.extend(reading.template(&path, &folder, name.text(), namespace, &values).await?);
                }
                content => found.content = Some(content),
            },
            Some((folder, Style::Kustomize)) => found.objects.extend(kustomized(reading, source, &folder).await?),
            Some((folder, Style::Directory)) => {
                let files = listed_files(tree, source, &folder, "json").into_iter();
                let files = files.filter(|file| !tree.text(file).contains("+argocd:skip-file-rendering"));
                let objects = files.flat_map(|file| tree.objects_in(&file)).collect_vec();
                if objects.is_empty() {
                    tree.fault(&path, format!("this source takes no manifest from `{}`", path.or(".")));
                }
                found.objects.extend(objects);
            }
            Some((_, Style::Other)) | None => found.content = unknown,
        }
    }
    Ok(found)
}

/// A Helm source's values, unless some come from outside the bundle. `chart` is its folder, if it is in the bundle.
fn helm_values(tree: &Tree, own: &Own, source: &Node, chart: Option<&Path>) -> Option<Values> {
    let helm = source.key("helm");
    let mut values = Values::default();
    let mut known = !helm.has_any(&["fileParameters", "namespace", "skipCrds"]);
    let quiet = tree.quiet();
    for file in helm.key("valueFiles").items() {
        let place = match (referenced(&file), file.text().strip_prefix('/')) {
            (Some((None, _)), _) if !file.text().starts_with("$ARGOCD_") => {
                tree.fault(&file, format!("`{}` names a `ref` that no source has", file.text()));
                None
            }
            (Some((from, path)), _) => from.filter(|from| own.has(from)).map(|_| (Path::new(""), path)),
            _ if file.text().contains(['$', '*', ':']) => None,
            (None, Some(from_top)) => chart.map(|_| (Path::new(""), from_top)),
            (None, None) => chart.map(|chart| (chart, file.text())),
        };
        known &= place.is_some();
        let Some((base, path)) = place else { continue };
        let may_be_missing = helm.key("ignoreMissingValueFiles").is_true() && within(base, path).is_some();
        if let Some(found) = if may_be_missing { &quiet } else { tree }.follow(&file, base, path) {
            values.merge_file(tree, &found);
        }
    }
    if helm.key("valuesObject").exists() {
        values.merge(helm.key("valuesObject").value);
    } else if let Err(message) = values.merge_text(helm.key("values").text()) {
        tree.fault(&helm.key("values"), message);
    }
    for parameter in helm.key("parameters").items() {
        let text = parameter.key("value").scalar();
        known &= !text.contains('$');
        location::check_is_text(tree, &parameter.key("value"));
        let value = if parameter.key("forceString").is_true() { text.into() } else { typed(&text) };
        if let Err(message) = values.set(parameter.key("name").text(), value) {
            tree.fault(&parameter, message);
        }
    }
    known.then_some(values)
}

async fn kustomized(reading: &Reading<'_>, source: &Node<'_>, folder: &Path) -> Result<Vec<Document>> {
    let (tree, path, settings) = (reading.tree, source.key("path"), source.key("kustomize"));
    if kustomization::file_in(tree, folder).is_none() {
        tree.fault(&path, format!("`{}` has kustomize settings but no kustomization.yaml", path.text()));
        return Ok(Vec::new());
    }
    let inputs = kustomization::inputs(tree, vec![folder.into()]);
    if !inputs.transforms && !settings.has_more_than(&["version"]) {
        return Ok(inputs.objects);
    }
    reading.kustomize(&path, folder, |kustomization| edit(kustomization, &settings)).await
}

/// Makes the changes that Argo CD makes with `kustomize edit`.
fn edit(kustomization: &mut Value, settings: &Node) {
    let mut edited = Values(kustomization.take());
    for key in ["namePrefix", "nameSuffix", "namespace", "commonAnnotations"] {
        if settings.key(key).exists() {
            edited.merge(&json!({key: settings.key(key).value}));
        }
    }
    let labels = Some(settings.key("commonLabels")).filter(Node::exists).map(
        |labels| json!({"pairs": labels.value, "includeSelectors": !settings.key("labelWithoutSelector").is_true()}),
    );
    let replica = |entry: Node| json!({"name": entry.key("name").value, "count": typed(&entry.key("count").scalar())});
    let copied = |key| settings.key(key).items().map(|entry| entry.value.clone()).collect_vec();
    let additions = [
        ("labels", Vec::from_iter(labels)),
        ("images", settings.key("images").items().map(|entry| image(entry.text())).collect()),
        ("replicas", settings.key("replicas").items().map(replica).collect()),
        ("patches", copied("patches")),
        ("components", copied("components")),
    ];
    for (key, added) in additions.into_iter().filter(|(_, added)| !added.is_empty()) {
        let is_replaced = |old: &&Value| old["name"].is_string() && added.iter().any(|new| new["name"] == old["name"]);
        let kept = edited.0[key].as_array().into_iter().flatten().filter(|old| !is_replaced(old));
        let all: Value = kept.chain(&added).cloned().collect();
        edited.merge(&json!({key: all}));
    }
    *kustomization = edited.0;
}

/// `[old=]name[:tag][@digest]` as an entry of `images`.
fn image(written: &str) -> Value {
    let (old, new) = written.split_once('=').map_or((None, written), |(old, new)| (Some(old), new));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (new, tag) = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((new, ""));
    json!({"name": old.unwrap_or(new), "newName": new, "newTag": tag, "digest": digest})
}

/// Reports each `$name/...` values file whose source is in a registry.
pub fn check_no_values_over_oci(tree: &Tree, app: &Document) {
    for file in sources(app).iter().flat_map(|source| source.at("helm.valueFiles").items()) {
        if referenced(&file).and_then(|(from, _)| from).is_some_and(|from| is_oci(from.key("repoURL").text())) {
            let fix = "Argo CD serves `$values` only from Git, so put the values in `helm.valuesObject`";
            tree.fault(&file, format!("`{}` comes from an OCI source; {fix}", file.text()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_override_keeps_a_registrys_port_out_of_its_tag() {
        assert_eq!(image("a=r:5000/b"), json!({"name": "a", "newName": "r:5000/b", "newTag": "", "digest": ""}));
        assert_eq!(image("a:2"), json!({"name": "a", "newName": "a", "newTag": "2", "digest": ""}));
    }
}
