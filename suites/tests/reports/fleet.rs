//! `fleet check` and `fleet rollout`.

use std::net::TcpListener;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rstest::rstest;
use serde_json::{Value, json};
use shakedown::testing::LocalCluster;
use shakedown_suites::{Outcome, Sandbox, eventually, kubectl, program};

const SERVICE: &str = "apiVersion: v1\nkind: Service\nmetadata: {name: {{ .Release.Name }}}\nspec: {ports: [{port: {{ .Values.port }}}]}\n";

/// A fleet of these clusters, each with an override for the components `web` and `db`.
fn fleet(clusters: &[impl AsRef<str>], top: &str, rest: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write_chart("service", &SERVICE.replace(".Values.port", "required \"a port is needed\" .Values.port"));
    let mut config = format!(
        "name: shop\ngate: {{hold: 0s}}\n{top}\ncomponents:\n- {{name: web, chart: charts/service}}\n\
         - {{name: db, chart: charts/service}}\nfleet:\n  overrides: o/${{CLUSTER}}/${{COMPONENT}}.yaml\n  {rest}\n  clusters:\n"
    );
    for (index, cluster) in clusters.iter().map(AsRef::as_ref).enumerate() {
        config += &format!("  - {{name: {cluster}, env: prd, labels: {{half: '{}'}}}}\n", index % 2);
        for component in ["web", "db"] {
            sandbox.write(&format!("o/{cluster}/{component}.yaml"), format!("port: {}", 8000 + index));
        }
    }
    sandbox.write("shakedown.yaml", config);
    sandbox
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("c{index}")).collect()
}

fn statuses(sandbox: &Sandbox) -> Vec<String> {
    let status = |lane: &Value| {
        if lane["untouched"] == true { "untouched".into() } else { lane["verdict"].as_str().unwrap().into() }
    };
    sandbox.json("out/report.json")["lanes"].as_array().unwrap().iter().map(status).collect()
}

#[test]
fn one_missing_override_among_50_is_named_and_no_cluster_is_touched() {
    let top = "cluster: {type: existing, kubeconfig: kubeconfig, context: all}";
    let sandbox = fleet(&numbered(50), top, "");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "clusters": [{"name": "all", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        "contexts": [{"name": "all", "context": {"cluster": "all"}}],
    });
    sandbox.write("kubeconfig", kubeconfig.to_string());
    std::fs::remove_file(sandbox.path("o/c37/db.yaml")).unwrap();
    for command in ["fleet check", "fleet rollout"] {
        let outcome = sandbox.run(command).exits(2).says("db on c37: the override file `o/c37/db.yaml` does not exist");
        assert!(outcome.stdout.contains("c37      ok   NO OVERRIDE"), "{}", outcome.stdout);
    }
    sandbox.run("fleet check --offline --label half=0").exits(0).says("25 clusters").says("were not read");
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err() && !sandbox.path("shakedown-runs").exists());
}

#[test]
fn every_problem_is_reported_at_once() {
    let sandbox = fleet(
        &["Data_1", "data-1", "eks-west", "west", "blank", "garbled", "fine"],
        "",
        "cleanNames: [{match: ^eks-}]",
    );
    sandbox.write("o/blank/db.yaml", "# nothing yet\n");
    sandbox.write("o/garbled/web.yaml", "a: 1\nb: [");
    let outcome = sandbox.run("fleet check --summary fleet.md").exits(2);
    (outcome.says("`Data_1` and `data-1` collide").says("both clusters are `west` after cleaning"))
        .says("a port is needed")
        .says("o/garbled/web.yaml:2");
    let summary = sandbox.read("fleet.md");
    for row in
        ["| blank | ok | DOES NOT RENDER |", "| fine | db | db-fine-prd | o/fine/db.yaml |", "7 of 7 clusters, and 14"]
    {
        assert!(summary.contains(row), "no {row} in {summary}");
    }
    sandbox.run("fleet check --name west").exits(2).says("collides with that of `web` on `eks-west`");
    sandbox.run("fleet check --name fien").exits(2).says("did you mean `fine`?");

    let theirs =
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "db-fine-prd"}});
    sandbox.write("hub.json", json!({"kind": "List", "items": [theirs]}).to_string());
    sandbox.run("fleet check --name fine").exits(0);
    sandbox.run("fleet check --name fine --applications hub.json").exits(2).says("already in hub.json");
}

