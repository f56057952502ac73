//! One run with one fault, and the promises that it must keep.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;
use shakedown_suites::{Outcome, Sandbox, binary};

use crate::fault::{Fault, Injected};

const DEPLOYERS: [&str; 4] = ["helmfile", "argocd", "flux", "argocd-helm"];
const PHASES: [&str; 10] =
    ["check", "cluster", "bundle", "push", "install", "sync", "gate", "steps", "collect", "teardown"];
const POLL: Duration = Duration::from_millis(10);
/// How long the guards of a killed harness get to clean up after it.
const SETTLING: Duration = Duration::from_secs(10);
/// The wait for a run that never says how long it may take.
const LONGEST: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stack {
    Sound,
    /// The API server rejects one of its objects.
    Rejected,
    /// It installs, but its device plugin tolerates no GPU node, so the gate never opens.
    WithoutGpus,
}

pub struct Trial {
    pub fault: Fault,
    stack: Stack,
    deployer: &'static str,
    /// The fault comes `delay` after this phase starts.
    phase: usize,
    delay: Duration,
}

pub struct Finished {
    pub summary: String,
    pub violations: Vec<String>,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} stack, {}, {:?} in {}", self.stack, self.deployer, self.fault, PHASES[self.phase])
    }
}

impl Trial {
    pub fn of_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let deployer = DEPLOYERS[random.usize(..DEPLOYERS.len())];
        let fault = Fault::choose(seed, deployer, &mut random);
        let phases = match fault {
            Fault::RestartApiServer => 4..7,
            // These live only while the stack is installed.
            Fault::Kill("helm" | "helmfile" | "flux") | Fault::Freeze("helm" | "helmfile" | "flux") => 4..5,
            Fault::Kill(_) | Fault::Freeze(_) | Fault::FullDisk => 1..9,
            _ => 0..PHASES.len(),
        };
        let stack = [Stack::Sound, Stack::Sound, Stack::Rejected, Stack::WithoutGpus][random.usize(..4)];
        let phase = random.usize(phases);
        let is_long = ["cluster", "sync", "gate"].contains(&PHASES[phase]);
        Self {
            fault,
            stack,
            deployer,
            phase,
            delay: Duration::from_millis(random.u64(..if is_long { 1500 } else { 10 })),
        }
    }

    /// A broken trial's run folder and console are copied to `keep_in`.
    pub fn run(&self, keep_in: &Path) -> Finished {
        let sandbox = Sandbox::default();
        self.write_stack(&sandbox);
        // With SIGXFSZ ignored, a write past the size limit fails as it does on a full disk.
        let mut command = sandbox.program("sh");
        command.args(["-c", r#"trap '' XFSZ; exec "$0" run --out out"#]).arg(binary());
        let (start, child) = (Instant::now(), command.spawn().expect("the binary starts"));
        let harness = child.id().cast_signed();
        let finished = std::thread::spawn(|| Outcome::wait(child));
        let (mut due, mut injected, mut violations) = (None, Injected::NotYet, Vec::new());
        while !finished.is_finished() {
            let events = events(&sandbox);
            let phase_of = |event: &Value| PHASES.iter().position(|phase| event["phase"] == *phase);
            if due.is_none() && events.iter().filter_map(phase_of).any(|phase| phase >= self.phase) {
                due = Some(Instant::now() + self.delay);
            }
            if matches!(injected, Injected::NotYet) && due.is_some_and(|due| due <= Instant::now()) {
                injected = self.fault.inject(&sandbox, harness);
            }
            let promised = events.first().and_then(|event| event["worstCaseSeconds"].as_u64());
            let limit = promised.map_or(LONGEST, Duration::from_secs);
            if start.elapsed() > limit {
                violations.push(format!("still running after its worst case of {limit:?}"));
                Fault::Signal(nix::sys::signal::SIGKILL).inject(&sandbox, harness);
                break;
            }
            std::thread::sleep(POLL);
        }
        let (seconds, hit) = (start.elapsed().as_secs_f64(), !matches!(injected, Injected::NotYet));
        if let Injected::Replaced(mut process) = injected {
            let _ = process.kill().and_then(|()| process.wait());
        }
        if matches!(self.fault, Fault::Signal(nix::sys::signal::SIGKILL)) {
            // Processes must end unaided. The cluster's record is meant to stay, for a sweep to find.
            violations.extend(settled(|| processes_left(&sandbox)));
            sandbox.run("cluster sweep --delete");
        }
        violations.extend(settled(|| [processes_left(&sandbox), files_left(&sandbox)].concat()));
        // Whatever is left could hold the harness's pipes open.
        for (pid, _) in sandbox.processes() {
            Fault::Signal(nix::sys::signal::SIGKILL).inject(&sandbox, pid);
        }
        let outcome = finished.join().expect("the harness can be waited for");
        violations.extend(self.wrong_answer(&outcome, if hit { self.fault } else { Fault::None }));
        violations.extend(self.unreadable_report(&sandbox, &outcome));
        if !violations.is_empty() {
            sandbox.write("out/console.txt", format!("{}{}", outcome.stderr, outcome.stdout));
            std::fs::create_dir_all(keep_in).expect("the folder for broken trials can be made");
            Outcome::of(
                sandbox.program("cp").args(["-r", "out/."]).arg(std::path::absolute(keep_in).expect("it has a path")),
            );
        }
        let exit = outcome.code.map_or("killed".into(), |code| format!("exit {code}"));
        Finished {
            summary: format!("{exit} after {seconds:.0} s{}", if hit { "" } else { ", before the fault" }),
            violations,
        }
    }

    fn write_stack(&self, sandbox: &Sandbox) {
        let tolerations = if self.stack == Stack::WithoutGpus { "[]" } else { "[{operator: Exists}]" };
        let workload = |kind: &str, name: &str| {
            format!(
                "apiVersion: apps/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n  selector: {{matchLabels: {{app: {name}}}}}\n  \
                 template:\n    metadata: {{labels: {{app: {name}}}}}\n    \
                 spec: {{tolerations: {tolerations}, containers: [{{name: main, image: 'sample/{name}:1'}}]}}\n"
            )
        };
        let port = if self.stack == Stack::Rejected { 99999 } else { 80 };
        let service =
            format!("apiVersion: v1\nkind: Service\nmetadata: {{name: app}}\nspec: {{ports: [{{port: {port}}}]}}\n");
        sandbox.write_chart("plugin", &workload("DaemonSet", "device-plugin"));
        sandbox.write_chart("app", &format!("{}---\n{service}", workload("Deployment", "app")));
        let (deployer, planes) = (self.deployer, if self.fault == Fault::RestartApiServer { 3 } else { 1 });
        // A freeze uses up a whole budget, and the other faults must not run into one.
        let budget = if matches!(self.fault, Fault::Freeze(_)) { "45s" } else { "3m" };
        let config = format!(
            "name: soak
deployers: [{deployer}]
cluster:
  controlPlanes: {planes}
  nodes: [{{name: system, count: 1}}, {{name: gpu, count: 1, profile: h100}}]
components:
  - {{name: plugin, chart: charts/plugin}}
  - {{name: app, chart: charts/app, needs: [plugin]}}
gate: {{hold: 2s, gpus: {{nodes: 1, perNode: 8}}}}
steps: [{{name: pause, command: [sleep, '1']}}]
budget: {{check: {budget}, cluster: {budget}, install: {budget}, gate: 30s, steps: 15s, collect: 20s, teardown: 30s}}
"
        );
        sandbox.write("shakedown.yaml", config);
    }

    fn wrong_answer(&self, outcome: &Outcome, fault: Fault) -> Option<String> {
        let right: &[i32] = match self.stack {
            Stack::Sound => &[0],
            Stack::Rejected => &[1],
            Stack::WithoutGpus => &[1, 3],
        };
        let is_excused = |code| match fault {
            Fault::Signal(signal) => code == 128 + signal as i32,
            _ => !fault.is_harmless() && [3, 4].contains(&code),
        };
        match outcome.code {
            Some(0) if self.stack != Stack::Sound => Some("a false pass".into()),
            Some(code) if right.contains(&code) || is_excused(code) => None,
            Some(code) if fault.is_harmless() => Some(format!("a flake: exit {code}")),
            Some(code) => Some(format!("exit {code} blames the wrong thing")),
            None => (fault != Fault::Signal(nix::sys::signal::SIGKILL)).then(|| "the harness died of a signal".into()),
        }
    }

    /// Where the harness could write no report, `report` must make one from the event log.
    fn unreadable_report(&self, sandbox: &Sandbox, outcome: &Outcome) -> Option<String> {
        if self.fault.stops_reports() && outcome.code != Some(0) {
            sandbox.run("report out");
        }
        let files = ["report.json", "junit.xml", "ctrf.json", "summary.md", "report.html"];
        let text = |file: &str| std::fs::read_to_string(sandbox.path("out").join(file)).unwrap_or_default();
        if let Some(missing) = files.iter().find(|file| text(file).is_empty()) {
            return Some(format!("there is no {missing}"));
        }
        let report: Value = serde_json::from_str(&text("report.json")).unwrap_or_default();
        let agrees = match report["verdict"].as_str() {
            // A signal or a full disk can come after the last event.
            Some("pass") => outcome.code == Some(0) || self.stack == Stack::Sound && self.fault.stops_reports(),
            Some(_) => outcome.code != Some(0),
            None => false,
        };
        (!agrees).then(|| format!("report.json says {}, and the exit code is {:?}", report["verdict"], outcome.code))
    }
}

fn events(sandbox: &Sandbox) -> Vec<Value> {
    let log = std::fs::read_to_string(sandbox.path("out/events.jsonl")).unwrap_or_default();
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn processes_left(sandbox: &Sandbox) -> Vec<String> {
    sandbox.processes().into_iter().map(|(_, line)| format!("a process is left: {line:.100}")).collect()
}

fn files_left(sandbox: &Sandbox) -> Vec<String> {
    let under =
        |folder, depth| walkdir::WalkDir::new(sandbox.path(folder)).min_depth(depth).max_depth(depth).into_iter();
    under("tmp", 1)
        .chain(under("state", 2))
        .flatten()
        .map(|file| format!("{} is left", file.path().display()))
        .collect()
}

/// What is still left once there has been time for it to go.
fn settled(left: impl Fn() -> Vec<String>) -> Vec<String> {
    let start = Instant::now();
    while !left().is_empty() && start.elapsed() < SETTLING {
        std::thread::sleep(10 * POLL);
    }
    left()
}
