//! What a node shows of its GPUs: labels, extended resources and DRA devices.

use itertools::Itertools;

use crate::model::{Field, Object};

/// The device plugin's resource.
pub const GPU: &str = "nvidia.com/gpu";
/// What time-slicing may rename it to.
pub const SHARED_GPU: &str = "nvidia.com/gpu.shared";
/// The start of the name of each MIG profile's resource.
pub const MIG: &str = "nvidia.com/mig-";
/// NVIDIA's DRA driver for GPUs, and its DeviceClass of whole ones.
pub const DRA_DRIVER: &str = "gpu.nvidia.com";

/// Whether the node has GPUs that are meant for containers, even if it offers none.
pub fn should_offer_gpus(node: &Object) -> bool {
    let marks = |key: &str| key == "nvidia.com/gpu.present" || (key.contains("/pci-") && key.ends_with("10de.present"));
    let has_gpus = node.at("metadata.labels").entries().any(|(key, value)| marks(key) && value.text() == "true")
        || node.at("spec.taints").items().any(|taint| taint.key("key").text() == GPU)
        || quantity(node.at("status.capacity").key(GPU)) > 0;
    has_gpus && !is_opted_out(node)
}

fn is_opted_out(node: &Object) -> bool {
    let deploys = |operand: &str| node.label(&format!("nvidia.com/gpu.deploy.{operand}"));
    [deploys("operands"), deploys("device-plugin")].contains(&Some("false"))
        || matches!(node.label("nvidia.com/gpu.workload.config"), Some("vm-passthrough" | "vm-vgpu"))
        // The operator's default workload may be virtual machines, which only its choice of operands shows.
        || deploys("sandbox-validator").is_some()
}

/// A number of devices, as a node's status writes it.
pub fn quantity(value: Field) -> i64 {
    let thousands = || value.text().strip_suffix('k')?.parse::<i64>().ok()?.checked_mul(1000);
    value.int().or_else(|| value.text().parse().ok()).or_else(thousands).unwrap_or(0)
}

/// How many devices time-slicing or MPS makes of each one.
pub fn replicas(node: &Object) -> i64 {
    node.label("nvidia.com/gpu.replicas").and_then(|count| count.parse().ok()).unwrap_or(1).max(1)
}

/// Whether each `nvidia.com/gpu` is a MIG device, as under the `single` strategy.
pub fn renames_mig_devices(node: &Object) -> bool {
    node.label("nvidia.com/gpu.product").is_some_and(|product| product.contains("-MIG-"))
}

/// The usable devices in the newest generation of each pool of these ResourceSlices, once all its slices are there.
pub fn published<'a>(slices: impl Iterator<Item = &'a Object>, driver: &str) -> impl Iterator<Item = Field<'a>> {
    let slices = slices.filter(|slice| slice.at("spec.driver").text() == driver);
    let pools = slices.into_group_map_by(|slice| slice.at("spec.pool.name").text()).into_values();
    let newest = pools.map(|pool| pool.into_iter().max_set_by_key(|slice| slice.at("spec.pool.generation").int()));
    let whole = newest.filter(|pool| {
        pool.iter().all(|slice| slice.at("spec.pool.resourceSliceCount").int().unwrap_or(1) <= pool.len() as i64)
    });
    let devices = whole.flatten().flat_map(|slice| slice.at("spec.devices").items());
    // v1beta1 keeps a device's fields under `basic`.
    let devices = devices.map(|device| if device.key("basic").exists() { device.key("basic") } else { device });
    devices.filter(|device| {
        // With passthrough on, each GPU is listed a second time.
        device_type(*device) != "vfio" && device.key("taints").items().all(|taint| taint.key("effect").text() == "None")
    })
}

/// NVIDIA's word for a DRA device: `gpu`, `mig` or `vfio`.
pub fn device_type(device: Field<'_>) -> &str {
    device.at("attributes.type.string").text()
}

/// Dynamic MIG lists a GPU and every way to divide it. They draw on one counter set, and count as one.
pub fn count<'a>(devices: impl Iterator<Item = Field<'a>>) -> i64 {
    let sets = devices.map(|device| device.key("consumesCounters").items().next()?.key("counterSet").str());
    sets.counts().into_iter().map(|(set, devices)| if set.is_some() { 1 } else { devices as i64 }).sum()
}
