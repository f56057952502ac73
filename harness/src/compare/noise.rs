//! The named rules that set aside what differs between any two installs of one stack.

use std::sync::LazyLock;

use super::path::{Pattern, Step};
use crate::model::SetAside;

/// A rule's name, and why what it sets aside means nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    pub name: &'static str,
    pub reason: &'static str,
}

impl Rule {
    /// The rule as reports show it.
    pub fn with_hits(self, hits: usize) -> SetAside {
        SetAside { rule: self.name.into(), reason: self.reason.into(), hits }
    }
}

macro_rules! rules {
    ($($constant:ident = $name:literal: $reason:literal,)*) => {
        $(pub const $constant: Rule = Rule { name: $name, reason: $reason };)*
    };
}

rules! {
    SERVER_METADATA = "server-metadata": "the API server and controllers keep their own records on each object",
    STATUS = "status": "status is observed, not installed; the gate judges it",
    ALLOCATED = "allocated": "each cluster picks its own addresses, ports, volumes, nodes and Job selectors",
    CERTIFICATES = "issued-certificates": "controllers issue certificates and tokens for each cluster",
    AGGREGATED = "aggregated-rules": "the control plane fills in the rules of an aggregated ClusterRole",
    HELM = "helm-tracking": "Helm marks the objects of a release",
    ARGOCD = "argocd-tracking": "Argo CD marks the objects of an Application",
    FLUX = "flux-tracking": "Flux marks the objects of a Kustomization or HelmRelease",
    FLUX_VERSION = "flux-chart-version": "Flux appends the artifact's digest to the chart's version",
    PER_RENDER = "per-render": "the value differs between two renders of one chart, as generated passwords do",
    CHECKSUM = "content-checksum": "a checksum annotation repeats content that is compared itself, and may be of a Secret",
    OTHER_KEY = "other-parity-key": "the value was hashed under different keys, so it was not compared",
    AS_RENDERED = "same-render": "the value was hashed under different keys, but each side has what the same stack renders",
    NAMESPACE = "environment-namespace": "each environment has its own name for the namespace",
}

/// When a field is noise.
#[derive(Clone, Copy, PartialEq)]
enum When {
    Always,
    /// Unless the chart itself gives it a value.
    Undeclared,
}

use When::{Always, Undeclared};

const ANY: &[&str] = &[];
const WEBHOOKS: &[&str] = &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

/// Each rule's fields: in which kinds, when, and their paths, with spaces between them.
const FIELDS: &[(Rule, &[&str], When, &str)] = &[
    (STATUS, ANY, Always, ".status"),
    (
        SERVER_METADATA,
        ANY,
        Always,
        r#".metadata.uid .metadata.resourceVersion .metadata.generation .metadata.creationTimestamp .metadata.selfLink
        .metadata.managedFields .metadata.ownerReferences[].uid .spec.claimRef.uid .spec.claimRef.resourceVersion
        .metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]
        .metadata.annotations["deployment.kubernetes.io/*"]
        .metadata.annotations["deprecated.daemonset.template.generation"]
        .metadata.annotations["endpoints.kubernetes.io/*"] .metadata.labels["kubernetes.io/metadata.name"]"#,
    ),
    (SERVER_METADATA, ANY, Undeclared, ".metadata.finalizers"),
    (ALLOCATED, &["Service"], Undeclared, ".spec.clusterIP .spec.ports[].nodePort .spec.healthCheckNodePort"),
    (ALLOCATED, &["Service"], Always, ".spec.clusterIPs"),
    (
        ALLOCATED,
        &["Job"],
        Undeclared,
        r#".spec.selector .metadata.labels.controller-uid .metadata.labels["batch.kubernetes.io/*"] .metadata.labels.job-name
        .spec.template.metadata.labels.controller-uid .spec.template.metadata.labels["batch.kubernetes.io/controller-uid"]"#,
    ),
    (
        ALLOCATED,
        &["PersistentVolumeClaim", "PersistentVolume"],
        Undeclared,
        r#".spec.volumeName .metadata.annotations["pv.kubernetes.io/*"] .metadata.annotations["volume.kubernetes.io/*"]
        .metadata.annotations["volume.beta.kubernetes.io/*"]"#,
    ),
    (
        ALLOCATED,
        &["Pod"],
        Undeclared,
        r#".spec.nodeName .spec.volumes[].name .spec.containers[].volumeMounts[].name
        .spec.initContainers[].volumeMounts[].name .metadata.labels["topology.kubernetes.io/*"]"#,
    ),
    (CERTIFICATES, WEBHOOKS, Always, ".webhooks[].clientConfig.caBundle"),
    (CERTIFICATES, &["APIService"], Always, ".spec.caBundle"),
    (CERTIFICATES, &["CustomResourceDefinition"], Always, ".spec.conversion.webhook.clientConfig.caBundle"),
    (CERTIFICATES, &["ServiceAccount"], Undeclared, ".secrets"),
    (
        CERTIFICATES,
        &["Secret"],
        Undeclared,
        r#".data["tls.crt"] .data["tls.key"] .data["ca.crt"] .data["ca.key"] .metadata.annotations["kubernetes.io/service-account.uid"]"#,
    ),
    (HELM, ANY, Always, r#".metadata.annotations["meta.helm.sh/*"] .metadata.labels["app.kubernetes.io/managed-by"]"#),
    (HELM, &["Namespace"], Undeclared, ".metadata.labels.name"),
    (
        ARGOCD,
        ANY,
        Undeclared,
        r#".metadata.annotations["argocd.argoproj.io/*"] .metadata.labels["argocd.argoproj.io/instance"]
        .metadata.labels["app.kubernetes.io/instance"]"#,
    ),
    (
        FLUX,
        ANY,
        Always,
        r#".metadata.labels["helm.toolkit.fluxcd.io/*"] .metadata.labels["kustomize.toolkit.fluxcd.io/*"]
        .metadata.annotations["kustomize.toolkit.fluxcd.io/*"]"#,
    ),
];

static PATTERNS: LazyLock<Vec<Vec<Pattern>>> = LazyLock::new(|| {
    let parse = |paths: &str| paths.split_whitespace().map(|path| path.parse().expect("the path is valid")).collect();
    FIELDS.iter().map(|(.., paths)| parse(paths)).collect()
});

/// The rule that sets aside this field of an object of this kind, if one does.
pub fn rule_for(kind: &str, path: &[Step], is_declared: bool) -> Option<Rule> {
    let found = FIELDS.iter().zip(PATTERNS.iter()).find(|((_, kinds, when, _), patterns)| {
        (kinds.is_empty() || kinds.contains(&kind))
            && (*when == Always || !is_declared)
            && patterns.iter().any(|pattern| pattern.is(path))
    });
    found.map(|((rule, ..), _)| *rule)
}
