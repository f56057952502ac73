use std::io::ErrorKind;
use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::json;
use shakedown::testing::{LocalCluster, program_blocking};
use shakedown_suites::{Outcome, Sandbox};

use crate::world::{kubectl, write_config};
use crate::{awaiting, listed, stop};

#[test]
fn without_the_right_context_nothing_is_touched() {
    let (sandbox, server) = (Sandbox::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    let kubeconfig = json!({
        "current-context": "production",
        "contexts": [{"name": "production", "context": {"cluster": "production"}}],
        "clusters": [{"name": "production", "cluster": {"server": format!("http://{address}")}}],
    });
    sandbox.write("kubeconfig", kubeconfig.to_string());
    let registry = format!("registry: {{url: 'oci://{address}/x', plainHttp: true}}\ndeployers: [helmfile]");
    write_config(&sandbox, "type: existing, kubeconfig: kubeconfig", &registry);
    sandbox.run("run").exits(2).says("shakedown.yaml:4").says("needs its context named");
    write_config(&sandbox, "", &registry);
    sandbox.run("run --cluster existing").exits(2).says("needs its context named");

    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!sandbox.path("state/clusters").exists());
}

#[test]
fn the_cluster_and_its_argo_cd_survive_and_the_run_s_artifact_does_not() {
    let cluster = LocalCluster::builder().controllers().registry().argocd().start_blocking().unwrap();
    let (sandbox, registry) = (Sandbox::default(), cluster.registry().unwrap());
    let kubectl = |words: &str| Outcome::of(kubectl(&cluster.kubeconfig()).args(words.split(' '))).exits(0).stdout;
    let context = kubectl("config current-context");
    let configure = |hold: &str| {
        let named =
            format!("type: existing, kubeconfig: '{}', context: {}", cluster.kubeconfig().display(), context.trim());
        write_config(
            &sandbox,
            &named,
            &format!("registry: {{url: 'oci://{registry}/uat', plainHttp: true}}\ngate: {{hold: {hold}}}"),
        );
    };
    let crane = program_blocking("crane").unwrap();
    let has_artifact = |id: &str| {
        let reference = format!("{registry}/uat/stack:run-{id}");
        Outcome::of(sandbox.program(&crane).args(["digest", &reference])).code == Some(0)
    };
    let argocd = || {
        kubectl(
            "get configmaps,secrets -n argocd -o jsonpath={range.items[*]}{.metadata.name}@{.metadata.resourceVersion},{end}",
        )
    };
    let before = argocd();

    configure("1s");
    sandbox.run("run --deployer argocd --run-id one --out one").exits(0);
    assert!(!has_artifact("one"));
    assert_eq!(argocd(), before);
    kubectl("get configmap app -n app");

    // The owners' credentials cover the registry, so the next run must add none.
    kubectl(&format!(
        "create secret generic theirs -n argocd --from-literal=type=oci --from-literal=url=oci://{registry} --from-literal=insecureOCIForceHttp=true"
    ));
    kubectl("label secret theirs -n argocd argocd.argoproj.io/secret-type=repo-creds");
    configure("20m");
    let mut run = sandbox.command("run --deployer argocd --run-id two --out two").spawn().unwrap();
    let revisions = || kubectl("get applications -n argocd -o jsonpath={..targetRevision}");
    awaiting(&mut run, "the second install", || revisions().contains("run-two").then_some(()));
    stop(run, Signal::SIGKILL);
    assert_eq!(kubectl("get secrets -n argocd -l argocd.argoproj.io/secret-type -o name"), "secret/theirs\n");

    assert_eq!(listed(sandbox.run("cluster sweep -o json")).len(), 1);
    assert!(has_artifact("two"));
    sandbox.run("cluster sweep --delete").exits(0).says("left its cluster alone");
    assert!(!has_artifact("two"));
    kubectl("get secret theirs -n argocd");
}
