//! The GPU operator's resources, and the GPUs that nodes offer through a device plugin, MIG or DRA.

use itertools::Itertools;

use super::{is_terminating, is_true, said};
use crate::config::gate::Gpus;
use crate::judge::Reason;
use crate::judge::devices::{self, DRA_DRIVER, GPU, MIG, SHARED_GPU, quantity};
use crate::judge::selector::{taint_text, unselected, untolerated};
use crate::judge::view::View;
use crate::model::{Field, Finding, Object, State, kinds};

/// Words in the names of DaemonSets that are called device plugins, or share the image, and offer no NVIDIA GPU.
const OTHER_PLUGINS: &[&str] = &[
    "amd",
    "amdgpu",
    "discovery",
    "efa",
    "fuse",
    "generic",
    "gfd",
    "intel",
    "kubevirt",
    "mps",
    "neuron",
    "rdma",
    "sandbox",
    "sriov",
    "tpu",
];

/// A ClusterPolicy or an NVIDIADriver.
pub fn operator_resource<'a>(view: &View<'a>, resource: &'a Object) -> Option<Finding> {
    let (id, state) = (resource.id(), resource.at("status.state").text());
    let (ready, error) = (resource.condition("Ready"), resource.condition("Error"));
    // The operator never saves `ignored`: it leaves a second ClusterPolicy with no status at all.
    let is_followed =
        |other: &&Object| matches!(other.at("status.state").text(), "ready" | "notReady") && !is_terminating(other);
    let followed = view.snapshot.of_kind(&kinds::CLUSTER_POLICY).filter(|other| other.id() != id).find(is_followed);
    let is_second = state.is_empty() && id.kind == kinds::CLUSTER_POLICY && followed.is_some();
    let message = match state {
        _ if is_second || state == "ignored" => {
            let other = followed.map_or("another ClusterPolicy".into(), |other| other.id().to_string());
            return Some(Finding::new(id, State::Fail, "Ignored", format!("the operator follows {other}")));
        }
        _ if is_true(error) && error.key("reason").text() == "ConflictingNodeSelector" => {
            return Some(Finding::new(id, State::Fail, "ConflictingNodeSelector", said(error)));
        }
        _ if is_true(error) => said(error),
        "" => "the GPU operator has not reported on it yet".into(),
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

/// Whether this is the DaemonSet of NVIDIA's device plugin, or of its DRA driver for GPUs.
pub fn is_device_plugin(object: &Object) -> bool {
    let images = object.at("spec.template.spec.containers").items().map(|container| container.key("image").text());
    let names = images.filter_map(|image| image.rsplit('/').next()).chain([object.name()]);
    let is_classic = names.clone().any(|name| name.contains("device-plugin"))
        && !names.flat_map(|name| name.split(['-', ':'])).any(|word| OTHER_PLUGINS.contains(&word));
    *object.kind() == kinds::DAEMON_SET && (is_classic || is_dra_plugin(object))
}

/// The driver's DaemonSet has the same name and image when it serves only compute domains.
fn is_dra_plugin(set: &Object) -> bool {
    let containers = set.at("spec.template.spec.containers").items();
    let mut command = containers.flat_map(|spec| spec.key("command").items().chain(spec.key("args").items()));
    command.any(|text| text.text().contains("gpu-kubelet-plugin"))
}

/// Whether a stack that has this object is meant to offer GPUs.
pub fn promises_gpus(object: &Object) -> bool {
    match object.kind().parts() {
        ("nvidia.com", "ClusterPolicy") => object.at("spec.devicePlugin.enabled").bool() != Some(false),
        ("apps", "DaemonSet") => is_device_plugin(object),
        _ => false,
    }
}

fn sum(resources: Field, counts: impl Fn(&str) -> bool) -> i64 {
    let counted = resources.entries().filter(|(name, _)| counts(name));
    counted.map(|(_, value)| quantity(value)).fold(0, i64::saturating_add)
}

fn is_gpu_resource(name: &str) -> bool {
    [GPU, SHARED_GPU].contains(&name) || name.starts_with(MIG)
}

fn offered<'a>(view: &View<'a>, node: &'a Object) -> i64 {
    let allocatable = node.at("status.allocatable");
    let published = |driver: &str| devices::count(devices::published(view.on_node(node).iter().copied(), driver));
    match &view.rules.gate.gpus {
        Some(Gpus { resource: Some(resource), .. }) => quantity(allocatable.key(resource)),
        Some(Gpus { dra_driver: Some(driver), .. }) => published(driver),
        _ => sum(allocatable, is_gpu_resource).max(published(DRA_DRIVER)),
    }
}

/// How far the rest of the stack has come. While it is still starting, it may yet label a node or bring a plugin.
#[derive(Clone, Copy)]
pub struct Progress {
    pub daemon_sets_ready: bool,
    pub whole_stack_ready: bool,
}

