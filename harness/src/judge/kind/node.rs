//! Whether a node is fit for work. Its GPUs are counted in `gpu`.

use super::{is_true, said};
use crate::judge::Reason;
use crate::judge::selector::taint_text;
use crate::judge::view::View;
use crate::model::{Field, Finding, Object, State};

const TROUBLES: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
/// Parts of the keys of taints that their owners lift by themselves.
const PASSING_TAINTS: [&str; 6] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "/agent-not-ready",
];
/// The labels in which the GPU operator tracks work on a node, with the values for done and for failed.
const OPERATIONS: [(&str, &str, &str); 2] = [
    ("nvidia.com/gpu-driver-upgrade-state", "upgrade-done", "upgrade-failed"),
    ("nvidia.com/mig.config.state", "success", "failed"),
];

pub fn judge(view: &View, node: &Object) -> Option<Finding> {
    let (id, ready) = (node.id(), node.condition("Ready"));
    if !is_true(ready) {
        return Some(Reason::NodeNotReady.of(id, format!("is not Ready: {}", said(ready))));
    }
    let operation = OPERATIONS.iter().find_map(|&(label, done, failed)| {
        let state = node.label(label).filter(|state| ![done, ""].contains(state))?;
        let message = format!("the GPU operator reports {label}={state}");
        let finding = match state == failed {
            true => Finding::new(id, State::Fail, "GpuOperationFailed", message),
            false => Reason::Progressing.of(id, message),
        };
        Some(finding.values(done, state))
    });
    if node.at("spec.unschedulable").is_true() && operation.as_ref().is_none_or(|found| found.state != State::Fail) {
        let why = operation.map(|operation| format!(": {}", operation.message)).unwrap_or_default();
        return Some(Reason::Cordoned.of(id, format!("is cordoned{why}")));
    }
    let trouble = TROUBLES.iter().map(|name| node.condition(name)).find(|condition| is_true(*condition));
    operation.or_else(|| trouble.map(|condition| Reason::NodeNotReady.of(id, said(condition)))).or_else(|| {
        let taint = node.at("spec.taints").items().find(|taint| is_startup_taint(view, *taint))?;
        Some(Reason::StartupTaint.of(id, format!("still has the start-up taint {}", taint_text(taint))))
    })
}

fn is_startup_taint(view: &View, taint: Field) -> bool {
    let (key, value) = (taint.key("key").text(), taint.key("value").text());
    let mut named = view.rules.gate.startup_taints.iter();
    PASSING_TAINTS.iter().any(|part| key.contains(part))
        || named.any(|named| named == key || named.split_once('=') == Some((key, value)))
}
