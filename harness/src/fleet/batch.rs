//! Many sets of values for one chart, in one Helm process.
//!
//! Starting Helm and parsing a chart cost far more than rendering it. So a copy of the chart gets one more template,
//! which includes the chart's own, in Helm's order, once for each set. The chart keeps its name, files and subcharts,
//! and only `.Values` changes. Whatever Helm would do for a set outside those templates must be the same for all:
//! subcharts get the same values, and there is no schema to check.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::bundle::helm::{Helm, Template, merge_values};
use crate::bundle::tree;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::process::Scratch;
use crate::{files, yaml};

const UNFIT: &str = "shakedown-batch-is-unfit";
const RESULT: &str = "shakedownBatchResult: ";

/// A chart whose sets of values can share a process.
pub struct Chart {
    defaults: Value,
    /// The top-level keys that reach a subchart, or switch one on.
    shared_keys: BTreeSet<String>,
    /// What Helm renders, relative to `templates/` and in its order.
    templates: Vec<String>,
}

pub enum Batch {
    /// Every set renders. Those at these indexes may have other CRDs than the first.
    Rendered { other_crds: Vec<usize> },
    /// At least one set may not render.
    Failed,
    /// Helm merges these values in a way that we do not.
    Unfit,
}

impl Chart {
    /// None when a batch could give another answer than single renders.
    pub fn read(dir: &Path) -> Option<Self> {
        if ["values.schema.json", "requirements.yaml"].iter().any(|file| dir.join(file).exists()) {
            return None;
        }
        let mut shared_keys = BTreeSet::new();
        for dependency in documents(&dir.join("Chart.yaml"))?["dependencies"].as_array().into_iter().flatten() {
            if !dependency["import-values"].is_null() {
                return None;
            }
            let text = |key: &str| dependency[key].as_str().unwrap_or_default();
            let switches = text("condition").split(',').filter_map(|path| path.trim().split('.').next());
            shared_keys.extend(switches.chain([text("name"), text("alias")]).map(String::from));
        }
        for subchart in dir.join("charts").read_dir().into_iter().flatten() {
            shared_keys.extend(["global".into(), "tags".into(), subchart_name(&subchart.ok()?.path())?]);
        }
        let values = dir.join("values.yaml");
        let mut defaults = if values.exists() { documents(&values)? } else { json!({}) };
        drop_nulls(&mut defaults);
        let files = tree::files(&dir.join("templates")).ok()?;
        let names: Option<Vec<_>> = files.iter().map(|file| file.to_str().map(String::from)).collect();
        let is_partial = |name: &String| name.rsplit('/').next().is_some_and(|file| file.starts_with('_'));
        let templates = names?.into_iter().filter(|name| !is_partial(name));
        let templates = templates.sorted_by_key(|name| (depth(name), name.clone())).rev().collect();
        Some(Self { defaults, shared_keys, templates })
    }

    /// Sets with the same kinship may share a batch. One that has none needs a process of its own.
    pub fn kinship(&self, values: &Value) -> Option<Value> {
        // How Helm treats a null, or a map laid over something else, has changed from release to release.
        let mut kept = values.as_object()?.clone();
        kept.retain(|key, value| self.shared_keys.contains(key) || !is_plain(value, &self.defaults[key]));
        Some(kept.into())
    }

    /// `first` is the render of the first set, which Helm also does in its usual way.
    pub async fn render(
        &self,
        helm: &Helm,
        first: &Template<'_>,
        sets: &[&Value],
        deadline: &Deadline,
    ) -> Result<Batch> {
        let copy = Scratch::new()?;
        tree::copy_all(first.chart, copy.path())?;
        files::write(&copy.path().join(self.driver_path()), self.driver(sets))?;
        let output = helm.run_template(&Template { chart: copy.path(), ..*first }, &[], deadline).await?;
        let result = output.stdout.lines().find_map(|line| serde_json::from_str(line.strip_prefix(RESULT)?).ok());
        Ok(match result {
            Some(other_crds) if output.status.success() => Batch::Rendered { other_crds },
            _ if output.status.success() || output.stderr.contains(UNFIT) => Batch::Unfit,
            _ => Batch::Failed,
        })
    }

    /// Helm renders the deepest templates first, so the driver sees `.Values` before any template has changed them.
    fn driver_path(&self) -> PathBuf {
        let deepest = self.templates.first().map_or(0, |name| depth(name));
        format!("templates/{}driver.yaml", "shakedown-batch/".repeat(deepest + 1)).into()
    }

    fn driver(&self, sets: &[&Value]) -> String {
        let given = sets.iter().filter_map(|values| values.as_object()).flat_map(Map::keys).unique();
        let keys = given.filter(|key| !sets.iter().map(|values| values.get(key)).all_equal()).collect_vec();
        let merged = |values: &&Value| {
            let part =
                |of: &Value| keys.iter().filter_map(|key| Some(((*key).clone(), of.get(key)?.clone()))).collect();
            merge_values(&[Value::Object(part(&self.defaults)), Value::Object(part(values))])
        };
        let batch = json!({"keys": keys, "sets": sets.iter().map(merged).collect_vec(), "templates": self.templates});
        let driver = include_str!("batch.tpl").replace("@UNFIT@", UNFIT).replace("@RESULT@", RESULT);
        driver.replace("@BATCH@", &BASE64_STANDARD.encode(batch.to_string()))
    }
}

/// Whether laying a value over its default takes nothing but merging maps and replacing the rest.
fn is_plain(value: &Value, default: &Value) -> bool {
    match (value, default) {
        (Value::Null, _) => false,
        (Value::Object(entries), Value::Object(_) | Value::Null) => {
            entries.iter().all(|(key, value)| is_plain(value, &default[key]))
        }
        (value, default) => !value.is_object() && !default.is_object(),
    }
}

/// Helm leaves a chart's null defaults out of `.Values`.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(entries) = value {
        entries.retain(|_, value| !value.is_null());
        entries.values_mut().for_each(drop_nulls);
    }
}

fn depth(name: &str) -> usize {
    name.matches('/').count()
}

fn documents(file: &Path) -> Option<Value> {
    Some(merge_values(&yaml::documents(&files::read_text(file).ok()?, file).ok()?))
}

/// The name in a subchart's `Chart.yaml`, which is its key among the parent's values.
fn subchart_name(path: &Path) -> Option<String> {
    let chart: Value = if path.is_dir() {
        documents(&path.join("Chart.yaml"))?
    } else {
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(path).ok()?));
        let is_chart_file = |path: &Path| path.iter().skip(1).eq(["Chart.yaml"]);
        let entry = archive.entries().ok()?.flatten().find(|entry| entry.path().is_ok_and(|it| is_chart_file(&it)))?;
        yaml::parse(&files::decode(entry, path, files::TEXT_LIMIT).ok()?, path).ok()?
    };
    chart["name"].as_str().map(String::from)
}
