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
/// The name of the container that a TrainJob's `trainer` section is about, and of the job of MPI's workers.
const NODE: &str = "node";
/// With the value `trainer`, marks the job of a runtime that the `trainer` section and `numNodes` are about.
const ANCESTOR: &str = "trainer.kubeflow.org/trainjob-ancestor-step";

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
    let policy = runtime.at("spec.mlPolicy");
    let owner = json!({
        "apiVersion": job.at("apiVersion").text(), "kind": "TrainJob", "name": job.name(),
        "uid": job.at("metadata.uid").text(), "controller": true,
    });
    let suffix = job.at("metadata.uid").text().get(..5).unwrap_or_default();
    let mut pods = Vec::new();
    for replicated in runtime.at("spec.template.spec.replicatedJobs").items() {
        let name = replicated.key("name").text();
        let spec = pod_spec(job, policy, replicated);
        pods.extend((0..pod_count(job, policy, replicated)).map(|index| {
            let metadata = json!({
                "name": format!("{}-{name}-0-{index}-{suffix}", job.name()), "namespace": job.namespace(),
                "labels": {LABEL: job.name()}, "ownerReferences": [owner],
            });
            json!({"metadata": metadata, "spec": spec})
        }));
    }
    pods
}

fn is_trainer(replicated: Field) -> bool {
    replicated.at("template.metadata.labels").key(ANCESTOR).text() == "trainer"
}

/// As in Trainer 2.1, MPI's workers get the TrainJob's `numNodes`, and the runtime's only if they have the label.
fn pod_count(job: &Object, policy: Field, replicated: Field) -> i64 {
    let (mpi, is_trainer) = (policy.key("mpi"), is_trainer(replicated));
    match job.at("spec.trainer.numNodes").int() {
        Some(nodes) if mpi.exists() && replicated.key("name").text() == NODE => {
            (nodes - i64::from(mpi.key("runLauncherAsNode").is_true())).max(1)
        }
        Some(nodes) if !mpi.exists() && is_trainer => nodes,
        _ if is_trainer && policy.exists() => policy.key("numNodes").int().unwrap_or(1),
        _ => replicated.at("template.spec.parallelism").int().unwrap_or(1),
    }
}

/// The TrainJob's changes to one job's pod template: `podTemplateOverrides` in 2.1, and `runtimePatches` since.
fn patches<'a>(job: &'a Object, name: &'a str) -> impl Iterator<Item = Field<'a>> {
    let is_named = move |target: &Field| target.key("name").text() == name;
    let overrides = job.at("spec.podTemplateOverrides").items();
    let overrides = overrides.filter(move |patch| patch.key("targetJobs").items().any(|target| is_named(&target)));
    let patches = job.at("spec.runtimePatches").items();
    let patched = patches.flat_map(|patch| patch.at("trainingRuntimeSpec.template.spec.replicatedJobs").items());
    overrides.chain(patched.filter(is_named).map(|replicated| replicated.at("template.spec.template")))
}

fn pod_spec(job: &Object, policy: Field, replicated: Field) -> Value {
    let (name, is_trainer) = (replicated.key("name").text(), is_trainer(replicated));
    let gets_resources = is_trainer || (name == NODE && policy.at("mpi.runLauncherAsNode").is_true());
    let mut spec = replicated.at("template.spec.template.spec").to_json();
    spec["restartPolicy"] = "Always".into();
    let containers = spec["containers"].as_array_mut().into_iter().flatten();
    for container in containers.filter(|container| container["name"] == NODE) {
        for (from, to, applies) in [("image", "image", is_trainer), ("resourcesPerNode", "resources", gets_resources)] {
            if applies && job.at("spec.trainer").key(from).exists() {
                container[to] = job.at("spec.trainer").key(from).to_json();
            }
        }
    }
    for patch in patches(job, name) {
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
    use rstest::rstest;

    use super::*;

    fn object(kind: &str, spec: Value) -> Object {
        let metadata = json!({"name": "t", "namespace": "n", "uid": "abcdef"});
        Object::from_json(
            json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}),
        )
        .unwrap()
    }

    /// A runtime with the jobs `launcher` and `node`, one of which may have the trainer's label.
    fn runtime(policy: Value, trainer: &str) -> Object {
        let jobs = ["launcher", NODE].map(|name| {
            let metadata = json!({"labels": {ANCESTOR: if name == trainer { "trainer" } else { "" }}});
            let spec = json!({"template": {"spec": {"containers": [{"name": NODE}]}}});
            json!({"name": name, "template": {"metadata": metadata, "spec": spec}})
        });
        object("TrainingRuntime", json!({"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}))
    }

    #[rstest]
    #[case::labelled(json!({"numNodes": 3}), NODE, None, 4)]
    #[case::unlabelled(json!({}), "", Some(3), 2)]
    #[case::mpi_ignores_the_runtimes_count(json!({"numNodes": 3, "mpi": {}}), "", None, 2)]
    #[case::mpi_takes_the_jobs_count(json!({"mpi": {}}), "", Some(3), 4)]
    #[case::launcher_as_node(json!({"mpi": {"runLauncherAsNode": true}}), "launcher", Some(3), 3)]
    fn num_nodes_reaches_the_same_jobs_as_in_the_real_controller(
        #[case] policy: Value,
        #[case] trainer: &str,
        #[case] nodes: Option<u32>,
        #[case] count: usize,
    ) {
        let job = object("TrainJob", json!({"trainer": {"numNodes": nodes}}));
        assert_eq!(pods(&job, &runtime(policy, trainer)).len(), count);
    }

    #[rstest]
    #[case("podTemplateOverrides", json!({"targetJobs": [{"name": NODE}], "spec": {"nodeSelector": {"pool": "gpu"}}}))]
    #[case("runtimePatches", json!({"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [
        {"name": NODE, "template": {"spec": {"template": {"spec": {"nodeSelector": {"pool": "gpu"}}}}}},
    ]}}}}))]
    fn the_job_says_how_many_nodes_and_what_each_needs(#[case] key: &str, #[case] patch: Value) {
        let runtime = runtime(json!({}), NODE);
        let trainer = json!({"numNodes": 2, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 8}}});
        let job = object("TrainJob", json!({"trainer": trainer, key: [patch]}));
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
