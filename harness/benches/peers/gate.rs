//! `gate` on a large GPU cluster: on each node a device plugin and nine other pods.

use serde_json::{Value, json};

use crate::seed::Seeded;
use crate::table::Row;
use crate::{Bench, Result, measure};

const PODS_PER_NODE: usize = 10;
const REPLICAS: usize = 50;
const TIME: &str = "2026-01-01T00:00:00Z";
const APPS: &str = "/apis/apps/v1/namespaces/default";
const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn compare(bench: &Bench) -> Result<Vec<Row>> {
    let nodes = bench.size(1000);
    let cluster = Seeded::start(bench)?;
    fill(&cluster, nodes)?;
    let ours = bench.ours(&format!("gate --gpu-nodes {nodes} --gpus-per-node 8 --hold 0s --timeout 2m"));
    let theirs = bench.peer("kubectl get nodes,pods,deploy,ds -A -o json")?;
    let [ours, theirs] =
        measure::in_turn(bench.options.rounds, [&|| measure::cost(bench, &ours), &|| measure::cost(bench, &theirs)])?;
    let work = format!("gate, {nodes} GPU nodes and {} pods", nodes * PODS_PER_NODE);
    Ok(vec![Row::versus(&work, ours, "kubectl get -A -o json", theirs, "2x, 200 MiB")])
}

fn fill(cluster: &Seeded, nodes: usize) -> Result {
    cluster.create("/api/v1/namespaces/default/serviceaccounts", [json!({"metadata": {"name": "default"}})])?;
    cluster.create("/api/v1/nodes", (0..nodes).map(node))?;
    for index in 0..nodes {
        // Each new node is tainted as not ready, until a controller sees that it is.
        let taints = json!([{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]);
        cluster.patch(&format!("/api/v1/nodes/gpu-{index}"), &json!({"spec": {"taints": taints}}))?;
    }

    let counts = [
        "desiredNumberScheduled",
        "currentNumberScheduled",
        "updatedNumberScheduled",
        "numberReady",
        "numberAvailable",
    ];
    let uids = cluster.create(&format!("{APPS}/daemonsets"), [workload("device-plugin", &counts, nodes)])?;
    cluster.create(
        PODS,
        (0..nodes).map(|index| pod("device-plugin", owner("DaemonSet", "device-plugin", &uids[0]), index, index)),
    )?;

    let names: Vec<_> = (0..nodes * (PODS_PER_NODE - 1) / REPLICAS).map(|index| format!("app-{index}")).collect();
    let replicated = |name: &str, counts: &[&str]| {
        let mut object = workload(name, counts, REPLICAS);
        object["spec"]["replicas"] = REPLICAS.into();
        object
    };
    let deployments = names.iter().map(|name| {
        let mut deployment = replicated(name, &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"]);
        deployment["status"]["conditions"] =
            json!([{"type": "Available", "status": "True"}, {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}]);
        deployment
    });
    let uids = cluster.create(&format!("{APPS}/deployments"), deployments)?;
    let sets = names.iter().zip(&uids).map(|(name, uid)| {
        let mut set = replicated(name, &["replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"]);
        set["metadata"]["ownerReferences"] = owner("Deployment", name, uid);
        set
    });
    let uids = cluster.create(&format!("{APPS}/replicasets"), sets)?;
    let pods = (0..names.len() * REPLICAS).map(|index| {
        let (name, uid) = (&names[index / REPLICAS], &uids[index / REPLICAS]);
        pod(name, owner("ReplicaSet", name, uid), index, index % nodes)
    });
    cluster.create(PODS, pods).map(drop)
}

fn node(index: usize) -> Value {
    let name = format!("gpu-{index}");
    let resources =
        json!({"cpu": "192", "memory": "2Ti", "pods": "250", "nvidia.com/gpu": "8", "vpc.amazonaws.com/efa": "32"});
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    json!({
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name, "node.kubernetes.io/instance-type": "p5.48xlarge", "nvidia.com/gpu.present": "true",
            "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.count": "8",
        }},
        "status": {
            "capacity": resources, "allocatable": resources,
            "conditions": conditions.map(|(name, status)| json!({"type": name, "status": status, "lastHeartbeatTime": TIME, "lastTransitionTime": TIME})),
        },
    })
}

fn template(name: &str) -> Value {
    let container = json!({"name": "main", "image": format!("example.com/{name}:1"), "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}});
    let tolerations = json!([{"key": "nvidia.com/gpu", "operator": "Exists"}]);
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], "tolerations": tolerations}})
}

fn workload(name: &str, counts: &[&str], count: usize) -> Value {
    let status = Value::from_iter(counts.iter().map(|key| (*key, count)).chain([("observedGeneration", 1)]));
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template(name)}, "status": status})
}

fn owner(kind: &str, name: &str, uid: &Value) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}])
}

fn pod(app: &str, owner: Value, index: usize, node: usize) -> Value {
    let mut pod = template(app);
    pod["metadata"]["name"] = format!("{app}-{index}").into();
    pod["metadata"]["ownerReferences"] = owner;
    pod["spec"]["nodeName"] = format!("gpu-{node}").into();
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    pod["status"] = json!({
        "phase": "Running", "startTime": TIME,
        "conditions": conditions.map(|name| json!({"type": name, "status": "True", "lastTransitionTime": TIME})),
        "containerStatuses": [{
            "name": "main", "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": TIME}},
            "image": format!("example.com/{app}:1"), "imageID": format!("example.com/{app}@sha256:{index:064x}"),
        }],
    });
    pod
}
