//! The status that common operators would write. Deployers wait for it, so without it their stacks could never finish.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::runtime::{Outcome, condition, truth};
use super::world::World;
use super::{Spec, cert_manager, trainer};
use crate::model::{Object, ObjectId, kinds};

type Status = fn(&World, &Object) -> Value;

/// Each CRD, the operator that must be running, and the status that it gives.
const BUILT_IN: &[(&str, &str, Status)] = &[
    ("issuers.cert-manager.io", cert_manager::NAME, cert_manager::issuer),
    ("clusterissuers.cert-manager.io", cert_manager::NAME, cert_manager::issuer),
    ("certificates.cert-manager.io", cert_manager::NAME, cert_manager::certificate),
    ("prometheuses.monitoring.coreos.com", "prometheus-operator", monitoring_server),
    ("prometheusagents.monitoring.coreos.com", "prometheus-operator", monitoring_server),
    ("alertmanagers.monitoring.coreos.com", "prometheus-operator", monitoring_server),
    ("thanosrulers.monitoring.coreos.com", "prometheus-operator", monitoring_server),
];

pub fn crds(spec: &Spec) -> impl Iterator<Item = &str> {
    BUILT_IN
        .iter()
        .map(|(crd, ..)| *crd)
        .chain(spec.simulate.statuses.iter().map(|given| given.resource.as_str()))
        .chain(trainer::CRDS)
}

pub fn names(spec: &Spec) -> impl Iterator<Item = &str> {
    BUILT_IN
        .iter()
        .map(|(_, name, _)| *name)
        .chain(spec.simulate.statuses.iter().map(|given| given.operator.as_str()))
        .chain([trainer::NAME])
}

pub async fn reconcile(world: &World) -> Outcome {
    let given = &world.spec.simulate.statuses;
    let mut outcome = Ok(());
    for (crd, operator, status) in BUILT_IN {
        if given.iter().all(|given| given.resource != *crd) {
            outcome = outcome.and(write(world, crd, operator, &|object| status(world, object)).await);
        }
    }
    for given in given {
        outcome = outcome.and(write(world, &given.resource, &given.operator, &|_| json!(given.status)).await);
    }
    outcome.and(cert_manager::inject(world).await).and(trainer::reconcile(world).await)
}

async fn write(world: &World, crd: &str, operator: &str, status: &(dyn Fn(&Object) -> Value + Sync)) -> Outcome {
    let Some(resource) = world.custom_resource(crd).filter(|_| world.operator_pod(operator).is_some()) else {
        return Ok(());
    };
    for object in world.cache.all(&resource.kind) {
        world.cache.refresh(world.client.patch_status(&resource, &object, status(&object)).await?);
    }
    Ok(())
}

/// Whether this ConfigMap or Secret would exist if the cluster's programs really ran.
pub fn would_have_made(world: &World, source: &ObjectId) -> bool {
    let ObjectId { kind, namespace, name } = source;
    // Every namespace gets its root certificate within moments.
    name == "kube-root-ca.crt"
        || world.spec.simulate.assume_present.contains(&format!("{namespace}/{name}"))
        || *kind == kinds::SECRET
            && (world.memory().named_by_jobs.contains(&(namespace.clone(), name.clone()))
                || cert_manager::issues(world, source))
}

/// A condition about the object's current generation.
pub fn observed(object: &Object, name: &str, holds: bool, reason: &str, message: &str) -> Value {
    let mut entry = condition(object.condition(name), name, truth(holds), reason, message, Timestamp::now());
    entry["observedGeneration"] = object.at("metadata.generation").to_json();
    entry
}

fn monitoring_server(_: &World, server: &Object) -> Value {
    let replicas = server.at("spec.replicas").int().unwrap_or(1) * server.at("spec.shards").int().unwrap_or(1);
    let conditions =
        ["Available", "Reconciled"].map(|name| observed(server, name, true, "", "Simulated: no pod was made"));
    json!({
        "conditions": conditions, "paused": false, "replicas": replicas,
        "updatedReplicas": replicas, "availableReplicas": replicas, "unavailableReplicas": 0,
    })
}
