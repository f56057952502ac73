//! Each shape, installed on `local` by its real deployer (Flux's controllers are emulated there).

use std::collections::BTreeMap;
use std::path::PathBuf;

use rstest::rstest;
use serde_json::{Value, json};
use shakedown::testing::LocalCluster;
use shakedown_suites::{Outcome, Sandbox, kubectl, program};

use crate::shapes::{self, project};

fn files(sandbox: &Sandbox, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let top = sandbox.path(folder);
    let entries = walkdir::WalkDir::new(&top).into_iter().flatten();
    entries
        .filter_map(|file| Some((file.path().strip_prefix(&top).ok()?.into(), std::fs::read(file.path()).ok()?)))
        .collect()
}

/// Each release of the run in `out`, with its needs.
fn planned(sandbox: &Sandbox) -> Value {
    let log = sandbox.read("out/events.jsonl");
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let planned = events.filter(|event| event["event"] == "componentPlanned");
    planned.map(|event| (event["component"].as_str().unwrap().to_owned(), event["needs"].clone())).collect()
}

#[test]
fn a_bundle_made_for_the_users_registry_is_pushed_byte_for_byte_and_passes() {
    let other = LocalCluster::builder().registry().start_blocking().unwrap();
    let prefix = format!("{}/team", other.registry().unwrap());
    let sandbox = project(&format!("registry: {{url: 'oci://{prefix}', plainHttp: true}}"));
    shapes::argocd(&sandbox, &format!("oci://{prefix}/stack"), "run-7");
    sandbox.run("run --run-id 7 --out out --until gate").exits(0);

    let pull =
        ["pull", "artifact", &format!("oci://{prefix}/stack:run-7"), "--insecure-registry", "--output", "pulled"];
    std::fs::create_dir(sandbox.path("pulled")).unwrap();
    Outcome::of(sandbox.program(program("flux")).args(pull)).exits(0);
    assert_eq!(files(&sandbox, "pulled"), files(&sandbox, "bundle"));

    sandbox.run("resume out").exits(0);
    assert_eq!(planned(&sandbox), json!({"base": [], "app": ["base"]}));
}

#[rstest]
#[case::argocd_from_git(shapes::argocd_from_git, "https://git.invalid/team/platform.git")]
#[case::argocd_helm(|sandbox: &Sandbox| shapes::argocd_helm(sandbox, "aicr-bundle"), "`aicr-bundle` was pushed as `stack`")]
#[case::flux_from_git(shapes::flux_from_git, "GitRepository/flux-system")]
fn a_bundle_made_for_another_place_passes_on_the_clusters_own_registry(
    #[case] write: fn(&Sandbox),
    #[case] change: &str,
) {
    let sandbox = project("");
    write(&sandbox);
    let before = files(&sandbox, "bundle");
    sandbox.run("run --out out").exits(0);
    assert_eq!(files(&sandbox, "bundle"), before);
    assert!(planned(&sandbox)["app"].is_array() && planned(&sandbox)["base"] == json!([]), "{}", planned(&sandbox));
    assert!(sandbox.read("out/report.json").contains(change));
}

#[test]
fn one_command_serves_two_lanes_through_one_folder() {
    let sandbox = Sandbox::default();
    for (deployer, write) in [("helmfile", shapes::templated_helmfile as fn(&Sandbox)), ("flux", shapes::flux)] {
        write(&sandbox);
        std::fs::rename(sandbox.path("bundle"), sandbox.path(deployer)).unwrap();
    }
    sandbox.write_script("make.sh", "#!/bin/sh\nrm -rf bundle && sleep 0.1 && cp -r \"$1\" bundle\n");
    let bundle = "{path: bundle, command: [./make.sh, '${SHAKEDOWN_DEPLOYER}']}";
    sandbox.write(
        "shakedown.yaml",
        format!("name: stack\ndeployers: [helmfile, flux]\nbundle: {bundle}\ngate: {{hold: 1s}}\nbudget: {{install: 90s, gate: 1m}}\n"),
    );
    sandbox.run("run --out out").exits(0);
    assert_eq!(planned(&sandbox), json!({"base": [], "app": ["base"]}));
}

