//! Sound stacks, and what comparing their lanes shows.

use serde_json::json;
use shakedown_suites::{Sandbox, repository};

use crate::{configure, lanes};

#[test]
fn the_sample_passes_through_every_deployer_and_leaves_nothing() {
    let sandbox = Sandbox::default();
    sandbox.run("init").exits(0);
    sandbox.run("run --deployer helmfile,argocd,argocd-helm,flux --out run").exits(0).says("emulated");
    let report = sandbox.json("run/report.json");
    assert_eq!((&report["formatVersion"], &report["verdict"]), (&json!(1), &json!("pass")));
    assert_eq!(report["parity"]["differences"], json!([]));
    assert_eq!(report["parity"]["compared"].as_array().unwrap().len(), 4);
    for lane in lanes(&report) {
        let phases: Vec<_> =
            lane["phases"].as_array().unwrap().iter().map(|phase| phase["name"].as_str().unwrap()).collect();
        assert_eq!(phases, ["check", "cluster", "bundle", "push", "install", "sync", "gate", "collect", "teardown"]);
        assert_ne!(lane["simulated"], json!([]));
        let path = lane["order"]["criticalPath"].as_array().unwrap();
        assert_eq!(path[1..], ["sample-gpu-operator", "sample-trainer", "sample-runtimes"], "{}", lane["deployer"]);
    }
    sandbox.assert_nothing_left();
    assert_eq!(sandbox.run("cluster list --output json").exits(0).json()["clusters"], json!([]));
}

#[test]
fn only_a_real_difference_fails_parity_and_users_text_stays_text() {
    let sandbox = Sandbox::default();
    let template = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  cluster: {{ if lookup "v1" "Namespace" "" "default" }}live{{ else }}blind{{ end }}
  values: {{ toJson .Values | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: generated}
stringData: {password: {{ randAlphaNum 20 | quote }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec: {containers: [{name: main, image: example.com/store:1, volumeMounts: [{name: data, mountPath: /data}]}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: example.com/migrate:1}]}}}
{{- if lookup "v1" "Namespace" "" "default" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: unseen}
{{- end }}
"#;
    sandbox.write_chart("app", template);
    sandbox.write("charts/app/values.yaml", "dropped: here\n");
    sandbox
        .write("values.yaml", "dropped: null\nflag: on\nversion: 1.30\ntext: 'ref+echo://x {{ .X }} ${HOME} ${WHO}'\n");
    let script = "{{ .Release.Name }} ${HOME} $${X} ${A[@]} <no value> ${WHO}";
    let plain =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "script"}, "data": {"run": script}});
    sandbox.write(
        "plain/all.yaml",
        format!("{plain}\n---\napiVersion: v1\nkind: Namespace\nmetadata: {{name: plain, labels: {{own: 'yes'}}}}\n"),
    );
    configure(
        &sandbox,
        "vars: {WHO: me}\ncomponents:\n- {name: app, chart: charts/app, values: [values.yaml]}\n- {name: plain, manifests: plain}",
    );
    sandbox.run("run --out run").exits(1).says(".data.cluster");
    let report = sandbox.json("run/report.json");
    assert!(lanes(&report).iter().all(|lane| lane["verdict"] == "pass"), "{report:#}");
    let values = json!({"helmfile": "live", "argocd": "blind", "flux": "live"});
    let [seen, unseen] = &report["parity"]["differences"].as_array().unwrap()[..] else {
        panic!("{:#}", report["parity"])
    };
    assert_eq!(
        *seen,
        json!({"object": "ConfigMap/seen", "namespace": "app", "path": ".data.cluster", "values": values})
    );
    assert_eq!((&unseen["object"], &unseen["path"]), (&json!("ConfigMap/unseen"), &json!(".")));
    assert_eq!(
        report["parity"]["notes"],
        json!(["The hook Job/migrate ran under argocd, and not under helmfile, flux."])
    );
    let inventory = sandbox.read("run/argocd/inventory.json");
    assert!(inventory.contains(&script.replace("${WHO}", "me")), "{inventory}");
    assert!(
        inventory.contains(r#"{\"flag\":true,\"text\":\"ref+echo://x {{ .X }} ${HOME} me\",\"version\":1.3}"#),
        "{inventory}"
    );
}

