//! A step's workloads must end. The gate's rules would be content with one that runs, or that only exists.

use crate::judge::{Reason, is_failed_run};
use crate::model::{Finding, GroupKind, Object, ObjectId, Snapshot, kinds};
use crate::wait::Onlooker;

/// Watches these objects until those that can end have ended.
pub struct Completion<'a>(pub &'a [Object]);

impl Onlooker for Completion<'_> {
    /// The links from an operator's workload down to its pods, which say why it is stuck.
    fn kinds(&self) -> Vec<GroupKind> {
        vec![GroupKind::known("jobset.x-k8s.io", "JobSet"), kinds::JOB, kinds::POD]
    }

    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        let unfinished = |made: &Object| match snapshot.get(made.id()) {
            Some(live) if live.at("metadata.uid").text() == made.at("metadata.uid").text() => unfinished(live),
            _ => Some(Reason::Missing.of(made.id(), "it has not been seen to complete")),
        };
        self.0.iter().filter(|object| must_end(object)).filter_map(unfinished).collect()
    }
}

/// The condition by which an operator's workload reports success.
fn success_condition(id: &ObjectId) -> Option<&'static str> {
    match id.kind.parts() {
        ("batch", "Job") | ("trainer.kubeflow.org", "TrainJob") => Some("Complete"),
        ("jobset.x-k8s.io", "JobSet") => Some("Completed"),
        ("kubeflow.org", kind) if kind.ends_with("Job") => Some("Succeeded"),
        _ => None,
    }
}

pub fn must_end(object: &Object) -> bool {
    let is_one_off_pod = object.kind().parts() == ("", "Pod")
        && ["Never", "OnFailure"].contains(&object.at("spec.restartPolicy").text());
    is_one_off_pod || success_condition(object.id()).is_some()
}

fn unfinished(object: &Object) -> Option<Finding> {
    let (has_succeeded, has_failed) = match success_condition(object.id()) {
        Some(condition) => (object.condition(condition).key("status").text() == "True", is_failed_run(object)),
        None => (object.at("status.phase").text() == "Succeeded", object.at("status.phase").text() == "Failed"),
    };
    // The gate's own rules say why a Job is unfinished and why anything has failed, and know its pods.
    let has_rule = object.kind().group == "batch" || has_failed;
    (!has_rule && !has_succeeded).then(|| Reason::Waiting.of(object.id(), "it has not completed"))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::judge::{Rules, Scope};
    use crate::model::State;

    fn train_job(uid: &str, status: Value) -> Object {
        let metadata = json!({"name": "t", "namespace": "n", "uid": uid});
        let object = json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "metadata": metadata, "status": status});
        Object::from_json(object).unwrap()
    }

    #[rstest]
    #[case::no_status("1", json!({}), Some(State::Pending))]
    #[case::complete("1", json!({"conditions": [{"type": "Complete", "status": "True"}]}), None)]
    #[case::an_earlier_one("0", json!({"conditions": [{"type": "Complete", "status": "True"}]}), Some(State::Pending))]
    #[case::failed("1", json!({"conditions": [{"type": "Failed", "status": "True"}]}), Some(State::Fail))]
    fn a_train_job_must_itself_complete(#[case] uid: &str, #[case] status: Value, #[case] expected: Option<State>) {
        let mut snapshot = Snapshot::default();
        snapshot.insert(train_job(uid, status));
        let own = Completion(&[train_job("1", json!({}))]).look(&snapshot);
        let findings = Rules::new(Scope::Everything { namespace: None }).judge(&snapshot, own).findings;
        assert_eq!(findings.first().map(|finding| finding.state), expected);
    }
}
