use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::Signal;
use shakedown_suites::{Outcome, Sandbox, eventually};

use crate::world::{kubectl, write_config};
use crate::{NONE, awaiting, listed, stop};

#[test]
fn a_kept_cluster_stays_until_it_is_taken_down() {
    let sandbox = Sandbox::default();
    write_config(&sandbox, "", "deployers: [helmfile]");
    let up = sandbox.run("cluster up --name dev -o json").exits(0).json();
    let kubeconfig = Path::new(up["kubeconfig"].as_str().unwrap());
    assert_eq!(kubeconfig.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    sandbox.run("cluster up --name dev").exits(2).says("already a cluster named dev");
    sandbox.run("cluster sweep --delete").exits(0).says("no leftovers");
    assert_eq!(listed(sandbox.run("cluster list -o json")), ["dev kept"]);
    Outcome::of(kubectl(kubeconfig).args(["get", "nodes"])).exits(0).says("system");

    sandbox.run("cluster down dev").exits(0).says("deleted local cluster dev");
    sandbox.assert_nothing_left();
    assert!(!sandbox.path("state/clusters/dev").exists());
    sandbox.run("cluster down dev").exits(2).says("no record");
    sandbox.run("cluster down Dev_1").exits(2).says("cannot name a cluster");
}

#[test]
fn a_killed_run_leaves_only_a_record_and_a_sweep_removes_it() {
    let sandbox = Sandbox::default();
    write_config(&sandbox, "", "deployers: [helmfile]\ngate: {hold: 20m}");
    let mut run = sandbox.command("run --out out").spawn().unwrap();
    let clusters = || sandbox.run("cluster list -o json").json()["clusters"].take();
    let events = || std::fs::read_to_string(sandbox.path("out/events.jsonl")).unwrap_or_default();
    awaiting(&mut run, "the gate", || events().contains("holdStarted").then_some(()));
    sandbox.run("cluster sweep --delete").exits(0).says("no leftovers");

    stop(run, Signal::SIGKILL);
    let id = clusters()[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(listed(sandbox.run("cluster sweep -o json")), [format!("{id} abandoned")]);
    sandbox.run("cluster sweep --delete").exits(0).says(&id);
    assert_eq!(listed(sandbox.run("cluster list -o json")), NONE);
    eventually("every process to end", || sandbox.processes().is_empty().then_some(()));
}
