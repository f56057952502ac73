//! The kinds that the rules read.

use std::collections::BTreeSet;

use super::kind::{self, flux, gpu};
use super::{Rules, Scope};
use crate::model::kinds::*;
use crate::model::{GroupKind, Snapshot};

const WORKLOADS: &[GroupKind] = &[DEPLOYMENT, REPLICA_SET, STATEFUL_SET, DAEMON_SET, JOB, POD];
const FLUX: &[GroupKind] = &[
    KUSTOMIZATION,
    HELM_RELEASE,
    OCI_REPOSITORY,
    GIT_REPOSITORY,
    HELM_REPOSITORY,
    HELM_CHART,
    BUCKET,
    EXTERNAL_ARTIFACT,
    ARTIFACT_GENERATOR,
];
const PLATFORM: &[GroupKind] =
    &[PVC, SERVICE, INGRESS, API_SERVICE, MUTATING_WEBHOOK, VALIDATING_WEBHOOK, CLUSTER_POLICY];

/// The other kinds that judging an object of this kind involves.
fn involved(kind: &GroupKind) -> &'static [GroupKind] {
    match kind.parts() {
        ("apps", "Deployment") => const { &[REPLICA_SET, POD] },
        ("apps", _) | ("batch", "Job") => const { &[POD] },
        ("", "PersistentVolumeClaim") => const { &[STORAGE_CLASS, POD] },
        (_, "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => const { &[SERVICE, ENDPOINT_SLICE] },
        ("argoproj.io", "Application" | "AppProject") => &[],
        _ if flux::is_flux(kind) => FLUX,
        // An operator may make workloads for a custom resource.
        (group, _) if group.contains('.') && !group.ends_with(".k8s.io") => WORKLOADS,
        _ => &[],
    }
}

pub fn needed(rules: &Rules, snapshot: &Snapshot) -> BTreeSet<GroupKind> {
    let judged: BTreeSet<&GroupKind> = match &rules.scope {
        Scope::Expected(list) => list.iter().map(|expected| &expected.id.kind).collect(),
        Scope::Argocd { .. } => const { &[APPLICATION] }.iter().collect(),
        Scope::Flux { .. } => FLUX.iter().collect(),
        Scope::Everything { namespace: Some(_) } => WORKLOADS.iter().chain(PLATFORM).collect(),
        Scope::Everything { .. } => WORKLOADS.iter().chain(PLATFORM).chain(const { &[CRD, NAMESPACE, NODE] }).collect(),
    };
    let mut kinds: BTreeSet<_> = judged.iter().flat_map(|kind| involved(kind).iter().chain([*kind])).cloned().collect();
    let promises_gpus = |kind: &GroupKind| kinds.contains(kind) && snapshot.of_kind(kind).any(gpu::promises_gpus);
    if rules.gate.gpus.is_some() || promises_gpus(&DAEMON_SET) || promises_gpus(&CLUSTER_POLICY) {
        kinds.extend([NODE, RESOURCE_SLICE, DAEMON_SET, POD]);
    }
    kinds.extend(rules.counts_nodes().then_some(NODE));
    kinds
}

pub fn explaining(rules: &Rules, snapshot: &Snapshot) -> BTreeSet<GroupKind> {
    let apps = snapshot.of_kind(&APPLICATION).filter(|app| {
        let is_unhealthy = matches!(app.at("status.health.status").text(), "Progressing" | "Degraded");
        let is_syncing = matches!(app.at("status.operationState.phase").text(), "Running" | "Failed");
        (is_unhealthy || is_syncing) && !kind::argocd::resources(app).is_empty()
    });
    let installers = snapshot.of_kind(&HELM_RELEASE).chain(snapshot.of_kind(&KUSTOMIZATION));
    let mut troubled = apps.chain(installers.filter(|object| !kind::is_true(object.condition("Ready"))));
    let mut kinds = BTreeSet::new();
    if troubled.next().is_some() {
        kinds.extend(WORKLOADS.iter().cloned());
        // Whatever else is watched may be taken for a cause, and must not be judged on half its evidence.
        let watched = PLATFORM.iter().filter(|kind| snapshot.of_kind(kind).next().is_some());
        kinds.extend(watched.flat_map(involved).cloned());
    }
    if snapshot
        .of_kind(&POD)
        .any(|pod| pod.condition("PodScheduled").key("message").text().contains("PersistentVolumeClaim"))
    {
        kinds.extend([PVC, STORAGE_CLASS]);
    }
    if kinds.is_empty() { kinds } else { &kinds - &needed(rules, snapshot) }
}
