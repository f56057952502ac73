//! What every stand-in controller is made of: a client, a cache fed by watches, and a work queue.

mod cache;
mod client;
mod queue;

pub use cache::{Cache, Watch};
pub use client::{Client, Failure, Outcome, Resource};
use jiff::Timestamp;
pub use queue::{Next, Queue};
use serde_json::{Value, json};

use crate::model::Field;

/// A time as Kubernetes writes it.
pub fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// A condition that keeps the transition time of `before` unless its status has changed.
pub fn condition(before: Field, name: &str, status: &str, reason: &str, message: &str, now: Timestamp) -> Value {
    let kept = before.key("lastTransitionTime").str().filter(|_| before.key("status").text() == status);
    let since = kept.map_or_else(|| stamp(now), str::to_owned);
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": since})
}

pub fn truth(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

/// Whether merging `patch` into `current` would change nothing. The API server drops empty strings and lists.
pub fn is_applied(patch: &Value, current: Field) -> bool {
    match patch {
        Value::Null => !current.exists(),
        Value::Bool(flag) => current.is_true() == *flag,
        Value::String(text) => current.text() == text,
        Value::Number(_) => current.to_json() == *patch,
        Value::Object(fields) => fields.iter().all(|(key, value)| is_applied(value, current.key(key))),
        Value::Array(items) => {
            items.len() == current.items().count() && items.iter().zip(current.items()).all(|(a, b)| is_applied(a, b))
        }
    }
}
