//! Points the private copy's Applications at the cluster's own registry.

use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::Value;

use super::helm::{referenced, value_files, written_values};
use super::source::sources;
use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::location::{Location, same};
use crate::bundle::foreign::tree::{Tree, is_yaml, within};
use crate::bundle::foreign::values::Values;
use crate::error::{Context, Result};
use crate::model::kinds;
use crate::{files, yaml};

/// Rewrites every source at `from`. Returns whether any `$values` file had to be put inline.
pub fn retarget(tree: &Tree, from: &Location, to: &Location) -> Result<bool> {
    let quiet = tree.quiet();
    let mut inlined = false;
    let plain = tree.plain_files();
    for file in &plain {
        let documents = quiet.documents(file);
        let moved = documents.iter().map(|document| moved(&quiet, document, from, to, &mut inlined)).collect_vec();
        if moved.iter().zip(&documents).any(|(moved, document)| *moved != *document.value) {
            files::write(&tree.path(file), yaml::to_stream(&moved))?;
        }
    }
    // Applications that a chart renders get their URL and revision from templates and values, which are only text.
    let url = regex::escape(from.url.trim_end_matches('/').trim_end_matches(".git"));
    let url = Regex::new(&format!(r#"(?mR){url}(?:\.git)?/?(["'\s,}}]|$)"#)).or_cannot("match the bundle's URL")?;
    let revision = regex::escape(&from.revision);
    let revision =
        format!(r#"(?mR)((?:targetRevision|revision):[ \t]*)["']?(?:{revision}|HEAD)["']?([ \t]*(?:[,}}#]|$))"#);
    let revision = Regex::new(&revision).or_cannot("match the bundle's revision")?;
    let all = tree.files("".as_ref(), |_| true);
    for chart in all.iter().filter(|file| file.ends_with("Chart.yaml")).filter_map(|file| file.parent()) {
        if !super::source::renders_applications(tree, chart) {
            continue;
        }
        for file in
            all.iter().filter(|file| file.starts_with(chart) && (is_yaml(file) || file.ends_with("_helpers.tpl")))
        {
            let text = tree.text(file);
            let text = url.replace_all(&text, |found: &Captures| format!("{}{}", to.url, &found[1]));
            let text =
                revision.replace_all(&text, |found: &Captures| format!("{}{}{}", &found[1], to.revision, &found[2]));
            files::write(&tree.path(file), text.as_bytes())?;
        }
    }
    Ok(inlined)
}

fn moved(tree: &Tree, document: &Document, from: &Location, to: &Location, inlined: &mut bool) -> Value {
    let mut value = document.to_json();
    if document.kind() != kinds::APPLICATION {
        return value;
    }
    let is_own = |source: &Node| same(source.key("repoURL").text(), &from.url);
    let mut kept = Vec::new();
    for source in sources(document) {
        let mut moved = source.value.clone();
        if let Some(values) = inline_values(tree, &source, is_own) {
            *inlined = true;
            moved["helm"] = source
                .key("helm")
                .value
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| !["valueFiles", "valuesObject"].contains(&key.as_str()))
                .map(|(key, value)| (key.clone(), value.clone()))
                // As text, since the API server would drop an object's nulls.
                .chain([("values".into(), yaml::to_string(&values.0).into())])
                .collect();
        }
        if is_own(&source) {
            if source.key("ref").exists() && !source.key("path").exists() {
                continue;
            }
            moved["repoURL"] = to.url.clone().into();
            moved["targetRevision"] = to.revision.clone().into();
            moved.as_object_mut().map(|source| source.remove("ref"));
        }
        kept.push(moved);
    }
    let key = if document.at("spec.sources").items().next().is_some() { "sources" } else { "source" };
    if let Some(place) = value.pointer_mut(&format!("/spec/{key}")) {
        *place = if key == "sources" { kept.into() } else { kept.pop().unwrap_or_default() };
    }
    value
}

/// All of a source's values files and inline values, if any of the files is `$name/...` from the bundle.
/// A file that only the chart's repository has leaves the source as it is, for the second reading to refuse.
fn inline_values(tree: &Tree, source: &Node, is_own: impl Fn(&Node) -> bool) -> Option<Values> {
    let helm = source.key("helm");
    let files = helm.key("valueFiles").items().collect_vec();
    files.iter().filter_map(referenced).find(|(from, _)| from.as_ref().is_some_and(&is_own))?;
    // A remote chart's defaults come first in any case.
    let is_default = !is_own(source) && files[0].text() == "values.yaml";
    let chart = within("".as_ref(), source.key("path").text()).filter(|_| is_own(source));
    let files = value_files(tree, &helm, files.into_iter().skip(is_default.into()), chart.as_deref(), &is_own)?;
    written_values(tree, &helm, &files).ok()
}
