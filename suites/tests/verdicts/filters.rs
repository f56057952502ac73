//! The limits on users' jq filters, against a real API server.

use serde_json::json;
use shakedown::testing::LocalCluster;
use shakedown_suites::Sandbox;

#[test]
fn a_filter_cannot_reach_outside_its_input_or_outlast_its_time() {
    let cluster = LocalCluster::builder().start_blocking().unwrap();
    let sandbox = Sandbox::default();
    std::fs::copy(cluster.kubeconfig(), sandbox.path("kubeconfig")).unwrap();
    sandbox.write("stack/all.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: default}}");
    let run = |command: &str, pass: &str, timeout: &str| {
        let check = json!({"name": "mine", "resource": "namespaces", "pass": pass, "timeout": timeout});
        let components = json!([{"name": "stack", "namespace": "default", "manifests": "stack"}]);
        let gate = json!({"hold": "0s", "confirm": "0s", "checks": [check]});
        sandbox.write("config.yaml", json!({"name": "stack", "components": components, "gate": gate}).to_string());
        sandbox.run(command)
    };
    let (gate, endless) = ("gate config.yaml --timeout 2m", "last(repeat(1))");

    run(gate, r#".status.phase == "Active""#, "1m").exits(0);
    run("check config.yaml", "env.HOME", "1m").exits(2).says("may not read the environment");
    run("check config.yaml", "halt", "1m").exits(2).says("`halt` is not allowed");
    run(gate, "def f: 1 + f; f", "1m").exits(4).says("Check/mine");
    run(gate, r#"[repeat("x" * 1000000)] | length"#, "1m").exits(4).says("more than 1024 MiB");
    run(gate, endless, "1s").exits(4).says("did not finish within 1s");
    assert_ne!(run("gate config.yaml --timeout 2s", endless, "1h").code, Some(0));
    sandbox.assert_nothing_left();
}
