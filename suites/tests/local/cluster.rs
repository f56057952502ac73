use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use k8s_openapi::api::core::v1::ConfigMap;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use shakedown::testing::{LocalCluster, program};
use shakedown_suites::{Outcome, Sandbox, eventually};

use crate::{CONFIG_MAP, signal, stack};

/// The command line of each process that works in `dir`.
fn command_lines(dir: &Path) -> Vec<String> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let ours = processes.filter(|process| process.join("cwd").read_link().is_ok_and(|cwd| cwd == dir));
    ours.filter_map(|process| Some(std::fs::read_to_string(process.join("cmdline")).ok()?.replace('\0', " "))).collect()
}

#[tokio::test]
async fn a_cluster_admits_only_its_own_credentials_and_ends_with_its_handle() {
    let cluster = LocalCluster::builder().controllers().registry().argocd().start().await.unwrap();
    let (kubeconfig, sandbox) = (cluster.kubeconfig(), Sandbox::default());
    let dir = kubeconfig.parent().unwrap();
    let commands = command_lines(dir).join(" ");
    let flag = |name: &str| commands.split(name).nth(1).unwrap().split(' ').next().unwrap();

    let mut config = kube::config::Kubeconfig::read_from(&kubeconfig).unwrap();
    let token = serde_json::to_value(&config).unwrap()["users"][0]["user"]["token"].as_str().unwrap().to_owned();
    assert!(!commands.contains(&token));
    assert_eq!(dir.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    for file in walkdir::WalkDir::new(dir).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let text = std::fs::read_to_string(file.path()).unwrap_or_default();
        if text.contains(&token) || text.contains("PRIVATE KEY") {
            assert_eq!(file.path().metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
            assert!(!cluster.logs().contains(&file.path().into()));
        }
    }

    assert_eq!(cluster.client().await.unwrap().apiserver_version().await.unwrap().minor, "34");
    config.auth_infos[0].auth_info = Some(Default::default());
    let stranger = kube::Client::try_from(config).unwrap().apiserver_version().await.unwrap_err();
    assert!(matches!(&stranger, kube::Error::Api(status) if status.code == 401), "{stranger}");

    let mut redis = TcpStream::connect(flag("--redis=")).unwrap();
    redis.write_all(b"PING\r\n").unwrap();
    assert!(BufReader::new(redis).lines().next().unwrap().unwrap().contains("NOAUTH"));

    let etcdctl = program("etcdctl").await.unwrap();
    let ask_etcd = |credentials: &[&str]| {
        let mut command = sandbox.program(&etcdctl);
        command.current_dir(dir).args(["--cacert=ca.crt", "--endpoints", flag("--advertise-client-urls=")]);
        Outcome::of(command.args(credentials).args(["get", "key"]))
    };
    ask_etcd(&["--cert=tls.crt", "--key=tls.key"]).exits(0);
    ask_etcd(&["--command-timeout=1s"]).exits(1);

    drop(cluster);
    eventually("the folder to go", || (!dir.exists()).then_some(()));
    assert!(TcpStream::connect(flag("--redis=")).is_err());
}

#[tokio::test]
async fn a_sync_wave_waits_for_a_child_that_is_really_done() {
    const KEY: &str = "resource.customizations.health.argoproj.io_Application";
    let (cluster, sandbox) = (LocalCluster::builder().argocd().start().await.unwrap(), Sandbox::default());
    let config_maps = kube::Api::<ConfigMap>::namespaced(cluster.client().await.unwrap(), "argocd");
    let settings = config_maps.get("argocd-cm").await.unwrap();
    assert!(settings.data.as_ref().unwrap().contains_key(KEY));
    sandbox.write("settings.json", json!(settings).to_string());

    let argocd = program("argocd").await.unwrap();
    let health = |changes: &[(&str, Value)]| {
        let mut child = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "operation": null,
            "metadata": {"name": "child", "annotations": {}},
            "spec": {"source": {"path": "a", "directory": {"recurse": false}, "helm": {"valueFiles": ["v.yaml"]}}},
            "status": {
                "sync": {"status": "Synced", "comparedTo": {"source": {"path": "a", "helm": {"valueFiles": ["v.yaml"]}}}},
                "health": {"status": "Healthy"}, "operationState": {"phase": "Succeeded"}, "conditions": [],
                "resources": [{"kind": "Application", "name": "grandchild"}],
            },
        });
        changes.iter().for_each(|(pointer, value)| *child.pointer_mut(pointer).unwrap() = value.clone());
        sandbox.write("child.json", child.to_string());
        let words = "admin settings resource-overrides health child.json --argocd-cm-path settings.json";
        let said = Outcome::of(sandbox.program(&argocd).args(words.split(' '))).exits(0).stdout;
        said.lines().find_map(|line| line.strip_prefix("STATUS: ")).unwrap().to_owned()
    };
    let tolerant = ("/metadata/annotations", json!({"shakedown.dev/policy": "tolerant"}));
    let (drifted, degraded) =
        (("/status/sync/status", json!("OutOfSync")), ("/status/health/status", json!("Degraded")));
    let running = ("/status/operationState/phase", json!("Running"));
    let cases = [
        ("Healthy", vec![]),
        ("Healthy", vec![("/status/conditions", json!([{"type": "SharedResourceWarning"}]))]),
        ("Healthy", vec![tolerant.clone(), drifted.clone()]),
        ("Healthy", vec![tolerant.clone(), degraded.clone()]),
        ("Healthy", vec![running.clone(), ("/status/resources/0/name", json!("child"))]),
        ("Progressing", vec![("/status", Value::Null)]),
        ("Progressing", vec![("/spec/source/helm/valueFiles/0", json!("newer.yaml"))]),
        ("Progressing", vec![("/status/conditions", json!([{"type": "ComparisonError", "message": "no"}]))]),
        ("Progressing", vec![("/operation", json!({"sync": {}}))]),
        ("Progressing", vec![running.clone()]),
        ("Progressing", vec![drifted.clone()]),
        ("Progressing", vec![degraded.clone()]),
        ("Progressing", vec![tolerant.clone(), drifted.clone(), degraded]),
        ("Progressing", vec![tolerant.clone(), drifted.clone(), running]),
        ("Progressing", vec![tolerant, drifted, ("/status/operationState", Value::Null)]),
    ];
    for (expected, changes) in cases {
        assert_eq!(health(&changes), expected, "{changes:?}");
    }
}

