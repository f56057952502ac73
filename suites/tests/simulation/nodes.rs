//! Nodes, pods, GPUs and faults.

use serde_json::{Value, json};
use shakedown::testing::LocalCluster;
use shakedown_suites::eventually;

use super::{Cluster, condition, crd, object, pod};

const GPUS: &str = "/status/allocatable/nvidia.com~1gpu";
const WAITING: &str = "/status/containerStatuses/0/state/waiting/reason";

fn daemon_set(name: &str, image: &str) -> Value {
    let mut template = pod(name, image);
    template["spec"]["tolerations"] = json!([{"key": "nvidia.com/gpu", "operator": "Exists"}]);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": template["spec"]});
    object("apps/v1", "DaemonSet", name, json!({"selector": {"matchLabels": {"app": name}}, "template": template}))
}

fn job(name: &str, args: Value) -> Value {
    let spec = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "job:1", "args": args}]});
    object("batch/v1", "Job", name, json!({"backoffLimit": 0, "template": {"spec": spec}}))
}

#[test]
fn gpus_come_and_go_with_the_operator_and_its_plugin() {
    let cluster = Cluster::start(LocalCluster::builder().nodes("system", 1, None).nodes("gpu", 2, Some("h100")));
    let policy = |spec| object("nvidia.com/v1", "ClusterPolicy", "policy", spec);
    cluster.apply([
        crd("nvidia.com", "ClusterPolicy", "clusterpolicies", "Cluster"),
        policy(json!({"daemonsets": {"tolerations": [{"key": "wrong", "operator": "Exists"}]}})),
        daemon_set("efa", "example.com/aws-efa-k8s-device-plugin:1"),
    ]);
    let node = cluster.until("node gpu-1", "/status/allocatable/vpc.amazonaws.com~1efa", "32");
    assert_eq!(node.pointer(GPUS), None, "another device's plugin brings no GPU");
    assert_eq!(cluster.get("clusterpolicy policy")["status"], Value::Null, "no operator runs yet");

    cluster.apply([pod("operator", "example.com/gpu-operator:1")]);
    cluster.until_condition("clusterpolicy policy", "Ready", "True/Reconciled");
    assert_eq!(cluster.get("node gpu-1").pointer(GPUS), None, "the real policy too is ready with no operand running");

    cluster.apply([policy(json!({}))]);
    cluster.until("daemonset nvidia-operator-validator", "/status/numberReady", 2);
    assert_eq!(cluster.get("node gpu-2").pointer(GPUS), Some(&json!("8")));
    cluster.until("node gpu-2", "/metadata/labels/nvidia.com~1gpu.product", "NVIDIA-H100-80GB-HBM3");

    cluster
        .apply([policy(json!({"devicePlugin": {"enabled": false}})), daemon_set("dra", "nvidia/k8s-dra-driver-gpu:1")]);
    cluster.until("node gpu-1", GPUS, "0");
    cluster.until("resourceslice gpu-1-gpu.nvidia.com", "/spec/devices/7/name", "gpu-7");

    cluster.apply([policy(json!({"driver": {"repository": "nvcr.io/nvidia", "image": "driver", "version": ""}}))]);
    let policy = cluster.until("clusterpolicy policy", "/status/state", "notReady");
    assert!(condition(&policy, "Error").starts_with("True/OperandNotReady"), "{policy}");
    cluster.kubectl("get runtimeclass nvidia").exits(0);
    cluster.until("lease gpu-1 -n kube-node-lease", "/spec/holderIdentity", "gpu-1");
}

