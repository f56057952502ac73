//! The readers on plain YAML, which needs no program.

use std::time::Duration;

use rstest::rstest;
use serde_json::json;

use super::*;
use crate::bundle::{Content, Entry};

/// Reads a bundle that is given as one text, in which each file follows a line `#> path`.
fn read(deployer: Deployer, files: &str, may_retarget: bool) -> Result<Bundle> {
    let dir = tempfile::tempdir().unwrap();
    for file in files.split("#> ").skip(1) {
        let (path, text) = file.split_once('\n').unwrap_or_default();
        if let Some(path) = tree::within(Path::new(""), path.trim()).filter(|path| path.file_name().is_some()) {
            // Mutants can make one name both a file and a folder.
            let _ = crate::files::write(&dir.path().join(path), text);
        }
    }
    let (tree, address) =
        (Tree::new(dir.path(), Path::new("")), Address::parse("oci://registry/team/stack:run-1").unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        // No program can be fetched or run in no time.
        let (log, deadline) = (Log::silent(), Deadline::after(Duration::ZERO));
        let work = dir.path();
        let reading = Reading {
            tree: &tree,
            address: &address,
            name: "stack",
            may_retarget,
            work,
            log: &log,
            deadline: &deadline,
        };
        reading.read_and_retarget(deployer).await
    })
}

fn order(bundle: &Bundle) -> Vec<String> {
    bundle.releases.iter().map(|release| format!("{} <- {}", release.name, release.needs.join(" "))).collect()
}

fn app(name: &str, wave: i32, path: &str) -> String {
    format!(
        "apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {name}
  annotations:
    argocd.argoproj.io/sync-wave: '{wave}'
spec:
  source:
    repoURL: oci://registry/team/stack
    targetRevision: run-1
    path: {path}
  destination:
    namespace: argocd
"
    )
}

const CHART: &str = "#> chart/Chart.yaml\nname: chart\n";

fn app_of_apps() -> String {
    let helm = "chart\n    helm:\n      valueFiles:\n        - ../values.yaml\n      parameters:\n        - name: a.b[0]\n          value: '2'";
    let files = [
        ("root.yaml", app("root", 0, "apps\n    directory:\n      recurse: true\n      exclude: 'off/*'")),
        ("apps/first.yaml", app("first", -1, helm)),
        ("apps/middle.yaml", app("middle", 2, "inner")),
        ("apps/deep/last.yaml", app("last", 10, "chart")),
        ("apps/off/never.yaml", app("never", 0, "chart")),
        ("inner/both.yaml", [app("early", 0, "chart"), app("late", 1, "chart")].join("---\n")),
        ("values.yaml", "a: {c: on}\n".into()),
    ];
    files.iter().map(|(path, text)| format!("#> {path}\n{text}")).chain([CHART.into()]).collect()
}

#[test]
fn waves_give_the_order_through_nested_parents() {
    let bundle = read(Deployer::Argocd, &app_of_apps(), false).unwrap();
    assert_eq!(order(&bundle), ["last <- early late", "first <- ", "early <- first", "late <- early"]);
    assert_eq!(bundle.awaited.len(), 6);
    let Content::Chart { values, .. } = &bundle.releases[1].content else { panic!("not a chart") };
    assert_eq!(values, &[json!({"a": {"b": [2], "c": true}})]);
}

#[test]
fn applications_with_waves_and_no_root_get_one() {
    let files = format!("{CHART}#> a.yaml\n{}#> sub/b.yaml\n{}", app("a", 1, "chart"), app("b", 0, "chart"));
    let files = files.replace("oci://registry/team/stack", "https://git.invalid/x.git").replace("run-1", "main");
    let bundle = read(Deployer::Argocd, &files, true).unwrap();
    assert_eq!(order(&bundle), ["a <- b", "b <- "]);
    let Entry::Applications(entry) = &bundle.entry else { panic!("not Applications") };
    assert_eq!((entry.len(), &entry[0]["spec"]["source"]["directory"]["include"]), (1, &json!("{a.yaml,sub/b.yaml}")));
}

#[test]
fn retargeting_does_not_hide_a_source_that_disagrees_with_the_rest() {
    let files = app_of_apps().replacen("run-1", "run-0", 2);
    let error = read(Deployer::Argocd, &files, true).unwrap_err().to_string();
    assert!(
        error.contains("apps/middle.yaml:10: targetRevision `run-1` is not the bundle's tag; expected `run-0`"),
        "{error}"
    );
}

fn values_of(bundle: &Bundle) -> &serde_json::Value {
    let Content::Chart { values, .. } = &bundle.releases[0].content else { panic!("not a chart") };
    &values[0]
}

fn one_app(source: &str, files: &str) -> Result<Bundle> {
    read(Deployer::Argocd, &format!("{CHART}#> a.yaml\n{}{files}", app("a", 0, source)), false)
}