pub fn is_gpu_node<'a>(view: &View<'a>, node: &'a Object) -> bool {
    offered(view, node) > 0 || devices::should_offer_gpus(node)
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
    devices::renames_mig_devices(node)
        || node.label("nvidia.com/gpu.product").is_some_and(|product| product.contains("-SHARED"))
        || node.label("nvidia.com/gpu.replicas").is_some_and(|replicas| replicas != "1")
        || node.label("nvidia.com/mig.config").is_some_and(|layout| layout != "all-disabled")
        || sum(node.at("status.allocatable"), |name| name.starts_with(MIG) || name.ends_with(".shared")) > 0
        || devices::published(view.on_node(node).iter().copied(), DRA_DRIVER)
            .any(|device| devices::device_type(device) == "mig")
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
        return hidden_loss(node, census?, have);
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

/// MIG and time-slicing make more devices than there are GPUs, so their number alone would hide a lost one.
fn hidden_loss(node: &Object, census: &Gpus, have: i64) -> Option<Finding> {
    let (id, wanted, replicas) = (node.id(), i64::from(census.per_node), devices::replicas(node));
    let counts_plugin = have == sum(node.at("status.allocatable"), is_gpu_resource);
    if counts_plugin && have != wanted && have / replicas < wanted {
        let gpus = have / replicas;
        let message = format!("offers {gpus} of {wanted} GPUs, each shared {replicas} ways");
        return Some(Reason::GpusShort.of(id, message).values(wanted, gpus));
    }
    node.at("status.capacity").entries().filter(|(name, _)| is_gpu_resource(name)).find_map(|(name, all)| {
        let (all, healthy) = (quantity(all), quantity(node.at("status.allocatable").key(name)));
        // For five minutes a kubelet keeps a resource that its plugin has dropped, as after a change of MIG layout.
        let reason = match healthy {
            0 if !name.starts_with(MIG) => return None,
            0 => Reason::GpusNotOffered,
            _ if have == wanted && replicas == 1 && !name.starts_with(MIG) => return None,
            _ => Reason::GpusShort,
        };
        let message = || format!("only {healthy} of its {all} {name} devices are healthy");
        (healthy < all).then(|| reason.of(id, message()).values(all, healthy))
    })
}

fn why_none<'a>(view: &View<'a>, node: &'a Object, progress: Progress) -> (Reason, String) {
    let unpublished =
        || (Reason::GpusNotOffered, "the DRA driver has published no complete pool of ResourceSlices for it".into());
    if view.on_node(node).iter().any(|slice| slice.at("spec.driver").text() == DRA_DRIVER) {
        return unpublished();
    }
    let driver = view.rules.gate.gpus.as_ref().and_then(|gpus| gpus.dra_driver.as_deref());
    let is_counted = |set: &&&Object| driver.is_none_or(|driver| driver == DRA_DRIVER && is_dra_plugin(set));
    let mut exclusions = Vec::new();
    for plugin in view.device_plugins().iter().filter(is_counted) {
        let (spec, id) = (plugin.at("spec.template.spec"), plugin.id());
        let name = format!("the {} {id}", if is_dra_plugin(plugin) { "DRA driver" } else { "device plugin" });
        // A pod stays on a node that gets a NoSchedule taint after it.
        let is_own = |pod: &&&Object| view.controller(pod).is_some_and(|owner| owner.id() == id);
        if let Some(pod) = view.on_node(node).iter().find(is_own) {
            let state = if is_true(pod.condition("Ready")) { "ready, but has registered none" } else { "not ready" };
            return (Reason::GpusNotOffered, format!("{} of {name} is {state}", pod.id()));
        }
        let selector = unselected(spec, node);
        if let Some(taint) = untolerated(spec, node) {
            let why = format!("{name} does not tolerate its taint {}; add a toleration", taint_text(taint));
            exclusions.push((selector.is_some(), Reason::DevicePluginExcluded, why));
        } else if let Some(selector) = selector {
            // The operator takes its operands off a node this way while it changes the driver or MIG.
            let paused = node.at("metadata.labels").entries().any(|(_, value)| value.text().contains("paused-for-"));
            let reason = if progress.daemon_sets_ready && !paused {
                Reason::DevicePluginExcluded
            } else {
                Reason::GpusNotOffered
            };
            exclusions.push((true, reason, format!("the {selector} of {name} does not match it")));
        } else {
            return (Reason::GpusNotOffered, format!("no ready pod of {name} was seen on it"));
        }
    }
    // Of several plugins, the one that selects this node is the one meant for it.
    match exclusions.into_iter().min_by_key(|(unselected, ..)| *unselected) {
        Some((_, reason, why)) => (reason, why),
        None if driver.is_some() => unpublished(),
        None if progress.whole_stack_ready => (Reason::NoDevicePlugin, "no device plugin DaemonSet exists".into()),
        None => (Reason::GpusNotOffered, "no device plugin DaemonSet was found".into()),
    }
}
