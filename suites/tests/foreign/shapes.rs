//! One stack in each shape: `base`, and then `app`, each a Deployment with a ConfigMap of its values.

use shakedown_suites::Sandbox;

/// A registry that `check` never contacts, and where a bundle for run 7 of `stack` goes in it.
pub const REGISTRY: &str = "registry: {url: 'oci://127.0.0.1:1/team', plainHttp: true}";
pub const URL: &str = "oci://127.0.0.1:1/team/stack";
pub const TAG: &str = "run-7";

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Chart.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Chart.Name }}}}
  template:
    metadata: {labels: {app: {{ .Chart.Name }}}}
    spec: {containers: [{name: main, image: 'sample/{{ .Chart.Name }}:1'}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: '{{ .Chart.Name }}-{{ required \"flavour is required\" .Values.flavour }}'}
";

/// A sandbox with a config for the folder `bundle`, and these further lines.
pub fn project(settings: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write(
        "shakedown.yaml",
        format!(
            "name: stack\nbundle: {{path: bundle}}\ngate: {{hold: 1s}}\nbudget: {{install: 90s, gate: 1m}}\n{settings}\n"
        ),
    );
    sandbox
}

pub fn edit(sandbox: &Sandbox, file: &str, from: &str, to: &str) {
    let text = sandbox.read(file);
    assert!(text.contains(from), "no `{from}` in {file}");
    sandbox.write(file, text.replace(from, to));
}

pub fn chart(sandbox: &Sandbox, folder: &str, name: &str) {
    sandbox.write(&format!("bundle/{folder}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
    sandbox.write(&format!("bundle/{folder}/templates/all.yaml"), WORKLOAD);
}

pub fn application(name: &str, wave: i32, url: &str, tag: &str, source: &str) -> String {
    let namespace = if name.ends_with("stack") { "argocd" } else { name };
    format!(
        "apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {name}
  namespace: argocd
  annotations: {{argocd.argoproj.io/sync-wave: '{wave}'}}
spec:
  project: default
  source:
    repoURL: {url}
    targetRevision: {tag}
    {source}
  destination: {{server: 'https://kubernetes.default.svc', namespace: {namespace}}}
  syncPolicy: {{automated: {{prune: true}}, syncOptions: [CreateNamespace=true]}}
"
    )
}

/// Numbered folders, each with a chart, values and an Application, under `app-of-apps.yaml`.
pub fn argocd(sandbox: &Sandbox, url: &str, tag: &str) {
    let root = "path: .\n    directory: {recurse: true, include: '*/application.yaml'}";
    sandbox.write("bundle/app-of-apps.yaml", application("nvidia-stack", 0, url, tag, root));
    for (wave, name, folder) in [(1, "base", "001-base"), (5, "app", "002-app")] {
        chart(sandbox, folder, name);
        sandbox.write(&format!("bundle/{folder}/values.yaml"), "flavour: plain\n");
        let child = application(name, wave, url, tag, &format!("path: {folder}"));
        sandbox.write(&format!("bundle/{folder}/application.yaml"), child);
    }
}

/// A Git repository's layout: a root that is a chart, a nested parent, `$values`, and kustomize settings.
pub fn argocd_from_git(sandbox: &Sandbox) {
    let url = "https://git.invalid/team/platform.git";
    sandbox.write("bundle/root.yaml", application("stack", 0, url, "HEAD", "path: apps"));
    sandbox.write("bundle/apps/Chart.yaml", "apiVersion: v2\nname: apps\nversion: 1.0.0\n");
    sandbox.write("bundle/apps/values.yaml", format!("repo: {url}\n"));
    let inner = application("inner-stack", 0, "{{ .Values.repo }}", "HEAD", "path: inner");
    sandbox.write("bundle/apps/templates/inner.yaml", inner);
    let extras = application("app", 1, "{{ .Values.repo }}", "HEAD", "path: extras\n    kustomize: {namePrefix: app-}");
    sandbox.write("bundle/apps/templates/app.yaml", extras);
    sandbox.write("bundle/extras/kustomization.yaml", "resources: [map.yaml]\n");
    sandbox.write("bundle/extras/map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: plain}\n");
    let sources = format!(
        "path: charts/base\n    helm: {{valueFiles: [$values/values/base.yaml]}}\n  - {{repoURL: '{url}', ref: values}}"
    );
    let base = application("base", 0, url, "main", &sources).replace("source:\n    repoURL", "sources:\n  - repoURL");
    sandbox.write("bundle/inner/base.yaml", base);
    sandbox.write("bundle/values/base.yaml", "flavour: plain\n");
    chart(sandbox, "charts/base", "base");
}

/// The same Applications as the templates of a chart, which takes its registry as a value.
pub fn argocd_helm(sandbox: &Sandbox, chart_name: &str) {
    sandbox.write("bundle/Chart.yaml", format!("apiVersion: v2\nname: {chart_name}\nversion: 0.1.0\n"));
    let (url, tag) = ("'{{ .Values.repoURL }}/{{ .Chart.Name }}'", "'{{ .Values.targetRevision }}'");
    let root = "path: .\n    helm: {valuesObject: {{ toJson .Values }}}";
    sandbox.write("bundle/templates/aicr-stack.yaml", application("aicr-stack", 0, url, tag, root));
    for (wave, name, folder) in [(1, "base", "001-base"), (5, "app", "002-app")] {
        chart(sandbox, folder, name);
        let source = format!("path: {folder}\n    helm: {{values: 'flavour: plain'}}");
        sandbox.write(&format!("bundle/templates/{name}.yaml"), application(name, wave, url, tag, &source));
    }
}

/// One state file for each level.
pub fn helmfile(sandbox: &Sandbox) {
    sandbox.write("bundle/helmfile.yaml", "helmfiles:\n  - path: level-0.yaml\n  - path: level-1.yaml\n");
    for (level, name, folder) in [(0, "base", "001-base"), (1, "app", "002-app")] {
        chart(sandbox, folder, name);
        sandbox.write(&format!("bundle/{folder}/values.yaml"), "flavour: plain\n");
        let state = format!(
            "helmDefaults: {{wait: true, createNamespace: true}}
releases:
  - name: {name}
    namespace: {name}
    chart: ./{folder}
    values:
      - ./{folder}/values.yaml
"
        );
        sandbox.write(&format!("bundle/level-{level}.yaml"), state);
    }
}

/// Environment values, a condition, `installed: false`, templated values and `set`.
pub fn templated_helmfile(sandbox: &Sandbox) {
    let state = "environments:
  default:
    values: [{flavour: plain, extra: {enabled: false}}]
---
helmDefaults: {wait: true}
releases:
  - {name: base, namespace: base, chart: charts/base, values: [base.yaml.gotmpl]}
  - name: app
    namespace: app
    chart: charts/app
    needs: [base/base]
    set: [{name: flavour, value: {{ .Values.flavour }}}]
  - {name: extra, namespace: app, chart: charts/app, condition: extra.enabled}
  - {name: old, namespace: app, chart: charts/app, installed: false}
";
    sandbox.write("bundle/helmfile.yaml.gotmpl", state);
    sandbox.write("bundle/base.yaml.gotmpl", "flavour: {{ .Values.flavour }}\n");
    chart(sandbox, "charts/base", "base");
    chart(sandbox, "charts/app", "app");
}

fn helm_release(name: &str, rest: &str) -> String {
    format!(
        "apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: {name}
  namespace: flux-system
spec:
  interval: 10m
  targetNamespace: {name}
  install: {{createNamespace: true}}
  values: {{flavour: plain}}
  {rest}
"
    )
}

/// A HelmRelease and an ArtifactGenerator for each chart, from a source that the bundle leaves to its installer.
pub fn flux(sandbox: &Sandbox) {
    let files = ["base/generator.yaml", "base/helmrelease.yaml", "app/generator.yaml", "app/helmrelease.yaml"];
    let listed: String = files.iter().map(|file| format!("  - {file}\n")).collect();
    sandbox.write("bundle/kustomization.yaml", format!("resources:\n{listed}"));
    for (name, needs) in [("base", "[]"), ("app", "[{name: base}]")] {
        chart(sandbox, name, name);
        let rest = format!("chartRef: {{kind: ExternalArtifact, name: {name}-chart}}\n  dependsOn: {needs}");
        sandbox.write(&format!("bundle/{name}/helmrelease.yaml"), helm_release(name, &rest));
        let generator = format!(
            "apiVersion: source.extensions.fluxcd.io/v1beta1
kind: ArtifactGenerator
metadata: {{name: {name}, namespace: flux-system}}
spec:
  sources: [{{alias: bundle, kind: OCIRepository, name: aicr-bundle}}]
  artifacts:
    - name: {name}-chart
      copy: [{{from: '@bundle/{name}/**', to: '@artifact/{name}/'}}]
"
        );
        sandbox.write(&format!("bundle/{name}/generator.yaml"), generator);
    }
}

/// A bootstrapped repository's layout: no kustomization at the top, nested Kustomizations, overlays and a chart in Git.
pub fn flux_from_git(sandbox: &Sandbox) {
    let source = "sourceRef: {kind: GitRepository, name: flux-system}";
    let nested = |name: &str, rest: &str| {
        format!(
            "apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {{name: {name}, namespace: flux-system}}
spec: {{interval: 10m, prune: true, wait: true, {source}, {rest}}}
"
        )
    };
    sandbox.write("bundle/cluster/infra.yaml", nested("infra", "path: ./infra"));
    let rest = "path: ./apps/prod, dependsOn: [{name: infra}], postBuild: {substitute: {FLAVOUR: plain}}";
    sandbox.write("bundle/cluster/app.yaml", nested("app", rest));
    sandbox.write(
        "bundle/infra/base.yaml",
        helm_release("base", &format!("chart: {{spec: {{chart: ./charts/base, {source}}}}}")),
    );
    chart(sandbox, "charts/base", "base");
    let objects = "apiVersion: v1\nkind: Namespace\nmetadata: {name: app}\n---\n\
                   apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: app-${FLAVOUR}\n";
    sandbox.write("bundle/apps/base/objects.yaml", objects);
    sandbox.write("bundle/apps/base/kustomization.yaml", "resources: [objects.yaml]\n");
    for overlay in ["prod", "staging"] {
        sandbox.write(&format!("bundle/apps/{overlay}/kustomization.yaml"), "namespace: app\nresources: [../base]\n");
    }
}
