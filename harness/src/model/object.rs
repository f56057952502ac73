//! Kubernetes objects and their identities.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ijson::IValue;
use serde::{Deserialize, Serialize};

use super::Field;

/// A kind of object, whatever its version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKind {
    /// The API group; empty for the core one.
    pub group: Cow<'static, str>,
    /// The kind, such as `Deployment`.
    pub kind: Cow<'static, str>,
}

impl GroupKind {
    /// A kind that is known when the program is written.
    pub const fn known(group: &'static str, kind: &'static str) -> Self {
        Self { group: Cow::Borrowed(group), kind: Cow::Borrowed(kind) }
    }

    /// A kind by its group and name.
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.to_owned().into(), kind: kind.to_owned().into() }
    }

    /// The kind that an `apiVersion` and a `kind` name.
    pub fn of(api_version: &str, kind: &str) -> Self {
        Self::new(api_version.split_once('/').map_or("", |(group, _)| group), kind)
    }

    /// The group and the kind, for matching.
    pub fn parts(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    /// The identity of one object of this kind. A cluster-scoped object has the empty namespace.
    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId { kind: self.clone(), namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

/// The kinds that the harness knows by name.
pub mod kinds {
    use super::GroupKind;

    macro_rules! kinds {
        ($($group:literal { $($name:ident = $kind:literal),* })*) => {
            $($(#[doc = $kind] pub const $name: GroupKind = GroupKind::known($group, $kind);)*)*
        };
    }

    kinds! {
        "" {
            CONFIG_MAP = "ConfigMap", EVENT = "Event", NAMESPACE = "Namespace", NODE = "Node", POD = "Pod",
            PVC = "PersistentVolumeClaim", SECRET = "Secret", SERVICE = "Service"
        }
        "apps" { DAEMON_SET = "DaemonSet", DEPLOYMENT = "Deployment", REPLICA_SET = "ReplicaSet", STATEFUL_SET = "StatefulSet" }
        "batch" { JOB = "Job" }
        "admissionregistration.k8s.io" {
            MUTATING_WEBHOOK = "MutatingWebhookConfiguration", VALIDATING_WEBHOOK = "ValidatingWebhookConfiguration"
        }
        "apiextensions.k8s.io" { CRD = "CustomResourceDefinition" }
        "apiregistration.k8s.io" { API_SERVICE = "APIService" }
        "discovery.k8s.io" { ENDPOINT_SLICE = "EndpointSlice" }
        "networking.k8s.io" { INGRESS = "Ingress" }
        "resource.k8s.io" { RESOURCE_SLICE = "ResourceSlice" }
        "storage.k8s.io" { STORAGE_CLASS = "StorageClass" }
        "nvidia.com" { CLUSTER_POLICY = "ClusterPolicy" }
        "argoproj.io" { APPLICATION = "Application", APP_PROJECT = "AppProject" }
        "helm.toolkit.fluxcd.io" { HELM_RELEASE = "HelmRelease" }
        "kustomize.toolkit.fluxcd.io" { KUSTOMIZATION = "Kustomization" }
        "source.extensions.fluxcd.io" { ARTIFACT_GENERATOR = "ArtifactGenerator" }
        "source.toolkit.fluxcd.io" {
            BUCKET = "Bucket", EXTERNAL_ARTIFACT = "ExternalArtifact", GIT_REPOSITORY = "GitRepository",
            HELM_CHART = "HelmChart", HELM_REPOSITORY = "HelmRepository", OCI_REPOSITORY = "OCIRepository"
        }
    }
}

/// Whether a document of this kind only holds others. A custom kind may end in `List` too, and then has a name.
pub fn is_list(kind: &str, has_name: bool) -> bool {
    kind == "List" || (kind.ends_with("List") && !has_name)
}

/// What identifies an object in a cluster. It prints as `Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    /// Its group and kind.
    #[serde(flatten)]
    pub kind: GroupKind,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.kind, self.name)
    }
}

/// One Kubernetes object. Clones are cheap, and strings are shared between objects, so ten thousand pods stay small.
#[derive(Clone, Debug, PartialEq)]
pub struct Object(Arc<(ObjectId, IValue)>);

impl Object {
    /// Reads an object, or says which of `apiVersion`, `kind` and `metadata.name` it lacks.
    pub fn from_json(json: serde_json::Value) -> Result<Self, &'static str> {
        Self::from_body(json.into())
    }

    pub(crate) fn from_body(body: IValue) -> Result<Self, &'static str> {
        let root = Field::new(Some(&body));
        let required = |path| root.at(path).str().filter(|text| !text.is_empty()).ok_or(path);
        let kind = GroupKind::of(required("apiVersion")?, required("kind")?);
        let (namespace, name) = (root.at("metadata.namespace").text().into(), required("metadata.name")?.into());
        Ok(Self(Arc::new((ObjectId { kind, namespace, name }, body))))
    }

    /// Its identity.
    pub fn id(&self) -> &ObjectId {
        &self.0.0
    }

    /// Its group and kind.
    pub fn kind(&self) -> &GroupKind {
        &self.id().kind
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.id().name
    }

    /// Its namespace; empty when it has none.
    pub fn namespace(&self) -> &str {
        &self.id().namespace
    }

    /// The whole object.
    pub fn root(&self) -> Field<'_> {
        Field::new(Some(&self.0.1))
    }

    /// The field at a dotted path.
    pub fn at(&self, path: &str) -> Field<'_> {
        self.root().at(path)
    }

    /// One label's value.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.at("metadata.labels").key(key).str()
    }

    /// One annotation's value.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations").key(key).str()
    }

    /// The entry of `status.conditions` with this type.
    pub fn condition(&self, name: &str) -> Field<'_> {
        self.at("status.conditions").items().find(|entry| entry.key("type").text() == name).unwrap_or_default()
    }

    /// Whether this text is part of its name or its namespace.
    pub fn is_named_with(&self, text: &str) -> bool {
        self.name().contains(text) || self.namespace().contains(text)
    }

    /// A Secret's keys, each with its text or, if that is binary, its base64.
    pub fn secret_data(&self) -> impl Iterator<Item = (&str, Result<String, &str>)> {
        let decoded = self.at("data").entries().map(|(key, value)| {
            let text = BASE64_STANDARD.decode(value.text()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            (key, text.ok_or(value.text()))
        });
        decoded.chain(self.at("stringData").entries().map(|(key, value)| (key, Ok(value.text().into()))))
    }

    /// A copy as ordinary JSON.
    pub fn to_json(&self) -> serde_json::Value {
        self.root().to_json()
    }
}

impl Serialize for Object {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.1.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_body(IValue::deserialize(deserializer)?).map_err(serde::de::Error::missing_field)
    }
}
