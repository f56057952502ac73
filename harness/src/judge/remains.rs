//! What is kept of a Job that a TTL or a hook policy has removed.

use crate::model::{Object, kinds};

const GONE: &str = "shakedown.dev/gone";

/// What should stand in the snapshot for an object that was deleted, given its last known state.
///
/// Only a Job with no owner leaves anything: it is judged by how it ended. An owner keeps that record itself.
pub fn remains(last_known: &Object) -> Option<Object> {
    if *last_known.kind() != kinds::JOB || last_known.at("metadata.ownerReferences").items().next().is_some() {
        return None;
    }
    let mut job = last_known.to_json();
    let metadata = job.get_mut("metadata")?.as_object_mut()?;
    metadata.remove("deletionTimestamp");
    let annotations = metadata.entry("annotations").or_insert(serde_json::json!({}));
    annotations.as_object_mut()?.insert(GONE.into(), "true".into());
    Object::from_json(job).ok()
}

/// Whether the object is only the memory of one.
pub fn is_remains(object: &Object) -> bool {
    object.annotation(GONE).is_some()
}
