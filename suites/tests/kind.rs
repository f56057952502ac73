//! The deployers on real kind clusters. Needs a Docker engine that runs privileged containers, and the network.

use rstest::rstest;
use shakedown_suites::Sandbox;

/// The sample's images do not exist, so this stack has one that does, on a real node and on the simulated ones.
const WEB: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: 'registry.k8s.io/pause:3.10'}]}
";

const DEVICE_PLUGIN: &str = "
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: device-plugin}
spec:
  selector: {matchLabels: {app: device-plugin}}
  template:
    metadata: {labels: {app: device-plugin}}
    spec:
      nodeSelector: {shakedown.dev/simulated: 'true'}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers: [{name: plugin, image: sample/device-plugin}]
";

const CONFIG: &str = "
name: on-kind
cluster:
  type: kind
  nodes: [{name: gpu, count: 2, profile: h100}]
components:
  - {name: web, namespace: web, chart: charts/web}
  - {name: device-plugin, namespace: gpu, chart: charts/device-plugin, needs: [web]}
gate: {hold: 5s, gpus: {nodes: 2, perNode: 8}}
budget: {cluster: 10m, install: 5m, gate: 3m}
";

fn stack(web: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", web);
    sandbox.write_chart("device-plugin", DEVICE_PLUGIN);
    sandbox.write("shakedown.yaml", CONFIG);
    sandbox
}

#[test]
fn every_deployer_installs_the_stack_and_they_agree() {
    let sandbox = stack(WEB);
    sandbox.run("run --deployer helmfile,argocd,argocd-helm,flux --out out").exits(0);
    let report = sandbox.json("out/report.json");
    assert_eq!(report["lanes"].as_array().unwrap().len(), 4);
    assert_eq!(report["parity"]["differences"], serde_json::json!([]));
    sandbox.run("cluster list").says("no clusters");
}

#[rstest]
fn a_rejected_object_fails_the_lane(#[values("helmfile", "argocd", "flux")] deployer: &str) {
    let service = "{apiVersion: v1, kind: Service, metadata: {name: broken}, spec: {ports: [{port: 99999}]}}";
    let sandbox = stack(&format!("{WEB}---\n{service}\n"));
    sandbox.run(&format!("run --deployer {deployer}")).exits(1).says("broken");
    sandbox.run("cluster list").says("no clusters");
}
