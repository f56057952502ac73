//! Kubeflow Trainer. A TrainJob completes once all of its pods have been ready at the same time, as its ranks must be.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::resources::PODS;
use super::runtime::{Outcome, condition};
use super::software;
use super::world::World;
use crate::model::{Field, GroupKind, Object, kinds};

/// Text in the name of the controller's image.
pub const NAME: &str = "trainer-controller";
pub const CRDS: [&str; 3] = [
    "trainjobs.trainer.kubeflow.org",
    "trainingruntimes.trainer.kubeflow.org",
    "clustertrainingruntimes.trainer.kubeflow.org",
];
/// On each of a TrainJob's pods.
pub const LABEL: &str = "jobset.sigs.k8s.io/jobset-name";
/// The name of the runtime's job, and of its container, that a TrainJob's `trainer` section is about.
const NODE: &str = "node";

pub async fn reconcile(world: &World) -> Outcome {
    let Some(resource) = world.custom_resource(CRDS[0]).filter(|_| world.operator_pod(NAME).is_some()) else {
        return Ok(());
    };
    for job in world.cache.all(&resource.kind) {
        let is_complete = job.condition("Complete").key("status").text() == "True";
        if is_complete || job.at("spec.suspend").is_true() || job.at("metadata.deletionTimestamp").exists() {
            continue;
        }
        let Some(runtime) = runtime_of(world, &job) else { continue };
        let (wanted, mut ready) = (pods(&job, &runtime), Vec::new());
        for pod in &wanted {
            match world.cache.get(&kinds::POD.id(job.namespace(), pod["metadata"]["name"].as_str().unwrap_or_default()))
            {
                Some(pod) => ready.extend(Some(pod).filter(|pod| software::is_ready(pod) || has_succeeded(pod))),
                None => world.client.create(&PODS, pod.clone()).await?,
            }
        }
        if !wanted.is_empty() && ready.len() == wanted.len() {
            for pod in &ready {
                world.cache.refresh(world.client.patch_status(&PODS, pod, json!({"phase": "Succeeded"})).await?);
            }
            let message = "Simulated: its pods were scheduled together, and ran nothing";
            let complete =
                condition(Field::default(), "Complete", "True", "AllJobsCompleted", message, Timestamp::now());
            world.cache.refresh(world.client.patch_status(&resource, &job, json!({"conditions": [complete]})).await?);
        }
    }
    Ok(())
}

fn has_succeeded(pod: &Object) -> bool {
    pod.at("status.phase").text() == "Succeeded"
}

fn runtime_of(world: &World, job: &Object) -> Option<Object> {
    let kind = job.at("spec.runtimeRef.kind").str().unwrap_or("ClusterTrainingRuntime");
    let namespace = if kind == "TrainingRuntime" { job.namespace() } else { "" };
    world.cache.get(&GroupKind::new(&job.kind().group, kind).id(namespace, job.at("spec.runtimeRef.name").text()))
}

/// The pods that the JobSet's Jobs would make. They are long-running, so that each holds its GPUs until all have theirs.
fn pods(job: &Object, runtime: &Object) -> Vec<Value> {
    let nodes = job.at("spec.trainer.numNodes").int().or(runtime.at("spec.mlPolicy.numNodes").int()).unwrap_or(1);
    let launcher_is_a_node = runtime.at("spec.mlPolicy.mpi.runLauncherAsNode").is_true();
    let owner = json!({
        "apiVersion": job.at("apiVersion").text(), "kind": "TrainJob", "name": job.name(),
        "uid": job.at("metadata.uid").text(), "controller": true,
    });
    let suffix = job.at("metadata.uid").text().get(..5).unwrap_or_default();
    let mut pods = Vec::new();
    for replicated in runtime.at("spec.template.spec.replicatedJobs").items() {
        let name = replicated.key("name").text();
        let count = if name == NODE { (nodes - i64::from(launcher_is_a_node)).max(1) } else { 1 };
        let is_node = name == NODE || (name == "launcher" && launcher_is_a_node);
        let spec = pod_spec(job, name, is_node, replicated.at("template.spec.template.spec"));
        pods.extend((0..count).map(|index| {
            let metadata = json!({
                "name": format!("{}-{name}-0-{index}-{suffix}", job.name()), "namespace": job.namespace(),
                "labels": {LABEL: job.name()}, "ownerReferences": [owner],
            });
            json!({"metadata": metadata, "spec": spec})
        }));
    }
    pods
}

fn pod_spec(job: &Object, replicated_job: &str, is_node: bool, template: Field) -> Value {
    let mut spec = template.to_json();
    spec["restartPolicy"] = "Always".into();
    let containers = spec["containers"].as_array_mut().into_iter().flatten();
    for container in containers.filter(|container| is_node && container["name"] == NODE) {
        for (from, to) in [("image", "image"), ("resourcesPerNode", "resources")] {
            if job.at("spec.trainer").key(from).exists() {
                container[to] = job.at("spec.trainer").key(from).to_json();
            }
        }
    }
    let applies =
        |patch: &Field| patch.key("targetJobs").items().any(|target| target.key("name").text() == replicated_job);
    for patch in job.at("spec.podTemplateOverrides").items().filter(applies) {
        for key in ["affinity", "tolerations", "schedulingGates", "serviceAccountName"] {
            if patch.key("spec").key(key).exists() {
                spec[key] = patch.key("spec").key(key).to_json();
            }
        }
        for (label, value) in patch.at("spec.nodeSelector").entries() {
            spec["nodeSelector"][label] = value.to_json();
        }
    }
    spec
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(kind: &str, spec: Value) -> Object {
        let metadata = json!({"name": "t", "namespace": "n", "uid": "abcdef"});
        Object::from_json(
            json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}),
        )
        .unwrap()
    }

    #[test]
    fn the_job_says_how_many_nodes_and_what_each_needs() {
        let replicated = |name| json!({"name": name, "template": {"spec": {"template": {"spec": {"containers": [{"name": "node"}]}}}}});
        let runtime = object(
            "TrainingRuntime",
            json!({"template": {"spec": {"replicatedJobs": [replicated("launcher"), replicated("node")]}}}),
        );
        let job = object(
            "TrainJob",
            json!({
                "trainer": {"numNodes": 2, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 8}}},
                "podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": {"nodeSelector": {"pool": "gpu"}}}],
            }),
        );
        let needs = |pod: &Value| {
            json!([
                pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"],
                pod["spec"]["nodeSelector"]["pool"]
            ])
        };
        let needs: Vec<_> = pods(&job, &runtime).iter().map(needs).collect();
        assert_eq!(needs, [json!([null, null]), json!([8, "gpu"]), json!([8, "gpu"])]);
    }
}
