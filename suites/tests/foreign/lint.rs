//! `check` on each shape, sound and with one fault at a time.

use rstest::rstest;
use shakedown_suites::{Outcome, Sandbox};

use crate::shapes::{self, REGISTRY, TAG, URL, edit, project};

fn argocd(sandbox: &Sandbox) {
    shapes::argocd(sandbox, URL, TAG);
}

/// With an empty folder of programs, so that a lint which needs one fails.
fn check_without_programs(sandbox: &Sandbox) -> Outcome {
    Outcome::of(sandbox.command("check --run-id 7").env("SHAKEDOWN_TOOLS", sandbox.path("tmp")))
}

#[rstest]
#[case::argocd(argocd)]
#[case::argocd_helm(|sandbox: &Sandbox| shapes::argocd_helm(sandbox, "stack"))]
#[case::helmfile(shapes::helmfile)]
#[case::templated_helmfile(shapes::templated_helmfile)]
#[case::flux(shapes::flux)]
#[case::flux_from_git(shapes::flux_from_git)]
fn a_sound_bundle_passes(#[case] write: fn(&Sandbox)) {
    let sandbox = project(REGISTRY);
    write(&sandbox);
    sandbox.run("check --run-id 7").exits(0);
}

const CHILD: &str = "bundle/002-app/application.yaml";
const OVER_OCI: &str = "sources:\n  - {repoURL: 'oci://127.0.0.1:1/team/stack', targetRevision: run-7, ref: values}\n  \
                        - helm: {valueFiles: [$values/002-app/values.yaml]}";
const LONG: &str = "name: a-name-of-fifty-four-characters-which-is-one-too-many1";

#[rstest]
#[case::bare_prefix(
    argocd,
    "bundle/app-of-apps.yaml",
    "team/stack",
    "team",
    ":10: repoURL `oci://127.0.0.1:1/team` is only the prefix"
)]
#[case::another_host(
    argocd,
    CHILD,
    "127.0.0.1:1",
    "localhost:1",
    ":10: repoURL `oci://localhost:1/team/stack` is not where"
)]
#[case::another_tag(argocd, CHILD, TAG, "run-6", ":11: targetRevision `run-6` is not the bundle's tag")]
#[case::numeric_tag(argocd, CHILD, TAG, "1.30", ":11: targetRevision is read as 1.3")]
#[case::placeholder(
    argocd,
    CHILD,
    URL,
    "https://github.com/YOUR-ORG/YOUR-REPO.git",
    ":10: repoURL `https://github.com/YOUR-ORG/YOUR-REPO.git` is a placeholder"
)]
#[case::values_over_oci(
    argocd,
    CHILD,
    "source:",
    OVER_OCI,
    ":11: `$values/002-app/values.yaml` comes from an OCI source"
)]
#[case::missing_path(argocd, CHILD, "path: 002-app", "path: 003-app", ":12: the path `003-app` does not exist")]
#[case::leaving_path(argocd, CHILD, "path: 002-app", "path: ../bundle", ":12: the path `../bundle` leaves the bundle")]
#[case::duplicate(
    argocd,
    CHILD,
    "name: app",
    "name: base",
    ":4: duplicate name: Application/base is also defined at 001-base/application.yaml:4"
)]
#[case::long_name(
    argocd,
    CHILD,
    "name: app",
    LONG,
    ":4: `a-name-of-fifty-four-characters-which-is-one-too-many1` is too long"
)]
#[case::no_children(
    argocd,
    "bundle/app-of-apps.yaml",
    "application.yaml",
    "app.yaml",
    ":12: this source takes no manifest"
)]
#[case::broken_yaml(argocd, CHILD, "project: default", "project: [", ":")]
#[case::needs_nothing(
    shapes::helmfile,
    "bundle/level-1.yaml",
    "    values:",
    "    needs: [base]\n    values:",
    ":6: needs `base`, which is no release"
)]
#[case::needs_itself(
    shapes::helmfile,
    "bundle/level-1.yaml",
    "    values:",
    "    needs: [app]\n    values:",
    ":3: dependency cycle: app"
)]
#[case::missing_values(
    shapes::helmfile,
    "bundle/level-0.yaml",
    "values.yaml",
    "gone.yaml",
    ":7: the path `./001-base/gone.yaml` does not exist"
)]
#[case::missing_level(
    shapes::helmfile,
    "bundle/helmfile.yaml",
    "level-1",
    "level-2",
    ":3: the path `level-2.yaml` does not exist"
)]
#[case::leaving_chart(
    shapes::helmfile,
    "bundle/level-0.yaml",
    "chart: ./",
    "chart: ../",
    ":5: the path `../001-base` leaves"
)]
#[case::depends_on_nothing(
    shapes::flux,
    "bundle/app/helmrelease.yaml",
    "{name: base}",
    "{name: bas}",
    ":12: dependsOn names HelmRelease/bas in flux-system, which is not in the bundle; did you mean `base`?"
)]
#[case::missing_artifact(
    shapes::flux,
    "bundle/app/helmrelease.yaml",
    "app-chart",
    "chart",
    ":11: ExternalArtifact/chart in flux-system is not in the bundle"
)]
#[case::missing_copy(
    shapes::flux,
    "bundle/app/generator.yaml",
    "@bundle/app",
    "@bundle/gone",
    ":8: the path `gone` does not exist"
)]
#[case::missing_resource(
    shapes::flux,
    "bundle/kustomization.yaml",
    "app/generator",
    "app/gone",
    ":4: the path `app/gone.yaml` does not exist"
)]
fn a_fault_is_named_by_file_and_line(
    #[case] write: fn(&Sandbox),
    #[case] file: &str,
    #[case] from: &str,
    #[case] to: &str,
    #[case] message: &str,
) {
    let sandbox = project(REGISTRY);
    write(&sandbox);
    edit(&sandbox, file, from, to);
    check_without_programs(&sandbox).exits(2).says(&format!("{file}{message}"));
}

