//! `steps`, on simulated nodes and on a stand-in for a real one.

use std::cell::Cell;

use serde_json::{Value, json};
use shakedown::testing::{LocalCluster, LocalClusterBuilder};
use shakedown_suites::{Outcome, Sandbox, kubectl, program};

use crate::kubelet;

const DEVICE_PLUGIN: &str = "
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plugin}
spec:
  selector: {matchLabels: {app: plugin}}
  template:
    metadata: {labels: {app: plugin}}
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers: [{name: plugin, image: example.com/device-plugin:1}]
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  containers: [{name: manager, image: example.com/trainer-controller-manager:1}]
";

const DRA_DRIVER: &str = r#"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dra}
spec:
  selector: {matchLabels: {app: dra}}
  template:
    metadata: {labels: {app: dra}}
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers: [{name: gpus, image: example.com/dra-driver:1, args: [gpu-kubelet-plugin]}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors: [cel: {expression: "device.attributes['gpu.nvidia.com'].type == 'gpu'"}]
"#;

const GPUS: &str = "0, NVIDIA H100 80GB HBM3, 590.48.01, Enabled, 0\n1, NVIDIA H100 80GB HBM3, 590.48.01, Enabled, 0\n\
                    # remapped rows\n0, No, No\n1, No, No\n";
const ALL_REDUCE: &str = "8 2 float sum -1 61.2 0.00 0.00 0 60.9 0.00 0.00 0\n\
                          8589934592 2147483648 float sum -1 33625 255.46 478.99 0 33590 255.73 479.49 0\n\
                          # Out of bounds values : 0 OK\n# Avg bus bandwidth : 53.02\n";

/// One cluster, on which each case is a run of its own.
struct Bench {
    sandbox: Sandbox,
    cluster: LocalCluster,
    runs: Cell<u32>,
}

impl Bench {
    fn new(cluster: LocalClusterBuilder, stack: &str) -> Self {
        let sandbox = Sandbox::default();
        sandbox.write("stack.yaml", stack);
        Self { sandbox, cluster: cluster.registry().start_blocking().unwrap(), runs: Cell::new(0) }
    }

    fn run(&self, steps: Value) -> Outcome {
        let kubeconfig = self.cluster.kubeconfig();
        let context = kube::config::Kubeconfig::read_from(&kubeconfig).unwrap().current_context;
        let config = json!({
            "name": "stack",
            "cluster": {"type": "existing", "kubeconfig": kubeconfig, "context": context},
            "registry": {"url": format!("oci://{}", self.cluster.registry().unwrap()), "plainHttp": true},
            "components": [{"name": "stack", "namespace": "default", "manifests": "stack.yaml"}],
            "gate": {"hold": "0s", "confirm": "0s"},
            "budget": {"steps": "2m"},
            "steps": steps,
        });
        self.sandbox.write("shakedown.yaml", config.to_string());
        self.runs.set(self.runs.get() + 1);
        let mut command = self.sandbox.command(&format!("run --deployer helmfile --out run-{}", self.runs.get()));
        Outcome::of(command.env("MODEL_KEY", kubelet::API_KEY))
    }

    /// The last run's step results.
    fn results(&self) -> Vec<Value> {
        let events = self.sandbox.read(&format!("run-{}/events.jsonl", self.runs.get()));
        let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == "stepFinished").map(|event| event["step"].clone()).collect()
    }

    /// Every log that the last run kept of a step.
    fn logs(&self, step: &str) -> String {
        let files = std::fs::read_dir(self.sandbox.path(&format!("run-{}/helmfile/steps/{step}", self.runs.get())));
        files.unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    }

    fn kubectl(&self, args: &str) -> String {
        kubectl(self.cluster.kubeconfig(), args).exits(0).stdout
    }

    fn manifests(&self, name: &str, objects: &[Value]) -> String {
        self.sandbox.write(name, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
        name.into()
    }
}

fn pod_spec(image: &str, gpus: u32) -> Value {
    let container = json!({"name": "main", "image": image, "ports": [{"name": "http", "containerPort": 8000}], "resources": {"limits": {"nvidia.com/gpu": gpus}}});
    json!({"restartPolicy": "Never", "tolerations": [{"operator": "Exists"}], "containers": [container]})
}

fn job(name: &str, image: &str, gpus: u32) -> Value {
    let spec = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": {"spec": pod_spec(image, gpus)}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

fn model_server(name: &str) -> [Value; 2] {
    let mut spec = pod_spec("example.com/server:1", 0);
    spec["restartPolicy"] = "Always".into();
    let service = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": "http"}]});
    [
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service}),
    ]
}

