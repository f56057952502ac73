//! A release's values, gathered as Helm gathers them.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::document::Document;
use super::tree::Tree;
use crate::bundle::Content;
use crate::bundle::helm::merge_values;

/// Helm's own limit on an index in `--set`.
const HIGHEST_INDEX: usize = 65_536;
const DEEPEST_PATH: usize = 30;

/// The user's side of a release's values. Nulls stay, because they delete the chart's defaults.
#[derive(Clone, Debug)]
pub struct Values(pub Value);

impl Default for Values {
    fn default() -> Self {
        Self(Value::Object(Map::new()))
    }
}

impl Values {
    pub fn merge(&mut self, later: &Value) {
        self.0 = merge_values(&[self.0.take(), later.clone()]);
    }

    pub fn merge_file(&mut self, tree: &Tree, file: &Path) {
        tree.documents(file).iter().for_each(|document| self.merge(&document.value));
    }

    pub fn merge_text(&mut self, text: &str) -> Result<(), String> {
        let documents = crate::yaml::documents(text, Path::new("values"));
        let documents = documents.map_err(|problem| format!("these values are not YAML: {}", problem.message))?;
        documents.iter().for_each(|document| self.merge(document));
        Ok(())
    }

    /// `--set`, for a path such as `a.b[0].c\.d`.
    pub fn set(&mut self, path: &str, value: Value) -> Result<(), String> {
        let refuse = || format!("`{path}` is not a path that Helm can set");
        let escaped = path.replace("\\.", "\0");
        if escaped.matches(['.', '[']).count() > DEEPEST_PATH {
            return Err(refuse());
        }
        let mut place = &mut self.0;
        for step in escaped.split('.') {
            let mut parts = step.split('[');
            if !place.is_object() {
                *place = Value::Null;
            }
            place = &mut place[parts.next().unwrap_or_default().replace('\0', ".")];
            for index in parts {
                let index = index.strip_suffix(']').and_then(|index| index.parse::<usize>().ok());
                let index = index.filter(|index| *index <= HIGHEST_INDEX).ok_or_else(refuse)?;
                let mut items = place.as_array_mut().map(std::mem::take).unwrap_or_default();
                items.resize(items.len().max(index + 1), Value::Null);
                *place = items.into();
                place = &mut place[index];
            }
        }
        *place = value;
        Ok(())
    }
}

/// What a release installs. Unless the bundle has all of its chart and values, only the deployer can tell.
pub fn chart_content(tree: &Tree, chart: Option<PathBuf>, helm_name: &str, values: Option<Values>) -> Content {
    let is_whole = |chart: &PathBuf| {
        let lists_dependencies = |file: &Document| file.at("dependencies").items().next().is_some();
        let fetches = || {
            tree.documents(&chart.join("Chart.yaml")).iter().any(lists_dependencies)
                && !tree.path(chart.join("charts")).is_dir()
        };
        tree.has(chart) || tree.is_chart(chart) && !fetches()
    };
    let helm_name = helm_name.into();
    match chart.filter(is_whole).zip(values) {
        Some((chart, values)) => Content::Chart { path: tree.path(chart), helm_name, values: vec![values.0] },
        None => Content::RemoteChart { helm_name },
    }
}

/// What `--set` makes of a value's text.
pub fn typed(text: &str) -> Value {
    if let Some(list) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        return list.split(',').map(typed_scalar).collect();
    }
    typed_scalar(text)
}

/// The same, for text that is no list.
pub fn typed_scalar(text: &str) -> Value {
    match (text.to_lowercase().as_str(), text.parse::<i64>()) {
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        (_, Ok(number)) if text == "0" || !text.starts_with('0') => number.into(),
        _ => text.replace("\\,", ",").into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn set_follows_helms_paths_and_types() {
        let mut values = Values::default();
        values.merge(&json!({"a": {"list": [{"x": 1}], "gone": 1}, "b": "scalar"}));
        values.merge(&json!({"a": {"gone": null}}));
        for (path, text) in [("a.list[0].y", "true"), ("a.list[2]", "007"), (r"b.c\.d", "12"), ("e", "{1.30,x}")] {
            values.set(path, typed(text)).unwrap();
        }
        let list = json!([{"x": 1, "y": true}, null, "007"]);
        assert_eq!(values.0, json!({"a": {"list": list, "gone": null}, "b": {"c.d": 12}, "e": ["1.30", "x"]}));
        assert!(values.set("a[99999999]", Value::Null).is_err());
    }
}