#[test]
fn a_hook_weight_stands_in_for_a_wave() {
    let late = app("a", 1, "chart").replace("argocd.argoproj.io/sync-wave", "helm.sh/hook-weight");
    let bundle = read(Deployer::Argocd, &format!("{CHART}#> a.yaml\n{late}---\n{}", app("b", 0, "chart")), false);
    assert_eq!(order(&bundle.unwrap()), ["a <- b", "b <- "]);
}

#[rstest]
#[case::a_kustomization_beats_a_chart("chart", "#> chart/kustomization.yaml\nresources: []\n", false)]
#[case::an_empty_key_names_no_style("chart\n    directory: {recurse: false}", "", true)]
#[case::a_typed_list(
    "list",
    "#> list/a.yaml\nkind: SecretList\nitems: [{apiVersion: v1, kind: Secret, metadata: {name: a}}]",
    false
)]
fn a_folder_is_read_as_argo_cd_reads_it(#[case] source: &str, #[case] files: &str, #[case] is_chart: bool) {
    let content = one_app(source, files).unwrap().releases.remove(0).content;
    assert_eq!(
        [matches!(content, Content::Chart { .. }), matches!(content, Content::Manifests(_))],
        [is_chart, !is_chart]
    );
}

#[test]
fn a_folder_keeps_a_hook_whose_name_is_generated() {
    let hook = "#> hooks/a.yaml\n{apiVersion: batch/v1, kind: Job, metadata: {generateName: migrate-}}";
    let content = one_app("hooks", hook).unwrap().releases.remove(0).content;
    assert!(matches!(content, Content::Manifests(objects) if objects[0]["metadata"]["generateName"] == "migrate-"));
}

