//! A simulated machine: what it is, where it is in its life, and the Node that describes it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::profile::{self, GENERAL, Profile};
use super::runtime::{condition, stamp, truth};
use super::software::Program;
use super::{SIMULATED_LABEL, Spec};
use crate::config::cluster::NodePool;
use crate::config::simulate::{Reboot, selects};
use crate::model::{Field, Object, sha256};

pub const PCI_LABEL: &str = "feature.node.kubernetes.io/pci-10de.present";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const GPU: &str = "nvidia.com/gpu";
const EFA: &str = "vpc.amazonaws.com/efa";
const KERNEL: &str = "6.8.0-1024-aws";
const DRIVER_VERSION: &str = "580.105.08";
/// The start of a range that is reserved for benchmarks, and so belongs to no real host.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// The programs that are ready on a node.
pub type Programs = BTreeSet<Program>;

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub pool: NodePool,
    pub profile: &'static Profile,
    pub address: String,
    /// The GPUs that work.
    pub gpus: u32,
    pub joins_after: Option<Duration>,
    pub driver_takes: Duration,
    reboot: Option<Reboot>,
    pub life: Life,
}

/// What a machine remembers.
#[derive(Clone, Debug, Default)]
pub struct Life {
    pub is_registered: bool,
    /// How many times it has rebooted.
    pub boot: u32,
    pub driver_started: Option<Timestamp>,
    in_service_since: Option<Timestamp>,
    down_until: Option<Timestamp>,
    /// The DRA drivers whose ResourceSlices exist.
    pub published: Programs,
}

/// Every machine of the cluster, the late ones included.
pub fn machines(spec: &Spec) -> Vec<Machine> {
    let control_plane = NodePool {
        name: "control-plane".into(),
        count: spec.control_plane_nodes.into(),
        labels: [(CONTROL_PLANE.into(), String::new())].into(),
        taints: vec![format!("{CONTROL_PLANE}:NoSchedule")],
        ..NodePool::default()
    };
    let nodes = spec.pools.iter().chain([&control_plane]).flat_map(|pool| (1..=pool.count).map(move |n| (pool, n)));
    nodes.enumerate().map(|(index, (pool, n))| Machine::new(format!("{}-{n}", pool.name), pool, index, spec)).collect()
}