/// Charts that a render of many sets of values in one process could get wrong. `mode` runs from 0 to 11.
#[rstest]
#[case::name_and_types(
    r#"{{ if or (ne .Chart.Name "service") (hasKey .Values "global") (not (kindIs "float64" .Values.mode)) (not .Values.AsMap) (eq (int .Values.mode) 7) }}{{ fail "x" }}{{ end }}"#,
    &[]
)]
#[case::defaults_and_nulls(
    r#"{{ if and (eq (int .Values.mode) 3 4) (not (hasKey .Values.deep "kept")) }}{{ fail "x" }}{{ end }}"#,
    &[("values.yaml", "deep: {kept: 1, blank: null}\nblank: null"), ("../../o/c4/web.yaml", "{mode: 4, deep: {kept: null}}")]
)]
#[case::changed_values(
    r#"{{ if .Values.deep.seen }}{{ fail "x" }}{{ end }}{{ $_ := set .Values.deep "seen" 1 }}{{ if eq (int .Values.mode) 9 }}{{ $_ := set .Values "late" 1 }}{{ end }}"#,
    &[("values.yaml", "deep: {a: 1}"), ("templates/a.yaml", r#"{{ if .Values.late }}{{ fail "x" }}{{ end }}"#)]
)]
#[case::bad_yaml("a: {{ if eq (int .Values.mode) 5 }}[{{ end }}b", &[])]
#[case::notes("", &[("templates/NOTES.txt", r#"[ {{ if eq (int .Values.mode) 11 }}{{ fail "x" }}{{ end }}"#)])]
#[case::schema("", &[("values.schema.json", r#"{"properties": {"mode": {"maximum": 10}}}"#)])]
#[case::subchart("", &[
    ("charts/folder/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}"),
    ("charts/folder/templates/a.yaml", r#"{{ if or .Values.bad .Values.global.bad }}{{ fail "x" }}{{ end }}"#),
    ("../../o/c2/web.yaml", "{mode: 2, sub: {bad: true}}"),
    ("../../o/c6/web.yaml", "{mode: 6, global: {bad: true}}"),
])]
fn the_check_fails_the_same_clusters_as_a_loop_of_helm_template(
    #[case] template: &str,
    #[case] files: &[(&str, &str)],
) {
    let clusters = numbered(12);
    let sandbox = fleet(&clusters, "", "");
    sandbox.write_chart("service", template);
    for (mode, cluster) in clusters.iter().enumerate() {
        sandbox.write(&format!("o/{cluster}/web.yaml"), format!("{{mode: {mode}, deep: {{b: {mode}}}}}"));
    }
    files.iter().for_each(|(name, text)| _ = sandbox.write(&format!("charts/service/{name}"), text));

    let helm = program("helm");
    let fails = |cluster: &String| {
        let values = format!("--values=o/{cluster}/web.yaml");
        Outcome::of(sandbox.program(&helm).args(["template", "web", "charts/service", &values])).code != Some(0)
    };
    let by_helm: Vec<_> = clusters.iter().map(fails).collect();
    assert!(by_helm.contains(&true) && !by_helm[0], "{by_helm:?}");
    let checked = sandbox.run("fleet check --component web --output json").exits(2).json();
    let has_problem = |cluster: &Value| cluster["components"][0]["problems"] != json!([]);
    assert_eq!(checked["clusters"].as_array().unwrap().iter().map(has_problem).collect::<Vec<_>>(), by_helm);
}

#[test]
fn clusters_that_differ_only_in_values_share_helm_processes() {
    let sandbox = fleet(&numbered(40), "", "");
    let helm = program("helm");
    sandbox.write("charts/service/values.yaml", "port:\nextra: {unset: null}");
    sandbox.write("o/c9/web.yaml", "{port: 1, extra: {set: 1}}");
    let calls = sandbox.path("calls");
    sandbox.write_script("tools/bin/helm", &format!("#!/bin/sh\necho >>{calls:?}\nexec {helm:?} \"$@\"\n"));
    Outcome::of(sandbox.command("fleet check").env("SHAKEDOWN_TOOLS", sandbox.path("tools"))).exits(0);
    assert_eq!(sandbox.read("calls").len(), 4);
}

