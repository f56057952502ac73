//! What a cloud, an operator or a pod's own server would supply.

use serde_json::{Value, json};
use shakedown::testing::LocalCluster;
use shakedown_suites::eventually;

use super::{Cluster, crd, object, pod};

/// An aggregated API with a certificate of the chart's own making.
const METRICS_CHART: &str = r#"{{ $ca := genCA "ca" 1 }}{{ $cert := genSignedCert "own" nil (list "own.default.svc") 1 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: own}
data: {tls.crt: {{ b64enc $cert.Cert }}, tls.key: {{ b64enc $cert.Key }} }
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.own.example.com}
spec:
  {group: own.example.com, version: v1, groupPriorityMinimum: 9, versionPriority: 9, caBundle: {{ b64enc $ca.Cert }},
   service: {name: own, namespace: default} }
"#;

fn service(name: &str, kind: &str) -> Value {
    object("v1", "Service", name, json!({"type": kind, "selector": {"app": "server"}, "ports": [{"port": 443}]}))
}

#[test]
fn charts_that_need_servers_and_operators_install() {
    let statuses =
        json!({"statuses": [{"resource": "widgets.example.com", "operator": "server", "status": {"state": "done"}}]});
    let cluster = Cluster::start(LocalCluster::builder().nodes("system", 1, None).simulate(statuses));
    let backend = json!({"service": {"name": "server", "namespace": "default"}});
    let mut widgets = crd("example.com", "Widget", "widgets", "Namespaced");
    let mut second = widgets["spec"]["versions"][0].clone();
    (second["name"], second["storage"]) = (json!("v2"), json!(false));
    widgets["spec"]["versions"].as_array_mut().unwrap().push(second);
    widgets["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": backend}});
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "all", "annotations": {"cert-manager.io/inject-ca-from": "default/serving"}},
        "webhooks": [{
            "name": "all.example.com", "clientConfig": backend, "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}],
        }],
    });
    let api = json!({"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 9, "versionPriority": 9, "service": backend["service"]});
    let claim = |name, class: Value| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}});
        object("v1", "PersistentVolumeClaim", name, spec)
    };
    let mut plain = claim("plain", Value::Null);
    plain["spec"].as_object_mut().unwrap().remove("storageClassName");
    let mut server = pod("server", "server:1");
    server["spec"]["volumes"] = json!([{"name": "tls", "secret": {"secretName": "serving-tls"}}]);
    server["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "tls", "mountPath": "/tls"}]);
    cluster.apply([
        webhook,
        widgets,
        crd("cert-manager.io", "Issuer", "issuers", "Namespaced"),
        crd("cert-manager.io", "Certificate", "certificates", "Namespaced"),
        object(
            "cert-manager.io/v1",
            "Certificate",
            "serving",
            json!({"secretName": "serving-tls", "issuerRef": {"name": "own"}}),
        ),
        pod("controller", "jetstack/cert-manager-controller:1"),
        server,
        service("server", "LoadBalancer"),
        service("own", "ClusterIP"),
        plain,
        claim("named", json!("gp3")),
        object(
            "networking.k8s.io/v1",
            "Ingress",
            "web",
            json!({"defaultBackend": {"service": {"name": "server", "port": {"number": 443}}}}),
        ),
    ]);
    cluster.until_condition("certificate serving", "Ready", "False/DoesNotExist");
    assert_eq!(cluster.get("pod server")["status"]["phase"], "Pending");

    cluster.apply([
        object("cert-manager.io/v1", "Issuer", "own", json!({"selfSigned": {}})),
        object("example.com/v2", "Widget", "one", json!({"size": 3})),
        object("apiregistration.k8s.io/v1", "APIService", "v1.metrics.example.com", api),
    ]);
    cluster.sandbox.write_chart("own", METRICS_CHART);
    cluster.run("helm", "install own charts/own").exits(0);
    for group in ["metrics", "own"] {
        cluster.until_condition(&format!("apiservice v1.{group}.example.com"), "Available", "True");
        eventually("the aggregated API", || {
            (cluster.kubectl(&format!("get --raw /apis/{group}.example.com/v1")).code == Some(0)).then_some(())
        });
    }
    eventually("discovery to be whole", || cluster.kubectl("api-resources").stderr.is_empty().then_some(()));
    cluster.until("widgets.v1.example.com one", "/status/state", "done");
    assert_eq!(cluster.get("widgets.v2.example.com one")["spec"]["size"], 3);
    eventually("the CA", || {
        cluster.get("validatingwebhookconfiguration all").pointer("/webhooks/0/clientConfig/caBundle").map(drop)
    });
    for what in ["service server", "ingress web"] {
        eventually("an address", || cluster.get(what).pointer("/status/loadBalancer/ingress/0/ip").map(drop));
    }
    cluster.until("pvc plain", "/status/phase", "Bound");
    cluster.until("pvc named", "/status/phase", "Bound");
    cluster.kubectl("logs server").exits(0).says("simulated");
}
