//! Flux's health checks: the rules of kstatus, and a wait on them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use itertools::Itertools;
use tokio::sync::Notify;

use super::Flux;
use super::apply::Target;
use crate::model::Object;
use crate::sim::runtime::{Cache, Failure, Outcome, Watch};

const WATCHES_AT_ONCE: usize = 32;
/// A watch says nothing of an object that was gone before it began.
const ABSENCE_CHECK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Health {
    Current,
    InProgress,
    Failed,
    Terminating,
    NotFound,
}

fn health(object: &Object) -> Health {
    let is = |name: &str, status: &str| object.condition(name).key("status").text() == status;
    let count = |name: &str| object.at("status").key(name).int().unwrap_or_default();
    let (observed, generation) = (object.at("status.observedGeneration"), object.at("metadata.generation"));
    let all_reach = |wanted: i64, names: &[&str]| observed.exists() && names.iter().all(|name| count(name) == wanted);
    let (replicas, phase) = (object.at("spec.replicas").int().unwrap_or(1), object.at("status.phase").text());
    if object.at("metadata.deletionTimestamp").exists() {
        return Health::Terminating;
    }
    if observed.exists() && observed != generation || is("Reconciling", "True") {
        return Health::InProgress;
    }
    let (has_failed, is_current) = match object.kind().parts() {
        _ if is("Stalled", "True") => (true, false),
        ("apps", "Deployment") => (
            object.condition("Progressing").key("reason").text() == "ProgressDeadlineExceeded",
            all_reach(replicas, &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"])
                && is("Available", "True"),
        ),
        ("apps", "StatefulSet") => {
            let is_partial = object.at("spec.updateStrategy.rollingUpdate.partition").int().unwrap_or_default() > 0;
            let is_updated = is_partial || object.at("status.currentRevision") == object.at("status.updateRevision");
            let is_manual = object.at("spec.updateStrategy.type").text() == "OnDelete";
            (false, is_manual || all_reach(replicas, &["replicas", "readyReplicas"]) && is_updated)
        }
        ("apps", "DaemonSet") => {
            let counts = ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"];
            (false, all_reach(count("desiredNumberScheduled"), &counts))
        }
        ("apps", "ReplicaSet") => (false, all_reach(replicas, &["replicas", "readyReplicas", "availableReplicas"])),
        ("batch", "Job") => (is("Failed", "True"), is("Complete", "True")),
        ("", "Pod") => {
            let mut statuses = object.at("status.containerStatuses").items();
            let is_crashing = statuses.any(|status| status.at("state.waiting.reason").text() == "CrashLoopBackOff");
            (is_crashing, matches!(phase, "Succeeded" | "Failed") || is("Ready", "True"))
        }
        ("", "PersistentVolumeClaim") => (false, phase == "Bound"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            (is("NamesAccepted", "False"), is("Established", "True"))
        }
        _ => (false, !is("Ready", "False") && !is("Ready", "Unknown")),
    };
    match (has_failed, is_current) {
        (true, _) => Health::Failed,
        (_, true) => Health::Current,
        _ => Health::InProgress,
    }
}

/// Waits until every object is current or one has failed. Each comes with its last known state, if there is one.
pub async fn wait(flux: &Flux, objects: Vec<(Target, Option<Object>)>, timeout: Duration) -> Outcome {
    let start_of = |known: &Option<Object>| known.as_ref().map_or(Health::NotFound, health);
    let objects: Vec<_> = objects.into_iter().filter(|(_, known)| start_of(known) != Health::Current).collect();
    let mut unready: BTreeMap<_, _> =
        objects.iter().map(|(target, known)| (target.describe(), start_of(known))).collect();
    let watches: Vec<_> = objects.iter().map(|(target, known)| settle(flux, target, known.as_ref())).collect();
    let mut settled = stream::iter(watches).buffer_unordered(WATCHES_AT_ONCE);
    let end = tokio::time::Instant::now() + timeout;
    loop {
        match tokio::time::timeout_at(end, settled.next()).await {
            Ok(None) => return Ok(()),
            Ok(Some((name, Health::Current))) => drop(unready.remove(&name)),
            Ok(Some((name, _))) => {
                return Err(Failure::new(format!("failed early due to stalled resources: [{name} status: 'Failed']")));
            }
            Err(_) => {
                let list = unready.iter().map(|(name, health)| format!("{name} status: '{health:?}'")).join(", ");
                return Err(Failure::new(format!("timeout waiting for: [{list}]")));
            }
        }
    }
}

/// Follows one object until it is current or has failed.
async fn settle(flux: &Flux, target: &Target, known: Option<&Object>) -> (String, Health) {
    let Target { resource, id } = target;
    let (cache, changed) = (Cache::new(|_| Vec::new()), Notify::new());
    let scope = if id.namespace.is_empty() { String::new() } else { format!(",metadata.namespace={}", id.namespace) };
    let watch = Watch::all(resource.clone()).fields(&format!("metadata.name={}{scope}", id.name));
    let may_vanish = known.is_some_and(|job| job.at("spec.ttlSecondsAfterFinished").exists());
    let verdict = async {
        loop {
            match cache.get(id).as_ref().map(health) {
                Some(health @ (Health::Current | Health::Failed)) => return health,
                None if may_vanish && cache.has_listed(&id.kind) => return Health::Current,
                _ => drop(tokio::time::timeout(ABSENCE_CHECK, changed.notified()).await),
            }
        }
    };
    let notify = |_: &Object| changed.notify_one();
    tokio::select! {
        health = verdict => (target.describe(), health),
        () = cache.follow(&flux.client, watch, &notify) => (target.describe(), Health::NotFound),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    #[rstest]
    #[case("apps/v1", "Deployment", json!({}), Health::InProgress)]
    #[case("apps/v1", "DaemonSet", json!({}), Health::InProgress)]
    #[case("apps/v1", "DaemonSet", json!({"observedGeneration": 2}), Health::Current)]
    #[case("batch/v1", "Job", json!({"conditions": [{"type": "Failed", "status": "True"}]}), Health::Failed)]
    #[case("x.io/v1", "Thing", json!({}), Health::Current)]
    #[case("x.io/v1", "Thing", json!({"observedGeneration": 1, "conditions": [{"type": "Stalled", "status": "True"}]}), Health::InProgress)]
    #[case("x.io/v1", "Thing", json!({"observedGeneration": 2, "conditions": [{"type": "Stalled", "status": "True"}]}), Health::Failed)]
    #[case("x.io/v1", "Thing", json!({"conditions": [{"type": "Ready", "status": "False"}]}), Health::InProgress)]
    fn health_follows_kstatus(
        #[case] api_version: &str,
        #[case] kind: &str,
        #[case] status: Value,
        #[case] expected: Health,
    ) {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "generation": 2}, "status": status});
        assert_eq!(health(&Object::from_json(object).unwrap()), expected);
    }
}
