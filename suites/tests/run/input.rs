//! Bad input is refused before any cluster starts.

use rstest::rstest;
use shakedown_suites::{Outcome, Sandbox, repository};

use crate::{configure, deployment, has_started};

#[rstest]
#[case::deployer(
    "deployers: [argo]\ncomponents: [{name: a, chart: charts/good}]",
    "shakedown.yaml:3: unknown value `argo`; did you mean `argocd`?"
)]
#[case::key(
    "components: [{name: a, chart: charts/good, need: [b]}]",
    "shakedown.yaml:3: unknown key `need`; did you mean `needs`?"
)]
#[case::cycle(
    "components:\n- {name: a, chart: charts/good, needs: [b]}\n- {name: b, chart: charts/good, needs: [a]}",
    "dependency cycle: a -> b -> a"
)]
#[case::chart(
    "components:\n- {name: a, chart: charts/god}",
    "shakedown.yaml:4: component `a`: chart `charts/god` does not exist; did you mean `good`?"
)]
#[case::values(
    "components:\n- {name: a, chart: charts/good, values: [nope.yaml]}",
    "values file `nope.yaml` does not exist"
)]
#[case::render("components:\n- {name: a, chart: charts/broken}", "shakedown.yaml:4: the chart of `a` does not render")]
#[case::manifest(
    "components: [{name: a, manifests: plain.yaml}]",
    "plain.yaml:2: this is no Kubernetes object: it has no `kind`"
)]
#[case::link("components: [{name: a, chart: charts/leaky}]", "this link leads out of")]
#[case::existing(
    "cluster: {type: existing, context: x}\ncomponents: [{name: a, chart: charts/good}]",
    "takes one deployer per run"
)]
fn bad_input_exits_2_and_starts_nothing(#[case] config: &str, #[case] message: &str) {
    let sandbox = Sandbox::default();
    sandbox.write_chart("good", &deployment("good"));
    sandbox.write_chart("broken", "{{ required \"set a name\" .Values.name }}");
    sandbox.write_chart("leaky", &deployment("leaky"));
    std::os::unix::fs::symlink(sandbox.write("private", "password"), sandbox.path("charts/leaky/extra")).unwrap();
    sandbox.write("plain.yaml", "---\napiVersion: v1\nmetadata: {name: x}\n");
    configure(&sandbox, config);
    sandbox.run("check").exits(2).says(message);
    sandbox.run("run --out run").exits(2).says(message);
    assert!(!has_started(&sandbox, "run", "cluster"));
    sandbox.assert_nothing_left();
}

#[test]
fn a_dry_run_prints_the_plan_and_the_worst_case() {
    let sandbox = Sandbox::default();
    sandbox.run("init").exits(0);
    sandbox.run("run --dry-run").exits(0).says("level 4").says("sample-runtimes (1 object)").says("1h52m10s");
    assert!(!sandbox.path("shakedown-runs").exists());
    assert_eq!(sandbox.run("check --output json").exits(0).json()["worstCaseSeconds"], 6730);
    sandbox.run("check --fits 1h").exits(2).says("does not fit in 1h");
}

#[test]
fn init_overwrites_nothing() {
    let sandbox = Sandbox::default();
    sandbox.write("sample/values/gpu-operator.yaml", "mine: true");
    sandbox.run("init").exits(2).says("already there");
    assert_eq!(sandbox.read("sample/values/gpu-operator.yaml"), "mine: true");
    assert!(!sandbox.path("shakedown.yaml").exists());
}

#[test]
fn the_schema_beside_the_configs_is_current() {
    let committed = std::fs::read_to_string(repository("configs/shakedown.schema.json")).unwrap();
    let Outcome { stdout, .. } = Sandbox::default().run("schema").exits(0);
    assert!(stdout == committed, "run: shakedown schema > configs/shakedown.schema.json");
}

#[test]
fn a_missing_check_program_and_an_object_with_two_owners_are_refused() {
    let sandbox = Sandbox::default();
    let settings = |value| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: x}}, data: {{a: {value}}}}}");
    // A List may have a name, and is still only its items.
    sandbox.write(
        "a.yaml",
        format!("{{apiVersion: v1, kind: List, metadata: {{name: all}}, items: [{}]}}", settings("one")),
    );
    sandbox.write("b.yaml", settings("two"));
    let components =
        "components:\n- {name: a, namespace: ns, manifests: a.yaml}\n- {name: b, namespace: ns, manifests: b.yaml}";
    sandbox.write("shakedown.yaml", format!("name: demo\n{components}"));
    sandbox.run("check").exits(2).says("shakedown.yaml:4: `a` and `b` both declare ConfigMap/x in ns");

    sandbox.write("b.yaml", settings("one"));
    sandbox.run("check").exits(0);
    sandbox.write(
        "shakedown.yaml",
        format!("name: demo\n{components}\ngate: {{checks: [{{name: c, command: [./absent]}}]}}"),
    );
    sandbox.run("check").exits(2).says("shakedown.yaml:5: check `c` runs `./absent`");
}
