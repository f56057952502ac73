//! The emulated Flux.

use serde_json::{Value, json};
use shakedown::testing::LocalCluster;
use shakedown_suites::Outcome;

use super::{Cluster, condition, object};

const SOURCE: &str = "source.toolkit.fluxcd.io/v1";
const APP_CHART: &str = "apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}, annotations: {chart: '{{ .Chart.Version }}', colour: '{{ .Values.colour }}'} }
spec: {ports: [{port: {{ .Values.port }} }]}
";
const ENCRYPTED: &str = "apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  password: ENC[AES256_GCM,data:x]
sops:
  mac: ENC[AES256_GCM,data:y]
";

fn kustomization(name: &str, mut spec: Value) -> Value {
    spec["sourceRef"] = json!({"kind": "OCIRepository", "name": "bundle"});
    (spec["interval"], spec["prune"], spec["targetNamespace"]) = (json!("1h"), json!(true), json!("default"));
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec)
}

fn release(name: &str, mut spec: Value) -> Value {
    spec["interval"] = json!("1h");
    if spec["chart"].is_null() {
        spec["chartRef"] = json!({"kind": "ExternalArtifact", "name": "app"});
    }
    object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, spec)
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// Pushes a folder of the sandbox, points the source `bundle` at it, and returns the source's revision.
fn publish(cluster: &Cluster, folder: &str, tag: &str) -> String {
    let url = format!("oci://{}/bundle", cluster.local.registry().unwrap());
    let pushed = cluster
        .run("flux", &format!("push artifact {url}:{tag} --path {folder} --source test --revision 1 -o json"))
        .exits(0);
    let spec = json!({"url": url, "ref": {"tag": tag}, "insecure": true, "interval": "1h"});
    cluster.apply([object(SOURCE, "OCIRepository", "bundle", spec)]);
    format!("{tag}@{}", pushed.json()["digest"].as_str().unwrap())
}

