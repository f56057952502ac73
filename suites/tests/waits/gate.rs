//! The gate on a live cluster: nodes that reboot, pods and Jobs that vanish, and the users' checks.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shakedown::testing::LocalCluster;
use shakedown_suites::{Sandbox, eventually};

use crate::cluster::{Cluster, Running, deployment, path, pod_template, rolled_out};
use crate::proxy::Proxy;

fn node(cluster: &Cluster, name: &str, gpus: u8) -> Value {
    let labels = json!({"nvidia.com/gpu.present": (gpus > 0).to_string()});
    let gpus = json!({"nvidia.com/gpu": gpus.to_string()});
    let node = cluster.create(json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": "tuning", "effect": "NoSchedule"}]},
        "status": {"capacity": gpus, "allocatable": gpus, "conditions": [{"type": "Ready", "status": "True"}]},
    }));
    cluster.patch(&node, json!({"spec": {"taints": null}}));
    node
}

#[test]
fn reboots_and_a_late_node_give_no_early_pass() {
    let cluster = Cluster::bare();
    let (first, (proxy, sandbox)) = (node(&cluster, "gpu-1", 8), Proxy::start(&cluster));
    cluster.set_status(&cluster.create(deployment("default", "web")), rolled_out(1));
    let flags = "--gpu-nodes 2 --gpus-per-node 8 --startup-taint tuning --hold 5s --timeout 2m --output json";
    let running = Running::start(&sandbox, &format!("gate {flags}"));
    proxy.until_watching("nodes");
    node(&cluster, "gpu-2", 8);
    // The node reads Ready throughout. It reboots until two reboots have fallen inside a hold.
    let mut boots = 0..;
    eventually("two reboots", || {
        cluster.set_status(&first, json!({"nodeInfo": {"bootID": format!("boot-{}", boots.next()?)}}));
        (sandbox.read("stderr").matches("gpu-1 rebooted").count() >= 2).then_some(())
    });
    let joined = Instant::now();
    node(&cluster, "late", 0);
    let restarts = running.end().exits(0).json()["restarts"].to_string();
    assert!(joined.elapsed() >= Duration::from_secs(5));
    assert!(restarts.contains("Node/late joined"), "{restarts}");
}

#[test]
fn the_gate_follows_what_controllers_replace_and_remove() {
    Cluster::start(LocalCluster::builder().controllers()).scenarios(&[
        ("replaced", a_replaced_pod_is_judged_through_its_owner),
        ("completed", |cluster, namespace| a_job_is_remembered_after_its_ttl(cluster, namespace, "Succeeded", 0)),
        ("failed", |cluster, namespace| a_job_is_remembered_after_its_ttl(cluster, namespace, "Failed", 1)),
        ("checks", a_config_brings_its_objects_and_checks),
        ("hanging", a_command_is_killed_at_the_deadline),
    ]);
}

/// There are no nodes, so the test is the pods' kubelet.
fn pod_of(cluster: &Cluster, namespace: &str, app: &str, other_than: &Value) -> Value {
    let mut pod = eventually("a pod", || {
        let pods = cluster.get(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector=app%3D{app}"))?;
        pods["items"].as_array()?.iter().find(|pod| pod["metadata"]["uid"] != other_than["metadata"]["uid"]).cloned()
    });
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod
}

fn run_pod(cluster: &Cluster, pod: &Value) {
    let main =
        json!({"name": "main", "image": "", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}});
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    cluster.set_status(pod, json!({"phase": "Running", "conditions": conditions, "containerStatuses": [main]}));
}

fn a_replaced_pod_is_judged_through_its_owner(cluster: &Cluster, namespace: &str) {
    cluster.create(deployment(namespace, "web"));
    let (old, (proxy, sandbox)) = (pod_of(cluster, namespace, "web", &Value::Null), Proxy::start(cluster));
    let running = Running::start(&sandbox, &format!("gate -n {namespace} --hold 0s --timeout 2m"));
    proxy.until_watching("pods");
    cluster.delete(&old);
    run_pod(cluster, &pod_of(cluster, namespace, "web", &old));
    running.end().exits(0);
}

