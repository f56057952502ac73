//! Settings that only `eks` reads.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::NodePool;
use crate::config::Faults;

/// What the keys of our own AWS tags begin with.
pub const TAG_PREFIX: &str = "shakedown.dev/";
/// How to write a reservation, for messages.
pub const RESERVATION_FORM: &str = "write a capacity reservation's id, such as cr-0123456789abcdef0";

/// Settings for `eks`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Eks {
    /// The AWS region. The default is `$AWS_REGION`.
    pub region: Option<String>,
    /// The Kubernetes version. The default is 1.34.
    pub version: Option<String>,
    /// Two or more availability zones. The default is the pools' own zones, and another if they have only one.
    pub zones: Vec<String>,
    /// The owner tag. The default is the AWS identity that makes the cluster.
    pub owner: Option<String>,
    /// More tags for the cluster, its stacks and its nodes.
    pub tags: BTreeMap<String, String>,
    /// EKS add-ons beyond the default ones, such as `aws-ebs-csi-driver`.
    pub addons: Vec<String>,
    /// More top-level keys for eksctl's ClusterConfig, such as `vpc` or `iam`.
    pub merge: BTreeMap<String, Value>,
}

/// What a pool is made of on `eks`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct EksPool {
    /// The EC2 instance type. The default is the profile's, or m6i.2xlarge.
    pub instance_type: Option<String>,
    /// The id of a capacity reservation or capacity block. On GPU pools, `$SHAKEDOWN_RESERVATION` replaces it.
    pub reservation: Option<String>,
    /// The availability zone. The default is the reservation's or, with EFA, one that offers the instance type.
    pub zone: Option<String>,
    /// Whether the nodes get EFA interfaces. The default is true for a pool with a profile.
    pub efa: Option<bool>,
    /// The family of the node image. The default, AmazonLinux2023, comes with the NVIDIA driver.
    pub ami_family: Option<String>,
    /// Pins the node image, by its AMI id.
    pub ami: Option<String>,
    /// The size of the root disk in GiB. The default is 500 with a profile, and otherwise 80.
    pub volume_size: Option<u32>,
}

pub fn is_reservation(id: &str) -> bool {
    id.strip_prefix("cr-").is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl Eks {
    pub(super) fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        if self.zones.len() == 1 {
            faults.push(("zones".into(), "EKS needs at least two zones".into()));
        }
        for key in self.tags.keys().filter(|key| key.starts_with(TAG_PREFIX)) {
            faults.push(("tags".into(), format!("the tag `{key}` is reserved for Shakedown")));
        }
        // Teardown finds the cluster by what these keys hold.
        for key in ["apiVersion", "kind", "metadata", "managedNodeGroups"] {
            if self.merge.contains_key(key) {
                faults.push(("merge".into(), format!("`{key}` is written by Shakedown, and cannot be merged")));
            }
        }
        faults
    }
}

impl NodePool {
    pub(super) fn validate_for_eks(&self) -> Faults {
        let EksPool { instance_type, reservation, ami_family, ami, .. } = &self.eks;
        let mut faults = self.validate_for_kubelet();
        for id in reservation.iter().filter(|id| !id.is_empty() && !is_reservation(id)) {
            faults.push(("eks.reservation".into(), format!("`{id}` is no reservation; {RESERVATION_FORM}")));
        }
        for (key, _) in self.labels.iter().filter(|(_, value)| value.is_empty()) {
            faults.push((format!("labels.{key}"), "EKS takes no label with an empty value".into()));
        }
        let needs_script = |family: &&String| {
            !family.eq_ignore_ascii_case("AmazonLinux2023") && !family.to_lowercase().starts_with("bottlerocket")
        };
        if let Some(family) = ami_family.iter().find(needs_script).filter(|_| ami.is_some()) {
            let message =
                format!("eksctl can start a pinned image of AmazonLinux2023 or Bottlerocket, but not of {family}");
            faults.push(("eks.ami".into(), message));
        }
        let is_gb200 = self.profile.as_deref() == Some("gb200");
        if ami.is_none() && instance_type.as_ref().map_or(is_gb200, |name| name.starts_with("p6e-")) {
            let message = "eksctl does not know P6e instances, and would give them an x86 image; \
                           set `eks.ami` to an ARM64 image with the NVIDIA driver";
            faults.push(("eks".into(), message.into()));
        }
        faults
    }
}