#[test]
fn kustomizations_build_wait_prune_and_fail_as_fluxs_do() {
    let cluster = Cluster::start(LocalCluster::builder().nodes("system", 1, None).registry().flux());
    let write = |path: &str, object: Value| cluster.sandbox.write(&format!("bundle/{path}.yaml"), object.to_string());
    let mut blocked = super::pod("blocked", "app:1");
    blocked["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "go"}}]);
    write("base/pod", blocked);
    write("app/settings", config_map("settings", json!({"a": "${FROM}-${INLINE}"})));
    let old = write("app/old", config_map("old", json!({})));
    write("rejected/service", object("v1", "Service", "wide", json!({"ports": [{"port": 99999}]})));
    cluster.sandbox.write("bundle/encrypted/secret.yaml", ENCRYPTED);
    let patch = json!({"patch": config_map("settings", json!({"b": "patched"})).to_string()});
    let post_build = json!({"substitute": {"INLINE": "y"}, "substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]});
    cluster.apply([
        config_map("vars", json!({"FROM": "x", "INLINE": "beaten"})),
        kustomization("base", json!({"path": "base", "wait": true})),
        kustomization(
            "app",
            json!({"path": "./app", "dependsOn": [{"name": "base"}], "postBuild": post_build, "patches": [patch]}),
        ),
        kustomization("lost", json!({"path": "nowhere"})),
        kustomization("rejected", json!({"path": "rejected"})),
        kustomization("encrypted", json!({"path": "encrypted"})),
        kustomization("sealed", json!({"decryption": {"provider": "sops"}})),
    ]);
    let revision = publish(&cluster, "bundle", "first");
    cluster.until_condition("ks base", "Healthy", "Unknown/Progressing");
    cluster.until_condition("ks app", "Ready", "False/DependencyNotReady: dependency 'default/base' is not ready");
    let lost = cluster.until_condition("ks lost", "Ready", "False/ArtifactFailed: kustomization path not found");
    assert!(condition(&lost, "Reconciling").starts_with("True/ProgressingWithRetry"));
    assert_eq!(lost["status"]["observedGeneration"], -1);
    cluster.until_condition(
        "ks rejected",
        "Ready",
        "False/ReconciliationFailed: Service/default/wide dry-run failed (Invalid)",
    );
    cluster.until_condition(
        "ks encrypted",
        "Ready",
        "False/ReconciliationFailed: Secret/default/login is SOPS encrypted",
    );
    cluster.until_condition(
        "ks sealed",
        "Stalled",
        "True/NotEmulated: the emulated Flux does not implement spec.decryption",
    );

    cluster.apply([config_map("go", json!({}))]);
    let app = cluster.until("ks app", "/status/lastAppliedRevision", revision);
    assert_eq!(app["status"]["inventory"]["entries"][0], json!({"id": "default_old__ConfigMap", "v": "v1"}));
    let settings = cluster.get("configmap settings");
    assert_eq!(settings["data"], json!({"a": "x-y", "b": "patched"}));
    assert_eq!(settings["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"], "app");

    std::fs::remove_file(old).unwrap();
    cluster.until("ks app", "/status/lastAppliedRevision", publish(&cluster, "bundle", "second"));
    assert_eq!(cluster.get("configmap old"), Value::Null);
    cluster.kubectl("delete ks app").exits(0);
    assert_eq!(cluster.get("configmap settings"), Value::Null);
}

#[test]
fn releases_install_upgrade_remediate_and_stall_as_fluxs_do() {
    let cluster = Cluster::start(LocalCluster::builder().nodes("system", 1, None).registry().flux());
    let registry = cluster.local.registry().unwrap();
    cluster.sandbox.write_chart("app", APP_CHART);
    cluster.run("helm", "package charts/app").exits(0);
    cluster.run("helm", &format!("push app-1.0.0.tgz oci://{registry}/charts --plain-http")).exits(0);
    let generator = json!({
        "sources": [{"alias": "all", "kind": "OCIRepository", "name": "bundle"}],
        "artifacts": [{"name": "app", "copy": [{"from": "@all/app/**", "to": "@artifact/app/"}]}],
    });
    let app = |port: u32| {
        let from = json!([{"kind": "ConfigMap", "name": "values"}]);
        let settings = json!({
            "targetNamespace": "team", "valuesFrom": from, "values": {"port": port},
            "install": {"createNamespace": true}, "upgrade": {"remediation": {"remediateLastFailure": true}},
        });
        release("app", settings)
    };
    let chart =
        json!({"spec": {"chart": "app", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}});
    let repository = json!({"type": "oci", "url": format!("oci://{registry}/charts"), "insecure": true});
    cluster.apply([
        config_map("values", json!({"values.yaml": "{colour: red, port: 1}"})),
        object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "charts", generator),
        object(SOURCE, "HelmRepository", "charts", repository),
        app(80),
        release("pulled", json!({"chart": chart, "values": {"port": 80}, "dependsOn": [{"name": "app"}]})),
        release("doomed", json!({"values": {"port": 99999}, "install": {"remediation": {"retries": 1}}})),
    ]);
    cluster.until_condition("hr pulled", "Ready", "False/DependencyNotReady");
    publish(&cluster, "charts", "first");

    cluster.until_condition(
        "hr pulled",
        "Ready",
        "True/InstallSucceeded: Helm install succeeded for release default/pulled.v1 with chart app@1.0.0",
    );
    let (status, service) = (cluster.get("hr app")["status"].take(), cluster.get("service team-app -n team"));
    let digest =
        cluster.get("externalartifact app")["status"]["artifact"]["digest"].as_str().unwrap()[7..19].to_owned();
    assert_eq!(service["metadata"]["annotations"]["chart"], format!("1.0.0+{digest}"));
    assert_eq!(service["metadata"]["annotations"]["colour"], "red");
    assert_eq!(service["metadata"]["labels"]["helm.toolkit.fluxcd.io/name"], "app");
    assert_eq!(status["inventory"]["entries"][0]["id"], "team_team-app__Service");
    cluster.kubectl("get secret sh.helm.release.v1.team-app.v1 -n default").exits(0);
    let doomed =
        cluster.until_condition("hr doomed", "Stalled", "True/RetriesExceeded: Failed to install after 2 attempt(s)");
    assert!(condition(&doomed, "Ready").contains("99999"), "{doomed}");

    cluster.apply([app(81)]);
    cluster.until_condition("hr app", "Ready", "True/UpgradeSucceeded");
    cluster.apply([app(99999)]);
    let rolled_back = cluster.until_condition("hr app", "Stalled", "True/RetriesExceeded");
    assert!(condition(&rolled_back, "Ready").starts_with("False/RollbackSucceeded"), "{rolled_back}");
    assert_eq!(cluster.get("service team-app -n team")["spec"]["ports"][0]["port"], 81);
    cluster.kubectl("delete hr app").exits(0);
    assert_eq!(cluster.get("service team-app -n team"), Value::Null);
}

fn wait(cluster: &Cluster, args: &str) -> Outcome {
    let mut command = cluster.sandbox.command(&format!("wait flux -n default --timeout 90s --output json {args}"));
    Outcome::of(command.env("KUBECONFIG", cluster.local.kubeconfig()))
}

#[test]
fn a_wait_follows_each_revision_from_its_source_to_the_release() {
    let cluster = Cluster::start(LocalCluster::builder().nodes("system", 1, None).registry().flux());
    let generator = json!({
        "sources": [{"alias": "all", "kind": "OCIRepository", "name": "bundle"}],
        "artifacts": [{"name": "app", "revision": "@all", "copy": [{"from": "@all/app/**", "to": "@artifact/app/"}]}],
    });
    let stack = [
        ("generator", object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "charts", generator)),
        ("release", release("app", json!({}))),
    ];
    for (name, object) in stack {
        cluster.sandbox.write(&format!("charts/stack/{name}.yaml"), object.to_string());
    }
    cluster.apply([kustomization("root", json!({"path": "stack"}))]);
    let ship = |tag: &str, data: &str| {
        let template = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: app}}\ndata: {data}\n");
        cluster.sandbox.write_chart("app", &template);
        let revision = publish(&cluster, "charts", tag);
        cluster.until("externalartifact app", "/status/artifact/revision", revision.as_str());
        wait(&cluster, &format!("--root root --revision {revision}"))
    };

    assert_eq!(ship("first", "{colour: red}").exits(0).json()["verdict"], "pass");
    assert_eq!(cluster.get("configmap app")["data"]["colour"], "red");
    wait(&cluster, "").exits(0);

    let finding = ship("second", "{colour: red, colour: blue}").exits(1).json()["findings"][0].take();
    assert_eq!([&finding["object"], &finding["reason"]], ["HelmRelease/app", "RenderFailed"]);

    ship("third", "{colour: green}").exits(0);
    assert_eq!(cluster.get("configmap app")["data"]["colour"], "green");
    let chain = cluster.kubectl("get ocirepository,artifactgenerator,externalartifact,hr -o json").exits(0);
    cluster.sandbox.write("chain.json", chain.stdout);
    cluster.sandbox.run("judge chain.json").exits(0);
}
