//! `trace`, from pods up to a real Helm release, and to Argo CD's and Flux's objects by their marks.

use serde_json::{Value, json};
use shakedown::testing::{LocalCluster, program_blocking};
use shakedown_suites::{Outcome, eventually};

use crate::cluster::{ARGO, Cluster, application, deployment};

const FLUX_SOURCE: &str = "source.toolkit.fluxcd.io/v1";

#[test]
fn an_object_is_traced_to_its_deployer() {
    let cluster = Cluster::start(LocalCluster::builder().controllers());
    cluster.define(ARGO, "Application");
    cluster.scenarios(&[("helm", helm), ("argocd", argocd), ("flux", flux), ("by-hand", by_hand)]);
}

fn trace(cluster: &Cluster, namespace: &str, object: &str) -> Value {
    cluster.sandbox().run(&format!("trace {object} -n {namespace} --output json")).exits(0).json()
}

fn trace_pod(cluster: &Cluster, namespace: &str) -> Value {
    let pod = eventually("a pod", || {
        let pods = cluster.get(&format!("/api/v1/namespaces/{namespace}/pods"))?;
        pods["items"][0]["metadata"]["name"].as_str().map(str::to_owned)
    });
    trace(cluster, namespace, &format!("po/{pod}"))
}

fn kinds(traced: &Value) -> Vec<&str> {
    let chain = traced["chain"].as_array().unwrap();
    chain.iter().map(|link| link["object"].as_str().unwrap().split('/').next().unwrap()).collect()
}

fn fields<'a, const N: usize>(traced: &'a Value, keys: [&str; N]) -> [&'a str; N] {
    keys.map(|key| traced[key].as_str().unwrap_or_default())
}

fn config_map(namespace: &str, name: &str, marks: &str, marked: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace, marks: marked}})
}

fn helm(cluster: &Cluster, namespace: &str) {
    let sandbox = cluster.sandbox();
    let hook = config_map(namespace, "hook", "annotations", json!({"helm.sh/hook": "pre-install"}));
    sandbox.write_chart("site", &format!("{}\n---\n{hook}\n", deployment(namespace, "web")));
    let mut helm = sandbox.program(program_blocking("helm").unwrap());
    helm.env("HELM_CACHE_HOME", sandbox.path("cache"));
    Outcome::of(helm.args(["install", "shop", "charts/site", "-n", namespace])).exits(0);

    let traced = trace_pod(cluster, namespace);
    assert_eq!(kinds(&traced), ["Pod", "ReplicaSet", "Deployment", "Release"]);
    assert_eq!(fields(&traced, ["deployer", "release", "chart", "revision"]), ["helm", "shop", "site-1.0.0", "1"]);
    assert_eq!(trace(cluster, namespace, "configmaps/hook")["release"], "shop");
    sandbox.run("trace deployments.v1.apps/web -n helm").exits(0).says("installed by helm: Release/shop");
}

fn argocd(cluster: &Cluster, namespace: &str) {
    let tracked = |id: &str| json!({"argocd.argoproj.io/tracking-id": id});
    cluster.create(application(namespace, "root", "Healthy"));
    let mut child = application(namespace, "child", "Healthy");
    child["metadata"]["annotations"] = tracked("root:argoproj.io/Application:argocd/child");
    cluster.create(child);
    let mut web = deployment(namespace, "web");
    web["metadata"]["annotations"] = tracked("child:apps/Deployment:argocd/web");
    cluster.create(web);

    let traced = trace_pod(cluster, namespace);
    assert_eq!(kinds(&traced), ["Pod", "ReplicaSet", "Deployment", "Application", "Application"]);
    assert_eq!(
        fields(&traced, ["managedBy", "path", "source", "revision"]),
        ["Application/child", "apps/child", "https://git.example/stack", "c0ffee1"]
    );
    cluster.create(config_map(namespace, "child", "labels", json!({"app.kubernetes.io/instance": "child"})));
    assert_eq!(trace(cluster, namespace, "cm/child")["managedBy"], "Application/child");
    cluster.create(config_map(namespace, "copy", "annotations", tracked("child:/ConfigMap:argocd/child")));
    cluster.sandbox().run("trace cm/copy -n argocd").exits(1);
    cluster.create(config_map(namespace, "mirror", "annotations", tracked("child:/ConfigMap:elsewhere/mirror")));
    cluster.sandbox().run("trace cm/mirror -n argocd").exits(1);
}

fn flux(cluster: &Cluster, namespace: &str) {
    let labels = |group: &str, name: &str| json!({format!("{group}.toolkit.fluxcd.io/name"): name, format!("{group}.toolkit.fluxcd.io/namespace"): namespace});
    let create = |api_version: &str, kind: &str, labels: Value, spec: Value, status: Value| {
        cluster.define(api_version, kind);
        let metadata = json!({"name": "stack", "namespace": namespace, "labels": labels});
        cluster.create(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}),
        );
    };
    let source = json!({"kind": "OCIRepository", "name": "stack"});
    create(FLUX_SOURCE, "OCIRepository", json!({}), json!({"url": "oci://registry.example/stack"}), json!({}));
    create(
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        labels("kustomize", "stack"),
        json!({"path": "./releases", "sourceRef": source}),
        json!({"lastAppliedRevision": "run-1@sha256:aa"}),
    );
    create(
        "helm.toolkit.fluxcd.io/v2",
        "HelmRelease",
        labels("kustomize", "stack"),
        json!({"chartRef": source}),
        json!({"history": [{"name": "shop", "chartName": "site", "chartVersion": "1.0.0", "ociDigest": "sha256:bb"}]}),
    );
    let mut web = deployment(namespace, "web");
    web["metadata"]["labels"] = labels("helm", "stack");
    cluster.create(web);

    let traced = trace_pod(cluster, namespace);
    assert_eq!(kinds(&traced), ["Pod", "ReplicaSet", "Deployment", "HelmRelease", "Kustomization"]);
    assert_eq!(
        fields(&traced, ["release", "source", "revision"]),
        ["shop", "oci://registry.example/stack", "sha256:bb"]
    );
    assert_eq!(fields(&traced["chain"][4], ["path", "revision"]), ["./releases", "run-1@sha256:aa"]);
}

fn by_hand(cluster: &Cluster, namespace: &str) {
    cluster.create(deployment(namespace, "web"));
    let sandbox = cluster.sandbox();
    sandbox.run("trace Deployment/web -n by-hand").exits(1).says("not managed");
    sandbox.run("trace deploy/absent -n by-hand").exits(2).says("Deployment/absent was not found");
    sandbox.run("trace gizmo/web").exits(2).says("no resource called `gizmo`");
    sandbox.run("trace web").exits(2).says("KIND/NAME");
}
