//! A helmfile project's releases. Plain YAML is read here; whatever takes helmfile's templating goes through helmfile.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use super::document::{Document, Node};
use super::tree::{Tree, folder_of, is_yaml, within};
use super::values::{Values, typed_scalar};
use super::{Outcome, Reading, location, names, records};
use crate::bundle::{Bundle, Content, Entry, Release};
use crate::error::{Result, did_you_mean};
use crate::model::Deployer;

const ENTRIES: [&str; 5] =
    ["helmfile.yaml", "helmfile.yaml.gotmpl", "helmfile.yml", "helmfile.yml.gotmpl", "helmfile.d"];
/// With one of these keys, helmfile changes what the chart renders.
const REWRITES: [&str; 13] = [
    "secrets",
    "jsonPatches",
    "strategicMergePatches",
    "transformers",
    "dependencies",
    "postRenderer",
    "forceNamespace",
    "valuesTemplate",
    "setTemplate",
    "env",
    "apiVersions",
    "kubeVersion",
    "skipSchemaValidation",
];
/// The same, for every release of a state.
const REWRITES_OF_STATE: [&str; 5] = [
    "apiVersions",
    "kubeVersion",
    "helmDefaults.postRenderer",
    "helmDefaults.skipCRDs",
    "helmDefaults.skipSchemaValidation",
];

/// The file or folder that `helmfile` starts from.
pub fn entry(tree: &Tree) -> Option<PathBuf> {
    ENTRIES.iter().map(PathBuf::from).find(|entry| tree.path(entry).exists())
}

pub async fn read(reading: &Reading<'_>) -> Result<Outcome> {
    let tree = reading.tree;
    let Some(file) = records::entrypoint(tree).or_else(|| entry(tree)) else {
        tree.fault_in("", None, "there is no helmfile.yaml, helmfile.yaml.gotmpl or helmfile.d here");
        return Ok(Outcome::Unreadable);
    };
    let (states, disabled) = match plain_states(tree, &file) {
        Some(states) => (states, Vec::new()),
        None => built_states(reading, &file).await?,
    };
    let releases = releases(reading, &file, &states, &disabled);
    let entry = Entry::Helmfile { file };
    Ok(Outcome::Read(Bundle {
        deployer: Deployer::Helmfile,
        dir: tree.dir.clone(),
        entry,
        releases,
        awaited: Vec::new(),
    }))
}

/// The state files in the order in which helmfile installs them, unless one is more than plain YAML.
fn plain_states(tree: &Tree, entry: &Path) -> Option<Vec<Document>> {
    let mut states = Vec::new();
    let files = tree.files(entry, |_| false).into_iter();
    for file in files.filter(|file| is_yaml(file) || file.extension().is_some_and(|end| end == "gotmpl")) {
        add_plain_state(tree, &file, &mut Vec::new(), &mut states)?;
    }
    Some(states)
}

fn add_plain_state(tree: &Tree, file: &Path, parents: &mut Vec<PathBuf>, states: &mut Vec<Document>) -> Option<()> {
    let text = tree.text(file);
    if text.contains("{{") || text.contains(".gotmpl") {
        return None;
    }
    let Some(state) = tree.documents(file).into_iter().at_most_one().ok()? else { return Some(()) };
    let is_computed = |release: Node| release.has_any(&["condition", "inherit", "installedTemplate", "waitTemplate"]);
    if state.root().has_any(&["bases", "defaultInherit"]) || state.at("releases").items().any(is_computed) {
        return None;
    }
    parents.push(file.into());
    for nested in state.at("helmfiles").items() {
        let path = if nested.value.is_string() { nested.clone() } else { nested.key("path") };
        if nested.has_more_than(&["path"]) || path.text().contains("::") || path.text().contains("://") {
            return None;
        }
        let handler = state.at("missingFileHandler");
        for file in matching(tree, &path, path.text(), handler.or("Error")) {
            if !tree.has(&file) {
                return None;
            } else if parents.contains(&file) || states.iter().any(|state| state.file == file) {
                tree.fault(&path, format!("`{}` is included more than once", file.display()));
            } else {
                add_plain_state(tree, &file, parents, states)?;
            }
        }
    }
    parents.pop();
    states.push(state);
    Some(())
}

