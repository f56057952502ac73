//! The rules by which kustomize-controller reads an object's health: those of kstatus, and its own for Jobs.

use jiff::{SignedDuration, Timestamp};

use crate::model::Object;

/// How long a pod may be unschedulable before it counts as failed.
const SCHEDULE_WINDOW: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Current,
    InProgress,
    Failed,
    Terminating,
    NotFound,
}

pub fn health(object: &Object, now: Timestamp) -> Health {
    let is = |name: &str, status: &str| object.condition(name).key("status").text() == status;
    let reason = |name: &str| object.condition(name).key("reason").text();
    let count = |name: &str| object.at("status").key(name).int().unwrap_or_default();
    let all_reach = |wanted: i64, names: &[&str]| names.iter().all(|name| count(name) >= wanted);
    let (observed, generation) = (object.at("status.observedGeneration"), object.at("metadata.generation"));
    let (replicas, phase) = (object.at("spec.replicas").int().unwrap_or(1), object.at("status.phase").text());
    let is_scaled = |names: &[&str]| count("replicas") == replicas && all_reach(replicas, names);
    if object.at("metadata.deletionTimestamp").exists() {
        return Health::Terminating;
    }
    if observed.exists() && generation.exists() && observed != generation || is("Reconciling", "True") {
        return Health::InProgress;
    }
    let (has_failed, is_current) = match object.kind().parts() {
        _ if is("Stalled", "True") => (true, false),
        ("apps", "Deployment") => {
            let has_deadline =
                object.at("spec.progressDeadlineSeconds").int().is_some_and(|limit| limit != i64::from(i32::MAX));
            let is_rolled_out = !has_deadline || reason("Progressing") == "NewReplicaSetAvailable";
            let is_whole = is_scaled(&["updatedReplicas", "readyReplicas", "availableReplicas"]);
            (reason("Progressing") == "ProgressDeadlineExceeded", is_whole && is_rolled_out && is("Available", "True"))
        }
        ("apps", "StatefulSet") => {
            let is_updated = match object.at("spec.updateStrategy.rollingUpdate.partition").int() {
                Some(partition) => count("updatedReplicas") >= replicas - partition,
                None => {
                    count("currentReplicas") >= replicas
                        && object.at("status.currentRevision") == object.at("status.updateRevision")
                }
            };
            let is_manual = object.at("spec.updateStrategy.type").text() == "OnDelete";
            (false, is_manual || is_scaled(&["readyReplicas"]) && is_updated)
        }
        ("apps", "DaemonSet") => {
            let counts = ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"];
            (false, observed.exists() && all_reach(count("desiredNumberScheduled"), &counts))
        }
        ("apps", "ReplicaSet") => {
            let is_whole = is_scaled(&["fullyLabeledReplicas", "readyReplicas", "availableReplicas"]);
            (false, is_whole && !is("ReplicaFailure", "True"))
        }
        ("batch", "Job") if object.at("spec.suspend").is_true() => (false, true),
        ("batch", "Job") => (is("Failed", "True"), is("Complete", "True")),
        ("", "Pod") if phase == "Pending" => {
            let created = object.at("metadata.creationTimestamp").text().parse().unwrap_or(now);
            (reason("PodScheduled") == "Unschedulable" && now.duration_since(created) >= SCHEDULE_WINDOW, false)
        }
        ("", "Pod") => {
            let mut statuses = object.at("status.containerStatuses").items();
            let is_crashing = statuses.any(|status| status.at("state.waiting.reason").text() == "CrashLoopBackOff");
            let is_current = matches!(phase, "Succeeded" | "Failed") || is("Ready", "True");
            (is_crashing && !is_current, is_current)
        }
        ("", "PersistentVolumeClaim") => (false, phase == "Bound"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => (
            is("NamesAccepted", "False") || is("Established", "False") && reason("Established") != "Installing",
            is("Established", "True"),
        ),
        _ => (false, !is("Ready", "False") && !is("Ready", "Unknown")),
    };
    match (has_failed, is_current) {
        (true, _) => Health::Failed,
        (_, true) => Health::Current,
        _ => Health::InProgress,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    /// The health of an object of generation 2, at this age.
    fn after(seconds: i64, api_version: &str, kind: &str, spec: Value, status: Value) -> Health {
        let metadata = json!({"name": "a", "generation": 2, "creationTimestamp": "1970-01-01T00:00:00Z"});
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
        health(&Object::from_json(object).unwrap(), Timestamp::from_second(seconds).unwrap())
    }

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
        assert_eq!(after(0, api_version, kind, json!({}), status), expected);
    }

    #[rstest]
    #[case("NewReplicaSetAvailable", Health::Current)]
    #[case("DeploymentPaused", Health::InProgress)]
    fn a_deployment_must_have_finished_its_rollout(#[case] reason: &str, #[case] expected: Health) {
        let status = json!({
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
            "conditions": [{"type": "Available", "status": "True"}, {"type": "Progressing", "reason": reason}],
        });
        assert_eq!(after(0, "apps/v1", "Deployment", json!({"progressDeadlineSeconds": 600}), status), expected);
    }

    #[rstest]
    #[case(1, Health::InProgress)]
    #[case(2, Health::Current)]
    fn a_stateful_set_must_be_updated_down_to_its_partition(#[case] updated: i64, #[case] expected: Health) {
        let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        let status = json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": updated});
        assert_eq!(after(0, "apps/v1", "StatefulSet", spec, status), expected);
    }

    #[rstest]
    #[case(14, Health::InProgress)]
    #[case(15, Health::Failed)]
    fn an_unschedulable_pod_soon_counts_as_failed(#[case] age: i64, #[case] expected: Health) {
        let status = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
        assert_eq!(after(age, "v1", "Pod", json!({}), status), expected);
    }

    #[test]
    fn a_suspended_job_is_not_waited_for() {
        assert_eq!(after(0, "batch/v1", "Job", json!({"suspend": true}), json!({})), Health::Current);
    }
}
