//! `${NAME}` in the config, in values files and in manifests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::model::pattern;
use crate::yaml::Outline;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_]*)\}"));

/// Under these keys Kubernetes takes only text, whatever a variable's value looks like.
const TEXT_SECTIONS: &[&str] =
    &["annotations", "args", "command", "data", "env", "labels", "matchLabels", "nodeSelector", "stringData"];
const TEXT_FIELDS: &[&str] = &["image", "name", "namespace", "tag", "value", "version"];

/// Whether `name` can stand in `${...}`.
pub fn is_name(name: &str) -> bool {
    REFERENCE.captures(&format!("${{{name}}}")).is_some_and(|found| &found[2] == name)
}

/// What to do with a `${NAME}` that no environment declares.
#[derive(Clone, Copy, PartialEq)]
pub enum Undeclared {
    Refuse,
    /// It belongs to a shell, or to some other tool.
    Leave,
}

/// The variables of one run.
#[derive(Clone, Copy)]
pub struct Vars<'a> {
    pub values: &'a BTreeMap<String, String>,
    /// Every name that any environment declares.
    pub declared: &'a BTreeSet<String>,
}

impl Vars<'_> {
    /// Expands one string, and adds the names that have no value to `unset`. `$${NAME}` stands for `${NAME}`.
    pub fn expand(self, text: &str, undeclared: Undeclared, unset: &mut Vec<String>) -> String {
        let replace = |found: &Captures| {
            let (whole, escaped, name) = (&found[0], !found[1].is_empty(), &found[2]);
            let is_ours =
                undeclared == Undeclared::Refuse || self.values.contains_key(name) || self.declared.contains(name);
            match self.values.get(name) {
                _ if !is_ours => whole.to_owned(),
                _ if escaped => whole[1..].to_owned(),
                Some(value) => value.clone(),
                None => {
                    unset.push(name.to_owned());
                    whole.to_owned()
                }
            }
        };
        REFERENCE.replace_all(text, replace).into_owned()
    }

    /// Expands a manifest or a values file, and returns the path and name of each variable that has no value.
    /// A value never changes the document's structure. Unquoted and alone, it may be an integer or a boolean.
    pub fn expand_document(self, document: &mut Value, outline: &Outline) -> Vec<(String, String)> {
        let mut faults = Vec::new();
        visit_strings(document, "", &mut |path, value, text| {
            let mut unset = Vec::new();
            let expanded = self.expand(text, Undeclared::Leave, &mut unset);
            faults.extend(unset.into_iter().map(|name| (path.to_owned(), name)));
            let is_alone = REFERENCE.find(text).is_some_and(|found| found.len() == text.len());
            let typed =
                serde_json::from_str::<Value>(&expanded).ok().filter(|typed| typed.is_i64() || typed.is_boolean());
            *value = match typed {
                Some(typed) if is_alone && !outline.is_quoted(path) && !takes_only_text(path) => typed,
                _ => expanded.into(),
            };
        });
        faults
    }
}

fn takes_only_text(path: &str) -> bool {
    path.split('.').any(|key| TEXT_SECTIONS.contains(&key))
        || path.rsplit('.').next().is_some_and(|key| TEXT_FIELDS.contains(&key))
}

/// Calls `visit` with the path, the place and the text of each string that may hold a variable.
pub fn visit_strings(value: &mut Value, path: &str, visit: &mut impl FnMut(&str, &mut Value, &str)) {
    match value {
        Value::String(text) if text.contains("${") => {
            let text = text.clone();
            visit(path, value, &text);
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit_strings(item, &Outline::join(path, index), visit);
            }
        }
        Value::Object(entries) => {
            for (key, item) in entries {
                visit_strings(item, &Outline::join(path, key), visit);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expanded(text: &str) -> (Value, Vec<(String, String)>) {
        let values = [("N", "4"), ("EVIL", "x\nkind: Secret")].map(|(name, value)| (name.into(), value.into())).into();
        let mut document = crate::yaml::parse(text, "m.yaml".as_ref()).unwrap();
        let vars = Vars { values: &values, declared: &["PROD_ONLY".into()].into() };
        let faults = vars.expand_document(&mut document, &Outline::of(text));
        (document, faults)
    }

    #[test]
    fn a_variable_is_a_number_only_where_a_number_can_stand() {
        let (document, _) = expanded("replicas: ${N}\nquoted: \"${N}\"\npart: v${N}\ndata:\n  count: ${N}\n");
        assert_eq!(document, json!({"replicas": 4, "quoted": "4", "part": "v4", "data": {"count": "4"}}));
    }

    #[test]
    fn shell_text_is_left_alone_and_values_stay_text() {
        let (document, faults) = expanded("script: echo ${HOME} $${HOME} ${A[@]} ${N:-1} $N $${N}\nevil: ${EVIL}\n");
        assert_eq!(
            document,
            json!({"script": "echo ${HOME} $${HOME} ${A[@]} ${N:-1} $N ${N}", "evil": "x\nkind: Secret"})
        );
        assert_eq!(faults, []);
    }

    #[test]
    fn a_declared_variable_with_no_value_is_a_fault() {
        assert_eq!(expanded("a:\n  - ${PROD_ONLY}\n").1, [("a.0".into(), "PROD_ONLY".into())]);
    }
}
