//! The `local` cluster, its programs, and the control-plane drill.

mod cluster;
mod drill;
mod programs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shakedown_suites::Sandbox;

const CONFIG_MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";

/// A sandbox with a one-chart stack. `more` holds further keys of its config.
fn stack(template: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write_chart("app", template);
    let components = "components: [{name: app, namespace: app, chart: charts/app}]";
    sandbox.write("shakedown.yaml", format!("name: small\ndeployers: [helmfile]\n{components}\n{more}"));
    sandbox
}

/// Signals the sandbox's one process whose command line holds `text`.
fn signal(sandbox: &Sandbox, text: &str, signal: Signal) {
    let found: Vec<_> = sandbox.processes().into_iter().filter(|(_, command)| command.contains(text)).collect();
    assert_eq!(found.len(), 1, "{found:?}");
    kill(Pid::from_raw(found[0].0), signal).unwrap();
}
