//! The GPU operator's resources, and the GPUs that nodes offer through a device plugin, MIG or DRA.

use itertools::Itertools;

use super::{is_true, said};
use crate::config::gate::Gpus;
use crate::judge::Reason;
use crate::judge::selector::{taint_text, unselected, untolerated};
use crate::judge::view::View;
use crate::model::{Field, Finding, Object, State, kinds};

const GPU: &str = "nvidia.com/gpu";
const MIG: &str = "nvidia.com/mig-";
const DRA_DRIVER: &str = "gpu.nvidia.com";
/// DaemonSets that share the words, or the image, and offer no GPU.
const OTHER_PLUGINS: [&str; 9] = ["efa", "rdma", "sriov", "neuron", "mps", "discovery", "gfd", "sandbox", "kubevirt"];

/// A ClusterPolicy or an NVIDIADriver.
pub fn operator_resource<'a>(view: &View<'a>, resource: &'a Object) -> Option<Finding> {
    let (id, state) = (resource.id(), resource.at("status.state").text());
    let (ready, error) = (resource.condition("Ready"), resource.condition("Error"));
    let message = match state {
        "ignored" => {
            return Some(Finding::new(id, State::Fail, "Ignored", "the operator follows another ClusterPolicy"));
        }
        "" => "the GPU operator has not reported on it yet".into(),
        _ if is_true(error) => said(error),
        "ready" if !ready.exists() || (is_true(ready) && ready.key("reason").text() == "Reconciled") => {
            // The operator takes a DaemonSet that wants no pods for a ready one.
            let wanted = i64::from(view.rules.gate.gpus.as_ref()?.nodes);
            let validator = view.owned(resource).iter().find(|owned| owned.name() == "nvidia-operator-validator")?;
            let have = validator.at("status.numberReady").int().unwrap_or(0);
            let message = format!("reads ready, but its validator is ready on {have} of {wanted} nodes");
            return (have < wanted).then(|| Reason::NotReady.of(id, message).values(wanted, have));
        }
        "ready" => format!("reads ready with nothing deployed: {}", said(ready)),
        other => format!("its state is {other}"),
    };
    Some(Reason::NotReady.of(id, message))
}

pub fn is_device_plugin(object: &Object) -> bool {
    let images = object.at("spec.template.spec.containers").items().map(|container| container.key("image").text());
    let names = images.filter_map(|image| image.rsplit('/').next()).chain([object.name()]);
    *object.kind() == kinds::DAEMON_SET
        && names.clone().any(|name| name.contains("device-plugin"))
        && !names.flat_map(|name| name.split(['-', ':'])).any(|word| OTHER_PLUGINS.contains(&word))
}

/// Whether a stack that has this object is meant to offer GPUs.
pub fn promises_gpus(object: &Object) -> bool {
    match object.kind().parts() {
        ("nvidia.com", "ClusterPolicy") => object.at("spec.devicePlugin.enabled").bool() != Some(false),
        ("apps", "DaemonSet") => is_device_plugin(object),
        _ => false,
    }
}

fn looks_like_gpu_node(node: &Object) -> bool {
    let marks = |key: &str| key == "nvidia.com/gpu.present" || (key.contains("/pci-") && key.ends_with("10de.present"));
    node.at("metadata.labels").entries().any(|(key, value)| marks(key) && value.text() == "true")
        || node.at("spec.taints").items().any(|taint| taint.key("key").text() == GPU)
        || sum(node.at("status.capacity"), |name| name == GPU) > 0
}

/// Whether someone has told the operator to leave this node's GPUs alone.
fn is_opted_out(node: &Object) -> bool {
    ["nvidia.com/gpu.deploy.operands", "nvidia.com/gpu.deploy.device-plugin"]
        .map(|key| node.label(key))
        .contains(&Some("false"))
        || node.label("nvidia.com/gpu.workload.config").is_some_and(|workload| workload != "container")
}

fn sum(resources: Field, counts: impl Fn(&str) -> bool) -> i64 {
    let quantity = |value: Field| {
        let thousands = || value.text().strip_suffix('k')?.parse::<i64>().ok()?.checked_mul(1000);
        value.int().or_else(|| value.text().parse().ok()).or_else(thousands)
    };
    let counted = resources.entries().filter(|(name, _)| counts(name));
    counted.filter_map(|(_, value)| quantity(value)).fold(0, i64::saturating_add)
}

