//! The built-in resources that the stand-ins read and write.

use super::runtime::Resource;
use crate::model::{GroupKind, kinds};

pub const CLAIMS: Resource = Resource::v1(kinds::PVC, "persistentvolumeclaims");
pub const CONFIG_MAPS: Resource = Resource::v1(kinds::CONFIG_MAP, "configmaps");
pub const CRDS: Resource = Resource::v1(kinds::CRD, "customresourcedefinitions");
pub const DAEMON_SETS: Resource = Resource::v1(kinds::DAEMON_SET, "daemonsets");
pub const EVENTS: Resource = Resource::v1(kinds::EVENT, "events");
pub const INGRESSES: Resource = Resource::v1(kinds::INGRESS, "ingresses");
pub const LEASES: Resource = Resource::v1(GroupKind::known("coordination.k8s.io", "Lease"), "leases");
pub const NAMESPACES: Resource = Resource::v1(kinds::NAMESPACE, "namespaces");
pub const NODES: Resource = Resource::v1(kinds::NODE, "nodes");
pub const PODS: Resource = Resource::v1(kinds::POD, "pods");
pub const RUNTIME_CLASSES: Resource = Resource::v1(GroupKind::known("node.k8s.io", "RuntimeClass"), "runtimeclasses");
pub const SECRETS: Resource = Resource::v1(kinds::SECRET, "secrets");
pub const SERVICES: Resource = Resource::v1(kinds::SERVICE, "services");
pub const SLICES: Resource = Resource::v1(kinds::RESOURCE_SLICE, "resourceslices");
pub const STORAGE_CLASSES: Resource = Resource::v1(kinds::STORAGE_CLASS, "storageclasses");
pub const VOLUMES: Resource = Resource::v1(GroupKind::known("", "PersistentVolume"), "persistentvolumes");
pub const WEBHOOKS: [Resource; 2] = [
    Resource::v1(kinds::MUTATING_WEBHOOK, "mutatingwebhookconfigurations"),
    Resource::v1(kinds::VALIDATING_WEBHOOK, "validatingwebhookconfigurations"),
];
