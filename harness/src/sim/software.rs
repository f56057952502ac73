//! Tells from a pod's spec which well-known program it would run.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Field, Object, pattern};

/// Words in an image's name that mark a plugin for something other than whole NVIDIA GPUs.
const OTHER_DEVICES: &[&str] = &[
    "amd",
    "amdgpu",
    "ascend",
    "efa",
    "fpga",
    "fuse",
    "gaudi",
    "generic",
    "habana",
    "habanalabs",
    "intel",
    "kubevirt",
    "mellanox",
    "neuron",
    "rdma",
    "rocm",
    "sandbox",
    "smarter",
    "sriov",
    "tpu",
    "xilinx",
];

/// A program whose effect on its node is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Driver,
    Toolkit,
    GpuPlugin,
    EfaPlugin,
    GpuDra,
    ComputeDomainDra,
    GpuFeatureDiscovery,
    NodeFeatureDiscovery,
}

impl Program {
    pub fn of(pod: &Object, container: Field) -> Option<Self> {
        let image = image_name(container.key("image").text());
        let image_has = |word: &str| image.split(['/', '-', '_', '.']).any(|part| part == word);
        let name = container.key("name").text();
        let runs = |program: &str| name.contains(program) || command(container).any(|word| word.contains(program));

        let is_foreign = || OTHER_DEVICES.iter().any(|word| image_has(word));
        // NVIDIA's device plugin image also holds programs that offer no GPU.
        if name.contains("gpu-feature-discovery") || command(container).any(|word| word == "gpu-feature-discovery") {
            Some(Self::GpuFeatureDiscovery)
        } else if image.contains("device-plugin") {
            let is_helper = runs("mps-control-daemon") || command(container).any(|word| word == "config-manager");
            image_has("efa").then_some(Self::EfaPlugin).or((!is_helper && !is_foreign()).then_some(Self::GpuPlugin))
        } else if (image.contains("dra-driver") || runs("gpu-kubelet-plugin")) && is_daemon(pod) && !is_foreign() {
            Some(if runs("compute-domain") { Self::ComputeDomainDra } else { Self::GpuDra })
        } else if name == "nvidia-driver-ctr" || image.ends_with("nvidia/driver") || image.ends_with("nvidia-driver") {
            Some(Self::Driver)
        } else if image.contains("container-toolkit") || name == "nvidia-container-toolkit-ctr" {
            Some(Self::Toolkit)
        } else {
            (image.contains("node-feature-discovery") && is_daemon(pod)).then_some(Self::NodeFeatureDiscovery)
        }
    }

    /// Whether it cannot be ready before the GPU driver has loaded.
    pub fn needs_driver(self) -> bool {
        matches!(self, Self::Driver | Self::GpuPlugin | Self::GpuDra)
    }
}

/// A container's command and arguments.
pub fn command(container: Field<'_>) -> impl Iterator<Item = &str> {
    container.key("command").items().chain(container.key("args").items()).map(Field::text)
}

/// An image without its registry, tag and digest.
pub fn image_name(image: &str) -> &str {
    let image = image.split_once('@').map_or(image, |(name, _)| name);
    let has_registry = |(first, _): &(&str, &str)| first.contains(['.', ':']);
    let path = image.split_once('/').filter(has_registry).map_or(image, |(_, path)| path);
    path.split_once(':').map_or(path, |(name, _)| name)
}

/// Whether a kubelet could parse the reference.
pub fn is_valid_image(image: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
        let registry = format!(r"(?:{label}(?:\.{label})*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?");
        let part = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
        let tag = "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
        let digest = "sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}";
        pattern(&format!("^(?:{registry}/)?{part}(?:/{part})*(?::{tag})?(?:@(?:{digest}))?$"))
    });
    REFERENCE.is_match(image)
}

/// Whether the pod is ready and not being deleted.
pub fn is_ready(pod: &Object) -> bool {
    pod.condition("Ready").key("status").text() == "True" && !pod.at("metadata.deletionTimestamp").exists()
}

/// Whether the pod runs the named operator, going by its image or its usual labels.
pub fn is_operator(pod: &Object, name: &str) -> bool {
    let mut images = pod.at("spec.containers").items().map(|container| image_name(container.key("image").text()));
    let labels = ["app", "app.kubernetes.io/name", "app.kubernetes.io/component"];
    // Operands often run their operator's image.
    (images.any(|image| image.contains(name)) || labels.iter().any(|key| pod.label(key) == Some(name)))
        && !is_daemon(pod)
}

fn is_daemon(pod: &Object) -> bool {
    pod.at("metadata.ownerReferences").items().any(|owner| owner.key("kind").text() == "DaemonSet")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("nvcr.io/nvidia/k8s-device-plugin:v0.19.0", "", Some(Program::GpuPlugin))]
    #[case("example.com/default/device-plugin:1-amd64", "", Some(Program::GpuPlugin))]
    #[case("nvcr.io/nvidia/k8s-device-plugin:v0.19.0", "gpu-feature-discovery", Some(Program::GpuFeatureDiscovery))]
    #[case("nvcr.io/nvidia/k8s-device-plugin:v0.19.0", "mps-control-daemon", None)]
    #[case("example.com/eks/aws-efa-k8s-device-plugin:v0.5", "", Some(Program::EfaPlugin))]
    #[case("rocm/k8s-device-plugin", "", None)]
    #[case("busybox:device-plugin", "", None)]
    #[case("nvcr.io/nvidia/k8s-dra-driver-gpu:v25", "gpu-kubelet-plugin", Some(Program::GpuDra))]
    #[case("nvcr.io/nvidia/k8s-dra-driver-gpu:v25", "compute-domain-kubelet-plugin", Some(Program::ComputeDomainDra))]
    #[case("example.com/mirror:1", "gpu-kubelet-plugin", Some(Program::GpuDra))]
    fn only_nvidias_plugins_bring_gpus(#[case] image: &str, #[case] command: &str, #[case] program: Option<Program>) {
        let pod = json!({"apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "p", "ownerReferences": [{"kind": "DaemonSet"}]},
            "spec": {"containers": [{"name": "main", "image": image, "command": [command]}]}});
        let pod = Object::from_json(pod).unwrap();
        assert_eq!(Program::of(&pod, pod.at("spec.containers").items().next().unwrap()), program);
    }

    #[rstest]
    #[case("nginx", true)]
    #[case("localhost:5000/a/b_c:V1.2-x", true)]
    #[case("nvcr.io/nvidia/Driver:1", false)]
    #[case("nginx:", false)]
    #[case("/nginx:1", false)]
    #[case("nginx:1+build", false)]
    #[case("nginx@sha256:abc", false)]
    #[case("${REGISTRY}/app:1", false)]
    fn image_references_follow_the_registry_grammar(#[case] image: &str, #[case] is_valid: bool) {
        assert_eq!(is_valid_image(image), is_valid);
    }
}
