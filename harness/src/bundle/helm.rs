//! Rendering a chart offline, with the real Helm.

use std::path::Path;

use serde_json::Value;

use super::catalog::KUBERNETES_VERSION;
use super::manifests::unlisted;
use crate::deadline::Deadline;
use crate::error::{Context, Result};
use crate::log::Log;
use crate::process::{Command, Output, Scratch};
use crate::tools::{Tool, Tools};
use crate::yaml;

/// Helm, with private folders and no cluster.
pub struct Helm {
    tools: Tools,
    home: Scratch,
}

/// One `helm template`.
#[derive(Clone, Copy)]
pub struct Template<'a> {
    pub chart: &'a Path,
    pub release: &'a str,
    pub namespace: &'a str,
    /// Later values win.
    pub values: &'a [Value],
    /// What `.Capabilities.APIVersions` holds: see `Catalog::api_versions`.
    pub api_versions: &'a [String],
}

impl Helm {
    pub async fn new(log: &Log, deadline: &Deadline) -> Result<Self> {
        Ok(Self { tools: Tools::get(&[Tool::Helm], log, deadline).await?, home: Scratch::new()? })
    }

    pub fn command(&self) -> Command {
        self.tools.helm_like(Tool::Helm, self.home.path(), None)
    }

    /// The chart's objects, with its CRDs and hooks but not its tests. The inner error is why it does not render.
    pub async fn template(&self, template: &Template<'_>, deadline: &Deadline) -> Result<Result<Vec<Value>, String>> {
        let output = self.run_template(template, &["--include-crds"], deadline).await?;
        Ok(match output.status.code() {
            Some(0) => yaml::documents(&output.stdout, Path::new("rendered output"))
                .map(|documents| documents.into_iter().flat_map(unlisted).collect())
                .map_err(|problem| problem.to_string()),
            Some(1) => Err(without_hints(&output.complaint())),
            _ => return output.checked().map(Err),
        })
    }

    pub async fn run_template(&self, template: &Template<'_>, flags: &[&str], deadline: &Deadline) -> Result<Output> {
        let chart = std::path::absolute(template.chart).or_bad_file(template.chart)?;
        let command = (self.command().args(["template", "--skip-tests", "--values=-"]).args(flags))
            .flag("namespace", template.namespace)
            .flag("kube-version", KUBERNETES_VERSION)
            .args(template.api_versions.iter().map(|api| format!("--api-versions={api}")))
            .args(["--", template.release])
            .arg(chart)
            .stdin(to_inert_json(&merge_values(template.values)));
        command.output(deadline).await
    }
}

/// How many renders keep every core busy.
pub fn renders_at_once() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from) + 1
}

/// The flags with which Helm reaches a registry.
pub fn registry_flags(plain_http: bool, ca_file: Option<&Path>) -> Vec<String> {
    let ca_file = ca_file.map(|file| format!("--ca-file={}", file.display()));
    plain_http.then(|| "--plain-http".to_owned()).into_iter().chain(ca_file).collect()
}

/// Helm's complaint, less its advice on flags that users of Shakedown cannot pass.
fn without_hints(complaint: &str) -> String {
    let lines: Vec<_> = complaint.lines().filter(|line| !line.starts_with("Use --debug")).collect();
    lines.join("\n").trim_start_matches("Error: ").to_owned()
}

/// Several values files as one, merged as Helm merges them: maps deeply, and anything else, null included, by replacing.
pub fn merge_values(values: &[Value]) -> Value {
    fn merge(base: &mut Value, over: &Value) {
        match (base, over) {
            (Value::Object(base), Value::Object(over)) => {
                over.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
            }
            (base, over) => *base = over.clone(),
        }
    }
    let mut merged = Value::Object(Default::default());
    values.iter().filter(|values| values.is_object()).for_each(|values| merge(&mut merged, values));
    merged
}

/// JSON that every tool on the way reads as YAML, and leaves as it is. helmfile would resolve `ref+...` as a secret,
/// Helm would erase `<no value>`, and YAML takes some raw characters for line breaks.
pub fn to_inert_json(value: &Value) -> String {
    let json = crate::files::to_json(value).replace("ref+", r"ref\u002b").replace("<no value>", r"\u003cno value>");
    let mut inert = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                inert.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => inert.push(c),
        }
    }
    inert
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn later_values_win_and_a_null_reaches_the_chart() {
        let merged = merge_values(&[json!({"a": {"x": 1, "y": [1, 2]}, "b": 1}), json!({"a": {"y": [3]}, "b": null})]);
        assert_eq!(merged, json!({"a": {"x": 1, "y": [3]}, "b": null}));
    }

    #[test]
    fn inert_json_holds_the_same_text() {
        let value = json!({"text": "ref+exec://id <no value> \u{2028} é"});
        let inert = to_inert_json(&value);
        assert!(!inert.contains("ref+") && !inert.contains("<no value>") && !inert.contains('\u{2028}'));
        assert_eq!(serde_json::from_str::<Value>(&inert).unwrap(), value);
    }
}
