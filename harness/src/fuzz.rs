//! Seeded mutation fuzzing of the readers of users' input. None may panic, whatever it is given.
//! `SHAKEDOWN_FUZZ=N` runs N times as many mutants, from another seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use fastrand::Rng;

use crate::bundle::helm::to_inert_json;
use crate::config::{Choice, Source, Span};
use crate::judge::{Rules, Saved, Scope, Selector};
use crate::model::Verdict;
use crate::oci::Address;
use crate::yaml;

const ODD_VALUES: [&str; 28] = [
    "",
    "null",
    "[]",
    "{}",
    "[[1]]",
    "[null]",
    "{a: {b: 1}}",
    "true",
    "0",
    "-1",
    "1.30",
    "1e400",
    "4294967295",
    "9223372036854775807",
    "18446744073709551616",
    "''",
    "é",
    "'日本語/é:é@é'",
    "..",
    "/",
    ".",
    "'*'",
    "'a[9'",
    "'${X'",
    "'${}'",
    "oci://",
    "'999999999999h'",
    "'$values/'",
];
const ODD_PIECES: [&str; 16] = [
    "\n---\n",
    "\r\n",
    "\u{feff}",
    "\t",
    "é",
    ": ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "\"",
    "/",
    "@",
    ":",
    "../",
    "!!binary ",
];

/// Calls `read` on `count` mutants of `seed`. It says whether it accepted one, and some must be accepted and some not.
pub fn survives(seed: &str, count: u64, mut read: impl FnMut(&str) -> bool) {
    assert!(read(seed), "the seed itself is refused:\n{seed}");
    let scale = std::env::var("SHAKEDOWN_FUZZ").ok().and_then(|scale| scale.parse().ok()).unwrap_or(1);
    let mut random = Rng::with_seed(scale);
    let mut accepted = 0;
    for _ in 0..count * scale {
        let mutant = (0..random.usize(1..4)).fold(seed.to_owned(), |text, _| mutate(&text, &mut random));
        let outcome = catch_unwind(AssertUnwindSafe(|| read(&mutant)));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("this input caused a panic:\n{mutant}")));
    }
    assert!(0 < accepted && accepted < count * scale, "{accepted} accepted: the mutants test only one side");
}

fn mutate(text: &str, random: &mut Rng) -> String {
    let mut lines: Vec<String> = text.split('\n').map(String::from).collect();
    let (at, other) = (random.usize(..lines.len()), random.usize(..lines.len()));
    let line = lines[at].clone();
    let cut = line.floor_char_boundary(random.usize(..=line.len()));
    let value_start = |line: &str| line.find(": ").or(line.strip_suffix(':').map(str::len));
    let key = value_start(&line).map_or(String::new(), |end| format!("{}: ", &line[..end]));
    match random.u8(..10) {
        0 => drop(lines.remove(at)),
        1 => lines.insert(other, line),
        2 => lines.truncate(at),
        3 => lines[at].insert_str(cut, ODD_PIECES[random.usize(..ODD_PIECES.len())]),
        4 => lines[at].truncate(cut),
        5 => lines[at] = format!("{key}{}", lines[other].split_once(": ").unwrap_or_default().1),
        _ => {
            // The value goes with all that is nested under it, so that most mutants are still YAML.
            let depth = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
            let nested = lines[at + 1..].iter().take_while(|next| depth(next) > depth(&line)).count();
            lines.splice(at..=at + nested, [format!("{key}{}", ODD_VALUES[random.usize(..ODD_VALUES.len())])]);
        }
    }
    lines.join("\n")
}

const CONFIG: &str = "name: stack
cluster:
  type: local
  controlPlanes: 3
  nodes:
    - name: gpu
      count: 2
      profile: h100
registry:
  url: oci://127.0.0.1:5000/team
  plainHttp: true
deployers: [helmfile, argocd]
vars:
  TENANT: one
components:
  - name: base
    chart: oci://127.0.0.1:5000/charts/base
    version: 1.2.3
  - name: app
    namespace: ${TENANT}
    manifests: overlays/${TENANT}
    needs: [base]
