//! Parity and `diff`, on real runs.

use serde_json::{Value, json};
use shakedown_suites::Sandbox;

const CONFIG: &str = r#"
name: parity
components: [{name: app, namespace: "${TENANT}", chart: charts/app, values: [values.yaml]}]
gate: {hold: 0s}
environments:
  dev: {vars: {TENANT: tenant-dev, REPLICAS: "4"}}
  prod: {vars: {TENANT: tenant-prod, REPLICAS: "1"}}
"#;

const CHART: &str = r#"
{{- $cluster := lookup "v1" "Namespace" "" "kube-system" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: x
  labels: {helm.sh/chart: "app-{{ .Chart.Version | replace "+" "_" }}"}
data: {"y": "{{ dig "metadata" "name" "none" $cluster }}", version: "{{ .Chart.Version }}"}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {generated: "{{ randAlphaNum 20 }}", fixed: correct-horse-battery}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {type: NodePort, selector: {app: echo}, ports: [port: 80]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: echo}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: echo}}
  template:
    metadata: {labels: {app: echo}}
    spec: {containers: [{name: echo, image: "registry.example/echo:1"}]}
"#;

fn places(parity: &Value) -> Value {
    let differences = parity["differences"].as_array().unwrap().iter();
    differences.map(|difference| json!([difference["object"], difference["path"]])).collect()
}

#[test]
fn only_real_differences_show_between_deployers_and_between_environments() {
    let sandbox = Sandbox::default();
    sandbox.write("shakedown.yaml", CONFIG);
    sandbox.write("values.yaml", "replicas: ${REPLICAS}\n");
    sandbox.write_chart("app", CHART);

    sandbox.run("run --env dev --out dev").exits(1).says(".data.y");
    let parity = &sandbox.json("dev/report.json")["parity"];
    assert_eq!(places(parity), json!([["ConfigMap/x", ".data.y"]]));
    assert_eq!(
        parity["differences"][0]["values"],
        json!({"helmfile": "kube-system", "argocd": "none", "flux": "kube-system"})
    );
    let inventory = sandbox.read("dev/helmfile/inventory.json");
    assert!(
        inventory.contains("<generated>")
            && !inventory.contains("correct-horse")
            && !inventory.contains("Y29ycmVjdC1o")
    );

    // Another machine has another key.
    std::fs::remove_file(sandbox.path("state/parity.key")).unwrap();
    sandbox.run("run --env prod --out prod --deployer helmfile").exits(0);
    let diff = sandbox.run("diff dev prod --output json").exits(1).says("Secret values were not compared").json();
    assert_eq!(places(&diff), json!([["Deployment/echo", ".spec.replicas"]]));
    assert_eq!(diff["differences"][0]["values"], json!({"dev": 4, "prod": 1}));

    sandbox.run("diff prod ./prod").exits(0);
    std::fs::remove_file(sandbox.path("state/parity.key")).unwrap();
    sandbox.run("run --env prod --out again --deployer helmfile").exits(0);
    sandbox.run("diff prod again").exits(0).says("same-render");
    sandbox.run("report prod again --parity").exits(0);

    // Once the config is another, nothing vouches for the values.
    std::fs::remove_file(sandbox.path("state/parity.key")).unwrap();
    sandbox.write("shakedown.yaml", sandbox.read("shakedown.yaml") + "\nbudget: {gate: 5m}\n");
    sandbox.run("run --env prod --out again --deployer helmfile").exits(0);
    sandbox.run("report prod again --parity").exits(4).says("SHAKEDOWN_PARITY_KEY");
    assert_eq!(sandbox.run("diff prod again --output json").exits(4).says("cannot tell").json()["verdict"], "error");
    sandbox.run("diff prod again --allow-other-key").exits(0).says("Secret values were not compared");

    sandbox.write("prod/helmfile/inventory.json", r#"{"formatVersion": 99}"#);
    sandbox.run("diff dev prod").exits(2).says("format 99");
    std::fs::remove_file(sandbox.path("prod/helmfile/inventory.json")).unwrap();
    sandbox.run("diff dev prod").exits(2).says("nothing to compare");
}
