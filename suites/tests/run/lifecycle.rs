//! Signals, and runs that span several processes.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rstest::rstest;
use serde_json::json;
use shakedown_suites::{Outcome, Sandbox, eventually};

use crate::{configure, deployment, events, has_started, lanes};

/// Each of these keeps the run in one phase until the signal comes.
#[rstest]
#[case::cluster("cluster", "cluster: {type: command, up: [sleep, '600'], down: ['true']}", Signal::SIGTERM, 143)]
#[case::install("install", "cluster: {simulate: {imagePull: [{image: web}]}}", Signal::SIGINT, 130)]
#[case::gate("gate", "gate: {hold: 10m}", Signal::SIGTERM, 143)]
#[case::steps("steps", "gate: {hold: 0s}\nsteps: [{name: long, command: [sleep, '600']}]", Signal::SIGTERM, 143)]
fn a_signal_still_writes_the_report_and_tears_down(
    #[case] phase: &str,
    #[case] config: &str,
    #[case] signal: Signal,
    #[case] code: i32,
) {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", &deployment("web"));
    sandbox.write("shakedown.yaml", format!("name: demo\ncomponents: [{{name: web, chart: charts/web}}]\n{config}\n"));
    let run = sandbox.command("run --deployer helmfile --out run").spawn().unwrap();
    eventually(phase, || has_started(&sandbox, "run", phase).then_some(()));
    kill(Pid::from_raw(run.id().cast_signed()), signal).unwrap();
    Outcome::wait(run).exits(code);
    assert_eq!(sandbox.json("run/report.json")["verdict"], "interrupted");
    assert!(has_started(&sandbox, "run", "teardown"));
    sandbox.assert_nothing_left();
}

#[test]
fn nothing_outlives_a_run_that_is_killed_during_its_install() {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", &deployment("web"));
    configure(
        &sandbox,
        "cluster: {simulate: {imagePull: [{image: web}]}}\ncomponents: [{name: web, chart: charts/web}]",
    );
    let mut run = sandbox.command("run --deployer helmfile --out run").spawn().unwrap();
    eventually("Helm to wait", || {
        events(&sandbox, "run").iter().any(|event| event["event"] == "componentApplied").then_some(())
    });
    run.kill().unwrap();
    run.wait().unwrap();
    sandbox.assert_nothing_left();
}

#[test]
fn a_run_goes_on_in_steps_with_the_same_stack_only() {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", &deployment("web"));
    configure(&sandbox, "components: [{name: web, chart: charts/web}]");
    sandbox.run("run --deployer helmfile,argocd --until push --out run").exits(0);
    assert_eq!(sandbox.json("run/report.json")["verdict"], "pending");
    assert!(!has_started(&sandbox, "run", "install"));

    sandbox.write_chart("web", &deployment("other"));
    sandbox.run("resume run").exits(2).says("changed since the run started");
    sandbox.write_chart("web", &deployment("web"));
    for phase in ["install", "gate"] {
        sandbox.run(&format!("resume run --until {phase}")).exits(0);
    }
    sandbox.run("resume run").exits(0);
    let report = sandbox.json("run/report.json");
    assert_eq!((&report["verdict"], &report["parity"]["compared"]), (&json!("pass"), &json!(["helmfile", "argocd"])));
    assert!(lanes(&report).iter().all(|lane| lane["phases"].as_array().unwrap().len() == 9), "{report:#}");
    sandbox.run("resume run").exits(2).says("has finished");
    sandbox.assert_nothing_left();
}

#[test]
fn the_deadline_runs_on_while_a_run_is_paused() {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", &deployment("web"));
    configure(&sandbox, "budget: {install: 1s}\ncomponents: [{name: web, chart: charts/web}]");
    sandbox.run("run --deployer helmfile --until bundle --out run").exits(0);
    std::thread::sleep(std::time::Duration::from_secs(1));
    sandbox.run("resume run").exits(3).says("time ran out");
    sandbox.assert_nothing_left();
}

#[test]
fn a_paused_run_can_be_torn_down_without_its_config() {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", &deployment("web"));
    configure(&sandbox, "components: [{name: web, chart: charts/web}]");
    sandbox.run("run --deployer helmfile --until cluster --out run").exits(0);
    std::fs::remove_file(sandbox.path("shakedown.yaml")).unwrap();
    sandbox.run("resume run --teardown").exits(0);
    assert_eq!(sandbox.json("run/report.json")["verdict"], "interrupted");
    sandbox.assert_nothing_left();
}
