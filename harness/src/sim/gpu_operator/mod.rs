//! A stand-in for the ClusterPolicy controller of NVIDIA's GPU operator (v26.3).

mod operands;

use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::node::{PCI_LABEL, owner};
use super::resources::{DAEMON_SETS, NAMESPACES, NODES, RUNTIME_CLASSES};
use super::runtime::{Failure, Outcome, condition, is_applied, truth};
use super::software::Program;
use super::world::World;
use crate::model::{Object, kinds, sha256};
use operands::{DRIVER, MIG_MANAGER, OPERANDS, Operand, TOOLKIT};

pub const NAME: &str = "gpu-operator";
pub const CRD: &str = "clusterpolicies.nvidia.com";
const HASH_ANNOTATION: &str = "nvidia.com/last-applied-hash";
const WRITES_AT_ONCE: usize = 16;

/// Whether an operator, real or simulated, installs the driver or the toolkit on this node.
pub fn manages(world: &World, program: Program, namespace: &str, node: &Object) -> bool {
    let operand = if program == Program::Driver { DRIVER } else { TOOLKIT };
    node.label(&operand.node_label()) == Some("true")
        && world.cache.get(&kinds::DAEMON_SET.id(namespace, operand.daemon_set)).is_some()
}

pub async fn reconcile(world: &World) -> Outcome {
    let (Some(resource), Some(operator)) = (world.custom_resource(CRD), world.operator_pod(NAME)) else {
        return Ok(());
    };
    // The operator serves the first policy that it sees, and leaves any other without a status.
    let policies =
        world.cache.all(&resource.kind).into_iter().filter(|policy| !policy.at("metadata.deletionTimestamp").exists());
    let Some(policy) = policies.min_by_key(|policy| policy.at("metadata.creationTimestamp").text().to_owned()) else {
        return Ok(());
    };
    let namespace = operator.namespace();
    add_runtime_classes(world, &policy).await?;
    let nodes = world.cache.all(&kinds::NODE);
    let gpu_nodes: Vec<_> = nodes.iter().filter(|node| node.label(PCI_LABEL) == Some("true")).collect();
    let labelling: Vec<_> = gpu_nodes.iter().map(|node| label(world, node)).collect();
    stream::iter(labelling)
        .buffer_unordered(WRITES_AT_ONCE)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .collect::<Outcome>()?;

    let mut found = Found {
        has_nfd_labels: nodes.iter().any(has_nfd_labels),
        has_gpu_nodes: !gpu_nodes.is_empty(),
        ..Found::default()
    };
    for operand in OPERANDS.iter().filter(|_| !gpu_nodes.is_empty()) {
        match deploy(world, &policy, operand, namespace).await {
            Ok(true) => {}
            Ok(false) => found.unready.push(operand.state),
            Err(Failure { code: 400 | 403 | 422, message }) => {
                found.failure = Some(format!("Failed to reconcile {}: {message}", operand.state));
                break;
            }
            Err(failure) => return Err(failure),
        }
    }
    let status = found.status(&policy, namespace, Timestamp::now());
    world.cache.refresh(world.client.patch_status(&resource, &policy, status).await?);
    Ok(())
}

/// The API server refuses a pod that names a class which does not exist.
async fn add_runtime_classes(world: &World, policy: &Object) -> Outcome {
    if policy.at("spec.cdi.nriPluginEnabled").is_true() {
        return Ok(());
    }
    let own = policy.at("spec.operator.runtimeClass").str().filter(|name| !name.is_empty()).unwrap_or("nvidia");
    let of_cdi =
        ["nvidia-cdi", "nvidia-legacy"].into_iter().filter(|_| policy.at("spec.cdi.enabled").bool() != Some(false));
    for name in of_cdi.chain([own]) {
        if world.cache.get(&RUNTIME_CLASSES.kind.id("", name)).is_none() {
            let class = json!({"metadata": {"name": name, "ownerReferences": [owner(policy)]}, "handler": name});
            world.client.create(&RUNTIME_CLASSES, class).await?;
        }
    }
    Ok(())
}

fn has_nfd_labels(node: &Object) -> bool {
    node.at("metadata.labels").entries().any(|(key, _)| key.starts_with("feature.node.kubernetes.io/"))
}

async fn label(world: &World, node: &Object) -> Outcome {
    let is_opted_out = node.label("nvidia.com/gpu.deploy.operands") == Some("false");
    let mut labels = json!({});
    for operand in OPERANDS {
        let (key, needs_mig) = (operand.node_label(), operand.state == MIG_MANAGER.state);
        if is_opted_out {
            labels[key] = Value::Null;
        } else if node.label(&key).is_none() && (!needs_mig || node.label("nvidia.com/mig.capable") == Some("true")) {
            labels[key] = json!("true");
        }
    }
    if !is_applied(&labels, node.at("metadata.labels")) {
        world.cache.refresh(world.client.patch(&NODES, node, json!({"metadata": {"labels": labels}})).await?);
    }
    Ok(())
}

