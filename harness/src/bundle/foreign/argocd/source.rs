//! What one Application's sources yield.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::Glob;
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::helm::{self, referenced};
use super::kustomize;
use crate::bundle::Content;
use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::location::{is_named, is_near, is_under, normal};
use crate::bundle::foreign::tree::{Tree, is_yaml, within};
use crate::bundle::foreign::values::{Values, chart_content};
use crate::bundle::foreign::{Reading, kustomization, names};
use crate::error::Result;
use crate::model::{kinds, pattern};

const STYLE_KEYS: [&str; 4] = ["plugin", "directory", "helm", "kustomize"];

static APPLICATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)^[\s-]*kind:\s*["']?Application(Set)?["']?\s*(#.*)?$"#));

/// An Application's `sources`, or its one `source`.
pub fn sources(app: &Document) -> Vec<Node<'_>> {
    let many = app.at("spec.sources").items().collect_vec();
    if many.is_empty() { vec![app.at("spec.source")] } else { many }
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

/// The keys by which a source names its style. Argo CD removes empty ones from a `source`, but not from `sources`.
fn named_styles(source: &Node) -> Vec<&'static str> {
    let is_one_of_many = source.document.at("spec.sources").is_set();
    let is_named =
        |key: &&str| source.key(key).is_set() || source.key(key).exists() && (is_one_of_many || *key == "plugin");
    STYLE_KEYS.into_iter().filter(is_named).collect()
}

fn style(tree: &Tree, source: &Node, folder: &Path) -> Style {
    match named_styles(source).first().copied() {
        Some("plugin") => Style::Other,
        Some("helm") => Style::Helm,
        Some("kustomize") => Style::Kustomize,
        None if kustomization::file_in(tree, folder).is_some() => Style::Kustomize,
        None if tree.is_chart(folder) => Style::Helm,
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

/// The Application with the settings that `.argocd-source` files in its sources' folders lay over its own.
fn overridden(tree: &Tree, own: &Own, app: &Document) -> Document {
    let mut value = app.to_json();
    for source in sources(app).iter().filter(|source| own.has(source)) {
        let Some(folder) = within(Path::new(""), source.key("path").text()) else { continue };
        let names = [".argocd-source.yaml".into(), format!(".argocd-source-{}.yaml", app.name())];
        let mut merged = Values(source.value.clone());
        for file in names.iter().map(|name| folder.join(name)).filter(|file| tree.has(file)) {
            merged.merge_file(tree, &file);
        }
        if let Some(Value::Object(written)) = value.pointer_mut(&format!("/{}", source.path.replace('.', "/"))) {
            written.extend(STYLE_KEYS.map(|key| (key.into(), merged.0[key].clone())));
        }
    }
    Document { value: value.into(), ..app.clone() }
}

pub fn renders_applications(tree: &Tree, chart: &Path) -> bool {
    let is_template = |file: &&PathBuf| file.iter().any(|step| step == "templates");
    tree.files(chart, |_| true).iter().filter(is_template).any(|file| APPLICATION.is_match(&tree.text(file)))
}

/// Without running a program: the plain files that an Application may read, and whether it has a chart of Applications.
pub fn reach(tree: &Tree, own: &Own, app: &Document) -> (BTreeSet<PathBuf>, bool) {
    let (mut files, mut has_chart) = (BTreeSet::new(), false);
    let app = &overridden(tree, own, app);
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
    let app = &overridden(tree, own, app);
    let is_only_a_ref = |source: &Node| source.key("ref").exists() && !source.has_any(&["path", "chart"]);
    let sources = sources(app).into_iter().filter(|source| !is_only_a_ref(source)).collect_vec();
    let mut found = Yield::default();
    for source in &sources {
        let name = Some(source.at("helm.releaseName")).filter(Node::is_set).unwrap_or(app.at("metadata.name"));
        if let [first, second, ..] = named_styles(source)[..] {
            tree.fault(&source.key(second), format!("Argo CD refuses a source with both `{first}` and `{second}`"));
        }
        let path = source.key("path");
        let folder = own.has(source).then(|| tree.follow(&path, Path::new(""), path.text())).flatten();
        let style = folder.as_ref().map(|folder| style(tree, source, folder));
        let mut values = None;
        if matches!(style, Some(Style::Helm)) || source.has_any(&["chart", "helm"]) {
            names::check(tree, &name, names::LONGEST_HELM_NAME);
            values = helm::values(tree, source, folder.as_deref(), |from| own.has(from));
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
            Some((folder, Style::Kustomize)) => {
                found.objects.extend(kustomize::objects(reading, source, &folder).await?)
            }
            Some((folder, Style::Directory)) => {
                let files = listed_files(tree, source, &folder, "json").into_iter();
                let files = files.filter(|file| !tree.text(file).contains("+argocd:skip-file-rendering"));
                let objects = files.flat_map(|file| tree.manifests_in(&file)).collect_vec();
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