#[test]
fn pods_wait_for_what_they_need_and_faults_hit_what_they_name() {
    let faults = json!({
        "reboot": [{"nodes": "gpu-1", "down": "300ms", "times": 2}],
        "lateJoin": [{"nodes": "gpu-2", "after": "200ms"}],
        "missingGpu": [{"nodes": "gpu-2"}],
        "slowDriver": [{"nodes": "gpu-3", "takes": "1h"}],
        "imagePull": [{"image": "gone"}, {"image": "flaky", "for": "200ms"}],
        "crashLoop": [{"pod": "crashing"}],
        "failingJob": [{"pod": "failing"}],
    });
    let cluster =
        Cluster::start(LocalCluster::builder().nodes("system", 1, None).nodes("gpu", 3, Some("h100")).simulate(faults));
    let (mut mounting, mut reading) = (pod("mounting", "app:1"), pod("reading", "app:1"));
    mounting["spec"]["volumes"] = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
    mounting["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "tls", "mountPath": "/tls"}]);
    reading["spec"]["containers"][0]["env"] =
        json!([{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}]);
    let settings =
        |data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data});
    let others = [("invalid", "App:"), ("gone", "gone:1"), ("flaky", "flaky:1"), ("crashing", "app:1")];
    cluster.apply(
        [settings(json!({"b": ""})), mounting, reading, job("failing", json!([]))]
            .into_iter()
            .chain(others.map(|(name, image)| pod(name, image))),
    );

    cluster.until("pod invalid", WAITING, "InvalidImageName");
    cluster.until("pod gone", WAITING, "ImagePullBackOff");
    cluster.until("pod crashing", WAITING, "CrashLoopBackOff");
    cluster.until("pod reading", WAITING, "CreateContainerConfigError");
    cluster.until("pod mounting", WAITING, "ContainerCreating");
    cluster.kubectl("get events --field-selector reason=FailedMount").says("secret \"tls\" not found");
    cluster.until_condition("pod flaky", "Ready", "True");
    cluster.until_condition("job failing", "Failed", "True");

    assert_eq!(cluster.get("node gpu-2"), Value::Null, "no GPU is offered yet");
    let first_boot = cluster.get("node gpu-1")["status"]["nodeInfo"]["bootID"].clone();
    cluster.apply([
        settings(json!({"a": ""})),
        job("certgen", json!(["--secret-name=tls"])),
        daemon_set("plugin", "device-plugin:1"),
    ]);
    cluster.until_condition("pod reading", "Ready", "True");
    cluster.until_condition("pod mounting", "Ready", "True");
    cluster.until_condition("job certgen", "Complete", "True");
    cluster.kubectl("delete pod reading").exits(0);

    cluster.until("node gpu-2", GPUS, "7");
    let plugin_on = |node: &str| format!("pods -l app=plugin --field-selector spec.nodeName={node}");
    cluster.until(&plugin_on("gpu-1"), "/items/0/status/containerStatuses/0/restartCount", 2);
    assert_ne!(cluster.until("node gpu-1", GPUS, "8")["status"]["nodeInfo"]["bootID"], first_boot);
    let slow = eventually("the slow node's plugin", || {
        Some(cluster.get(&plugin_on("gpu-3"))["items"][0].take()).filter(|pod| pod["status"]["phase"] == "Running")
    });
    assert!(condition(&slow, "Ready").starts_with("False"));
    assert_eq!(cluster.get("node gpu-3").pointer(GPUS), None);
}

#[test]
fn workloads_that_the_real_controllers_are_refused_pods_for_read_as_failed_create() {
    let cluster = Cluster::start(LocalCluster::builder().nodes("system", 1, None));
    let mut stateful_set = daemon_set("stateful", "app:1");
    stateful_set["kind"] = json!("StatefulSet");
    cluster.apply([daemon_set("daemon", "app:1"), stateful_set, job("job", json!([]))].map(|mut workload| {
        workload["spec"]["template"]["spec"]["serviceAccountName"] = json!("absent");
        workload
    }));
    eventually("all three to read as FailedCreate", || {
        cluster.sandbox.write("saved.json", cluster.get("daemonsets,statefulsets,jobs").to_string());
        let judgement = cluster.sandbox.run("judge saved.json --output json").exits(3).json();
        [0, 1, 2].iter().all(|index| judgement["findings"][index]["reason"] == "FailedCreate").then_some(())
    });
}
