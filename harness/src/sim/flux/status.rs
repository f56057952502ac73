//! The status of one Flux object while a pass works on it.

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Ended, Flux, REQUESTED_AT};
use crate::model::Object;
use crate::sim::runtime::{Outcome, Resource, is_applied, stamp};

/// The CRDs refuse a message of more than 32,768 characters.
const LONGEST_MESSAGE: usize = 20_000;
/// The order in which Flux lists conditions, before any others.
const LEADING: [&str; 3] = ["Stalled", "Reconciling", "Ready"];

pub struct Status<'a> {
    flux: &'a Flux,
    resource: Resource,
    /// The object as the pass found it.
    pub object: Object,
    saved: Object,
    /// Everything but the conditions. A null removes a field.
    pub fields: Value,
    conditions: Vec<Value>,
}

/// Whether the object is Ready at its current generation.
pub fn is_ready(object: &Object) -> bool {
    object.condition("Ready").key("status").text() == "True"
        && object.at("status.observedGeneration") == object.at("metadata.generation")
}

impl<'a> Status<'a> {
    pub fn of(flux: &'a Flux, resource: Resource, object: Object) -> Self {
        let fields = object.at("status").entries().map(|(key, value)| (key, value.to_json())).collect();
        let conditions = object.at("status.conditions").items().map(|entry| entry.to_json()).collect();
        Self { flux, resource, saved: object.clone(), object, fields, conditions }
    }

    pub fn get(&self, name: &str) -> &Value {
        self.conditions.iter().find(|entry| entry["type"] == name).unwrap_or(&Value::Null)
    }

    pub fn set(&mut self, name: &str, status: &str, reason: &str, message: &str) {
        let before = self.get(name);
        let since = if before["status"] == status {
            before["lastTransitionTime"].clone()
        } else {
            json!(stamp(Timestamp::now()))
        };
        self.remove(name);
        self.conditions.push(json!({
            "type": name, "status": status, "reason": reason, "message": &message[..message.floor_char_boundary(LONGEST_MESSAGE)],
            "lastTransitionTime": since, "observedGeneration": self.object.at("metadata.generation").to_json(),
        }));
        self.conditions.sort_by_key(|entry| {
            (LEADING.iter().position(|name| entry["type"] == *name).unwrap_or(LEADING.len()), entry["type"].to_string())
        });
    }

    pub fn remove(&mut self, name: &str) {
        self.conditions.retain(|entry| entry["type"] != name);
    }

    pub fn reconciling(&mut self, message: &str) {
        self.remove("Stalled");
        self.set("Reconciling", "True", "Progressing", message);
    }

    pub fn fail(&mut self, reason: &str, message: &str) {
        self.set("Ready", "False", reason, message);
    }

    pub fn wait(&mut self, reason: &str, message: &str) -> Ended {
        self.fail(reason, message);
        Ended::Waiting
    }

    /// A failure that the controller will try again.
    pub fn retry(&mut self, reason: &str, message: &str) {
        self.fail(reason, message);
        let doing = self.get("Reconciling")["message"].as_str().unwrap_or(message).to_owned();
        self.set("Reconciling", "True", "ProgressingWithRetry", &doing);
    }

    pub fn stall(&mut self, reason: &str, message: &str) -> Ended {
        self.remove("Reconciling");
        self.set("Stalled", "True", reason, message);
        self.observe();
        Ended::Stalled
    }

    pub fn succeed(&mut self, reason: &str, message: &str) {
        ["Reconciling", "Stalled"].iter().for_each(|name| self.remove(name));
        self.set("Ready", "True", reason, message);
        self.observe();
    }

    pub fn observe(&mut self) {
        // An ArtifactGenerator has a generation only on its conditions.
        if self.resource.kind != crate::model::kinds::ARTIFACT_GENERATOR {
            self.fields["observedGeneration"] = self.object.at("metadata.generation").to_json();
        }
    }

    /// Writes what has changed. A newer spec does not stop it, since each condition names its own generation.
    pub async fn save(&mut self) -> Outcome {
        let mut status = self.fields.clone();
        status["conditions"] = json!(self.conditions);
        if !is_applied(&status, self.saved.at("status")) {
            let patch = json!({"metadata": {"uid": self.object.at("metadata.uid").text()}, "status": status});
            let path = format!("{}/status", self.resource.path(self.object.id()));
            self.saved =
                self.flux.client.object(Method::PATCH, &path, "application/merge-patch+json", Some(&patch)).await?;
            self.flux.cache.refresh(self.saved.clone());
        }
        Ok(())
    }

    /// Ends the pass, whatever its result.
    pub async fn finish(mut self) -> Outcome {
        if let Some(request) = self.object.annotation(REQUESTED_AT) {
            self.fields["lastHandledReconcileAt"] = json!(request);
        }
        self.save().await
    }
}
