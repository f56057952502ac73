//! cert-manager's conditions, and its injection of a CA into webhook configurations. No key or certificate is made.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::operators::{observed, would_have_made};
use super::resources::WEBHOOKS;
use super::runtime::Outcome;
use super::world::World;
use crate::model::{GroupKind, Object, ObjectId, kinds};

pub const NAME: &str = "cert-manager";
const CERT_MANAGER: &str = "cert-manager.io";
const CERTIFICATE: GroupKind = GroupKind::known(CERT_MANAGER, "Certificate");
/// The same in every lane, so that it is no difference between them. Admission webhooks are never called.
const INJECTED: &str = "simulated CA\n";

/// Whether a ready Certificate names this Secret.
pub fn issues(world: &World, secret: &ObjectId) -> bool {
    world.cache.all(&CERTIFICATE).iter().filter(|certificate| is_ready(certificate)).any(|certificate| {
        certificate.namespace() == secret.namespace && certificate.at("spec.secretName").text() == secret.name
    })
}

fn is_ready(object: &Object) -> bool {
    object.condition("Ready").key("status").text() == "True"
}

pub fn issuer(world: &World, issuer: &Object) -> Value {
    // Where a ClusterIssuer's key is kept depends on a flag of cert-manager's, so only an Issuer's is looked for.
    let key = issuer.at("spec.ca.secretName").str().filter(|_| !issuer.namespace().is_empty());
    let key = key.map(|name| kinds::SECRET.id(issuer.namespace(), name));
    let ready = match key.filter(|key| world.cache.get(key).is_none() && !would_have_made(world, key)) {
        Some(key) => observed(issuer, "Ready", false, "ErrGetKeyPair", &format!("secret {:?} not found", key.name)),
        None => observed(issuer, "Ready", true, "IsReady", "Simulated: the issuer was not contacted"),
    };
    json!({"conditions": [ready]})
}

pub fn certificate(world: &World, certificate: &Object) -> Value {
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

pub async fn inject(world: &World) -> Outcome {
    for resource in WEBHOOKS.iter().filter(|_| world.operator_pod(NAME).is_some()) {
        for configuration in world.cache.all(&resource.kind).iter().filter(|configuration| has_ca(world, configuration))
        {
            let mut webhooks = configuration.at("webhooks").to_json();
            for client in webhooks.as_array_mut().into_iter().flatten().map(|webhook| &mut webhook["clientConfig"]) {
                if client["caBundle"].is_null() {
                    client["caBundle"] = json!(BASE64_STANDARD.encode(INJECTED));
                }
            }
            world.cache.refresh(world.client.patch(resource, configuration, json!({"webhooks": webhooks})).await?);
        }
    }
    Ok(())
}

/// Whether the configuration asks for a CA that the injector would find.
fn has_ca(world: &World, configuration: &Object) -> bool {
    let asked = |key: &str| configuration.annotation(&format!("{CERT_MANAGER}/{key}"));
    let certificate = asked("inject-ca-from").and_then(|name| name.split_once('/'));
    certificate.and_then(|(namespace, name)| world.cache.get(&CERTIFICATE.id(namespace, name))).as_ref().is_some_and(is_ready)
        // Such a Secret is usually one that the webhook itself makes when it starts.
        || asked("inject-ca-from-secret").or(asked("inject-apiserver-ca")).is_some()
}