#[test]
fn two_environments_differ_in_just_their_patches() {
    let sandbox = Sandbox::default();
    let config = repository("configs/cpu-tenants.yaml");
    for environment in ["dev", "prod"] {
        let mut run = sandbox.command(&format!("run --deployer helmfile --env {environment} --out {environment}"));
        shakedown_suites::Outcome::of(run.arg(&config)).exits(0);
    }
    let diff = sandbox.run("diff dev prod --output json").exits(1).json();
    let paths: Vec<_> =
        diff["differences"].as_array().unwrap().iter().map(|difference| difference["path"].as_str().unwrap()).collect();
    let requests = ".spec.template.spec.containers[0].resources.requests";
    assert_eq!(paths, [".spec.replicas".to_owned(), format!("{requests}.cpu"), format!("{requests}.memory")]);
}

#[test]
fn an_unordered_run_tells_which_components_needed_retries() {
    let sandbox = Sandbox::default();
    let crd = std::fs::read_to_string(repository("configs/sample/charts/sample-trainer/crds/runtimes.yaml")).unwrap();
    let hook = |name: &str| {
        format!("metadata: {{name: {name}, namespace: default, annotations: {{helm.sh/hook: pre-install}}}}")
    };
    // The pod starts its slow pull only once `user` has begun, however late that is on a busy machine.
    let slow = "spec: {restartPolicy: Never, containers: [{name: main, image: example.com/slow:1}], \
                volumes: [{name: begun, configMap: {name: begun}}]}";
    let space = "apiVersion: v1\nkind: Namespace\nmetadata: {name: late}";
    sandbox
        .write_chart("base", &format!("{crd}---\n{space}\n---\napiVersion: v1\nkind: Pod\n{}\n{slow}", hook("slow")));
    let map = "apiVersion: v1\nkind: ConfigMap";
    sandbox.write_chart(
        "user",
        &format!("{map}\n{}\n---\n{map}\nmetadata: {{name: one, namespace: late}}", hook("begun")),
    );
    sandbox.write_chart("instance", "apiVersion: trainer.sample.example/v1\nkind: Runtime\nmetadata: {name: one}\n");
    configure(
        &sandbox,
        "cluster: {simulate: {imagePull: [{image: slow, for: 4s}]}}\ncomponents:\n- {name: base, chart: charts/base}\n\
         - {name: user, chart: charts/user, needs: [base]}\n- {name: instance, chart: charts/instance, needs: [base]}",
    );
    sandbox.run("run --unordered --out run").exits(0);
    for lane in lanes(&sandbox.json("run/report.json")) {
        let components = lane["components"].as_array().unwrap();
        let was_retried = |name| components.iter().any(|it| it["name"] == name && it["retries"] != json!([]));
        assert_eq!(["base", "user"].map(was_retried), [false, true], "{lane:#}");
    }
}

#[test]
fn reboots_and_a_late_node_give_no_early_pass() {
    let sandbox = Sandbox::default();
    sandbox.run("init").exits(0);
    let faults = "  simulate:\n    reboot: [{nodes: gpu-1, after: 2s, down: 1s, times: 2}]\n    lateJoin: [{nodes: gpu-2, after: 2s}]\n";
    let config = sandbox.read("shakedown.yaml").replace("  type: local\n", faults).replace("hold: 2s", "hold: 6s");
    sandbox.write("shakedown.yaml", config);
    sandbox.run("run --deployer helmfile --out run --keep").exits(0);
    let passed = crate::events(&sandbox, "run").into_iter().rfind(|event| event["event"] == "holdStarted").unwrap();
    let cluster = sandbox.run("cluster list --output json").exits(0).json()["clusters"][0].clone();
    let nodes = shakedown_suites::kubectl(cluster["kubeconfig"].as_str().unwrap(), "get nodes gpu-1 gpu-2 -o json")
        .exits(0)
        .json();
    for node in nodes["items"].as_array().unwrap() {
        let ready = node["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|condition| condition["type"] == "Ready")
            .unwrap();
        assert_eq!(ready["status"], "True");
        assert!(
            ready["lastTransitionTime"].as_str().unwrap()[..19] <= passed["time"].as_str().unwrap()[..19],
            "{ready} came after {passed}"
        );
    }
    sandbox.run(&format!("cluster down {}", cluster["id"].as_str().unwrap())).exits(0);
    sandbox.assert_nothing_left();
}