#[test]
fn a_failing_canary_leaves_the_other_clusters_untouched() {
    let sandbox = fleet(&["a", "canary", "b"], "deployers: [helmfile]", "stages: [{clusters: [canary]}, {}]");
    sandbox.write("o/canary/web.yaml", "port: 99999");
    sandbox.run("fleet rollout --dry-run").exits(0).says("a (local) and b (local)").says("worst case");
    sandbox.run("fleet rollout --out out").exits(1).says("Service/web").says("a and b left untouched");
    assert_eq!(statuses(&sandbox), ["fail", "untouched", "untouched"]);
    assert!(!sandbox.path("out/a").exists() && !sandbox.read("out/events.jsonl").contains("\"lane\":\"a\""));
    sandbox.write("o/canary/web.yaml", "port: 80");
    sandbox.run("fleet rollout --resume out").exits(2).says("the stack of canary has changed");
    sandbox.assert_nothing_left();
}

#[test]
fn an_interrupted_rollout_resumes_after_the_clusters_that_passed() {
    let sandbox = fleet(&["a", "b"], "deployers: [helmfile]", "stages: [{clusters: [a]}, {soak: 10m}]");
    let rollout = sandbox.command("fleet rollout --out out").spawn().unwrap();
    let log = || std::fs::read_to_string(sandbox.path("out/events.jsonl")).unwrap_or_default();
    eventually("the soak", || log().contains("\"holdSeconds\":600").then_some(()));
    kill(Pid::from_raw(rollout.id() as i32), Signal::SIGINT).unwrap();
    Outcome::wait(rollout).exits(130).says("--resume out");
    assert_eq!(statuses(&sandbox), ["pass", "interrupted"]);

    sandbox.write("shakedown.yaml", sandbox.read("shakedown.yaml").replace("10m", "1s"));
    sandbox.run("resume out --teardown").exits(2).says("cluster sweep");
    sandbox.run("fleet rollout --resume out").exits(0);
    assert_eq!(statuses(&sandbox), ["pass", "pass"]);
    let clusters_made =
        |lane| log().matches(&format!(r#""lane":"{lane}","event":"phaseStarted","phase":"cluster""#)).count();
    assert_eq!(["a", "b"].map(clusters_made), [1, 2]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_rollout_to_an_existing_argo_cd_stays_and_takes_a_new_component() {
    let cluster = LocalCluster::builder().controllers().registry().argocd().start_blocking().unwrap();
    let (kubeconfig, registry) = (cluster.kubeconfig(), cluster.registry().unwrap());
    let ask = |args| kubectl(&kubeconfig, args).exits(0).stdout;
    let top = format!(
        "cluster: {{type: existing, kubeconfig: {kubeconfig:?}, context: {}}}\nregistry: {{url: 'oci://{registry}/f', plainHttp: true}}",
        ask("config current-context").trim()
    );
    let sandbox = fleet(&["Data_1"], &top, "");
    let applications = || ask("get applications -A -o jsonpath={.items[*].metadata.name}");
    sandbox.run("fleet rollout --out out").exits(0);
    assert!(applications().starts_with("db-data-1-prd ") && applications().ends_with(" web-data-1-prd"));
    sandbox.run("fleet rollout --component web").exits(2).says("roll out without --component");

    sandbox
        .write("tracer.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: tracer}, data: {at: '${CLUSTER}'}}");
    let config = sandbox.read("shakedown.yaml");
    sandbox.write(
        "shakedown.yaml",
        config.replace("\nfleet:", "\n- {name: tracer, manifests: tracer.yaml, needs: [db]}\nfleet:"),
    );
    sandbox.write("o/Data_1/web.yaml", "port: 81");
    sandbox.run("fleet rollout --component tracer --out out").exits(0);
    let port = || ask("get service -n web web -o jsonpath={.spec.ports[0].port}");
    assert_eq!((applications().split(' ').count(), port().as_str()), (4, "8000"));
    sandbox.run("fleet rollout --out out").exits(0);
    assert_eq!((applications().split(' ').count(), port().as_str()), (4, "81"));

    sandbox.write("shakedown.yaml", config.replace("name: shop", "name: rival"));
    sandbox.run("fleet check").exits(2).says("`web-data-1-prd` is already in the cluster, and is not of this stack");
}
