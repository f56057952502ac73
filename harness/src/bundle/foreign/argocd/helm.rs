//! A source's `helm` settings.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::source::sources;
use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::location::{self, is_oci};
use crate::bundle::foreign::tree::{Tree, is_glob, within};
use crate::bundle::foreign::values::{Values, typed};

/// With one of these set, Argo CD renders the chart otherwise than we would.
const OTHER_RENDER: [&str; 6] =
    ["fileParameters", "namespace", "skipCrds", "skipSchemaValidation", "kubeVersion", "apiVersions"];

/// A values file written as `$name/path`: the source with that `ref`, and the path.
pub fn referenced<'a>(file: &Node<'a>) -> Option<(Option<Node<'a>>, &'a str)> {
    let (name, path) = file.text().strip_prefix('$')?.split_once('/')?;
    Some((sources(file.document).into_iter().find(|source| source.key("ref").text() == name), path))
}

/// A source's values, unless some come from outside the bundle. `chart` is its folder, if it is in the bundle.
pub fn values(tree: &Tree, source: &Node, chart: Option<&Path>, is_own: impl Fn(&Node) -> bool) -> Option<Values> {
    let helm = source.key("helm");
    let files = value_files(tree, &helm, helm.key("valueFiles").items(), chart, is_own);
    let mut known = files.is_some() && !OTHER_RENDER.iter().any(|key| helm.key(key).is_set());
    let mut values = written_values(tree, &helm, &files.unwrap_or_default())
        .inspect_err(|message| tree.fault(&helm.key("values"), message))
        .unwrap_or_default();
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

/// These files, and then the inline values.
pub fn written_values(tree: &Tree, helm: &Node, files: &[PathBuf]) -> Result<Values, String> {
    let mut values = Values::default();
    files.iter().for_each(|file| values.merge_file(tree, file));
    match helm.key("valuesObject") {
        object if object.exists() => values.merge(object.value),
        _ => values.merge_text(helm.key("values").text())?,
    }
    Ok(values)
}

/// The files that entries of `valueFiles` name, in the order in which Helm gets them, unless one is not in the bundle.
pub fn value_files<'a>(
    tree: &Tree,
    helm: &Node,
    entries: impl Iterator<Item = Node<'a>>,
    chart: Option<&Path>,
    is_own: impl Fn(&Node) -> bool,
) -> Option<Vec<PathBuf>> {
    let (top, quiet) = (Path::new(""), tree.quiet());
    let find = |entry: Node| {
        let (base, path) = match (referenced(&entry), entry.text().strip_prefix('/')) {
            (Some((None, _)), _) if !entry.text().starts_with("$ARGOCD_") => {
                tree.fault(&entry, format!("`{}` names a `ref` that no source has", entry.text()));
                return None;
            }
            (Some((from, path)), _) => from.filter(&is_own).map(|_| (top, path.trim_start_matches('/')))?,
            (None, Some(from_top)) => chart.map(|_| (top, from_top))?,
            (None, None) => (chart?, entry.text()),
        };
        let may_be_missing = helm.key("ignoreMissingValueFiles").is_true() && within(base, path).is_some();
        let tree = if may_be_missing { &quiet } else { tree };
        // Only Argo CD can expand a variable or fetch a URL.
        (!path.contains(['$', ':'])).then(|| (is_glob(path), tree.matching(&entry, base, path)))
    };
    // Every entry is looked at, so that all faults are reported.
    let found = entries.map(find).collect_vec().into_iter().collect::<Option<Vec<_>>>()?;
    // A file that is also named outright keeps that place, and none is read twice.
    let is_named = |file: &PathBuf| found.iter().any(|(is_glob, files)| !is_glob && files.contains(file));
    let placed = found.iter().flat_map(|(is_glob, files)| files.iter().filter(move |file| !is_glob || !is_named(file)));
    Some(placed.unique().cloned().collect())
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