/// The usable devices in the newest generation of each of a node's pools, once all its slices are there.
fn dra_devices<'a>(view: &View<'a>, node: &'a Object, driver: &str) -> i64 {
    let slices = view.on_node(node).iter().filter(|slice| slice.at("spec.driver").text() == driver);
    let pools = slices.into_group_map_by(|slice| slice.at("spec.pool.name").text()).into_values();
    let newest = pools.map(|pool| pool.into_iter().max_set_by_key(|slice| slice.at("spec.pool.generation").int()));
    let whole = newest.filter(|pool| {
        pool.iter().all(|slice| slice.at("spec.pool.resourceSliceCount").int().unwrap_or(1) <= pool.len() as i64)
    });
    let usable = whole.flatten().flat_map(|slice| slice.at("spec.devices").items()).filter(|device| {
        // With passthrough on, each GPU is listed a second time.
        device.at("attributes.type.string").text() != "vfio"
            && device.key("taints").items().all(|taint| taint.key("effect").text() == "None")
    });
    usable.count() as i64
}

fn offered<'a>(view: &View<'a>, node: &'a Object) -> i64 {
    let allocatable = node.at("status.allocatable");
    match &view.rules.gate.gpus {
        Some(Gpus { resource: Some(resource), .. }) => sum(allocatable, |name| name == resource),
        Some(Gpus { dra_driver: Some(driver), .. }) => dra_devices(view, node, driver),
        _ => sum(allocatable, |name| name.trim_end_matches(".shared") == GPU || name.starts_with(MIG))
            .max(dra_devices(view, node, DRA_DRIVER)),
    }
}

/// How far the rest of the stack has come. While it is still starting, it may yet label a node or bring a plugin.
#[derive(Clone, Copy)]
pub struct Progress {
    pub daemon_sets_ready: bool,
    pub whole_stack_ready: bool,
}

pub fn is_gpu_node<'a>(view: &View<'a>, node: &'a Object) -> bool {
    offered(view, node) > 0 || (looks_like_gpu_node(node) && !is_opted_out(node))
}

/// The finding for a cluster with more or fewer GPU nodes than the census.
pub fn miscounted_nodes(view: &View, gpu_nodes: &[&Object]) -> Option<Finding> {
    let (wanted, have) = (view.rules.gate.gpus.as_ref()?.nodes as usize, gpu_nodes.len());
    if have > wanted {
        let names = gpu_nodes.iter().map(|node| node.id()).take(10).join(", ");
        let message = format!("{have} GPU nodes are there, and the census has {wanted}: {names}");
        return Some(Reason::CensusExceeded.about("Gate/gpus", message).values(wanted, have));
    }
    (have < wanted).then(|| {
        let others =
            view.snapshot.of_kind(&kinds::NODE).filter(|node| !gpu_nodes.iter().any(|gpu| gpu.id() == node.id()));
        let others = others.map(|node| node.id()).take(10).join(", ");
        let others = if others.is_empty() { others } else { format!("; no GPU shows on {others}") };
        let message = format!("{have} of {wanted} GPU nodes are there{others}");
        Reason::GpuNodesMissing.about("Gate/gpus", message).values(wanted, have)
    })
}

/// Whether MIG or time-slicing makes several devices of each GPU.
fn is_shared<'a>(view: &View<'a>, node: &'a Object) -> bool {
    let product = node.label("nvidia.com/gpu.product").unwrap_or_default();
    let mut devices = view.on_node(node).iter().flat_map(|slice| slice.at("spec.devices").items());
    ["-MIG-", "-SHARED"].iter().any(|mark| product.contains(mark))
        || node.label("nvidia.com/gpu.replicas").is_some_and(|replicas| replicas != "1")
        || node.label("nvidia.com/mig.config").is_some_and(|layout| layout != "all-disabled")
        || sum(node.at("status.allocatable"), |name| name.starts_with(MIG) || name.ends_with(".shared")) > 0
        || devices.any(|device| device.at("attributes.type.string").text() == "mig")
}

