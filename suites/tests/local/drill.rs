//! The drill, on three real etcd members and API servers.

use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use shakedown_suites::{Outcome, Sandbox, program};

use crate::{CONFIG_MAP, signal, stack};

const NODES: [&str; 3] = ["control-plane-1", "control-plane-2", "control-plane-3"];

/// A pod on each control-plane node, of which one at a time may go.
const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: dns}
spec:
  replicas: 3
  selector: {matchLabels: {app: dns}}
  template:
    metadata: {labels: {app: dns}}
    spec:
      nodeSelector: {node-role.kubernetes.io/control-plane: ''}
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      containers: [{name: dns, image: 'dns:1', ports: [{containerPort: 53, hostPort: 53}]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: dns}
spec: {minAvailable: 2, selector: {matchLabels: {app: dns}}}
";

/// Stands in for `kubectl exec` in kubeadm's etcd pods. The address and certificates there become the real member's.
const KUBECTL_EXEC: &str = r#"#!/bin/sh
pki=/etc/kubernetes/pki/etcd
[ "$2 $3 $5 $6 $7" = "exec --namespace=kube-system --container=etcd -- etcdctl" ] || exit 64
[ "$8 $9" = "--endpoints=https://127.0.0.1:2379 --cacert=$pki/ca.crt" ] || exit 64
[ "${10} ${11}" = "--cert=$pki/healthcheck-client.crt --key=$pki/healthcheck-client.key" ] || exit 64
node=${4#etcd-}
shift 11
exec "etcdctl/$node" "$@"
"#;

/// The name and message of each step in a drill's report.
fn steps(report: &Value) -> Vec<(&str, &str)> {
    let steps = report["lanes"][0]["steps"].as_array().unwrap().iter();
    steps.map(|step| (step["name"].as_str().unwrap(), step["message"].as_str().unwrap())).collect()
}

#[test]
fn the_leader_goes_last_and_the_api_and_the_stack_stay_up() {
    let config = "cluster: {controlPlanes: 3}\ngate: {hold: 0s}\ndrill: {update: [sh, -c, 'echo {node} >>updated']}";
    let sandbox = stack(WORKLOAD, config);
    sandbox.run("drill control-plane --out out").exits(0);
    sandbox.assert_nothing_left();

    let (report, updated) = (sandbox.json("out/report.json"), sandbox.read("updated"));
    let (steps, order) = (steps(&report), updated.lines().collect::<Vec<_>>());
    assert!(order.len() == 3 && NODES.iter().all(|node| order.contains(node)), "{order:?}");
    assert_eq!(steps.len(), 1 + 3 * 8);
    for (place, node) in order.iter().enumerate() {
        let said = |phase: &str| steps.iter().find(|(name, _)| *name == format!("{node} {phase}")).unwrap().1;
        assert!(said("preflight").starts_with("3 of 3") && !said("preflight").contains(&format!("says {node}")));
        assert!(place == 2 || !said("preflight").contains(&format!("the leader is {node}")), "{steps:?}");
        assert!(said("reboot").contains("restarted") && said("health").starts_with("3 of 3"));
        assert!(said("drain").starts_with("evicted app/dns-"));
        let notes = report["lanes"][0]["notes"].to_string();
        assert!(notes.contains(&format!("Regression during {node}: ")) && !notes.contains("is cordoned"), "{notes}");
        let probe = &report["lanes"][0]["availability"][place];
        assert_eq!(probe["during"], *node);
        assert!(probe["failed"].as_u64().unwrap() * 2 < probe["requests"].as_u64().unwrap(), "{probe}");
    }
}

#[test]
fn a_drill_stops_at_the_first_failure_goes_on_from_it_and_refuses_an_unsound_cluster() {
    let drill = "drill: {update: [test, -e, fixed]}";
    let sandbox = stack(WORKLOAD, &format!("cluster: {{controlPlanes: 3}}\ngate: {{hold: 0s}}\n{drill}"));
    sandbox.run("run --keep").exits(0);
    let record = std::fs::read_dir(sandbox.path("state/clusters")).unwrap().next().unwrap().unwrap();
    let (id, host) = (record.file_name().into_string().unwrap(), record.path().join("host"));
    let drill = |args: &str| sandbox.run(&format!("drill control-plane --on {id} {args}"));
    let kubectl = |args: &str| shakedown_suites::kubectl(host.join("kubeconfig"), args).exits(0).stdout;
    let cordoned = || kubectl("get nodes --field-selector=spec.unschedulable=true -o=name");

    let pods = kubectl("get pods -n=app -o=name");
    drill("--dry-run --out dry").exits(0);
    let report = sandbox.json("dry/report.json");
    assert_eq!(steps(&report).iter().filter(|(_, said)| *said == "would run `test -e fixed`").count(), 3);
    assert_eq!((cordoned(), kubectl("get pods -n=app -o=name")), (String::new(), pods));
    drill("--node control-plane-4").exits(2).says("did you mean");

    let node = NODES[1];
    kubectl(r#"patch pdb dns -n=app --type=merge -p={"spec":{"minAvailable":3}}"#);
    sandbox.write("hasty.yaml", sandbox.read("shakedown.yaml").replace("drill: {", "drill: {budget: {drain: 3s}, "));
    drill(&format!("hasty.yaml --node {node}")).exits(3).says("disruption budget").says("--from drain");
    assert_eq!(cordoned(), format!("node/{node}\n"));
    drill("").exits(1).says("already cordoned").says("has changed nothing");

    kubectl("delete pdb dns -n=app");
    let stopped = drill(&format!("--node {node} --from drain")).exits(1).says("which is cordoned");
    let going_on = stopped.stderr.lines().find_map(|line| line.split_once("go on with: shakedown ")).unwrap().1;
    assert!(going_on.ends_with("--from update"), "{going_on}");
    sandbox.write("fixed", "");
    kubectl("create pdb dns -n=app --selector=app=dns --min-available=1");
    sandbox.run(going_on).exits(0);
    assert_eq!(cordoned(), "");

    as_an_existing_cluster(&sandbox, &host);
    assert_eq!(cordoned(), "node/control-plane-1\n");
    kubectl("uncordon control-plane-1");

    signal(&sandbox, "--name=control-plane-3", Signal::SIGKILL);
    drill("").exits(1).says("Node/control-plane-3").says("member is down");
    sandbox.run(&format!("cluster down {id}")).exits(0);
    sandbox.assert_nothing_left();
}

/// The same cluster as a stranger's, reached through the config's commands alone.
fn as_an_existing_cluster(sandbox: &Sandbox, host: &Path) {
    let processes = sandbox.processes();
    for node in NODES {
        let etcd = &processes.iter().find(|(_, command)| command.contains(&format!("--name={node}"))).unwrap().1;
        let url = etcd.split(' ').find_map(|word| word.strip_prefix("--advertise-client-urls=")).unwrap();
        let (etcdctl, credentials) = (program("etcdctl"), "--cacert=ca.crt --cert=tls.crt --key=tls.key");
        let script = format!(
            "#!/bin/sh\necho {node} >>asked\ncd {host:?}\nexec {etcdctl:?} --endpoints={url} {credentials} \"$@\"\n"
        );
        sandbox.write_script(&format!("etcdctl/{node}"), &script);
    }
    sandbox.write_script("tools/bin/kubectl", KUBECTL_EXEC);
    std::os::unix::fs::symlink(program("helm"), sandbox.path("tools/bin/helm")).unwrap();
    let drill = |etcdctl: &[&str], args: &str| {
        let config = json!({
            "name": "small",
            "components": [{"name": "app", "namespace": "app", "chart": "charts/app"}],
            "cluster": {"type": "existing", "kubeconfig": host.join("kubeconfig"), "context": "shakedown"},
            "drill": {"etcdctl": etcdctl, "livez": ["true"], "reboot": ["true"], "budget": {"wait": "3s"}},
        });
        sandbox.write("existing.yaml", config.to_string());
        let mut command = sandbox.command(&format!("drill control-plane existing.yaml --node control-plane-1 {args}"));
        Outcome::of(command.env("SHAKEDOWN_TOOLS", sandbox.path("tools")))
    };
    drill(&["etcdctl/{node}"], "").exits(2).says("--yes");
    drill(&[], "--phase preflight --out static").exits(0);
    assert!(steps(&sandbox.json("static/report.json"))[1].1.starts_with("3 of 3"));
    drill(&["false"], "--yes").exits(4).says("no peer of control-plane-1 can be asked");
    drill(&["etcdctl/{node}"], "--yes").exits(3).says("boot ID has not changed");
    assert!(!sandbox.read("asked").contains("control-plane-1"));
}

#[rstest::rstest]
#[case("", "", "too few members")]
#[case("cluster: {controlPlanes: 3}", "--phase reboot", "exactly one --node")]
#[case("cluster: {type: existing, context: prod}", "--yes", "nothing would be updated")]
fn a_drill_that_cannot_be_safe_starts_nothing(#[case] config: &str, #[case] args: &str, #[case] cause: &str) {
    let sandbox = stack(CONFIG_MAP, config);
    sandbox.run(&format!("drill control-plane {args}")).exits(2).says(cause);
    assert!(!sandbox.path("state").exists());
}