#[test]
fn waves_that_do_not_wait_are_caught_by_the_order_check() {
    let slow_base = json!({"imagePull": [{"image": "sample/base", "for": "8s"}]});
    let cluster = LocalCluster::builder().nodes("system", 1, None).simulate(slow_base).registry().argocd();
    let cluster = cluster.start_blocking().unwrap();
    // As it is installed by default, Argo CD has no health check for Applications.
    kubectl(cluster.kubeconfig(), r#"-n argocd patch configmap argocd-cm --type=merge -p {"data":{"resource.customizations.health.argoproj.io_Application":null}}"#).exits(0);
    let (sandbox, prefix) = project_on(&cluster);
    shapes::argocd(&sandbox, &format!("{prefix}/stack"), "run-7");
    sandbox.run("run --run-id 7 --out out").exits(1).says("was applied");
}

/// A project for this cluster, and the prefix of its registry.
fn project_on(cluster: &LocalCluster) -> (Sandbox, String) {
    let context = kubectl(cluster.kubeconfig(), "config current-context").exits(0).stdout;
    let prefix = format!("oci://{}/team", cluster.registry().unwrap());
    let sandbox = project(&format!(
        "cluster: {{type: existing, kubeconfig: {:?}, context: {}}}\nregistry: {{url: '{prefix}', plainHttp: true}}",
        cluster.kubeconfig(),
        context.trim()
    ));
    (sandbox, prefix)
}

fn run_on(cluster: &LocalCluster, sandbox: &Sandbox, args: &str) -> Outcome {
    Outcome::of(sandbox.command(args).env("KUBECONFIG", cluster.kubeconfig()))
}

#[test]
fn a_tolerant_policy_reaches_the_waves_and_the_gate_asks_argo_cd_for_what_it_cannot_render() {
    let cluster = LocalCluster::builder().nodes("system", 1, None).registry().argocd().start_blocking().unwrap();
    let (sandbox, prefix) = project_on(&cluster);
    shapes::edit(&sandbox, "shakedown.yaml", "name: stack", "name: stack\npolicy: tolerant");
    shapes::argocd(&sandbox, &format!("{prefix}/stack"), "run-7");
    // The API server drops `preserveUnknownFields: false`, so `base` is OutOfSync for good.
    let crd = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  names: {kind: Thing, plural: things}
  scope: Cluster
  preserveUnknownFields: false
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
    sandbox.write("bundle/001-base/templates/crd.yaml", crd);
    let skipped =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: skipped, annotations: {argocd.argoproj.io/hook: Skip}}\n";
    sandbox.write("bundle/002-app/templates/skipped.yaml", skipped);
    shapes::edit(
        &sandbox,
        "bundle/002-app/application.yaml",
        "path: 002-app",
        "path: 002-app\n    helm: {skipCrds: true}",
    );

    sandbox.run("run --run-id 7 --out out --keep").exits(0);
    assert!(sandbox.read("out/report.json").contains("Application/base got the annotation"));
    run_on(&cluster, &sandbox, "gate shakedown.yaml").exits(0);
    kubectl(cluster.kubeconfig(), "-n app delete deployment app").exits(0);
    run_on(&cluster, &sandbox, "gate shakedown.yaml --grace Missing=1s --confirm 1s").exits(1).says("Deployment/app");
}