/// The finding for a GPU node that offers other than the census's number of GPUs or, with no census, none.
pub fn miscount<'a>(view: &View<'a>, node: &'a Object, progress: Progress) -> Option<Finding> {
    let census = view.rules.gate.gpus.as_ref();
    let (wanted, have) = (census.map_or(1, |gpus| i64::from(gpus.per_node)), offered(view, node));
    if have > wanted && census.is_some_and(|gpus| gpus.resource.is_some() || !is_shared(view, node)) {
        let message = format!("offers {have} GPUs, and the census has {wanted}");
        return Some(Reason::CensusExceeded.of(node.id(), message).values(wanted, have));
    }
    if have >= wanted {
        // MIG makes more devices than there are GPUs, so the count alone would hide a lost one.
        let [all, healthy] =
            ["status.capacity", "status.allocatable"].map(|at| sum(node.at(at), |name| name.starts_with(MIG)));
        let message = || format!("only {healthy} of its {all} MIG devices are healthy");
        return (census.is_some() && healthy < all)
            .then(|| Reason::GpusShort.of(node.id(), message()).values(all, healthy));
    }
    let count = if census.is_some() { format!("offers {have} of {wanted} GPUs") } else { "offers no GPUs".into() };
    let (reason, why) = if have > 0 {
        let lost = sum(node.at("status.capacity"), |name| name == GPU) > have;
        (
            Reason::GpusShort,
            if lost { "the device plugin reports the rest unhealthy" } else { "no more were found" }.into(),
        )
    } else {
        why_none(view, node, progress)
    };
    Some(reason.of(node.id(), format!("{count}: {why}")).values(wanted, have))
}

fn why_none<'a>(view: &View<'a>, node: &'a Object, progress: Progress) -> (Reason, String) {
    let is_driver = |slice: &&Object| slice.at("spec.driver").text() == DRA_DRIVER;
    if view.rules.gate.gpus.as_ref().is_some_and(|gpus| gpus.dra_driver.is_some())
        || view.on_node(node).iter().any(is_driver)
    {
        return (
            Reason::GpusNotOffered,
            "the DRA driver has published no complete pool of ResourceSlices for it".into(),
        );
    }
    let mut exclusions = Vec::new();
    for plugin in view.device_plugins() {
        let (spec, name) = (plugin.at("spec.template.spec"), plugin.id());
        let selector = unselected(spec, node);
        if let Some(taint) = untolerated(spec, node) {
            let why =
                format!("the device plugin {name} does not tolerate its taint {}; add a toleration", taint_text(taint));
            exclusions.push((selector.is_some(), Reason::DevicePluginExcluded, why));
        } else if let Some(selector) = selector {
            // The operator takes its operands off a node this way while it changes the driver or MIG.
            let paused = node.at("metadata.labels").entries().any(|(_, value)| value.text().contains("paused-for-"));
            let reason = if progress.daemon_sets_ready && !paused {
                Reason::DevicePluginExcluded
            } else {
                Reason::GpusNotOffered
            };
            exclusions.push((true, reason, format!("the {selector} of the device plugin {name} does not match it")));
        } else {
            let is_own = |pod: &&&Object| view.controller(pod).is_some_and(|owner| owner.id() == name);
            let why = match view.on_node(node).iter().find(is_own) {
                Some(pod) if is_true(pod.condition("Ready")) => {
                    format!("{} is ready, but has registered none", pod.id())
                }
                Some(pod) => format!("the device plugin's {} is not ready", pod.id()),
                None => format!("no ready pod of the device plugin {name} was seen on it"),
            };
            return (Reason::GpusNotOffered, why);
        }
    }
    // Of several plugins, the one that selects this node is the one meant for it.
    match exclusions.into_iter().min_by_key(|(unselected, ..)| *unselected) {
        Some((_, reason, why)) => (reason, why),
        None if progress.whole_stack_ready => (Reason::NoDevicePlugin, "no device plugin DaemonSet exists".into()),
        None => (Reason::GpusNotOffered, "no device plugin DaemonSet was found".into()),
    }
}