#[test]
fn a_lane_finds_the_built_in_objects_whether_or_not_they_were_saved() {
    let built_in = [
        r#""rbac.authorization.k8s.io/v1" "ClusterRole" "" "view""#,
        r#""rbac.authorization.k8s.io/v1" "Role" "kube-system" "extension-apiserver-authentication-reader""#,
        r#""scheduling.k8s.io/v1" "PriorityClass" "" "system-node-critical""#,
        r#""v1" "Service" "default" "kubernetes""#,
    ];
    let found = built_in.map(|object| format!("{{{{ dig \"kind\" \"none\" (lookup {object}) }}}}")).join(" ");
    let chart = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: seen}}, data: {{kinds: '{found}'}} }}");
    let sandbox = stack(&chart, "gate: {hold: 0s}");
    let tools = shakedown_suites::program("helmfile").ancestors().nth(2).unwrap().to_owned();
    for name in ["etcd", "kube-apiserver", "crane"] {
        shakedown_suites::program(name);
    }
    let run = || {
        let mut run = sandbox.command("run --out out");
        Outcome::of(run.env("SHAKEDOWN_CACHE", sandbox.path("cache")).env("SHAKEDOWN_TOOLS", &tools)).exits(0);
        assert!(sandbox.read("out/helmfile/inventory.json").contains("ClusterRole Role PriorityClass Service"));
        let saved = sandbox.path("cache/built-in").read_dir().unwrap().next().unwrap().unwrap().path();
        (saved.metadata().unwrap().ino(), saved)
    };
    let (first, saved) = run();
    assert_eq!(run().0, first, "the second cluster did not accept the saved objects");
    std::fs::write(&saved, "[{").unwrap();
    run();
    assert!(std::fs::read_to_string(saved).unwrap().contains("system-node-critical"));
}

#[test]
fn a_program_that_cannot_start_is_reported_with_its_last_words() {
    let sandbox = stack(CONFIG_MAP, "");
    sandbox.write_script("tools/bin/etcd", "#!/bin/sh\necho 'no space left on device' >&2\nexit 7\n");
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "crane", "helm", "helmfile"] {
        std::os::unix::fs::symlink(shakedown_suites::program(name), sandbox.path("tools/bin").join(name)).unwrap();
    }
    let outcome = Outcome::of(sandbox.command("cluster up").env("SHAKEDOWN_TOOLS", "tools"));
    outcome.exits(4).says("etcd-1 exited (exit status: 7)").says("no space left on device");
    sandbox.assert_nothing_left();
}

#[test]
fn a_program_that_dies_ends_the_run_and_is_named() {
    let sandbox = stack(CONFIG_MAP, "gate: {hold: 10m}");
    let run = sandbox.command("run --out out").spawn().unwrap();
    let events = || std::fs::read_to_string(sandbox.path("out/events.jsonl")).unwrap_or_default();
    eventually("the hold", || events().contains("holdStarted").then_some(()));
    signal(&sandbox, "kube-scheduler", Signal::SIGKILL);
    Outcome::wait(run).exits(4).says("kube-scheduler exited (signal: 9");
    sandbox.assert_nothing_left();
}

#[rstest::rstest]
#[case::killed(Signal::SIGKILL)]
#[case::frozen(Signal::SIGSTOP)]
fn a_kept_cluster_is_taken_down_whatever_became_of_its_host(#[case] fate: Signal) {
    let sandbox = stack(CONFIG_MAP, "");
    sandbox.run("cluster up --name kept").exits(0);
    signal(&sandbox, "shakedown host", fate);
    sandbox.run("cluster down kept").exits(0);
    sandbox.assert_nothing_left();
    assert!(!sandbox.path("state/clusters/kept").exists());
}
