//! What an unready object may be waiting on.

use super::kind::{self, argocd, flux};
use super::view::{View, claims};
use super::{Reason, complaint};
use crate::model::{Finding, Object, ObjectId, State, kinds};

/// The objects whose own trouble would explain this finding.
pub fn suspects<'a>(view: &View<'a>, object: &'a Object, finding: &Finding) -> Vec<&'a Object> {
    let present = |ids: Vec<ObjectId>| ids.iter().filter_map(|id| view.snapshot.get(id)).collect::<Vec<_>>();
    let reason = Reason::named(&finding.reason).filter(|_| finding.state == State::Pending);
    let has_own_cause = match reason {
        Some(Reason::Unschedulable) => false,
        // What a stale status points at may be about to change.
        Some(Reason::NotObserved | Reason::OldRevision | Reason::Terminating) => !flux::is_flux(object.kind()),
        Some(reason) => reason.grace().is_some(),
        None => complaint::is_self_explained(&finding.reason) || ["Suspended", "Paused"].contains(&&*finding.reason),
    };
    match object.kind().parts() {
        _ if has_own_cause => Vec::new(),
        ("argoproj.io", "Application") => present(argocd::resources(object)),
        _ if flux::is_flux(object.kind()) => {
            let mut suspects = present(flux::source(object).into_iter().chain(awaited(object)).collect());
            if !matches!(reason, Some(Reason::NotObserved | Reason::OldRevision | Reason::Waiting | Reason::Retrying)) {
                suspects.extend(present(flux::inventory(object).collect()));
                suspects.extend(if *object.kind() == kinds::HELM_RELEASE { view.released_by(object) } else { &[] });
            }
            suspects
        }
        ("", "Pod") => of_pod(view, object, finding),
        ("", "Node") if reason == Some(Reason::GpusNotOffered) => {
            let is_gpu_software =
                |set: &Object| kind::gpu::is_device_plugin(set) || set.name().starts_with("nvidia-driver");
            view.on_node(object)
                .iter()
                .copied()
                .filter(|pod| view.controller(pod).is_some_and(is_gpu_software))
                .collect()
        }
        ("", "Node" | "Service") => Vec::new(),
        ("nvidia.com", "ClusterPolicy") if finding.message.starts_with("reads ready") => {
            view.snapshot.of_kind(&kinds::NODE).collect()
        }
        ("apps", "Deployment") => view.owned(object).iter().flat_map(|set| view.owned(set)).copied().collect(),
        _ => {
            let slices =
                kind::called_services(object).flat_map(|(namespace, name)| view.endpoint_slices(namespace, name));
            let backends = slices.flat_map(|slice| {
                let names = slice.at("endpoints").items().map(|endpoint| endpoint.at("targetRef.name").text());
                names.filter_map(|name| view.get(&kinds::POD, slice.namespace(), name))
            });
            view.owned(object).iter().copied().chain(backends).collect()
        }
    }
}

/// The dependencies that a Flux object says it is queued behind.
pub fn awaited(object: &Object) -> impl Iterator<Item = ObjectId> {
    let is_queued = object.condition("Ready").key("reason").text() == "DependencyNotReady";
    flux::dependencies(object).filter(move |_| is_queued)
}

fn of_pod<'a>(view: &View<'a>, pod: &'a Object, finding: &Finding) -> Vec<&'a Object> {
    if let Some(node) = pod.at("spec.nodeName").str() {
        let node = view.get(&kinds::NODE, "", node);
        return node.filter(|node| !kind::is_true(node.condition("Ready"))).into_iter().collect();
    }
    let needs_volume = finding.message.contains("PersistentVolumeClaim");
    claims(pod).filter(|_| needs_volume).filter_map(|name| view.get(&kinds::PVC, pod.namespace(), name)).collect()
}
