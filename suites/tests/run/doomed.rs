//! Installs that can never pass. Each runs under the default budgets, which would let it wait for half an hour.

use rstest::rstest;
use shakedown_suites::Sandbox;

use crate::{configure, deployment, lanes};

#[rstest]
#[case::strict("strict", "helmfile,argocd,flux")]
#[case::tolerant("tolerant", "argocd")]
fn a_rejected_object_fails_and_is_named(#[case] policy: &str, #[case] deployers: &str) {
    let sandbox = Sandbox::default();
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: front}\nspec: {ports: [{port: 99999}]}\n";
    sandbox.write_chart("web", &format!("{service}---\n{}", deployment("web")));
    sandbox.write_chart("stuck", &deployment("stuck"));
    sandbox.write_chart("after", &deployment("after"));
    // A sibling that never gets ready must not hide the failure.
    let components = "- {name: web, chart: charts/web}\n- {name: stuck, chart: charts/stuck}\n- {name: after, chart: charts/after, needs: [web]}";
    configure(
        &sandbox,
        &format!(
            "policy: {policy}\ncluster: {{simulate: {{imagePull: [{{image: stuck}}]}}}}\ncomponents:\n{components}"
        ),
    );
    sandbox.run(&format!("run --deployer {deployers} --out run")).exits(1);
    for lane in lanes(&sandbox.json("run/report.json")) {
        let (cause, deployer) = (&lane["findings"][0], lane["deployer"].as_str().unwrap());
        assert_eq!((lane["verdict"].as_str(), cause["component"].as_str()), (Some("fail"), Some("web")), "{lane:#}");
        assert!(cause["message"].as_str().unwrap().contains(r#"Service "front" is invalid"#), "{cause:#}");
        assert!(sandbox.path(&format!("run/{deployer}/debug")).is_dir());
    }
    sandbox.assert_nothing_left();
}

#[test]
fn a_rejection_that_quotes_one_of_the_stacks_secrets_shows_it_nowhere() {
    const PASSWORD: &str = "correct-horse-battery";
    let sandbox = Sandbox::default();
    let secret = format!("{{apiVersion: v1, kind: Secret, metadata: {{name: db}}, stringData: {{a: {PASSWORD}}} }}");
    let service = format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: db}}, spec: {{type: {PASSWORD}, ports: [port: 80]}} }}"
    );
    sandbox.write_chart("web", &format!("{secret}\n---\n{service}"));
    configure(&sandbox, "components: [{name: web, chart: charts/web}]");
    let outcome = sandbox.run("run --out run").exits(1).says(r#"Unsupported value: "***""#);
    assert!(!format!("{outcome:?}").contains(PASSWORD), "{outcome:?}");
    for file in walkdir::WalkDir::new(sandbox.path("run")).into_iter().flatten() {
        assert!(!std::fs::read_to_string(file.path()).unwrap_or_default().contains(PASSWORD), "{file:?}");
    }
}

#[test]
fn a_device_plugin_without_the_toleration_never_passes() {
    let sandbox = Sandbox::default();
    sandbox.write_chart("plugin", &deployment("nvidia-device-plugin").replace("Deployment", "DaemonSet"));
    let config = "name: demo\ncluster: {nodes: [{name: system, count: 1}, {name: gpu, count: 2, profile: h100}]}\n\
                  gate: {hold: 200ms, gpus: {nodes: 2, perNode: 8}, grace: {DevicePluginExcluded: 2s}}\n\
                  components: [{name: plugin, chart: charts/plugin}]";
    sandbox.write("shakedown.yaml", config);
    sandbox
        .run("run --deployer helmfile --out run")
        .exits(1)
        .says("gpu-1")
        .says("gpu-2")
        .says("tolerate")
        .says("nvidia.com/gpu");
}

#[test]
fn a_hook_that_can_never_start_fails_while_helmfile_still_waits_for_it() {
    let sandbox = Sandbox::default();
    let hook = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: migrate, annotations: {helm.sh/hook: pre-install}}\n\
                spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: 'example.com/Bad Name'}]}}}\n";
    sandbox.write_chart("db", &format!("{hook}---\n{}", deployment("db")));
    configure(&sandbox, "components: [{name: db, chart: charts/db}]");
    sandbox.run("run --deployer helmfile --out run").exits(1).says("InvalidImageName").says("migrate");
}

#[test]
fn what_is_still_pending_at_the_deadline_exits_3_with_its_cause() {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", &deployment("web"));
    configure(
        &sandbox,
        "budget: {install: 8s}\ncluster: {simulate: {crashLoop: [{image: web}]}}\ncomponents: [{name: web, chart: charts/web}]",
    );
    sandbox.run("run --deployer helmfile --out run").exits(3).says("CrashLoopBackOff");
    assert_eq!(sandbox.json("run/report.json")["verdict"], "pending");
    sandbox.assert_nothing_left();
}
