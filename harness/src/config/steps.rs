//! `steps`: workloads and probes that run after the gate.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::component::is_dns_label;
use super::{Faults, Span};

/// Leaves room for the suffixes of a probe's Jobs and pods.
const LONGEST_NAME: usize = 40;
const LONGEST_LABEL: usize = 63;

/// One proof that the stack does real work: `manifests`, one of the other actions, or `manifests` and then an action.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Step {
    /// Names its result and the folder of its logs.
    pub name: String,
    /// Where its objects go. It is made if need be. The default is `default`.
    #[serde(default)]
    pub namespace: Option<String>,
    /// The longest that it may take. The default is what is left of `budget.steps`.
    #[serde(default)]
    pub timeout: Option<Span>,
    /// A YAML file, a folder of them, or a kustomization. Jobs and TrainJobs must complete, and the rest be ready.
    #[serde(default)]
    pub manifests: Option<String>,
    /// Runs `nvidia-smi` on each GPU node.
    #[serde(default)]
    pub gpu_probe: Option<GpuProbe>,
    /// Measures NCCL all-reduce: with `manifests` from their logs, and otherwise within each GPU node.
    #[serde(default)]
    pub nccl: Option<Nccl>,
    /// Sends a chat request to an OpenAI-compatible Service, through a port-forward.
    #[serde(default)]
    pub openai: Option<Openai>,
    /// A program and its arguments, run with the cluster's `KUBECONFIG`. It must exit 0.
    #[serde(default)]
    pub command: Vec<String>,
}

/// What `nvidia-smi` must show on each GPU node, beyond no uncorrected ECC error and no trouble with remapped rows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct GpuProbe {
    /// Any image with a shell and glibc. NVIDIA's runtime adds `nvidia-smi` to it.
    pub image: String,
    /// Probe only the GPU nodes with these labels.
    pub node_selector: BTreeMap<String, String>,
    /// The least number of GPUs. The default is `gate.gpus.perNode`, or else what the node offers.
    pub count: Option<u32>,
    /// Text that each GPU's name must hold, such as `H100`.
    pub model: Option<String>,
    /// The oldest driver that will do, such as `"570"` or `"580.105.08"`.
    pub min_driver: Option<String>,
    /// Whether ECC must be on.
    pub ecc: bool,
}

impl Default for GpuProbe {
    fn default() -> Self {
        Self {
            image: "ubuntu:24.04".into(),
            node_selector: BTreeMap::new(),
            count: None,
            model: None,
            min_driver: None,
            ecc: true,
        }
    }
}

/// A floor on the bandwidth that nccl-tests' `all_reduce_perf` reports.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Nccl {
    /// The least bus bandwidth at the largest message size, in GB/s.
    pub min_bus_bandwidth: f64,
    /// In place of `manifests`: an image with `all_reduce_perf` on its PATH or in `/opt/nccl-tests/build`.
    #[serde(default)]
    pub image: Option<String>,
    /// With `image`: test only the GPU nodes with these labels.
    #[serde(default)]
    pub node_selector: BTreeMap<String, String>,
}

/// One request to `/v1/chat/completions`, which must give an answer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Openai {
    /// The Service, in the step's namespace.
    pub service: String,
    /// One of the Service's ports. The default is its first.
    #[serde(default)]
    pub port: Option<u16>,
    /// The default is the first that `/v1/models` lists.
    #[serde(default)]
    pub model: Option<String>,
    /// What to ask. The default is a request for a greeting.
    #[serde(default)]
    pub prompt: Option<String>,
    /// Text that the answer must hold, in any case.
    #[serde(default)]
    pub expect: Option<String>,
    /// The environment variable that holds the API key, if the server wants one.
    #[serde(default)]
    pub api_key_env: Option<String>,
}

impl Step {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    pub fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        let mut require = |holds: bool, key: &str, message: &str| {
            if !holds {
                faults.push((key.into(), message.into()));
            }
        };
        let name_rule = format!("a step's name is up to {LONGEST_NAME} lower-case letters, digits and inner dashes");
        require(is_dns_label(&self.name, LONGEST_NAME), "name", &name_rule);
        require(
            is_dns_label(self.namespace(), LONGEST_LABEL),
            "namespace",
            "a namespace is lower-case letters, digits and inner dashes",
        );
        require(self.timeout.is_none_or(|span| !span.0.is_zero()), "timeout", "`timeout` must be more than 0");
        let actions = [self.gpu_probe.is_some(), self.nccl.is_some(), self.openai.is_some(), !self.command.is_empty()];
        let actions = actions.into_iter().filter(|given| *given).count();
        let has_manifests = self.manifests.is_some();
        require(
            has_manifests || actions > 0,
            "",
            "a step needs `manifests`, `gpuProbe: {}`, `nccl`, `openai` or `command`",
        );
        require(actions < 2, "", "a step takes only one of `gpuProbe`, `nccl`, `openai` and `command`; split it");
        if let Some(probe) = &self.gpu_probe {
            require(probe.count != Some(0), "gpuProbe.count", "`count` must be at least 1");
            let is_version = probe.min_driver.as_deref().is_none_or(|version| driver_version(version).is_some());
            require(is_version, "gpuProbe.minDriver", "`minDriver` must be numbers and dots, such as \"580.105.08\"");
        }
        if let Some(nccl) = &self.nccl {
            require(nccl.min_bus_bandwidth > 0.0, "nccl.minBusBandwidth", "`minBusBandwidth` must be more than 0");
            require(
                nccl.image.is_some() != has_manifests,
                "nccl",
                "`nccl` needs either its own `image` or the step's `manifests`",
            );
            require(
                nccl.node_selector.is_empty() || !has_manifests,
                "nccl.nodeSelector",
                "`nodeSelector` goes only with `image`",
            );
        }
        if let Some(openai) = &self.openai {
            require(
                is_dns_label(&openai.service, LONGEST_LABEL),
                "openai.service",
                "`service` is a bare name; the step's `namespace` says where it is",
            );
        }
        faults
    }
}

/// A driver's version as numbers, which compare as versions do.
pub fn driver_version(text: &str) -> Option<Vec<u32>> {
    text.split('.').map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("{name: a, manifests: w}", &[])]
    #[case("{name: a, manifests: w, nccl: {minBusBandwidth: 300}}", &[])]
    #[case("{name: a, gpuProbe: {minDriver: 570}}", &[])]
    #[case("{name: a}", &[""])]
    #[case("{name: ../a, command: [x], gpuProbe: {}}", &["name", ""])]
    #[case("{name: a, nccl: {minBusBandwidth: 0}}", &["nccl.minBusBandwidth", "nccl"])]
    #[case("{name: a, gpuProbe: {minDriver: new}}", &["gpuProbe.minDriver"])]
    #[case("{name: a, openai: {service: ns/chat}}", &["openai.service"])]
    fn each_fault_is_placed_at_its_key(#[case] text: &str, #[case] keys: &[&str]) {
        let step: Step = crate::yaml::parse(text, "f.yaml".as_ref()).unwrap();
        assert_eq!(step.validate().iter().map(|(key, _)| key.as_str()).collect::<Vec<_>>(), keys);
    }
}