/// The files that a path or glob in `node` names. `handler` is the `missingFileHandler` in force.
fn matching(tree: &Tree, node: &Node, path: &str, handler: &str) -> Vec<PathBuf> {
    let base = folder_of(&node.document.file);
    if handler != "Error" && within(base, path).is_some() {
        return tree.quiet().matching(node, base, path);
    }
    tree.matching(node, base, path)
}

/// The states as helmfile renders them, and the namespace and name of each release whose `condition` is false.
async fn built_states(reading: &Reading<'_>, entry: &Path) -> Result<(Vec<Document>, Vec<(String, String)>)> {
    let tree = reading.tree;
    let Some(built) = reading.helmfile(entry, &["build"]).await? else {
        return Ok(Default::default());
    };
    let mut states = split_states(tree, &built, entry);
    let is_template = |values: Node| values.text().ends_with(".gotmpl");
    let has_templates = |release: &Node| release.key("values").items().any(is_template);
    if states.iter().any(|state| state.at("releases").items().any(|release| has_templates(&release))) {
        let embedded = reading.helmfile(entry, &["build", "--embed-values"]).await?;
        let embedded = embedded.unwrap_or_default();
        for (state, embedded) in states.iter_mut().zip(split_states(tree, &embedded, entry)) {
            // Embedding reads `on` and `off` as text, which Helm does not, so it serves only where it must.
            let releases = state.at("releases").items().zip(embedded.at("releases").items());
            let releases =
                releases.map(|(plain, whole)| if has_templates(&plain) { whole } else { plain }.value.clone());
            let mut value = state.to_json();
            value["releases"] = releases.collect();
            state.value = value.into();
        }
    }
    let listed = reading.helmfile(entry, &["list", "--skip-charts", "--output=json"]).await?.unwrap_or_default();
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let disabled = listed.iter().filter(|release| release["enabled"] == false);
    Ok((states, disabled.map(|release| (text(&release["namespace"]), text(&release["name"]))).collect()))
}

/// `helmfile build` prints each state after a comment that names its file.
fn split_states(tree: &Tree, built: &str, entry: &Path) -> Vec<Document> {
    let state = |part: &str| {
        let (source, text) = part.split_once('\n')?;
        let source = in_bundle(tree, source.trim()).unwrap_or(entry.into());
        let value = crate::yaml::documents::<Value>(text, &source);
        let value = value.inspect_err(|problem| tree.fault_in(&source, None, &problem.message)).ok()?.pop()?;
        // For one of a folder's several files the comment is wrong, and `filepath` is absolute.
        let file = value["filepath"].as_str().and_then(|path| in_bundle(tree, path)).unwrap_or(source);
        value.is_object().then(|| Document { value: value.into(), file, outline: Default::default() })
    };
    built.split("---\n#  Source:").skip(1).filter_map(state).collect()
}

/// The place in the bundle of an absolute path that helmfile printed.
fn in_bundle(tree: &Tree, path: &str) -> Option<PathBuf> {
    let tops = [Some(tree.dir.clone()), tree.dir.canonicalize().ok()];
    tops.iter().flatten().find_map(|top| Path::new(path).strip_prefix(top).ok()).map(Into::into)
}

/// One entry of a state's `releases`.
struct Listed<'a> {
    node: Node<'a>,
    state: usize,
    /// States of different branches are installed side by side.
    branch: usize,
    namespace: &'a str,
    name: String,
    installed: bool,
}

impl Listed<'_> {
    fn waits(&self) -> bool {
        let own = self.node.key("wait").value.as_bool();
        own.unwrap_or_else(|| self.node.document.at("helmDefaults.wait").is_true())
    }
}

