//! Hooks that a deployer would call done too soon.

use rstest::rstest;
use shakedown_suites::Sandbox;

use crate::{configure, deployment, lanes};

const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";

fn job(image: &str) -> String {
    format!(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {{name: migrate, annotations: {{helm.sh/hook: post-install}}}}\nspec:\n  \
         backoffLimit: 0\n  template:\n    spec:\n      restartPolicy: Never\n      containers: [{{name: main, image: {image}}}]\n"
    )
}

fn with_hook(policy: &str, rest: &str, hook: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write_chart("db", &format!("{rest}\n---\n{hook}"));
    sandbox.write("base.yaml", SETTINGS);
    let components = "[{name: base, manifests: base.yaml}, {name: db, chart: charts/db}]";
    let cluster = "{simulate: {failingJob: [{image: broken}]}}";
    configure(&sandbox, &format!("policy: {policy}\ncluster: {cluster}\ncomponents: {components}"));
    sandbox
}

#[rstest]
#[case::alone_and_sound("strict", "", "example.com/sound:1", 0)]
#[case::alone_and_broken("strict", "", "example.com/broken:1", 1)]
#[case::tolerant_and_broken("tolerant", SETTINGS, "example.com/broken:1", 1)]
fn argo_cd_passes_only_once_a_hook_has_run(
    #[case] policy: &str,
    #[case] rest: &str,
    #[case] image: &str,
    #[case] code: i32,
) {
    let sandbox = with_hook(policy, rest, &job(image));
    sandbox.run("run --deployer argocd --out run").exits(code);
    let evidence = if code == 0 { "run/argocd/inventory.json" } else { "run/report.json" };
    assert!(sandbox.read(evidence).contains("migrate"));
}

#[rstest]
#[case::alone("strict", "")]
#[case::tolerant("tolerant", SETTINGS)]
fn a_hook_that_argo_cd_cannot_name_fails(#[case] policy: &str, #[case] rest: &str) {
    let hook = job("example.com/sound:1").replace("name: migrate", "generateName: migrate-");
    with_hook(policy, rest, &hook).run("run --deployer argocd").exits(1).says("give the hook a `name`");
}

#[test]
fn a_hook_that_keeps_running_is_gated() {
    let sandbox = Sandbox::default();
    let hook = deployment("agent").replace("{name: agent}", "{name: agent, annotations: {helm.sh/hook: post-install}}");
    sandbox.write_chart("db", &format!("{SETTINGS}\n---\n{}", hook.replace("example.com/agent:1", "Not An Image")));
    configure(&sandbox, "components: [{name: db, chart: charts/db}]");
    sandbox.run("run --deployer helmfile,flux --out run").exits(1);
    for lane in lanes(&sandbox.json("run/report.json")) {
        assert_eq!(lane["findings"][0]["reason"], "InvalidImageName", "{lane:#}");
    }
}