fn a_job_is_remembered_after_its_ttl(cluster: &Cluster, namespace: &str, phase: &str, code: i32) {
    let mut template = pod_template("setup");
    template["spec"]["restartPolicy"] = "Never".into();
    let job = cluster.create(json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "setup", "namespace": namespace},
        "spec": {"ttlSecondsAfterFinished": 0, "backoffLimit": 0, "template": template},
    }));
    cluster.create(deployment(namespace, "web"));
    let (pod, (proxy, sandbox)) = (pod_of(cluster, namespace, "setup", &Value::Null), Proxy::start(cluster));
    let running = Running::start(&sandbox, &format!("gate -n {namespace} --hold 0s --timeout 2m --output json"));
    proxy.until_watching("jobs");
    cluster.set_status(&pod, json!({"phase": phase}));
    eventually("the TTL", || cluster.get(&path(&job)).is_none().then_some(()));
    run_pod(cluster, &pod_of(cluster, namespace, "web", &Value::Null));
    let findings = running.end().exits(code).json()["findings"].to_string();
    assert_eq!(findings.contains("Job/setup"), code == 1, "{findings}");
}

/// Writes a config whose stack is one ConfigMap, which it returns.
fn stack(sandbox: &Sandbox, namespace: &str, checks: Value) -> Value {
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "namespace": namespace}});
    sandbox.write("stack/manifests/map.yaml", map.to_string());
    let components = json!([{"name": "settings", "namespace": namespace, "manifests": "manifests"}]);
    let config = json!({"name": "stack", "components": components, "gate": {"hold": "1s", "checks": checks}});
    sandbox.write("stack/config.yaml", config.to_string());
    map
}

fn a_config_brings_its_objects_and_checks(cluster: &Cluster, namespace: &str) {
    let sandbox = cluster.sandbox();
    // The second run fails, so three passes in a row take five runs.
    sandbox.write_script("stack/flaky", "#!/bin/sh\necho \"$KUBECONFIG\" >>runs\n[ \"$(wc -l <runs)\" -ne 2 ]\n");
    let checks = json!([
        {"name": "tuned", "resource": "nodewrights.nodewright.nvidia.com", "pass": ".status.status == \"complete\""},
        {"name": "data", "resource": "cm", "namespace": namespace, "min": 1, "pass": ".data.mode == \"fast\""},
        {"name": "validate", "command": ["./flaky"], "passes": 3, "interval": "50ms"},
    ]);
    let map = stack(&sandbox, namespace, checks);
    let mut running = Running::start(&sandbox, "gate stack/config.yaml --timeout 2m --output json");
    cluster.patch(&cluster.create(map), json!({"data": {"mode": "fast"}}));
    cluster.define("nodewright.nvidia.com/v1", "NodeWright");
    let tuning = cluster.create(json!({
        "apiVersion": "nodewright.nvidia.com/v1", "kind": "NodeWright", "metadata": {"name": "a", "namespace": namespace},
    }));
    running.until_it_says(&sandbox, "NodeWright/a", 1);
    assert!(!sandbox.path("stack/runs").exists(), "a command runs only once all else is ready");
    cluster.patch(&tuning, json!({"status": {"status": "complete"}}));
    running.end().exits(0).says("Check/validate");
    let runs = sandbox.read("stack/runs");
    assert_eq!(runs.lines().collect::<Vec<_>>(), [sandbox.path("kubeconfig").to_str().unwrap(); 5]);
}

fn a_command_is_killed_at_the_deadline(cluster: &Cluster, namespace: &str) {
    let sandbox = cluster.sandbox();
    cluster.create(stack(&sandbox, namespace, json!([{"name": "stuck", "command": ["sleep", "600"]}])));
    sandbox.run("gate stack/config.yaml --timeout 8s").exits(3).says("Check/stuck");
    sandbox.assert_nothing_left();
}

#[test]
fn a_cluster_on_which_nothing_runs_does_not_pass() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cluster = runtime.block_on(shakedown::testing::LocalCluster::builder().start()).unwrap();
    shakedown_suites::kubectl(cluster.kubeconfig(), "create namespace empty").exits(0);
    let gate = format!("gate --hold 0s --timeout 4s --kubeconfig {}", cluster.kubeconfig().display());
    Sandbox::default().run(&gate).exits(3).says("no nodes and no workloads");
}