/// Each state's branch. helmfile starts all the files of a folder at once, and each ends a branch of its own.
fn branches(tree: &Tree, entry: &Path, states: &[Document]) -> Vec<usize> {
    let nested = states.iter().flat_map(|state| state.at("helmfiles").items());
    let named = nested.filter_map(|nested| {
        let path = nested.key("path").or(nested.text());
        in_bundle(tree, path).or_else(|| within(folder_of(&nested.document.file), path))
    });
    let folders = named.chain([entry.into()]).collect_vec();
    let ends_branch = |state: &&Document| folders.iter().any(|folder| folder == folder_of(&state.file));
    (0..states.len()).map(|index| states[..index].iter().filter(ends_branch).count()).collect()
}

fn releases(reading: &Reading, entry: &Path, states: &[Document], disabled: &[(String, String)]) -> Vec<Release> {
    let tree = reading.tree;
    let mut listed = Vec::new();
    for (index, (state, branch)) in states.iter().zip(branches(tree, entry, states)).enumerate() {
        if state.at("kubeContext").is_set() {
            let fix = "move it to `helmDefaults.kubeContext`";
            tree.fault(
                &state.at("kubeContext"),
                format!("helmfile cannot be pointed at the run's cluster with this; {fix}"),
            );
        }
        for repository in state.at("repositories").items().filter(|repository| repository.key("url").exists()) {
            location::check_filled_in(tree, &repository.key("url"), reading.address);
        }
        for node in state.at("releases").items() {
            let (namespace, name) = (state.at("namespace").or(node.key("namespace").text()), node.key("name").scalar());
            let is_disabled = node.key("condition").exists() && disabled.contains(&(namespace.into(), name.clone()));
            let installed = *node.key("installed").value != false && !is_disabled;
            listed.push(Listed { node, state: index, branch, namespace, name, installed });
        }
    }
    let needs = order(tree, &listed);
    let mut first = HashMap::new();
    let mut unique = names::Unique::default();
    let mut taken = HashMap::new();
    for (index, release) in listed.iter().enumerate().filter(|(_, release)| release.installed) {
        let name = release.node.key("name");
        names::check(tree, &name, names::LONGEST_HELM_NAME);
        if let Some(first) = first.insert((release.namespace, &release.name), name.clone()) {
            names::report_duplicate(tree, format_args!("the release `{}`", release.name), &name, &first);
        }
        taken.insert(index, unique.take(&release.name, release.namespace));
    }
    // `wait: false` on a release is its author's word that nothing needs it to be ready.
    let stands = |need: usize| listed[need].installed && *listed[need].node.key("wait").value != false;
    let release = |(index, release): (usize, &Listed)| {
        Some(Release {
            name: taken.get(&index)?.clone(),
            namespace: if release.namespace.is_empty() { "default" } else { release.namespace }.into(),
            needs: names::skipping(&needs, index, stands).iter().map(|need| taken[need].clone()).collect(),
            policy: None,
            content: content(tree, release, states),
        })
    };
    listed.iter().enumerate().filter_map(release).collect()
}