#[rstest]
#[case("chart\n    helm: {releaseName: b}\n    directory: {recurse: true}", "both `directory` and `helm`")]
#[case("chart\n    helm: {valueFiles: ['env/*.yaml']}", "`env/*.yaml` matches no file")]
fn a_source_that_argo_cd_refuses_is_refused(#[case] source: &str, #[case] message: &str) {
    let error = one_app(source, "").unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn files_in_a_sources_folder_override_its_settings() {
    let files = "#> chart/.argocd-source.yaml\nhelm: {valuesObject: {b: 2, c: 2}}\npath: other
#> chart/.argocd-source-a.yaml\nhelm: {valuesObject: {c: 3}}\n";
    let bundle = one_app("chart\n    helm: {valuesObject: {a: 1, b: 1}}", files).unwrap();
    assert_eq!(values_of(&bundle), &json!({"a": 1, "b": 2, "c": 3}));
}

#[test]
fn a_glob_of_values_from_git_goes_inline_in_argo_cds_order() {
    let sources = "chart\n    helm: {valueFiles: [$values/env/z.yaml, '$values/env/**/*.yaml']}
  - {repoURL: 'oci://registry/team/stack', targetRevision: run-1, ref: values}";
    let app = app("a", 0, sources).replace("source:\n    repoURL", "sources:\n  - repoURL");
    let app = app.replace("oci://registry/team/stack", "https://git.invalid/x.git");
    let files = "#> env/a/a.yaml\nc: deep\n#> env/b.yaml\nb: b\nc: b\n#> env/z.yaml\na: z\nb: z\n";
    let bundle = read(Deployer::Argocd, &format!("{CHART}#> a.yaml\n{app}{files}"), true).unwrap();
    assert_eq!(values_of(&bundle), &json!({"a": "z", "b": "b", "c": "deep"}));
}

#[test]
fn the_files_of_helmfile_d_have_no_order_among_themselves() {
    let state = |name| format!("helmDefaults: {{wait: true}}\nreleases: [{{name: {name}, chart: ../chart}}]\n");
    let [a, b, c] = ["a", "b", "c"].map(state);
    let files =
        format!("#> helmfile.d/1.yaml\n{a}#> inner/b.yaml\n{b}#> helmfile.d/2.yaml\nhelmfiles: [../inner/b.yaml]\n{c}");
    assert_eq!(order(&read(Deployer::Helmfile, &(files + CHART), false).unwrap()), ["a <- ", "b <- ", "c <- b"]);
}

#[test]
fn a_release_is_read_as_helmfile_reads_it() {
    let files = "#> helmfile.yaml
namespace: forced
chart: ./chart
releases:
  - name: a
    namespace: own
    valuesPathPrefix: env/
    values: [a.yaml]
    set: [{name: kept, value: ''}, {name: text, value: '{a,b}'}]
#> env/a.yaml
kept: 1
";
    let bundle = read(Deployer::Helmfile, &format!("{files}{CHART}"), false).unwrap();
    assert_eq!((&*bundle.releases[0].namespace, values_of(&bundle)), ("forced", &json!({"kept": 1, "text": "{a,b}"})));
}

#[rstest]
#[case("kubeContext: prod", "helmfile.yaml:1: helmfile cannot be pointed at the run's cluster")]
#[case("helmfiles: ['gone/*.yaml']", "`gone/*.yaml` matches no file")]
fn a_state_that_helmfile_refuses_is_refused(#[case] line: &str, #[case] message: &str) {
    let files = format!("#> helmfile.yaml\n{line}\nreleases: [{{name: a, chart: ./chart}}]\n{CHART}");
    let error = read(Deployer::Helmfile, &files, false).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

const HELMFILE: &str = "#> helmfile.yaml
helmfiles:
  - levels/*.yaml
releases:
  - name: last
    chart: ./chart
    set:
      - name: a.b
        value: 1
#> levels/0.yaml
repositories:
  - name: remote
    url: https://charts.invalid
helmDefaults:
  wait: true
releases:
  - name: base
    namespace: one
    chart: remote/base
  - name: gone
    namespace: one
    chart: ../chart
    installed: false
    needs:
      - base
  - name: unawaited
    namespace: two
    chart: ../chart
    wait: false
    needs:
      - one/gone
  - name: base
    namespace: two
    chart: ../chart
    values:
      - a: 1
    needs:
      - context/two/unawaited
#> chart/Chart.yaml
name: chart
";

#[test]
fn helmfile_order_comes_from_needs_and_from_the_order_of_files() {
    let bundle = read(Deployer::Helmfile, HELMFILE, false).unwrap();
    assert_eq!(order(&bundle), ["base <- ", "unawaited <- base", "two-base <- base", "last <- base two-base"]);
    assert!(matches!(&bundle.releases[0].content, Content::RemoteChart { helm_name } if helm_name == "base"));
}

const FLUX: &str = "#> cluster.yaml
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: platform
  namespace: flux-system
spec:
  url: https://git.invalid/platform
  ref:
    branch: main
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: infra
  namespace: flux-system
spec:
  path: ./infra
  sourceRef:
    kind: GitRepository
    name: platform
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: app
  namespace: flux-system
spec:
  path: ./app
  dependsOn:
    - name: infra
  sourceRef:
    kind: GitRepository
    name: platform
#> infra/all.yaml
apiVersion: v1
kind: Secret
metadata:
  name: values
  namespace: flux-system
data:
  values.yaml: YTogMQ==
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: app
  namespace: flux-system
spec:
  targetNamespace: gpu
  valuesFrom:
    - kind: Secret
      name: values
  values:
    b: 2
  chart:
    spec:
      chart: ./chart
      sourceRef:
        kind: GitRepository
        name: platform
#> app/kustomization.yaml
resources:
  - map.yaml
#> app/map.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: app
#> chart/Chart.yaml
name: chart
";

#[test]
fn a_flux_folder_from_git_is_served_under_its_sources_name() {
    let bundle = read(Deployer::Flux, FLUX, true).unwrap();
    assert_eq!(order(&bundle), ["infra <- ", "flux-system-app <- infra app", "app <- "]);
    let Content::Chart { helm_name, values, .. } = &bundle.releases[2].content else { panic!("not a chart") };
    assert_eq!((helm_name.as_str(), &values[0]), ("gpu-app", &json!({"a": 1, "b": 2})));
    let Entry::Flux { objects, needs_source_watcher: true } = &bundle.entry else { panic!("{:?}", bundle.entry) };
    assert_eq!(objects.iter().map(|object| &object["metadata"]["name"]).collect::<Vec<_>>(), ["platform", "stack"]);
}

#[test]
fn a_flux_source_that_names_git_is_refused_in_the_users_registry() {
    let error = read(Deployer::Flux, FLUX, false).unwrap_err().to_string();
    assert!(
        error.starts_with("cluster.yaml:7: url `https://git.invalid/platform` is not where the bundle is pushed"),
        "{error}"
    );
}

#[rstest]
#[case(Deployer::Argocd, app_of_apps().replace("run-1", "run-0"))]
#[case(Deployer::Helmfile, HELMFILE.into())]
#[case(Deployer::Flux, FLUX.into())]
fn a_mutated_bundle_is_refused_or_has_an_order_that_can_be_followed(#[case] deployer: Deployer, #[case] seed: String) {
    crate::fuzz::survives(&seed, 300, |files| {
        let Ok(Bundle { releases, .. }) = read(deployer, files, true) else { return false };
        let names: std::collections::BTreeSet<_> = releases.iter().map(|release| &release.name).collect();
        assert_eq!(names.len(), releases.len());
        assert!(releases.iter().flat_map(|release| &release.needs).all(|need| names.contains(need)));
        assert!(crate::model::levels(releases.iter().map(|release| (&*release.name, &*release.needs))).is_ok());
        true
    });
}