impl Machine {
    pub fn new(name: String, pool: &NodePool, index: usize, spec: &Spec) -> Self {
        let (profile, faults) = (pool.profile.as_deref().and_then(profile::find).unwrap_or(&GENERAL), &spec.simulate);
        let hits = |nodes: &str| selects(nodes, &pool.name, &name);
        let missing = faults.missing_gpu.iter().find(|fault| hits(&fault.nodes)).map_or(0, |fault| fault.count);
        Self {
            pool: pool.clone(),
            profile,
            address: Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + index as u32).to_string(),
            gpus: profile.gpus.saturating_sub(missing),
            joins_after: faults.late_join.iter().find(|fault| hits(&fault.nodes)).map(|fault| fault.after.0),
            driver_takes: faults
                .slow_driver
                .iter()
                .find(|fault| hits(&fault.nodes))
                .map_or(Duration::ZERO, |f| f.takes.0),
            reboot: faults.reboot.iter().find(|fault| hits(&fault.nodes)).cloned(),
            life: Life::default(),
            name,
        }
    }

    pub fn is_down(&self) -> bool {
        self.life.down_until.is_some()
    }

    /// Starts the clock of the next reboot, unless it runs already.
    pub fn enter_service(&mut self, now: Timestamp) {
        self.life.in_service_since.get_or_insert(now);
    }

    /// When the machine next goes down or comes up.
    pub fn next_change(&self) -> Option<Timestamp> {
        let reboot = self.reboot.as_ref().filter(|reboot| self.life.boot < reboot.times)?;
        self.life.down_until.or_else(|| Some(self.life.in_service_since? + reboot.after.0))
    }

    /// Goes down or comes up if it is time to.
    pub fn advance(&mut self, now: Timestamp) {
        let (Some(reboot), Some(true)) = (&self.reboot, self.next_change().map(|time| time <= now)) else { return };
        if self.life.down_until.take().is_none() {
            self.life.down_until = Some(now + reboot.down.0);
        } else {
            self.life.boot += 1;
            (self.life.in_service_since, self.life.driver_started) = (None, None);
        }
    }

    /// The Node with which it registers.
    pub fn registration(&self, kubelet_version: &str, beside_real_nodes: bool, now: Timestamp) -> Value {
        let Profile { arch, instance_type, cpus, memory_gib, disk_gib, max_pods, gpus, .. } = self.profile;
        let mut labels = json!({
            SIMULATED_LABEL: "true",
            "shakedown.dev/pool": self.pool.name,
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": arch,
            "beta.kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": arch,
            "node.kubernetes.io/instance-type": instance_type,
            "topology.kubernetes.io/region": "us-east-1",
            "topology.kubernetes.io/zone": "us-east-1a",
        });
        if *gpus > 0 {
            (labels[PCI_LABEL], labels["nvidia.com/gpu.present"]) = (json!("true"), json!("true"));
        }
        self.pool.labels.iter().for_each(|(key, value)| labels[key] = json!(value));
        let mut addresses = vec![json!({"type": "Hostname", "address": self.name})];
        // kind's network plugin routes through each node's InternalIP, and crashes on one that it cannot reach.
        addresses.extend((!beside_real_nodes).then(|| json!({"type": "InternalIP", "address": self.address})));
        let resources = json!({
            "cpu": cpus.to_string(), "memory": format!("{memory_gib}Gi"),
            "ephemeral-storage": format!("{disk_gib}Gi"), "pods": max_pods.to_string(),
        });
        json!({
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"taints": self.pool.all_taints()},
            "status": {
                "capacity": resources, "allocatable": resources,
                "addresses": addresses,
                "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
                "conditions": self.conditions(Field::default(), now),
                "nodeInfo": {
                    "architecture": arch, "operatingSystem": "linux", "osImage": "Ubuntu 24.04.2 LTS",
                    "kernelVersion": KERNEL, "containerRuntimeVersion": "containerd://2.1.4",
                    "kubeletVersion": kubelet_version, "bootID": self.boot_id(),
                },
            },
        })
    }

    /// The part of the Node's status that changes.
    pub fn status(&self, node: &Object, programs: &Programs, now: Timestamp) -> Value {
        let (mut capacity, mut allocatable) = (json!({}), json!({}));
        for (name, count, plugin) in [(GPU, self.gpus, Program::GpuPlugin), (EFA, self.profile.efa, Program::EfaPlugin)]
        {
            if programs.contains(&plugin) && count > 0 {
                (capacity[name], allocatable[name]) = (json!(count.to_string()), json!(count.to_string()));
            } else if node.at("status.capacity").key(name).exists() {
                // A kubelet remembers the devices of a plugin that has gone, as unhealthy.
                allocatable[name] = json!("0");
            }
        }
        let conditions = self.conditions(node.at("status.conditions"), now);
        json!({"capacity": capacity, "allocatable": allocatable, "conditions": conditions, "nodeInfo": {"bootID": self.boot_id()}})
    }

    fn conditions(&self, before: Field, now: Timestamp) -> Vec<Value> {
        let own = [
            ("MemoryPressure", false, "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
            ("DiskPressure", false, "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
            ("PIDPressure", false, "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
            match self.is_down() {
                true => {
                    ("Ready", false, "KubeletNotReady", "node is shutting down: injected by cluster.simulate.reboot")
                }
                false => ("Ready", true, "KubeletReady", "kubelet is posting ready status"),
            },
        ];
        let others = before.items().filter(|entry| own.iter().all(|(name, ..)| *name != entry.key("type").text()));
        let own = own.iter().map(|&(name, holds, reason, message)| {
            let before = before.items().find(|entry| entry.key("type").text() == name).unwrap_or_default();
            let mut entry = condition(before, name, truth(holds), reason, message, now);
            entry["lastHeartbeatTime"] = entry["lastTransitionTime"].clone();
            entry
        });
        others.map(Field::to_json).chain(own).collect()
    }

    fn boot_id(&self) -> String {
        uuid(&format!("{} boot {}", self.name, self.life.boot))
    }

    /// The labels that the two feature discovery programs add.
    pub fn discovered_labels(&self, programs: &Programs) -> Value {
        let mut labels = json!({});
        if programs.contains(&Program::NodeFeatureDiscovery) {
            let features = [
                ("kernel-version.full", KERNEL),
                ("system-os_release.ID", "ubuntu"),
                ("system-os_release.VERSION_ID", "24.04"),
            ];
            features.iter().for_each(|(key, value)| labels[format!("feature.node.kubernetes.io/{key}")] = json!(value));
        }
        if programs.contains(&Program::GpuFeatureDiscovery) && self.gpus > 0 {
            let Profile { product, architecture, compute_major, gpu_memory_mib, instance_type, .. } = self.profile;
            let features = [
                ("gpu.product", product.replace(' ', "-")),
                ("gpu.count", self.gpus.to_string()),
                ("gpu.memory", gpu_memory_mib.to_string()),
                ("gpu.family", architecture.to_lowercase()),
                ("gpu.machine", instance_type.to_string()),
                ("gpu.compute.major", compute_major.to_string()),
                ("gpu.compute.minor", "0".into()),
                ("gpu.replicas", "1".into()),
                ("gpu.mode", "compute".into()),
                ("gpu.sharing-strategy", "none".into()),
                ("mig.capable", "true".into()),
                ("mig.strategy", "single".into()),
                ("cuda.driver-version.full", DRIVER_VERSION.into()),
            ];
            features.iter().for_each(|(key, value)| labels[format!("nvidia.com/{key}")] = json!(value));
        }
        labels
    }

    /// The ResourceSlice of one of NVIDIA's two DRA drivers.
    pub fn slice(&self, node: &Object, plugin: Program) -> Value {
        let Profile { product, architecture, compute_major, gpu_memory_mib, .. } = self.profile;
        let gpu = |minor: u32| {
            let attributes = json!({
                "type": {"string": "gpu"}, "brand": {"string": "Nvidia"},
                "uuid": {"string": format!("GPU-{}", uuid(&format!("{} gpu {minor}", self.name)))},
                "productName": {"string": product}, "architecture": {"string": architecture},
                "cudaComputeCapability": {"version": format!("{compute_major}.0.0")},
                "cudaDriverVersion": {"version": "13.0.0"}, "driverVersion": {"version": DRIVER_VERSION.replace(".0", ".")},
            });
            json!({"name": format!("gpu-{minor}"), "attributes": attributes, "capacity": {"memory": {"value": format!("{gpu_memory_mib}Mi")}}})
        };
        let endpoint = |kind: &str| json!({"name": format!("{kind}-0"), "attributes": {"type": {"string": kind}, "id": {"int": 0}}});
        let (driver, devices): (_, Vec<_>) = match plugin {
            Program::GpuDra => ("gpu.nvidia.com", (0..self.gpus).map(gpu).collect()),
            _ => ("compute-domain.nvidia.com", ["channel", "daemon"].map(endpoint).into()),
        };
        let pool = json!({"name": self.name, "generation": self.life.boot + 1, "resourceSliceCount": 1});
        json!({
            "metadata": {"name": format!("{}-{driver}", self.name), "ownerReferences": [owner(node)]},
            "spec": {"driver": driver, "nodeName": self.name, "pool": pool, "devices": devices},
        })
    }
}

pub fn lease(node: &Object, now: Timestamp) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": node.name(), "ownerReferences": [owner(node)]},
        "spec": {"holderIdentity": node.name(), "leaseDurationSeconds": 40, "renewTime": format!("{now:.6}")},
    })
}

