//! The rule for each kind of object.

pub mod argocd;
pub mod flux;
pub mod gpu;
pub mod node;
mod platform;
mod pod;
mod workload;

use super::Reason;
use super::view::View;
use crate::model::{Field, Finding, Object, Policy, State};
pub use platform::called_services;

/// What a rule says of one object.
pub enum Outcome {
    /// There is positive, current evidence that it is ready.
    Ready,
    /// It passes by this arm of the `tolerant` policy.
    Lenient(String),
    /// It reports no state, and passes by existing.
    Stateless,
    /// It is no evidence either way, like a pod that has been replaced.
    Irrelevant,
    /// It is not ready.
    Unready(Box<Finding>),
}

impl From<Finding> for Outcome {
    fn from(finding: Finding) -> Self {
        Self::Unready(Box::new(finding))
    }
}

impl From<Option<Finding>> for Outcome {
    fn from(finding: Option<Finding>) -> Self {
        finding.map_or(Self::Ready, Self::from)
    }
}

/// Judges one object.
pub fn judge<'a>(view: &View<'a>, object: &'a Object, policy: Policy) -> Outcome {
    match object.kind().parts() {
        ("", "Pod") => pod::judge(view, object),
        ("batch", "Job") => workload::job(object),
        ("apps", "ReplicaSet") if view.controller(object).is_some() => Outcome::Irrelevant,
        ("" | "events.k8s.io", "Event" | "Endpoints")
        | ("apps", "ControllerRevision")
        | ("coordination.k8s.io", "Lease")
        | ("discovery.k8s.io", "EndpointSlice") => Outcome::Irrelevant,
        _ if is_terminating(object) => terminating(object).into(),
        ("apps", "Deployment") => workload::deployment(object).into(),
        ("apps", "StatefulSet") => workload::stateful_set(object).into(),
        ("apps", "DaemonSet") => workload::daemon_set(object).into(),
        ("apps", "ReplicaSet") => workload::replica_set(object).into(),
        ("", "Node") => node::judge(view, object).into(),
        ("", "Namespace") => (object.at("status.phase").text() == "Terminating").then(|| terminating(object)).into(),
        ("", "PersistentVolumeClaim") => platform::claim(view, object).into(),
        ("", "Service") if object.at("spec.type").text() != "LoadBalancer" => Outcome::Ready,
        ("", "Service") | ("networking.k8s.io", "Ingress") => platform::load_balancer(object).into(),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => platform::definition(object).into(),
        ("apiregistration.k8s.io", "APIService") => platform::api_service(object).into(),
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => {
            platform::webhooks(view, object).into()
        }
        ("nvidia.com", "ClusterPolicy" | "NVIDIADriver") => gpu::operator_resource(view, object).into(),
        ("argoproj.io", "Application") => argocd::judge(view, object, policy),
        _ if flux::is_flux(object.kind()) => flux::judge(view, object).into(),
        ("cert-manager.io", "Certificate" | "Issuer" | "ClusterIssuer") => reported(object, &["Ready"]).into(),
        ("monitoring.coreos.com", "Prometheus" | "PrometheusAgent" | "Alertmanager" | "ThanosRuler")
            if !object.at("spec.paused").is_true() =>
        {
            reported(object, &["Reconciled", "Available"]).into()
        }
        _ if is_failed_run(object) => {
            let message = format!("it failed: {}", object.condition("Failed").key("message").text());
            Finding::new(object.id(), State::Fail, "Failed", message).into()
        }
        _ => generic(object),
    }
}

/// Whether it is an operator's workload that has ended in failure.
pub fn is_failed_run(object: &Object) -> bool {
    matches!(object.kind().parts(), ("trainer.kubeflow.org" | "jobset.x-k8s.io" | "kubeflow.org", _))
        && is_true(object.condition("Failed"))
}