/// Makes, updates or deletes one operand, and says whether the operator would count it ready.
async fn deploy(world: &World, policy: &Object, operand: &Operand, namespace: &str) -> Outcome<bool> {
    let id = kinds::DAEMON_SET.id(namespace, operand.daemon_set);
    let live = match world.cache.get(&id) {
        None if operand.is_enabled(policy) => world.client.get(&DAEMON_SETS, &id).await?,
        live => live,
    };
    let is_ours = |live: &Object| live.annotation(HASH_ANNOTATION).is_some();
    if !operand.is_enabled(policy) {
        if live.as_ref().is_some_and(is_ours) {
            world.client.delete(&DAEMON_SETS, &id, json!({})).await?;
        }
        return Ok(true);
    }
    let mut manifest = operand.manifest(policy, namespace);
    let hash = sha256(manifest.to_string());
    // A DaemonSet of the same name that the stack brought itself is left as it is.
    if let Some(live) = live.filter(|live| !is_ours(live) || live.annotation(HASH_ANNOTATION) == Some(&hash)) {
        return Ok(is_ready(&live));
    }
    if policy.at("spec.psa.enabled").is_true() {
        allow_privileged_pods(world, namespace).await?;
    }
    manifest["metadata"]["annotations"] = json!({HASH_ANNOTATION: hash});
    world.cache.refresh(world.client.apply(&DAEMON_SETS, &id, NAME, &manifest).await?);
    Ok(false)
}

/// As in the real operator, a DaemonSet that wants no pod counts as ready.
fn is_ready(daemon_set: &Object) -> bool {
    daemon_set.at("status.observedGeneration") == daemon_set.at("metadata.generation")
        && daemon_set.at("status.numberUnavailable").int().unwrap_or_default() == 0
}

async fn allow_privileged_pods(world: &World, namespace: &str) -> Outcome {
    let Some(namespace) = world.client.get(&NAMESPACES, &kinds::NAMESPACE.id("", namespace)).await? else {
        return Ok(());
    };
    let labels = ["enforce", "audit", "warn"].map(|mode| (format!("pod-security.kubernetes.io/{mode}"), "privileged"));
    world
        .client
        .patch(&NAMESPACES, &namespace, json!({"metadata": {"labels": Value::from_iter(labels)}}))
        .await
        .map(drop)
}

/// What one pass over the operands found.
#[derive(Default)]
struct Found {
    has_nfd_labels: bool,
    has_gpu_nodes: bool,
    unready: Vec<&'static str>,
    failure: Option<String>,
}

impl Found {
    fn status(self, policy: &Object, namespace: &str, now: Timestamp) -> Value {
        let (is_ready, reason, message) = if let Some(failure) = self.failure {
            (false, "ReconcileFailed", failure)
        } else if !self.unready.is_empty() {
            (
                false,
                "OperandNotReady",
                format!("ClusterPolicy is not ready, states not ready: [{}]", self.unready.join(" ")),
            )
        } else if !self.has_nfd_labels {
            (true, "NFDLabelsMissing", "No NFD labels found".into())
        } else if !self.has_gpu_nodes {
            (true, "NoGPUNodes", "No GPU node found, watching for new nodes to join the cluster.".into())
        } else {
            (true, "Reconciled", "ClusterPolicy is ready as all resources have been successfully reconciled".into())
        };
        // The condition that holds carries the reason, and the other names it.
        let conditions = [("Ready", is_ready, "Error"), ("Error", !is_ready, "Ready")].map(|(name, holds, other)| {
            let (reason, message) = if holds { (reason, message.as_str()) } else { (other, "") };
            condition(policy.condition(name), name, truth(holds), reason, message, now)
        });
        json!({"state": if is_ready { "ready" } else { "notReady" }, "namespace": namespace, "conditions": conditions})
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(Found::default(), "ready", ["NFDLabelsMissing", "Ready"])]
    #[case(Found { has_nfd_labels: true, ..Found::default() }, "ready", ["NoGPUNodes", "Ready"])]
    #[case(Found { has_nfd_labels: true, has_gpu_nodes: true, ..Found::default() }, "ready", ["Reconciled", "Ready"])]
    #[case(Found { unready: vec!["state-driver"], ..Found::default() }, "notReady", ["Error", "OperandNotReady"])]
    fn a_policy_reads_ready_early_as_the_real_one_does(
        #[case] found: Found,
        #[case] state: &str,
        #[case] reasons: [&str; 2],
    ) {
        let policy = json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}});
        let status = found.status(&Object::from_json(policy).unwrap(), "gpu", Timestamp::UNIX_EPOCH);
        assert_eq!(status["state"], state);
        assert_eq!([0, 1].map(|index| status["conditions"][index]["reason"].clone()), reasons);
    }
}