fn trainer_crd(kind: &str) -> String {
    let (group, plural) = ("trainer.kubeflow.org", format!("{}s", kind.to_lowercase()));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let metadata = json!({"name": format!("{plural}.{group}")});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
    )
}

fn train_job(name: &str, nodes: u32) -> [Value; 2] {
    let object = |kind, spec| json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let metadata = json!({"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}});
    let spec = json!({"template": {"spec": pod_spec("example.com/torch:1", 8)}});
    let node = json!({"name": "node", "template": {"metadata": metadata, "spec": spec}});
    [
        object(
            "TrainJob",
            json!({"runtimeRef": {"kind": "TrainingRuntime", "name": name}, "trainer": {"numNodes": nodes}}),
        ),
        object("TrainingRuntime", json!({"template": {"spec": {"replicatedJobs": [node]}}})),
    ]
}

#[test]
fn on_simulated_nodes_a_step_must_schedule_and_proves_no_hardware() {
    let cluster = LocalCluster::builder().nodes("system", 1, None).nodes("gpu", 2, Some("h100"));
    let stack = [DEVICE_PLUGIN.into(), trainer_crd("TrainJob"), trainer_crd("TrainingRuntime")].concat();
    let bench = Bench::new(cluster.simulate(json!({"failingJob": [{"image": "broken"}]})), &stack);
    bench
        .run(json!([
            {"name": "gpus", "gpuProbe": {"model": "H100"}},
            {"name": "nccl", "nccl": {"image": "example.com/nccl-tests:1", "minBusBandwidth": 300}},
            {"name": "job", "namespace": "work", "manifests": bench.manifests("job.yaml", &[job("work", "example.com/work:1", 8)])},
            {"name": "train", "manifests": bench.manifests("train.yaml", &train_job("train", 2))},
            {"name": "chat", "manifests": bench.manifests("chat.yaml", &model_server("chat")), "openai": {"service": "chat"}},
            {"name": "look", "command": [program("kubectl"), "get", "jobs", "-n", "work"]},
        ]))
        .exits(0);
    let results = bench.results();
    assert!(
        results.len() == 6 && results.iter().all(|step| step["verdict"] == "pass" && step["notProven"].is_string()),
        "{results:?}"
    );
    assert_eq!(results[0]["message"], "scheduled on 2 simulated nodes");
    assert_eq!(results[3]["message"], "scheduled 2 pods on 2 nodes");
    assert!(bench.logs("look").contains("Complete"));
    assert_eq!(bench.kubectl("get jobs,trainjobs -A -o name"), "");

    let workload = |objects: &[Value]| {
        let manifests = bench.manifests("workload.yaml", objects);
        bench.run(
            json!([{"name": "work", "manifests": manifests, "timeout": "6s"}, {"name": "never", "command": ["true"]}]),
        )
    };
    workload(&[job("greedy", "example.com/work:1", 9)]).exits(3).says("Insufficient nvidia.com/gpu");
    workload(&train_job("wide", 3)).exits(3).says("Insufficient nvidia.com/gpu");
    assert_eq!(bench.results().len(), 1);
    bench.run(json!([{"name": "work", "manifests": bench.manifests("broken.yaml", &[job("broken", "example.com/broken:1", 0)])}])).exits(1).says("broken");
    bench.run(json!([{"name": "typo", "manifests": "absent.yaml"}])).exits(2).says("`absent.yaml` does not exist");

    bench.kubectl("create configmap theirs --from-literal=owner=them");
    let theirs = bench
        .manifests("theirs.yaml", &[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs"}})]);
    bench.run(json!([{"name": "work", "manifests": theirs}])).exits(4).says("left alone");
    assert_eq!(bench.kubectl("get configmap theirs -o jsonpath={.data.owner}"), "them");
}

#[test]
fn gpus_that_only_dra_offers_are_claimed_and_an_unschedulable_step_fails() {
    let bench = Bench::new(LocalCluster::builder().nodes("gpu", 2, Some("gb200")), DRA_DRIVER);
    let greedy = bench.manifests("greedy.yaml", &[job("greedy", "example.com/work:1", 1)]);
    let look = "jsonpath={.items[*].spec.spec.devices.requests[0].exactly.count}";
    bench
        .run(json!([
            {"name": "gpus", "gpuProbe": {"count": 4}},
            {"name": "nccl", "nccl": {"image": "example.com/nccl-tests:1", "minBusBandwidth": 300}},
            {"name": "look", "command": [program("kubectl"), "get", "resourceclaimtemplates", "-o", look]},
            {"name": "greedy", "manifests": greedy},
        ]))
        .exits(1)
        .says("Insufficient nvidia.com/gpu")
        .says("for 20s, the limit of gate.grace.Unschedulable");
    let results = bench.results();
    assert_eq!([&results[0]["message"], &results[1]["message"]], ["scheduled on 2 simulated nodes"; 2]);
    assert!(bench.logs("look").contains("4 4 4 4"));
    assert_eq!(bench.kubectl("get resourceclaimtemplates -o name"), "");
    assert_eq!(bench.kubectl("get nodes -l kubernetes.io/arch=arm64 -o name"), "node/gpu-1\nnode/gpu-2\n");
}

#[test]
fn on_a_real_node_what_the_pods_print_decides() {
    let bench =
        Bench::new(LocalCluster::builder().controllers(), "{apiVersion: v1, kind: ConfigMap, metadata: {name: stack}}");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let printed = runtime.block_on(async { kubelet::start(bench.cluster.client().await.unwrap()).await });
    let print = |text: &str| *printed.lock().unwrap() = text.into();
    let probe = json!({"name": "gpus", "gpuProbe": {"model": "H100", "minDriver": "570"}});
    let nccl = |floor: u32| {
        let manifests = bench.manifests("nccl.yaml", &[job("launcher", "example.com/nccl-tests:1", 2)]);
        json!({"name": "nccl", "manifests": manifests, "nccl": {"minBusBandwidth": floor}})
    };
    let chat = |name: &str, expect: &str| {
        let request = json!({"service": name, "expect": expect, "apiKeyEnv": "MODEL_KEY"});
        json!({"name": "chat", "manifests": bench.manifests("chat.yaml", &model_server(name)), "openai": request})
    };

    bench.kubectl("create secret generic login --from-literal=a=correct-horse");
    print(&[ALL_REDUCE, GPUS, "logging in with correct-horse\n"].concat());
    bench.run(json!([probe, nccl(300), chat("right", "paris")])).exits(0);
    let results = bench.results();
    let messages = [
        "1 node with 2 x NVIDIA H100 80GB HBM3, driver 590.48.01",
        "a bus bandwidth of 478.99 GB/s at 8.00 GiB",
        "tiny answered: Paris.",
    ];
    assert_eq!(results.iter().map(|step| step["message"].as_str().unwrap()).collect::<Vec<_>>(), messages);
    assert!(results.iter().all(|step| step["notProven"].is_null()));
    assert!(bench.logs("gpus").contains(GPUS) && bench.logs("chat").contains("Paris."));
    assert!(bench.logs("nccl").contains("logging in with ***"));

    bench.run(json!([nccl(480)])).exits(1).says("under the floor of 480 GB/s");
    bench.run(json!([chat("wrong", "London")])).exits(1).says("the answer lacks `London`");
    print(&GPUS.replace("1, No, No", "1, No, Yes"));
    bench.run(json!([probe])).exits(1).says("Node/hardware").says("GPU 1 failed to remap");
    bench.run(json!([nccl(300)])).exits(1).says("no pod's log holds nccl-tests results");
    bench.run(json!([{"name": "own", "command": ["sh", "-c", "echo no quota >&2; exit 7"]}])).exits(1).says("no quota");
}
