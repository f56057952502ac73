//! Claims, load balancers, and the objects that extend the API server.

use super::{is_false, is_true, reason_or, said};
use crate::judge::Reason;
use crate::judge::view::View;
use crate::model::{Field, Finding, GroupKind, Object, State, kinds};

const ENDPOINTS: GroupKind = GroupKind::known("", "Endpoints");

pub fn claim<'a>(view: &View<'a>, claim: &'a Object) -> Option<Finding> {
    match claim.at("status.phase").text() {
        "Bound" => return None,
        "Lost" => return Some(Finding::new(claim.id(), State::Fail, "Lost", "its volume is gone").blame_environment()),
        _ => {}
    }
    let name = claim.at("spec.storageClassName").str();
    let class = view.snapshot.of_kind(&kinds::STORAGE_CLASS).find(|class| match name {
        Some(name) => class.name() == name,
        None => class.annotation("storageclass.kubernetes.io/is-default-class") == Some("true"),
    });
    let binds_late = class.is_some_and(|class| class.at("volumeBindingMode").text() == "WaitForFirstConsumer");
    let is_live = |pod: &&Object| !matches!(pod.at("status.phase").text(), "Succeeded" | "Failed");
    let is_wanted = claim.annotation("volume.kubernetes.io/selected-node").is_some()
        || claim.at("spec.volumeName").exists()
        || view.consumers(claim).iter().any(is_live);
    let why = match (class, name) {
        _ if binds_late && !is_wanted => return None,
        (Some(class), _) => format!("{} has not provided one", class.at("provisioner").text()),
        (None, Some("")) => "no PersistentVolume matches it".into(),
        (None, Some(name)) => format!("StorageClass/{name} was not found"),
        (None, None) => "it names no StorageClass, and none is the default".into(),
    };
    Some(Reason::Unbound.of(claim.id(), format!("has no volume: {why}")).values("Bound", "Pending"))
}

/// An Ingress, or a Service of type LoadBalancer.
pub fn load_balancer(object: &Object) -> Option<Finding> {
    let has_address = object.at("status.loadBalancer.ingress").items().next().is_some();
    (!has_address).then(|| Reason::NoAddress.of(object.id(), "no load balancer has given it an address yet"))
}

pub fn definition(crd: &Object) -> Option<Finding> {
    let (names, established) = (crd.condition("NamesAccepted"), crd.condition("Established"));
    if is_false(names) {
        return Some(Finding::new(crd.id(), State::Fail, reason_or(names, "NamesNotAccepted"), said(names)));
    }
    (!is_true(established)).then(|| Reason::NotReady.of(crd.id(), format!("is not Established: {}", said(established))))
}

pub fn api_service(service: &Object) -> Option<Finding> {
    let available = service.condition("Available");
    (!is_true(available)).then(|| Reason::NotReady.of(service.id(), format!("is not Available: {}", said(available))))
}

/// The webhooks that refuse every matching write while their Service is down.
fn closed_webhooks(configuration: &Object) -> impl Iterator<Item = Field<'_>> {
    let webhooks = configuration.at("webhooks").items();
    webhooks.filter(|webhook| {
        webhook.key("failurePolicy").text() != "Ignore" && webhook.at("clientConfig.service").exists()
    })
}

fn namespace_and_name(service: Field<'_>) -> (&str, &str) {
    (service.key("namespace").text(), service.key("name").text())
}

/// The Services, by namespace and name, that the API server calls on behalf of an APIService or of webhooks.
pub fn called_services(object: &Object) -> impl Iterator<Item = (&str, &str)> {
    let aggregated = (*object.kind() == kinds::API_SERVICE).then(|| object.at("spec.service"));
    let hooked = closed_webhooks(object).map(|webhook| webhook.at("clientConfig.service"));
    hooked.chain(aggregated).filter(|service| service.exists()).map(namespace_and_name)
}

pub fn webhooks<'a>(view: &View<'a>, configuration: &'a Object) -> Option<Finding> {
    let mut annotations = configuration.at("metadata.annotations").entries();
    let expects_injection = annotations.any(|(key, _)| key.contains("/inject-ca"));
    closed_webhooks(configuration).find_map(|webhook| {
        let (namespace, name) = namespace_and_name(webhook.at("clientConfig.service"));
        let service = view.get(&kinds::SERVICE, namespace, name);
        let is_external = service.is_some_and(|service| service.at("spec.type").text() == "ExternalName");
        let (reason, why) = if !is_external && !has_ready_endpoint(view, namespace, name) {
            let state = if service.is_some() { "has no ready endpoint" } else { "does not exist" };
            (Reason::NoEndpoints, format!("Service/{name} in {namespace} {state}"))
        } else if expects_injection && webhook.at("clientConfig.caBundle").text().is_empty() {
            (Reason::NotReady, "its caBundle has not been injected".into())
        } else {
            return None;
        };
        Some(reason.of(configuration.id(), format!("webhook {} fails closed, and {why}", webhook.key("name").text())))
    })
}

fn has_ready_endpoint<'a>(view: &View<'a>, namespace: &'a str, service: &'a str) -> bool {
    let mut endpoints = view.endpoint_slices(namespace, service).iter().flat_map(|slice| slice.at("endpoints").items());
    // The API defines an absent `ready` as true.
    endpoints.any(|endpoint| endpoint.at("conditions.ready").bool() != Some(false))
        || view.get(&ENDPOINTS, namespace, service).is_some_and(|endpoints| {
            endpoints.at("subsets").items().any(|subset| subset.key("addresses").items().next().is_some())
        })
}
