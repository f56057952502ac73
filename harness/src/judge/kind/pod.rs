//! Pods. One that a controller has replaced, or is about to, says nothing of the install.

use itertools::Itertools;

use super::workload::{has_failed, is_scheduled_run};
use super::{Outcome, is_false, is_terminating, is_true, reason_or, said, terminating, unobserved};
use crate::judge::Reason;
use crate::judge::complaint::{self, Meaning};
use crate::judge::view::{View, controller_reference};
use crate::model::{Field, Finding, Object, State};

pub fn judge(view: &View, pod: &Object) -> Outcome {
    let (phase, ready) = (pod.at("status.phase").text(), pod.condition("Ready"));
    let is_controlled = || controller_reference(pod).exists();
    if is_terminating(pod) {
        return if is_controlled() { Outcome::Irrelevant } else { terminating(pod).into() };
    }
    if phase == "Succeeded" || (phase == "Running" && is_true(ready)) {
        return Outcome::Ready;
    }
    let controller = view.controller(pod);
    if controller.is_some_and(|controller| is_superseded(view, pod, controller)) {
        return Outcome::Irrelevant;
    }
    if phase == "Failed" {
        let is_final = !is_controlled() || controller.is_some_and(has_failed);
        return if is_final { failed(pod).into() } else { Outcome::Irrelevant };
    }
    let troubles = containers(pod).filter_map(|container| trouble(pod, container));
    let worst = troubles.rev().max_by_key(|finding| finding.state);
    worst.or_else(|| unscheduled(pod)).unwrap_or_else(|| starting(pod)).into()
}

/// Whether the pod comes from a template that its controller has moved on from, or from a Job that does not count.
fn is_superseded(view: &View, pod: &Object, controller: &Object) -> bool {
    let differ = |a: Option<&str>, b: Option<&str>| a.zip(b).is_some_and(|(a, b)| a != b);
    match controller.kind().parts() {
        ("batch", "Job") => is_scheduled_run(controller) || is_true(controller.condition("Complete")),
        ("apps", "ReplicaSet") => {
            let revision = "deployment.kubernetes.io/revision";
            controller.at("spec.replicas").int() == Some(0)
                || view.controller(controller).is_some_and(|deployment| {
                    unobserved(deployment).is_some()
                        || differ(controller.annotation(revision), deployment.annotation(revision))
                })
        }
        ("apps", "DaemonSet") => differ(
            pod.label("pod-template-generation"),
            controller.annotation("deprecated.daemonset.template.generation"),
        ),
        ("apps", "StatefulSet") => {
            unobserved(controller).is_some()
                || differ(pod.label("controller-revision-hash"), controller.at("status.updateRevision").str())
        }
        _ => false,
    }
}

fn containers(pod: &Object) -> impl DoubleEndedIterator<Item = Field<'_>> {
    pod.at("status.initContainerStatuses").items().chain(pod.at("status.containerStatuses").items())
}

/// How a container's run ended, if badly.
fn bad_exit(ended: Field) -> Option<String> {
    let code = ended.key("exitCode").int().filter(|code| *code != 0)?;
    let words = ended.key("message").str().map(|words| format!(": {}", words.trim())).unwrap_or_default();
    Some(format!("exited with code {code} ({}){words}", reason_or(ended, "Error")))
}

fn failed(pod: &Object) -> Finding {
    let exit = containers(pod).find_map(|container| {
        Some(format!("container {} {}", container.key("name").text(), bad_exit(container.at("state.terminated"))?))
    });
    let message = pod.at("status.message").str().map(str::to_owned).or(exit).unwrap_or("has failed".into());
    let finding = Finding::new(pod.id(), State::Fail, reason_or(pod.at("status"), "PodFailed"), message);
    // The kubelet sets a reason only when it, and not the container, ended the pod.
    let by_node = !matches!(pod.at("status.reason").text(), "" | "DeadlineExceeded");
    if by_node { finding.blame_environment() } else { finding }
}

fn trouble(pod: &Object, container: Field) -> Option<Finding> {
    let (id, waiting) = (pod.id(), container.at("state.waiting"));
    let (name, reason) = (container.key("name").text(), waiting.key("reason").text());
    let message = || format!("container {name}: {}", said(waiting));
    let crash = |exit: Option<String>| {
        let restarts = container.key("restartCount").int().unwrap_or(0);
        let exit = exit.unwrap_or("keeps exiting".into());
        Reason::CrashLoopBackOff.of(id, format!("container {name} {exit}; CrashLoopBackOff after {restarts} restarts"))
    };
    Some(match reason {
        "InvalidImageName" | "ErrImageNeverPull" => Finding::new(id, State::Fail, reason, message()),
        "CreateContainerConfigError" if waiting.key("message").text().contains("runAsNonRoot") => {
            Finding::new(id, State::Fail, reason, message())
        }
        "ErrImagePull"
        | "ImagePullBackOff"
        | "RegistryUnavailable"
        | "ImageInspectError"
        | "SignatureValidationFailed" => match complaint::meaning(waiting.key("message").text()) {
            Some(Meaning::Passing(cause @ (Reason::Unauthorized | Reason::TagNotFound))) => cause.of(id, message()),
            Some(Meaning::Passing(Reason::Unreachable)) => {
                Reason::ImagePullBackOff.of(id, message()).blame_environment()
            }
            _ => Reason::ImagePullBackOff.of(id, message()),
        },
        "CreateContainerConfigError" | "CreateContainerError" | "PreCreateHookError" => {
            Reason::CreateContainerConfigError.of(id, message())
        }
        "RunContainerError" | "PostStartHookError" => Reason::CrashLoopBackOff.of(id, message()),
        "CrashLoopBackOff" => crash(bad_exit(container.at("lastState.terminated"))),
        _ if pod.at("spec.restartPolicy").text() == "Never" => return None,
        _ => crash(Some(bad_exit(container.at("state.terminated"))?)),
    })
}

fn unscheduled(pod: &Object) -> Option<Finding> {
    let scheduled = pod.condition("PodScheduled");
    let is_gated = scheduled.key("reason").text() == "SchedulingGated";
    let reason = if is_gated { Reason::Suspended } else { Reason::Unschedulable };
    is_false(scheduled).then(|| {
        let (said, labels) = (said(scheduled), node_labels(pod));
        // The scheduler does not say which labels it missed.
        let is_selective = said.contains("node affinity/selector") && !labels.is_empty();
        reason.of(pod.id(), if is_selective { format!("{said} It selects nodes by {labels}.") } else { said })
    })
}

fn node_labels(pod: &Object) -> String {
    let required =
        pod.at("spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    let expressions = required.items().flat_map(|term| term.key("matchExpressions").items());
    let selector = pod.at("spec.nodeSelector").entries().map(|(key, value)| format!("{key}={}", value.text()));
    selector.chain(expressions.map(|expression| expression.key("key").text().to_owned())).unique().join(", ")
}

fn starting(pod: &Object) -> Finding {
    let container = containers(pod).find(|container| !container.key("ready").is_true());
    let message = container.map(|container| {
        let state = reason_or(container.at("state.waiting"), "not ready yet");
        let why = container.at("state.waiting.message").str().filter(|why| !why.is_empty());
        format!(
            "container {} is {state}{}",
            container.key("name").text(),
            why.map_or(String::new(), |why| format!(": {why}"))
        )
    });
    Reason::Progressing.of(pod.id(), message.unwrap_or_else(|| said(pod.condition("Ready"))))
}