#[test]
fn what_helmfile_installs_can_be_gated_and_traced() {
    let cluster = LocalCluster::builder().nodes("system", 1, None).registry().start_blocking().unwrap();
    let (sandbox, prefix) = project_on(&cluster);
    shapes::helmfile(&sandbox);
    // With this key, only helmfile knows what the release holds.
    shapes::edit(&sandbox, "bundle/level-1.yaml", "    values:", "    apiVersions: [example.com/v1]\n    values:");
    run_on(&cluster, &sandbox, "gate shakedown.yaml --timeout 10s").exits(3).says("Release/app");

    sandbox.run("run --run-id 7 --out out --keep").exits(0);
    run_on(&cluster, &sandbox, "gate shakedown.yaml").exits(0);
    let unreleased =
        sandbox.write("bundle/001-base/templates/new.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}");
    run_on(&cluster, &sandbox, "gate shakedown.yaml --grace Missing=1s --confirm 1s").exits(1).says("ConfigMap/new");
    std::fs::remove_file(unreleased).unwrap();
    let traced = run_on(&cluster, &sandbox, "trace deploy/app -n app --output json").exits(0).json();
    let origin = ["deployer", "release", "path", "source"].map(|key| traced[key].as_str().unwrap());
    assert_eq!(origin, ["helmfile", "app", "helmfile.yaml", &format!("{prefix}/stack")]);
    let digest = traced["revision"].as_str().unwrap();
    assert!(digest.starts_with("sha256:") && sandbox.read("out/events.jsonl").contains(digest), "{digest}");

    kubectl(cluster.kubeconfig(), "-n app delete deployment app").exits(0);
    run_on(&cluster, &sandbox, "gate shakedown.yaml --grace Missing=1s --confirm 1s").exits(1).says("Deployment/app");
}

#[test]
fn templated_files_of_helmfile_d_have_no_order_among_themselves() {
    let sandbox = project("");
    shapes::chart(&sandbox, "chart", "any");
    let state = |name: &str| {
        let release =
            format!("{{name: {{{{ \"{name}\" }}}}, namespace: {name}, chart: ../chart, values: [flavour: plain]}}");
        format!("helmDefaults: {{wait: true}}\nreleases: [{release}]\n")
    };
    sandbox.write("bundle/helmfile.d/1.yaml.gotmpl", "helmfiles: [../inner/a.yaml.gotmpl, ../inner/b.yaml.gotmpl]\n");
    sandbox.write("bundle/inner/a.yaml.gotmpl", state("a"));
    sandbox.write("bundle/inner/b.yaml.gotmpl", state("b"));
    sandbox.write("bundle/helmfile.d/2.yaml.gotmpl", state("c"));
    sandbox.run("run --out out").exits(0);
    assert_eq!(planned(&sandbox), json!({"a": [], "b": ["a"], "c": []}));
}

#[test]
fn what_a_kustomization_applies_from_an_outside_source_is_gated() {
    let crashing = json!({"crashLoop": [{"image": "outside"}]});
    let cluster = LocalCluster::builder().nodes("system", 1, None).simulate(crashing).registry().flux();
    let cluster = cluster.start_blocking().unwrap();
    let (sandbox, _) = project_on(&cluster);
    shapes::edit(&sandbox, "shakedown.yaml", "gate: {", "gate: {grace: {CrashLoopBackOff: 1s}, ");
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: guest, namespace: default}, \
        spec: {containers: [{name: main, image: example.com/outside:1}]}}";
    sandbox.write("outside/pod.yaml", pod);
    let url = format!("oci://{}/vendor/addons", cluster.registry().unwrap());
    sandbox.run(&format!("push outside {url}:v1 --plain-http")).exits(0);
    let objects = format!(
        "apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {{name: addons, namespace: flux-system}}
spec: {{url: '{url}', ref: {{tag: v1}}, insecure: true, interval: 10m}}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {{name: addons, namespace: flux-system}}
spec: {{sourceRef: {{kind: OCIRepository, name: addons}}, path: ./, prune: true, interval: 10m, retryInterval: 1s}}
"
    );
    sandbox.write("bundle/addons.yaml", objects);
    sandbox.run("run --deployer flux --out out").exits(1).says("Pod/guest").says("CrashLoopBackOff");
}