gate:
  hold: 30s
  gpus:
    nodes: 2
    perNode: 8
  checks:
    - name: tuned
      resource: nodes
      pass: .status.ready
steps:
  - name: train
    manifests: train
budget:
  install: 30m
  gate: 1h
environments:
  dev:
    vars:
      TENANT: dev
";

#[test]
fn a_mutated_config_gives_a_plan_or_a_problem_in_its_file() {
    survives(CONFIG, 1500, |text| {
        let plan = Source::parse(text, Path::new("f.yaml")).and_then(|source| source.plan(&Choice::default()));
        plan.inspect_err(|error| assert!(error.exit_code() == 2 && error.to_string().starts_with("f.yaml"), "{error}"))
            .is_ok()
    });
}

const SNAPSHOT: &str = "apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: app
  namespace: argocd
spec:
  source:
    repoURL: oci://registry/stack
    targetRevision: run-1
status:
  sync:
    status: Synced
    revision: sha256:0123456789abcdef
  health:
    status: Healthy
  operationState:
    phase: Running
    message: Retrying attempt 2
  resources:
    - group: apps
      kind: Deployment
      namespace: app
      name: app
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: app
  namespace: app
  generation: 2
spec:
  dependsOn:
    - name: app
status:
  observedGeneration: 2
  lastAttemptedRevision: 1.0.0+0123456789ab
  conditions:
    - type: Ready
      status: 'False'
      reason: InstallFailed
      message: context deadline exceeded
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
  namespace: app
  generation: 1
spec:
  replicas: 2
status:
  observedGeneration: 1
  replicas: 2
  updatedReplicas: 2
  availableReplicas: 1
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-0
  labels:
    nvidia.com/gpu.present: 'true'
status:
  allocatable:
    nvidia.com/gpu: '8'
  conditions:
    - type: Ready
      status: 'True'
";

#[test]
fn a_mutated_snapshot_is_judged_or_refused_and_never_passes() {
    let mut rules = Rules::new(Scope::Everything { namespace: None });
    rules.revision = Some("sha256:0123456789abcdef".into());
    // No mutation can make a second node.
    rules.gate.require_gpus(2, 8);
    survives(SNAPSHOT, 1500, |text| {
        let mut saved = Saved::default();
        let read = saved.add(text, Path::new("f.yaml"));
        assert_ne!(saved.judge(&rules).verdict, Verdict::Pass);
        read.is_ok()
    });
}

const VALUES: &str = "base: &base
  on: yes
  mode: 0644
  account: 089123456789
use:
  <<: *base
  commit: 123e456
  list: [1_000, 1.30, é]
";

#[test]
fn mutated_values_reach_a_deployer_as_they_were_read() {
    let read = |text: &str| yaml::documents::<serde_json::Value>(text, Path::new("f.yaml"));
    survives(VALUES, 1500, |text| {
        let Ok(documents) = read(text) else { return false };
        for values in documents.iter().filter(|document| document.is_object()) {
            for written in [yaml::to_string(values), to_inert_json(values)] {
                assert_eq!(read(&written).unwrap(), std::slice::from_ref(values));
            }
        }
        true
    });
}

#[test]
fn a_mutated_reference_that_is_accepted_reads_back_the_same() {
    survives("oci://registry.invalid:5000/team/stack:run-1", 3000, |text| {
        let Ok(address) = Address::parse(text) else { return false };
        assert_eq!(Address::parse(&format!("oci://{address}")), Ok(address));
        true
    });
}

#[test]
fn a_mutated_duration_that_is_accepted_reads_back_the_same() {
    survives("1h30m15s", 1000, |text| {
        text.parse::<Span>().inspect(|span| assert_eq!(span.to_string().parse(), Ok(*span))).is_ok()
    });
}

#[test]
fn a_mutated_selector_is_read_or_refused() {
    survives("role in (gpu, system),!spare,nvidia.com/gpu.present=true", 1000, |text| text.parse::<Selector>().is_ok());
}