#[test]
fn all_problems_are_reported_at_once() {
    let sandbox = project(REGISTRY);
    argocd(&sandbox);
    let secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: creds\n  labels: {argocd.argoproj.io/secret-type: repo-creds}\n\
                  stringData:\n  url: oci://127.0.0.1:1/other\n";
    sandbox.write("bundle/credentials.yaml", secret);
    let sum_of_nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    sandbox.write("bundle/empty", "");
    sandbox.write(
        "bundle/checksums.txt",
        ["./empty", "001-base/values.yaml", "gone"].map(|file| format!("{sum_of_nothing}  {file}\r\n")).concat(),
    );
    sandbox.write(
        "bundle/bundle-info.yaml",
        "kind: BundleInfo\nnovel: true\nlayout:\n  releases:\n    - {name: base, path: ../base}\n",
    );
    std::os::unix::fs::symlink(sandbox.path("shakedown.yaml"), sandbox.path("bundle/link")).unwrap();
    let outcome = check_without_programs(&sandbox)
        .exits(2)
        .says("credentials.yaml:7: the credential for `oci://127.0.0.1:1/other` does not cover")
        .says("checksums.txt:2: `001-base/values.yaml` does not match")
        .says("checksums.txt:3: `gone` has a checksum but is not in the bundle")
        .says("bundle-info.yaml:5: the path `../base` leaves the bundle")
        .says("bundle/link: this link leaves the bundle");
    assert!(!outcome.stderr.contains("checksums.txt:1"), "{}", outcome.stderr);
}

#[test]
fn a_listed_release_that_no_root_takes_is_refused() {
    let sandbox = project(REGISTRY);
    argocd(&sandbox);
    edit(&sandbox, "bundle/app-of-apps.yaml", "'*/application", "'001-*/application");
    sandbox.write(
        "bundle/bundle-info.yaml",
        "build: {deployer: argocd}\nlayout: {releases: [{name: base}, {name: app}]}\n",
    );
    check_without_programs(&sandbox).exits(2).says("the release `app` is listed, but argocd would not install it");
}

#[test]
fn a_tag_that_flux_would_take_for_a_version_is_refused() {
    let sandbox = project(REGISTRY);
    shapes::flux(&sandbox);
    edit(&sandbox, "bundle/app/helmrelease.yaml", "ExternalArtifact", "OCIRepository");
    let source = "apiVersion: source.toolkit.fluxcd.io/v1\nkind: OCIRepository\nmetadata: {name: app-chart, namespace: flux-system}\n\
                  spec: {url: 'oci://127.0.0.1:1/charts/app', ref: {tag: 20270102-abc}}\n";
    sandbox.write("bundle/app/generator.yaml", source);
    check_without_programs(&sandbox)
        .exits(2)
        .says("generator.yaml:4: Flux reads the tag `20270102-abc` as the version");
}

#[rstest]
#[case::everywhere("oci://registry.invalid/team")]
#[case::in_the_root_alone("oci://registry.invalid/team/stack")]
fn the_bare_prefix_is_refused_on_the_clusters_own_registry_too(#[case] children: &str) {
    let sandbox = project("");
    shapes::argocd(&sandbox, children, "v1");
    edit(&sandbox, "bundle/app-of-apps.yaml", children, "oci://registry.invalid/team");
    check_without_programs(&sandbox)
        .exits(2)
        .says("app-of-apps.yaml:10: repoURL `oci://registry.invalid/team` is only the prefix");
}

#[test]
fn a_chart_of_applications_must_have_the_name_that_it_is_pushed_under() {
    let sandbox = project(REGISTRY);
    shapes::argocd_helm(&sandbox, "aicr-bundle");
    check_without_programs(&sandbox).exits(2).says("Chart.yaml:2: the chart is named `aicr-bundle`");
}

#[test]
fn a_command_that_fails_is_quoted() {
    let sandbox = Sandbox::default();
    let command = r#"[sh, -c, 'echo "no $1 for $SHAKEDOWN_PULL_URL" >&2; exit 3', sh, '${SHAKEDOWN_TAG}']"#;
    sandbox.write(
        "shakedown.yaml",
        format!("name: stack\n{REGISTRY}\ndeployers: [argocd]\nbundle: {{path: out, command: {command}}}\n"),
    );
    check_without_programs(&sandbox).exits(2).says("shakedown.yaml:4").says(&format!("no {TAG} for {URL}"));
}