/// The Event with which a kubelet reports a volume that it cannot set up.
pub fn mount_event(pod: &Object, message: &str, now: Timestamp) -> Value {
    let (namespace, uid) = (pod.namespace(), pod.at("metadata.uid").text());
    json!({
        "metadata": {"name": format!("{uid}.{}", &sha256(message)[..16]), "namespace": namespace},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod.name(), "uid": uid},
        "type": "Warning", "reason": "FailedMount", "message": message, "source": {"component": "kubelet"},
        "count": 1, "firstTimestamp": stamp(now), "lastTimestamp": stamp(now),
    })
}

/// A controlling reference to the object.
pub fn owner(object: &Object) -> Value {
    let (api_version, uid) = (object.at("apiVersion").text(), object.at("metadata.uid").text());
    json!({"apiVersion": api_version, "kind": object.kind().kind, "name": object.name(), "uid": uid, "controller": true})
}

fn uuid(seed: &str) -> String {
    let hex = sha256(seed);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reboot_is_timed_from_the_return_to_service() {
        let spec = json!({"pools": [{"name": "gpu", "count": 1, "profile": "h100"}], "control_plane_nodes": 0,
            "beside_real_nodes": false, "simulate": {"reboot": [{"nodes": "gpu", "after": "5s", "down": "2s", "times": 2}]}});
        let mut machine = machines(&serde_json::from_value(spec).unwrap()).remove(0);
        let mut down = Vec::new();
        for second in 0..60 {
            let now = Timestamp::from_second(second).unwrap();
            machine.advance(now);
            if machine.is_down() {
                down.push(second);
            } else if second % 20 == 10 {
                machine.enter_service(now);
            }
        }
        assert_eq!((down, machine.life.boot), (vec![15, 16, 35, 36], 2));
    }
}
