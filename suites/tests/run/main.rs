//! `run` and its sibling commands, through real helmfile and real Argo CD on `local` clusters.

mod bundles;
mod doomed;
mod helm_faults;
mod hooks;
mod input;
mod lifecycle;
mod stacks;

use serde_json::Value;
use shakedown_suites::Sandbox;

/// A Deployment of one replica, as a template or a manifest.
fn deployment(name: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}}}\nspec:\n  selector: {{matchLabels: {{app: {name}}}}}\n  \
         template:\n    metadata: {{labels: {{app: {name}}}}}\n    spec:\n      containers: [{{name: main, image: example.com/{name}:1}}]\n"
    )
}

/// Writes `shakedown.yaml`, with a hold that is short.
fn configure(sandbox: &Sandbox, rest: &str) {
    sandbox.write("shakedown.yaml", format!("name: demo\ngate: {{hold: 200ms}}\n{rest}\n"));
}

fn lanes(report: &Value) -> &[Value] {
    report["lanes"].as_array().unwrap()
}

fn events(sandbox: &Sandbox, run: &str) -> Vec<Value> {
    let log = std::fs::read_to_string(sandbox.path(run).join("events.jsonl")).unwrap_or_default();
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn has_started(sandbox: &Sandbox, run: &str, phase: &str) -> bool {
    events(sandbox, run).iter().any(|event| event["event"] == "phaseStarted" && event["phase"] == phase)
}
