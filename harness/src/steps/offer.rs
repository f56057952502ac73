//! How a pod gets all the GPUs of one node: from the device plugin, or through a DRA claim.

use serde_json::{Value, json};

use crate::config::gate::Gpus;
use crate::judge::devices::{self, DRA_DRIVER, GPU, SHARED_GPU};
use crate::model::Object;

const CLAIM: &str = "gpus";

/// What a node offers to a step.
#[derive(Debug, PartialEq)]
pub struct Offer {
    source: Source,
    /// How many devices to ask for.
    devices: usize,
    /// How many GPUs those are. Of MIG devices it is known only that there is one.
    pub gpus: usize,
}

#[derive(Debug, PartialEq)]
enum Source {
    Plugin { resource: &'static str },
    Dra { api_version: String },
}

impl Offer {
    /// The device plugin is preferred, unless the census counts DRA devices. `slices` are the whole cluster's.
    pub fn of(node: &Object, slices: &[Object], census: Option<&Gpus>) -> Option<Self> {
        let (plugin, dra) = (Self::of_plugin(node), Self::of_dra(node, slices));
        if census.is_some_and(|census| census.dra_driver.is_some()) { dra.or(plugin) } else { plugin.or(dra) }
    }

    fn of_plugin(node: &Object) -> Option<Self> {
        [GPU, SHARED_GPU].into_iter().find_map(|resource| {
            let offered = devices::quantity(node.at("status.allocatable").key(resource));
            let gpus = if devices::renames_mig_devices(node) { 1 } else { (offered / devices::replicas(node)).max(1) };
            let source = Source::Plugin { resource };
            (offered > 0).then_some(Self { source, devices: offered as usize, gpus: gpus as usize })
        })
    }

    fn of_dra(node: &Object, slices: &[Object]) -> Option<Self> {
        let own = slices.iter().filter(|slice| slice.at("spec.nodeName").text() == node.name());
        let gpus = devices::published(own, DRA_DRIVER).filter(|device| devices::device_type(*device) == "gpu").count();
        let source = Source::Dra { api_version: slices.first()?.at("apiVersion").text().into() };
        (gpus > 0).then_some(Self { source, devices: gpus, gpus })
    }

    /// How many GPUs the node must have. A census of MIG devices or of time slices does not say.
    pub fn expected(&self, census: Option<&Gpus>) -> usize {
        let per_node = census.map(|census| census.per_node as usize);
        per_node.filter(|count| self.devices == self.gpus || *count < self.devices).unwrap_or(self.gpus)
    }

    /// Has the pod's first container ask for the GPUs. Returns the claim template that it then needs, if any.
    pub fn request(&self, pod_spec: &mut Value, owner: &str, namespace: &str) -> Option<Value> {
        let api_version = match &self.source {
            Source::Plugin { resource } => {
                pod_spec["containers"][0]["resources"] = json!({"limits": {*resource: self.devices.to_string()}});
                return None;
            }
            Source::Dra { api_version } => api_version,
        };
        // A template cannot be changed, so one for another count needs another name.
        let name = format!("{owner}-{}-gpus", self.devices);
        pod_spec["resourceClaims"] = json!([{"name": CLAIM, "resourceClaimTemplateName": name}]);
        pod_spec["containers"][0]["resources"] = json!({"claims": [{"name": CLAIM}]});
        let wanted = json!({"deviceClassName": DRA_DRIVER, "allocationMode": "ExactCount", "count": self.devices});
        let mut request = if api_version.ends_with("/v1beta1") { wanted } else { json!({"exactly": wanted}) };
        request["name"] = CLAIM.into();
        Some(json!({
            "apiVersion": api_version, "kind": "ResourceClaimTemplate",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        }))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn node(labels: Value, allocatable: Value) -> Object {
        let (metadata, status) = (json!({"name": "n", "labels": labels}), json!({"allocatable": allocatable}));
        Object::from_json(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})).unwrap()
    }

    #[rstest]
    #[case::whole(json!({}), json!({GPU: "7"}), Some(8), 8)]
    #[case::time_slices(json!({"nvidia.com/gpu.replicas": "4"}), json!({GPU: "32"}), None, 8)]
    #[case::a_census_of_slices(json!({"nvidia.com/gpu.replicas": "4"}), json!({SHARED_GPU: "32"}), Some(32), 8)]
    #[case::a_census_of_gpus(json!({"nvidia.com/gpu.product": "H100-MIG-1g.10gb"}), json!({GPU: "49"}), Some(8), 8)]
    #[case::a_census_of_mig(json!({"nvidia.com/gpu.product": "H100-MIG-1g.10gb"}), json!({GPU: "56"}), Some(56), 1)]
    fn shared_devices_are_not_taken_for_gpus(
        #[case] labels: Value,
        #[case] allocatable: Value,
        #[case] per_node: Option<u32>,
        #[case] expected: usize,
    ) {
        let census = per_node.map(|count| Gpus { nodes: 1, per_node: count, ..Gpus::default() });
        let offer = Offer::of(&node(labels, allocatable), &[], census.as_ref()).unwrap();
        assert_eq!(offer.expected(census.as_ref()), expected);
    }

    #[rstest]
    #[case("v1", "/exactly/count")]
    #[case("v1beta1", "/count")]
    fn a_claim_asks_for_each_whole_gpu_in_the_served_version(#[case] version: &str, #[case] count: &str) {
        let device = |kind| {
            let fields = json!({"attributes": {"type": {"string": kind}}});
            if version == "v1beta1" { json!({"basic": fields}) } else { fields }
        };
        let slice = json!({
            "apiVersion": format!("resource.k8s.io/{version}"), "kind": "ResourceSlice", "metadata": {"name": "s"},
            "spec": {"driver": DRA_DRIVER, "nodeName": "n", "devices": (["gpu", "gpu", "mig", "vfio"].map(device))},
        });
        let offer = Offer::of(&node(json!({}), json!({})), &[Object::from_json(slice).unwrap()], None).unwrap();
        let template = offer.request(&mut json!({"containers": [{}]}), "probe", "ns").unwrap();
        assert_eq!(template.pointer(&format!("/spec/spec/devices/requests/0{count}")), Some(&json!(2)));
    }
}