/// What each release comes after: its `needs`, or else the releases that the file before its own waited for.
fn order(tree: &Tree, listed: &[Listed]) -> Vec<Vec<usize>> {
    let ids: HashMap<_, _> =
        listed.iter().enumerate().map(|(at, it)| ((it.state, it.namespace, &*it.name), at)).collect();
    let mut needs = Vec::new();
    let mut earlier = Vec::new();
    for state in listed.chunk_by(|a, b| a.state == b.state) {
        let start = needs.len();
        earlier.retain(|&at: &usize| listed[at].branch == state[0].branch);
        for release in state {
            let resolve = |need: Node| {
                // `name`, `namespace/name` or `context/namespace/name`; helmfile's own output also has `context//name`.
                let written = need.scalar();
                let mut parts = written.rsplit('/');
                let (name, namespace) = (parts.next()?, parts.next().unwrap_or(release.namespace));
                let found = ids.get(&(release.state, namespace, name)).copied();
                if found.is_none() && release.installed {
                    let known = state.iter().map(|other| format!("{}/{}", other.namespace, other.name)).collect_vec();
                    let known = known.iter().map(|id| id.trim_start_matches('/'));
                    let fix = did_you_mean(format!("{namespace}/{name}").trim_start_matches('/'), known);
                    tree.fault(&need, format!("needs `{written}`, which is no release of this file; {fix}"));
                }
                found
            };
            let named = release.node.key("needs").items().filter_map(resolve).collect_vec();
            needs.push(if named.is_empty() { earlier.clone() } else { named });
        }
        let awaited = (start..needs.len()).filter(|&at| listed[at].installed && listed[at].waits()).collect_vec();
        if !awaited.is_empty() {
            earlier = awaited;
        }
    }
    names::check_acyclic(tree, &listed.iter().map(|release| release.node.key("name")).collect_vec(), &needs);
    needs
}

fn content(tree: &Tree, release: &Listed, states: &[Document]) -> Content {
    let node = &release.node;
    let chart = Some(node.document.at("chart")).filter(Node::is_set).unwrap_or(node.key("chart"));
    let base = folder_of(&node.document.file);
    let written = chart.text();
    let is_here = within(base, written).is_some_and(|path| tree.path(path).exists());
    // helmfile takes `repository/chart` for a remote chart unless such a folder exists.
    let is_local =
        is_here || written.starts_with(['.', '/']) || written.split('/').count() != 2 && !is_fetched(states, written);
    if written.is_empty() {
        tree.fault(&chart, format!("the release `{}` has no chart", release.name));
    }
    let path = is_local.then(|| tree.follow(&chart, base, written)).flatten();
    let is_rewritten = node.has_any(&REWRITES) || REWRITES_OF_STATE.iter().any(|path| node.document.at(path).is_set());
    let values = values(tree, node).filter(|_| !is_rewritten);
    super::values::chart_content(tree, path, &release.name, values)
}

fn is_fetched(states: &[Document], chart: &str) -> bool {
    let mut repositories = states.iter().flat_map(|state| state.at("repositories").items());
    chart.contains(':') || repositories.any(|repository| chart.split('/').next() == Some(repository.key("name").text()))
}

/// The release's values, unless some come from outside the bundle.
fn values(tree: &Tree, release: &Node) -> Option<Values> {
    let mut values = Values::default();
    let mut known = true;
    let handler = release.key("missingFileHandler").or(release.document.at("missingFileHandler").or("Error"));
    for entry in release.key("values").items() {
        if !entry.value.is_string() {
            values.merge(entry.value);
        } else if entry.text().contains(':') {
            known = false;
        } else {
            let path = format!("{}{}", release.key("valuesPathPrefix").text(), entry.text());
            matching(tree, &entry, &path, handler).iter().for_each(|file| values.merge_file(tree, file));
        }
    }
    for (key, convert) in [("set", typed_scalar as fn(&str) -> Value), ("setString", |text| text.into())] {
        // helmfile escapes braces, so a value is never a list, and it passes over an empty one.
        let is_passed = |set: &Node| !set.key("value").scalar().is_empty() || set.has_any(&["file", "values"]);
        for set in release.key(key).items().filter(is_passed) {
            known &= !set.key("value").scalar().is_empty();
            if let Err(message) = values.set(set.key("name").text(), convert(&set.key("value").scalar())) {
                tree.fault(&set, message);
            }
            // An unquoted `1.30` or `on` reaches Helm as it is spelled, and that spelling is lost here.
            known &= !set.key("value").value.is_f64();
        }
    }
    // helmfile resolves `ref+` URLs to secrets at install time.
    (known && !values.0.to_string().contains("ref+")).then_some(values)
}
