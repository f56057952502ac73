//! Deployments, StatefulSets, DaemonSets, ReplicaSets and Jobs.

use super::{Outcome, is_false, is_terminating, is_true, reason_or, said, terminating, unobserved};
use crate::judge::complaint::{self, Meaning};
use crate::judge::view::controller_reference;
use crate::judge::{Reason, is_remains};
use crate::model::{Finding, Object, State};

/// A count in the status. Controllers leave out zeros.
fn count(object: &Object, key: &str) -> i64 {
    object.at("status").key(key).int().unwrap_or(0)
}

fn replicas(object: &Object) -> i64 {
    object.at("spec.replicas").int().unwrap_or(1)
}

fn too_few(object: &Object, key: &str, wanted: i64, state: &str) -> Option<Finding> {
    let have = count(object, key);
    (have < wanted).then(|| {
        Reason::Progressing.of(object.id(), format!("{have} of {wanted} pods are {state}")).values(wanted, have)
    })
}

fn too_many(object: &Object, wanted: i64) -> Option<Finding> {
    let have = count(object, "replicas");
    (have > wanted).then(|| {
        let message = format!("{} of its {have} pods have yet to go", have.saturating_sub(wanted));
        Reason::Progressing.of(object.id(), message).values(wanted, have)
    })
}

fn cannot_create(object: &Object) -> Option<Finding> {
    let failure = object.condition("ReplicaFailure");
    is_true(failure).then(|| complaint::finding(object.id(), &said(failure), Meaning::Passing(Reason::FailedCreate)))
}

/// The other controllers report a refusal only in an Event, so the lasting absence of any pod has to show it.
fn no_pods(object: &Object) -> Finding {
    Reason::FailedCreate.of(object.id(), "has no pods yet; if its controller is refused them, its events say why")
}

fn lacks_pods(set: &Object, key: &str, wanted: i64) -> Option<Finding> {
    (wanted > 0 && set.at("status").key(key).int() == Some(0)).then(|| no_pods(set).values(wanted, 0))
}

pub fn deployment(deployment: &Object) -> Option<Finding> {
    if let Some(finding) = unobserved(deployment) {
        return Some(finding);
    }
    let (id, wanted) = (deployment.id(), replicas(deployment));
    let outdated = too_few(deployment, "updatedReplicas", wanted, "up to date");
    let progress = deployment.condition("Progressing");
    let fail = |lag, reason: &str, message| Some(Finding { state: State::Fail, reason: reason.into(), message, ..lag });
    if deployment.at("spec.paused").is_true()
        && (count(deployment, "replicas") > count(deployment, "updatedReplicas") || count(deployment, "replicas") == 0)
        && let Some(lag) = outdated
    {
        let message = format!("is paused while {}; resume it with `kubectl rollout resume`", lag.message);
        return fail(lag, "Paused", message);
    }
    let available = deployment.condition("Available");
    let lag = outdated
        .or_else(|| too_few(deployment, "availableReplicas", wanted, "available"))
        .or_else(|| too_many(deployment, wanted))
        .or_else(|| is_false(available).then(|| Reason::Progressing.of(id, said(available))))?;
    let refused = cannot_create(deployment);
    if progress.key("reason").text() == "ProgressDeadlineExceeded" {
        let message = format!("the rollout passed its deadline: {}", refused.as_ref().unwrap_or(&lag).message);
        return fail(lag, "ProgressDeadlineExceeded", message);
    }
    refused.or(Some(lag))
}

pub fn replica_set(set: &Object) -> Option<Finding> {
    unobserved(set).or_else(|| {
        let lag = too_few(set, "availableReplicas", replicas(set), "available")?;
        cannot_create(set).or(Some(lag))
    })
}

fn updates_on_delete(object: &Object) -> bool {
    object.at("spec.updateStrategy.type").text() == "OnDelete"
}

pub fn stateful_set(set: &Object) -> Option<Finding> {
    let wanted = replicas(set);
    // Pods below the partition, and all under OnDelete, are meant to stay as they are.
    let partition = set.at("spec.updateStrategy.rollingUpdate.partition").int().unwrap_or(0);
    let to_update = if updates_on_delete(set) { 0 } else { wanted.saturating_sub(partition) };
    let to_settle = if set.at("spec.minReadySeconds").int().unwrap_or(0) > 0 { wanted } else { 0 };
    unobserved(set)
        .or_else(|| lacks_pods(set, "replicas", wanted))
        .or_else(|| too_few(set, "readyReplicas", wanted, "ready"))
        .or_else(|| too_few(set, "updatedReplicas", to_update, "up to date"))
        .or_else(|| too_few(set, "availableReplicas", to_settle, "available"))
        .or_else(|| too_many(set, wanted))
}

pub fn daemon_set(set: &Object) -> Option<Finding> {
    let wanted = count(set, "desiredNumberScheduled");
    // The GPU operator itself deletes the old pods of its OnDelete driver, node by node.
    let is_operand = controller_reference(set).key("apiVersion").text().starts_with("nvidia.com/");
    let to_update = if updates_on_delete(set) && !is_operand { 0 } else { wanted };
    unobserved(set)
        .or_else(|| lacks_pods(set, "currentNumberScheduled", wanted))
        .or_else(|| too_few(set, "numberReady", wanted, "ready"))
        .or_else(|| too_few(set, "updatedNumberScheduled", to_update, "up to date"))
        .or_else(|| too_few(set, "numberAvailable", wanted, "available"))
}

/// A CronJob's runs come and go, and none of them is part of an install.
pub fn is_scheduled_run(job: &Object) -> bool {
    controller_reference(job).key("kind").text() == "CronJob"
}

pub fn has_failed(job: &Object) -> bool {
    is_true(job.condition("Failed")) || is_true(job.condition("FailureTarget"))
}

fn has_started_without_pods(job: &Object) -> bool {
    job.at("status.startTime").exists()
        && job.at("spec.parallelism").int() != Some(0)
        && ["active", "terminating", "succeeded", "failed"].iter().all(|key| count(job, key) == 0)
}

pub fn job(job: &Object) -> Outcome {
    let id = job.id();
    let complete = is_true(job.condition("Complete"));
    let expires = job.at("spec.ttlSecondsAfterFinished").exists();
    if is_scheduled_run(job) {
        Outcome::Irrelevant
    } else if is_terminating(job) && !(complete && expires) {
        terminating(job).into()
    } else if complete {
        Outcome::Ready
    } else if has_failed(job) {
        let failure = Some(job.condition("Failed")).filter(|failed| is_true(*failed));
        let failure = failure.unwrap_or(job.condition("FailureTarget"));
        Finding::new(id, State::Fail, reason_or(failure, "JobFailed"), said(failure)).into()
    } else if is_remains(job) {
        Finding::new(id, State::Error, "OutcomeUnknown", "was deleted before it was seen to finish").into()
    } else if job.at("spec.suspend").is_true() {
        Reason::Suspended.of(id, "is suspended, until a queue or a person releases it").into()
    } else if has_started_without_pods(job) {
        no_pods(job).into()
    } else {
        let (wanted, done) = (job.at("spec.completions").int().unwrap_or(1), count(job, "succeeded"));
        let (active, failed) = (count(job, "active"), count(job, "failed"));
        let message = format!("has not finished: {done} of {wanted} pods succeeded, {active} active, {failed} failed");
        Reason::Progressing.of(id, message).values(wanted, done).into()
    }
}
