//! Installing the deployers' controllers. No image runs here, so the tests report for the workloads.

use serde_json::json;
use shakedown::testing::LocalCluster;
use shakedown_suites::{Outcome, Sandbox};

use crate::awaiting;
use crate::world::{kubectl, write_config};

const NODE: &str = "{apiVersion: v1, kind: Node, metadata: {name: system},
  spec: {taints: [{key: dedicated, value: system, effect: NoSchedule}]}}";

/// Takes the values that the argo-cd chart takes, and keeps them where a test can read them.
const ARGO_CD_STAND_IN: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}, data: {values: {{ toJson .Values | quote }} }}
{{- range $plural, $kind := dict \"applications\" \"Application\" \"appprojects\" \"AppProject\" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: {{ $plural }}.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {plural: {{ $plural }}, kind: {{ $kind }} }
  versions:
    - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true} } }
{{- end }}
";

#[test]
fn controllers_are_installed_once_on_the_real_system_nodes() {
    let (backing, sandbox) = (LocalCluster::builder().start_blocking().unwrap(), Sandbox::default());
    let kubeconfig = backing.kubeconfig();
    let kubectl = |words: &str| Outcome::of(kubectl(&kubeconfig).args(words.split(' ')));
    let up = format!("[sh, -c, 'cp \"{}\" \"$KUBECONFIG\"']", kubeconfig.display());
    write_config(&sandbox, &format!("type: command, up: {up}, down: ['true'], exists: ['false']"), "");
    sandbox.write_chart("argo-cd", ARGO_CD_STAND_IN);
    let up = || {
        let mut up = sandbox.command("cluster up --deployer argocd,flux");
        up.env("SHAKEDOWN_ARGOCD_CHART", sandbox.path("charts/argo-cd")).spawn().unwrap()
    };
    Outcome::wait(up()).exits(4).says("no real node");

    kubectl(&format!("apply -f {}", sandbox.write("node.yaml", NODE).display())).exits(0);
    let mut installing = up();
    let ready = json!({"status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
    for name in ["source-controller", "kustomize-controller", "helm-controller"] {
        let report = format!("patch deployment {name} -n flux-system --subresource=status -p {ready}");
        awaiting(&mut installing, name, || (kubectl(&report).code == Some(0)).then_some(()));
    }
    Outcome::wait(installing).exits(0).says("--requeue-dependency").says("health check for Applications");

    let tolerations = json!([{"key": "dedicated", "operator": "Equal", "value": "system", "effect": "NoSchedule"}]);
    let pod = kubectl("get deployment helm-controller -n flux-system -o jsonpath={.spec.template.spec}");
    assert_eq!(pod.json()["tolerations"], tolerations);
    pod.says("--requeue-dependency=2s").says("shakedown.dev/simulated");
    let values = kubectl("get configmap argocd-cm -n argocd -o jsonpath={.data.values}");
    assert_eq!(values.json()["global"]["tolerations"], tolerations);
    values.says("resource.customizations.health.argoproj.io_Application").says("shakedown.dev/simulated");
    kubectl("get appproject default -n argocd").exits(0);

    // An Argo CD in another namespace counts as there.
    kubectl("delete configmap argocd-cm -n argocd").exits(0);
    kubectl("create configmap argocd-cm -n default").exits(0);
    let again = Outcome::wait(up()).exits(0).says("sync waves do not wait");
    assert!(!again.stderr.contains("installing"), "{}", again.stderr);
}