/// For a kind whose operator always writes these conditions, so that their absence is no pass.
fn reported(object: &Object, conditions: &[&str]) -> Option<Finding> {
    conditions.iter().map(|name| object.condition(name)).find_map(|condition| {
        let seen = condition.key("observedGeneration").int();
        if !condition.exists() || seen.is_some_and(|seen| seen < generation(object)) {
            return Some(not_observed(object, seen));
        }
        (!is_true(condition)).then(|| Reason::NotReady.of(object.id(), said(condition)))
    })
}

/// The conventions that kstatus reads: `observedGeneration`, and the Stalled, Reconciling and Ready conditions.
fn generic(object: &Object) -> Outcome {
    let [stalled, reconciling, ready] = ["Stalled", "Reconciling", "Ready"].map(|name| object.condition(name));
    let is_stale = |holder: Field| holder.key("observedGeneration").int().is_some_and(|seen| seen < generation(object));
    let status = object.at("status");
    // A condition that names its generation speaks for itself: many controllers move the other only on success.
    let speaks =
        |condition: Field| !is_stale(if condition.key("observedGeneration").exists() { condition } else { status });
    if is_true(stalled) && speaks(stalled) {
        Finding::new(object.id(), State::Fail, reason_or(stalled, "Stalled"), said(stalled)).into()
    } else if ready.exists() && !is_true(ready) && speaks(ready) {
        Reason::NotReady.of(object.id(), said(ready)).into()
    } else if let Some(holder) = [status, ready, stalled].into_iter().find(|holder| is_stale(*holder)) {
        not_observed(object, holder.key("observedGeneration").int()).into()
    } else if is_true(reconciling) {
        Reason::Progressing.of(object.id(), said(reconciling)).into()
    } else if ready.exists() || status.key("observedGeneration").exists() {
        Outcome::Ready
    } else {
        Outcome::Stateless
    }
}

fn is_terminating(object: &Object) -> bool {
    object.at("metadata.deletionTimestamp").exists()
}

fn terminating(object: &Object) -> Finding {
    let finalizers: Vec<_> = object.at("metadata.finalizers").items().map(Field::text).collect();
    let mut message = String::from("is being deleted");
    if !finalizers.is_empty() {
        message += &format!(", and waits for the finalizers {}", finalizers.join(", "));
    }
    let conditions = object.at("status.conditions").items();
    for blocker in conditions.filter(|entry| entry.key("type").text().starts_with("Namespace") && is_true(*entry)) {
        message += &format!("; {}", said(blocker));
    }
    Reason::Terminating.of(object.id(), message)
}

fn generation(object: &Object) -> i64 {
    object.at("metadata.generation").int().unwrap_or(1)
}

/// The finding for an object whose controller has not yet reported on its current spec.
fn unobserved(object: &Object) -> Option<Finding> {
    let seen = object.at("status.observedGeneration").int();
    seen.is_none_or(|seen| seen < generation(object)).then(|| not_observed(object, seen))
}

fn not_observed(object: &Object, seen: Option<i64>) -> Finding {
    let wanted = format!("generation {}", generation(object));
    let observed = seen.filter(|seen| *seen > 0).map_or("none".into(), |seen| format!("generation {seen}"));
    Reason::NotObserved
        .of(object.id(), format!("its controller has not reported on {wanted} yet"))
        .values(wanted, observed)
}

/// Whether a condition holds.
pub fn is_true(condition: Field) -> bool {
    condition.key("status").text() == "True"
}

fn is_false(condition: Field) -> bool {
    condition.key("status").text() == "False"
}

fn reason_or<'a>(condition: Field<'a>, otherwise: &'a str) -> &'a str {
    condition.key("reason").str().filter(|reason| !reason.is_empty()).unwrap_or(otherwise)
}

/// A condition in words.
fn said(condition: Field) -> String {
    match ["reason", "message", "type", "status"].map(|key| condition.key(key).text().trim()) {
        ["", "", "", _] => "it has reported no state yet".into(),
        ["", "", name, status] => format!("{name} is {status}"),
        [reason, "", name, status] => format!("{name} is {status}: {reason}"),
        ["", message, ..] => message.into(),
        [reason, message, ..] => format!("{reason}: {message}"),
    }
}
