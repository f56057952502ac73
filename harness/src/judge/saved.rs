//! Objects as `kubectl get` and the API server write them.

use std::collections::HashSet;
use std::path::Path;

use ijson::IValue;
use serde::Deserialize;

use super::Rules;
use crate::error::Problem;
use crate::model::{Finding, Judgement, Object, Snapshot, State, is_list};
use crate::yaml;

/// The contents of some files.
#[derive(Default)]
pub struct Saved {
    /// Their objects. Of two with one identity, the later stands.
    pub snapshot: Snapshot,
    /// What a debug bundle among them says of the wait that it comes from.
    pub recording: Option<Recording>,
}

/// The rules and the outcome of a live wait.
#[derive(Deserialize)]
pub struct Recording {
    pub rules: Rules,
    judgement: Judgement,
}

impl Saved {
    /// Adds the objects in YAML or JSON text. Lists are opened; an empty List is valid, and no document at all is not.
    pub fn add(&mut self, text: &str, file: &Path) -> Result<(), Problem> {
        let refuse = |message: String| Problem::new(message).at(file, None);
        let documents = documents(text, file)?;
        if documents.is_empty() {
            return Err(refuse("the input is empty: it holds no objects".into()));
        }
        for (number, document) in (1..).zip(documents) {
            if let Some(recording) = document.as_object().and_then(|list| list.get("shakedown")) {
                let recording = serde_json::from_value(recording.clone().into());
                self.recording = Some(recording.map_err(|error| refuse(format!("bad `shakedown` record: {error}")))?);
            }
            open(document, &mut self.snapshot).map_err(|key| {
                refuse(format!("document {number} is truncated or is no Kubernetes object or List: `{key}` is missing"))
            })?;
        }
        Ok(())
    }

    /// Judges the objects afresh. A recording adds what no snapshot shows: lapsed grace periods, the users' checks,
    /// and findings about things that are not objects.
    pub fn judge(&self, rules: &Rules) -> Judgement {
        let fresh = rules.judge(&self.snapshot, Vec::new());
        let Some(Recording { judgement: live, .. }) = &self.recording else { return fresh };
        let subject = |finding: &Finding| (finding.namespace.clone(), finding.object.clone());
        let objects = self.snapshot.iter().map(|object| (object.namespace().to_owned(), object.id().to_string()));
        let derivable: HashSet<_> = objects.chain(fresh.findings.iter().map(subject)).collect();
        let from_outside =
            |finding: &&Finding| finding.reason.starts_with("Check") || !derivable.contains(&subject(finding));
        let mut judgement = rules.judge(&self.snapshot, live.findings.iter().filter(from_outside).cloned().collect());
        let failed = live.findings.iter().filter(|finding| finding.state == State::Fail);
        let failed: HashSet<_> = failed.map(|finding| (subject(finding), &finding.reason)).collect();
        for finding in &mut judgement.findings {
            if finding.state == State::Pending && failed.contains(&(subject(finding), &finding.reason)) {
                finding.state = State::Fail;
                finding.message += " (it outlasted its grace period in the recorded wait)";
            }
        }
        judgement.findings.sort_by_key(|finding| std::cmp::Reverse(finding.state));
        let Judgement { verdict, findings, .. } = Judgement::of(judgement.findings);
        Judgement { verdict, findings, restarts: live.restarts.clone(), ..judgement }
    }
}

fn documents(text: &str, file: &Path) -> Result<Vec<IValue>, Problem> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml::printed(text, file);
    }
    // JSON is also YAML, but its own parser is many times faster, and reads the stream of values that jq writes.
    serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().or_else(|error| {
        let problem = |message: String| Problem::new(message).at(file, Some(error.line()));
        if error.is_eof() {
            return Err(problem(format!("the JSON is truncated: {error}")));
        }
        yaml::printed(text, file).map_err(|_| problem(format!("the JSON is not valid: {error}")))
    })
}

/// Adds the object or the List's items, or names the key that one of them lacks.
fn open(mut document: IValue, objects: &mut Snapshot) -> Result<(), &'static str> {
    if let Some(items) = document.as_array_mut() {
        return std::mem::take(items).into_iter().try_for_each(|item| open(item, objects));
    }
    let text = |key| document.as_object()?.get(key)?.as_string().cloned();
    let (kind, api_version) = (text("kind"), text("apiVersion"));
    let is_named = document.as_object().and_then(|body| body.get("metadata")?.as_object()?.get("name")).is_some();
    // kubectl writes a List's kind after its items, so one that was cut short has none.
    let Some(item_kind) = Some(kind.as_ref().ok_or("kind")?)
        .filter(|kind| is_list(kind, is_named))
        .and_then(|kind| kind.strip_suffix("List"))
    else {
        objects.insert(Object::from_body(document)?);
        return Ok(());
    };
    let items = document.as_object_mut().and_then(|list| list.remove("items")).ok_or("items")?;
    for mut item in if items.is_null() { Default::default() } else { items.into_array().map_err(|_| "items")? } {
        // The API server leaves the kind out of the items of a typed list.
        if let Some(body) = item.as_object_mut().filter(|body| !item_kind.is_empty() && !body.contains_key("kind")) {
            body.insert("kind", item_kind);
            body.insert("apiVersion", api_version.clone());
        }
        open(item, objects)?;
    }
    Ok(())
}
