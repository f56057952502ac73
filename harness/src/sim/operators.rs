//! The status that common operators would write. Deployers wait for it, so without it their stacks could never finish.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Spec;
use super::runtime::{Outcome, condition, truth};
use super::world::World;
use crate::model::{GroupKind, Object, ObjectId, kinds};

const CERT_MANAGER: &str = "cert-manager.io";
const CERTIFICATE: GroupKind = GroupKind::known(CERT_MANAGER, "Certificate");

type Status = fn(&World, &Object) -> Value;

/// Each CRD, the operator that must be running, and the status that it gives.
const BUILT_IN: &[(&str, &str, Status)] = &[
    ("issuers.cert-manager.io", "cert-manager", issuer),
    ("clusterissuers.cert-manager.io", "cert-manager", issuer),
    ("certificates.cert-manager.io", "cert-manager", certificate),
    ("prometheuses.monitoring.coreos.com", "prometheus-operator", monitoring_server),
    ("prometheusagents.monitoring.coreos.com", "prometheus-operator", monitoring_server),
    ("alertmanagers.monitoring.coreos.com", "prometheus-operator", monitoring_server),
    ("thanosrulers.monitoring.coreos.com", "prometheus-operator", monitoring_server),
];

pub fn crds(spec: &Spec) -> impl Iterator<Item = &str> {
    BUILT_IN.iter().map(|(crd, ..)| *crd).chain(spec.simulate.statuses.iter().map(|given| given.resource.as_str()))
}

pub fn names(spec: &Spec) -> impl Iterator<Item = &str> {
    BUILT_IN.iter().map(|(_, name, _)| *name).chain(spec.simulate.statuses.iter().map(|given| given.operator.as_str()))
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
    outcome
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
    let issues_it = |certificate: &Object| {
        certificate.namespace() == namespace
            && certificate.at("spec.secretName").text() == name
            && is_ready(certificate)
    };
    // Every namespace gets its root certificate within moments.
    name == "kube-root-ca.crt"
        || world.spec.simulate.assume_present.contains(&format!("{namespace}/{name}"))
        || *kind == kinds::SECRET
            && (world.memory().named_by_jobs.contains(&(namespace.clone(), name.clone()))
                || world.cache.all(&CERTIFICATE).iter().any(issues_it))
}

fn is_ready(object: &Object) -> bool {
    object.condition("Ready").key("status").text() == "True"
}

fn observed(object: &Object, name: &str, holds: bool, reason: &str, message: &str) -> Value {
    let mut entry = condition(object.condition(name), name, truth(holds), reason, message, Timestamp::now());
    entry["observedGeneration"] = object.at("metadata.generation").to_json();
    entry
}

fn issuer(world: &World, issuer: &Object) -> Value {
    // Where a ClusterIssuer's key is kept depends on a flag of cert-manager's, so only an Issuer's is looked for.
    let key = issuer.at("spec.ca.secretName").str().filter(|_| !issuer.namespace().is_empty());
    let key = key.map(|name| kinds::SECRET.id(issuer.namespace(), name));
    let ready = match key.filter(|key| world.cache.get(key).is_none() && !would_have_made(world, key)) {
        Some(key) => observed(issuer, "Ready", false, "ErrGetKeyPair", &format!("secret {:?} not found", key.name)),
        None => observed(issuer, "Ready", true, "IsReady", "Simulated: the issuer was not contacted"),
    };
    json!({"conditions": [ready]})
}

fn certificate(world: &World, certificate: &Object) -> Value {
    let reference = certificate.at("spec.issuerRef");
    let kind = reference.key("kind").str().filter(|kind| !kind.is_empty()).unwrap_or("Issuer");
    let namespace = if kind == "Issuer" { certificate.namespace() } else { "" };
    let issuer = GroupKind::new(CERT_MANAGER, kind).id(namespace, reference.key("name").text());
    let is_external = !matches!(reference.key("group").text(), "" | CERT_MANAGER);
    if is_external || world.cache.get(&issuer).as_ref().is_some_and(is_ready) {
        return json!({"conditions": [observed(certificate, "Ready", true, "Ready", "Simulated: no certificate was issued")]});
    }
    let message = format!("Issuing certificate as Secret does not exist; {issuer} is missing or not ready");
    let waiting = |name, holds| observed(certificate, name, holds, "DoesNotExist", &message);
    json!({"conditions": [waiting("Issuing", true), waiting("Ready", false)]})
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
