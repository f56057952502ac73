//! What earlier installs leave in a cluster that outlives them.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shakedown::testing::LocalCluster;
use shakedown_suites::{Outcome, Sandbox, eventually, kubectl};

use crate::{configure, deployment};

#[test]
fn locks_failed_releases_and_dying_namespaces_are_met_as_they_are() {
    let sandbox = Sandbox::default();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cluster = runtime.block_on(LocalCluster::builder().controllers().nodes("system", 1, None).start()).unwrap();
    let kubectl = |args: &str| kubectl(cluster.kubeconfig(), args).exits(0).stdout;
    let newest = || {
        kubectl(
            "get secrets -n web -l owner=helm --sort-by=.metadata.labels.version -o jsonpath={.items[*].metadata.labels.status}",
        )
    };
    let context = kubectl("config current-context");
    let place = format!(
        "cluster: {{type: existing, kubeconfig: '{}', context: {}}}",
        cluster.kubeconfig().display(),
        context.trim()
    );
    configure(&sandbox, &format!("{place}\ndeployers: [helmfile]\ncomponents: [{{name: web, chart: charts/web}}]"));
    let stop_while_helm_waits = |signal| {
        sandbox.write_chart("web", &format!("{}      nodeSelector: {{pool: none}}\n", deployment("web")));
        let run = sandbox.command("run").spawn().unwrap();
        eventually("Helm to wait", || {
            kubectl("get pods -n web -o jsonpath={.items[*].status.phase}").contains("Pending").then_some(())
        });
        kill(Pid::from_raw(run.id().cast_signed()), signal).unwrap();
        Outcome::wait(run);
        sandbox.write_chart("web", &deployment("web"));
    };

    // Our own stop releases Helm's lock, and the failed release is then installed again, not skipped.
    stop_while_helm_waits(Signal::SIGTERM);
    assert_eq!(newest(), "failed");
    sandbox.run("run").exits(0);
    assert!(newest().ends_with("deployed"));

    stop_while_helm_waits(Signal::SIGKILL);
    sandbox.run("run").exits(1).says("Release/web").says("pending-upgrade").says("--clear-pending");
    assert!(newest().ends_with("pending-upgrade"));
    sandbox.run("run --clear-pending").exits(0);

    kubectl(r#"patch deployment web -n web -p {"metadata":{"finalizers":["example.com/hold"]}}"#);
    kubectl("delete namespace web --wait=false");
    eventually("the namespace to say why it stays", || {
        kubectl("get namespace web -o yaml").contains("example.com/hold").then_some(())
    });
    sandbox.run("run").exits(1).says("Namespace/web").says("example.com/hold");
    assert_eq!(kubectl("get deployment web -n web -o jsonpath={.metadata.finalizers[0]}"), "example.com/hold");
}
