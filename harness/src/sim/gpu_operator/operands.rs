//! The DaemonSets that NVIDIA's GPU operator (v26.3) makes for container workloads.

use serde_json::{Value, json};

use crate::model::{Field, Object};
use crate::sim::node::owner;

pub struct Operand {
    /// The operator's name for this step.
    pub state: &'static str,
    pub daemon_set: &'static str,
    /// Its key in the ClusterPolicy's spec.
    section: &'static str,
    /// What follows `nvidia.com/gpu.deploy.` in the label that selects its nodes.
    deploy: &'static str,
    container: &'static str,
    default_image: &'static str,
    init_containers: &'static [&'static str],
}

const AFTER_TOOLKIT: &[&str] = &["toolkit-validation"];

pub const DRIVER: Operand = Operand {
    state: "state-driver",
    daemon_set: "nvidia-driver-daemonset",
    section: "driver",
    deploy: "driver",
    container: "nvidia-driver-ctr",
    default_image: "driver",
    init_containers: &[],
};

pub const TOOLKIT: Operand = Operand {
    state: "state-container-toolkit",
    daemon_set: "nvidia-container-toolkit-daemonset",
    section: "toolkit",
    deploy: "container-toolkit",
    container: "nvidia-container-toolkit-ctr",
    default_image: "container-toolkit",
    init_containers: &["driver-validation"],
};

const VALIDATOR: Operand = Operand {
    state: "state-operator-validation",
    daemon_set: "nvidia-operator-validator",
    section: "validator",
    deploy: "operator-validator",
    container: "nvidia-operator-validator",
    default_image: "gpu-operator-validator",
    init_containers: &["driver-validation", "toolkit-validation", "cuda-validation", "plugin-validation"],
};

const DEVICE_PLUGIN: Operand = Operand {
    state: "state-device-plugin",
    daemon_set: "nvidia-device-plugin-daemonset",
    section: "devicePlugin",
    deploy: "device-plugin",
    container: "nvidia-device-plugin",
    default_image: "k8s-device-plugin",
    init_containers: AFTER_TOOLKIT,
};

const MPS_DAEMON: Operand = Operand {
    state: "state-mps-control-daemon",
    daemon_set: "nvidia-device-plugin-mps-control-daemon",
    container: "mps-control-daemon-ctr",
    ..DEVICE_PLUGIN
};

pub const MIG_MANAGER: Operand = plain("state-mig-manager", "nvidia-mig-manager", "migManager", "mig-manager");

/// In the order in which the operator takes them.
pub const OPERANDS: &[Operand] = &[
    DRIVER,
    TOOLKIT,
    VALIDATOR,
    DEVICE_PLUGIN,
    MPS_DAEMON,
    plain("state-dcgm", "nvidia-dcgm", "dcgm", "dcgm"),
    plain("state-dcgm-exporter", "nvidia-dcgm-exporter", "dcgmExporter", "dcgm-exporter"),
    plain("gpu-feature-discovery", "gpu-feature-discovery", "gfd", "gpu-feature-discovery"),
    MIG_MANAGER,
    Operand {
        init_containers: &[],
        ..plain(
            "state-node-status-exporter",
            "nvidia-node-status-exporter",
            "nodeStatusExporter",
            "node-status-exporter",
        )
    },
];

const fn plain(state: &'static str, daemon_set: &'static str, section: &'static str, deploy: &'static str) -> Operand {
    Operand {
        state,
        daemon_set,
        section,
        deploy,
        container: daemon_set,
        default_image: deploy,
        init_containers: AFTER_TOOLKIT,
    }
}

impl Operand {
    pub fn node_label(&self) -> String {
        format!("nvidia.com/gpu.deploy.{}", self.deploy)
    }

    pub fn is_enabled(&self, policy: &Object) -> bool {
        let section = policy.at("spec").key(self.section);
        section.key("enabled").bool().unwrap_or(self.section != "nodeStatusExporter")
            && !section.key("useNvidiaDriverCRD").is_true()
    }

    fn image(&self, policy: &Object) -> String {
        let part = |key| policy.at("spec").key(self.section).key(key).text();
        match (part("repository"), part("image"), part("version")) {
            (_, "", _) => format!("nvcr.io/nvidia/{}", self.default_image),
            ("", image, "") => image.to_owned(),
            (repository, image, digest) if digest.starts_with("sha256:") => format!("{repository}/{image}@{digest}"),
            (repository, image, version) => format!("{repository}/{image}:{version}"),
        }
    }

    pub fn manifest(&self, policy: &Object, namespace: &str) -> Value {
        let (common, section) = (policy.at("spec.daemonsets"), policy.at("spec").key(self.section));
        let container =
            |name: &str, image: String| json!({"name": name, "image": image, "securityContext": {"privileged": true}});
        let init = self
            .init_containers
            .iter()
            .filter(|name| **name != "plugin-validation" || DEVICE_PLUGIN.is_enabled(policy));
        let mut tolerations: Vec<_> = common.key("tolerations").items().map(Field::to_json).collect();
        if tolerations.is_empty() {
            tolerations.push(json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}));
        }
        let priority = common.key("priorityClassName").str().filter(|name| !name.is_empty());
        let mut spec = json!({
            "nodeSelector": {self.node_label(): "true"},
            "priorityClassName": priority.unwrap_or("system-node-critical"),
            "tolerations": tolerations,
            "initContainers": init.map(|name| container(name, VALIDATOR.image(policy))).collect::<Vec<_>>(),
            "containers": [container(self.container, self.image(policy))],
        });
        if self.state == MPS_DAEMON.state {
            spec["nodeSelector"]["nvidia.com/mps.capable"] = json!("true");
        }
        if section.key("resources").exists() {
            spec["containers"][0]["resources"] = section.key("resources").to_json();
        }
        // The operator makes the MIG manager's default config itself.
        if let Some(name) =
            section.at("config.name").str().filter(|name| !["", "default-mig-parted-config"].contains(name))
        {
            spec["volumes"] = json!([{"name": "config", "configMap": {"name": name}}]);
            spec["containers"][0]["volumeMounts"] = json!([{"name": "config", "mountPath": "/config"}]);
        }
        let mut labels: Value = common.key("labels").entries().map(|(key, value)| (key, value.to_json())).collect();
        labels["app"] = json!(self.daemon_set);
        json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet",
            "metadata": {"name": self.daemon_set, "namespace": namespace, "labels": labels, "ownerReferences": [owner(policy)]},
            "spec": {
                "selector": {"matchLabels": {"app": self.daemon_set}},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
        })
    }
}
