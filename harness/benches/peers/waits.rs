//! `wait argocd` on many Applications.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::measure::{self, Cost, Server};
use crate::seed::Seeded;
use crate::table::Row;
use crate::{Bench, Result};

const APPLICATIONS: &str = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications";
pub const POLL: &str = "kubectl get and jq, once";
pub const OUR_WAIT: &str = "wait argocd -n argocd --timeout 5m";
const JQ_POLL: &str = r#"set -o pipefail; "$0" get applications -n argocd -o json |
    jq -e '.items | length > 0 and all(.status.sync.status == "Synced" and .status.health.status == "Healthy")'"#;
const KUBECTL_WAIT: &str =
    r#""$0" wait --all applications -n argocd --for=jsonpath={.status.health.status}=Healthy --timeout=1h"#;
/// How many Applications `kubectl wait` gets through before its time is extrapolated.
const KUBECTL_SAMPLE: usize = 100;
const POLL_SECONDS: f64 = 15.0;

pub fn application(index: usize) -> Value {
    let (name, revision, time) = (format!("app-{index}"), format!("{index:040x}"), "2026-01-01T00:00:00Z");
    let source = json!({"repoURL": "https://git.example.com/platform/stack.git", "path": format!("apps/{name}"), "targetRevision": "main"});
    let destination = json!({"server": "https://kubernetes.default.svc", "namespace": name});
    let kinds =
        ["ServiceAccount", "ConfigMap", "Secret", "Service", "Role", "RoleBinding", "Deployment", "NetworkPolicy"];
    let resources =
        kinds.map(|kind| json!({"version": "v1", "kind": kind, "namespace": name, "name": name, "status": "Synced"}));
    let results = kinds.map(|kind| {
        json!({
            "version": "v1", "kind": kind, "namespace": name, "name": name, "status": "Synced",
            "hookPhase": "Running", "syncPhase": "Sync", "message": format!("{kind}/{name} serverside-applied"),
        })
    });
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd"},
        "spec": {"project": "default", "source": source, "destination": destination, "syncPolicy": {"automated": {"prune": true}}},
        "status": {
            "health": {"status": "Healthy", "lastTransitionTime": time},
            "sync": {"status": "Synced", "revision": revision, "comparedTo": {"source": source, "destination": destination}},
            "history": [{"id": 0, "revision": revision, "source": source, "deployedAt": time}],
            "operationState": {
                "phase": "Succeeded", "message": "successfully synced (all tasks run)", "startedAt": time, "finishedAt": time,
                "operation": {"initiatedBy": {"automated": true}, "sync": {"prune": true, "revision": revision}},
                "syncResult": {"revision": revision, "source": source, "resources": results},
            },
            "reconciledAt": time, "resources": resources, "sourceType": "Directory",
        },
    })
}

pub fn seeded(bench: &Bench, count: usize) -> Result<Seeded> {
    let cluster = Seeded::with_argocd_kinds(bench)?;
    cluster.create(APPLICATIONS, (0..count).map(application))?;
    Ok(cluster)
}

/// In `script`, `$0` is kubectl.
fn shell(bench: &Bench, script: &str) -> Result<Cost> {
    measure::cost(bench, bench.command("bash", "-c").arg(script).arg(shakedown::testing::program_blocking("kubectl")?))
}

pub fn poll(bench: &Bench) -> Result<Cost> {
    shell(bench, JQ_POLL)
}

pub fn when_ready(bench: &Bench, count: usize) -> Result<Vec<Row>> {
    let count = bench.size(count);
    let _cluster = seeded(bench, count)?;
    let ours = || measure::cost(bench, &bench.ours(OUR_WAIT));
    let [ours, polled] = measure::in_turn(bench.options.rounds, [&ours, &|| poll(bench)])?;

    let sample = if bench.options.full { count } else { bench.size(KUBECTL_SAMPLE) };
    // It lists once, and then waits for each object in turn. Only the second part grows.
    let first = |lines: usize| shell(bench, &format!("{KUBECTL_WAIT} | head -n {lines} | wc -l | grep -qx {lines}"));
    let (start, part) = (first(1)?, first(sample)?);
    let whole = |start: f64, part: f64| start + (part - start) * (count - 1) as f64 / (sample - 1) as f64;
    let wait = Cost {
        seconds: whole(start.seconds, part.seconds),
        cpu_seconds: whole(start.cpu_seconds, part.cpu_seconds),
        ..part
    };
    let work = format!("wait argocd, {count} Applications");
    let peer = if sample == count {
        "kubectl wait --all".into()
    } else {
        format!("kubectl wait --all, extrapolated from {sample}")
    };
    Ok(vec![
        Row::versus(&work, ours, &peer, wait, "100x"),
        Row::versus(&work, ours, POLL, polled, "2x, 1/5 CPU, 1/4 memory"),
    ])
}

/// From the write that makes the last Application healthy to the exit of `wait`.
pub fn after_last_change(bench: &Bench) -> Result<Vec<Row>> {
    let count = bench.size(1000);
    let cluster = seeded(bench, count)?;
    let set_health =
        |health| cluster.patch(&format!("{APPLICATIONS}/app-0"), &json!({"status": {"health": {"status": health}}}));
    let mut latencies = Vec::new();
    for _ in 0..3 * u32::from(bench.options.rounds) {
        set_health("Progressing")?;
        let mut wait = Server(bench.ours(OUR_WAIT).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?);
        let mut progress = BufReader::new(wait.0.stderr.take().ok_or("no progress")?).lines();
        progress
            .find(|line| line.as_ref().is_ok_and(|line| line.contains("app-0")))
            .ok_or("`wait` ended too soon")??;
        std::thread::sleep(Duration::from_millis(fastrand::u64(500..1000)));
        let start = Instant::now();
        set_health("Healthy")?;
        if !wait.0.wait()?.success() {
            return Err("`wait` did not pass".into());
        }
        latencies.push(start.elapsed().as_secs_f64());
    }
    let time_only = |seconds| Cost { seconds, cpu_seconds: 0.0, peak_mib: 0.0 };
    let poll = time_only(POLL_SECONDS / 2.0 + poll(bench)?.seconds);
    let work = format!("last change to verdict, {count} Applications");
    Ok(vec![Row::versus(
        &work,
        time_only(measure::median(latencies)),
        "a 15 s poll: half its period and one read",
        poll,
        "100 ms",
    )])
}
