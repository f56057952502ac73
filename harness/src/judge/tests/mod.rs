//! The rules on small variations of healthy objects.

mod time;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rstest::rstest;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::model::{Object, Verdict, kinds};
use crate::yaml;

static HEALTHY: LazyLock<BTreeMap<String, Value>> =
    LazyLock::new(|| yaml::parse(include_str!("healthy.yaml"), Path::new("healthy.yaml")).unwrap());

fn merge(target: &mut Value, patch: &Value) {
    match (target.is_object(), patch.as_object()) {
        (true, Some(entries)) => entries.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        _ => *target = patch.clone(),
    }
}

fn object(base: &str, patch: Value) -> Object {
    let mut json = HEALTHY[base].clone();
    merge(&mut json, &patch);
    Object::from_json(json).unwrap()
}

fn everything() -> Rules {
    Rules::new(Scope::Everything { namespace: None })
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Situation {
    scope: Option<Scope>,
    policy: Option<Policy>,
    revision: Option<String>,
    gate: Option<Gate>,
    objects: Vec<BTreeMap<String, Value>>,
    gives: String,
    says: Option<String>,
}

impl Situation {
    fn read(text: &str) -> BTreeMap<String, Self> {
        serde_json::from_value(yaml::parse(text, Path::new("situations")).unwrap()).unwrap()
    }

    fn rules(&self) -> Rules {
        let base = self.scope.clone().map_or_else(everything, Rules::new);
        let gate = self.gate.clone().unwrap_or(base.gate);
        Rules { policy: self.policy.unwrap_or_default(), revision: self.revision.clone(), gate, ..base }
    }

    fn objects(&self) -> impl Iterator<Item = Object> {
        self.objects.iter().flatten().map(|(base, patch)| object(base, patch.clone()))
    }
}

const DEPLOYERS: &str = include_str!("deployers.yaml");
const CLUSTER: &str = include_str!("cluster.yaml");

#[rstest]
#[case::deployers(DEPLOYERS)]
#[case::cluster(CLUSTER)]
fn situations_give_their_findings(#[case] text: &str) {
    let wrong = Situation::read(text).into_iter().filter_map(|(name, situation)| {
        let Judgement { verdict, findings, .. } = situation.rules().judge(&situation.objects().collect(), Vec::new());
        let listed: String = findings.iter().map(|finding| format!(" {} {}", finding.object, finding.reason)).collect();
        let is_right = format!("{verdict}{listed}") == situation.gives
            && situation.says.is_none_or(|text| findings[0].message.contains(&text));
        (!is_right).then(|| format!("{name}: wanted {}, got {verdict} {findings:?}", situation.gives))
    });
    assert_eq!(wrong.collect_vec(), [""; 0]);
}

#[test]
fn the_healthy_objects_pass_together() {
    let snapshot = HEALTHY.keys().map(|base| object(base, json!({}))).collect();
    let judgement = everything().judge(&snapshot, Vec::new());
    assert_eq!(
        (judgement.findings, judgement.not_judged),
        (vec![], vec!["ResourceSlice/slice".into(), "StorageClass/late".into()])
    );
}

#[rstest]
#[case(json!({}), Verdict::Pass)]
#[case(json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}), Verdict::Fail)]
#[case(json!({"status": null}), Verdict::Error)]
fn a_removed_job_is_judged_by_how_it_ended(#[case] mut patch: Value, #[case] verdict: Verdict) {
    patch["metadata"] = json!({"deletionTimestamp": "now"});
    let kept = remains(&object("job", patch)).unwrap();
    assert_eq!(everything().judge(&[kept].into_iter().collect(), Vec::new()).verdict, verdict);
}

#[test]
fn an_outside_finding_that_repeats_one_is_given_once() {
    let snapshot = [object("job", json!({"status": null}))].into_iter().collect();
    let mut findings = everything().judge(&snapshot, Vec::new()).findings;
    findings.push(Finding { reason: "CheckPending".into(), ..findings[0].clone() });
    assert_eq!(everything().judge(&snapshot, findings.clone()).findings, findings);
}

#[test]
fn a_webhook_that_may_be_a_cause_brings_its_endpoints() {
    let app = object("app", json!({"status": {"health": {"status": "Progressing"}}}));
    let rules = Rules::new(Scope::Argocd { namespace: None, root: None });
    let snapshot = [app, object("webhook", json!({}))].into_iter().collect();
    assert!(rules.explaining_kinds(&snapshot).contains(&kinds::ENDPOINT_SLICE));
}

#[test]
fn nodes_are_watched_once_a_device_plugin_shows() {
    let plugin = object("plugin", json!({}));
    let rules = Rules::new(Scope::Expected(vec![Expected { id: plugin.id().clone(), component: None, policy: None }]));
    assert_eq!(rules.kinds(&Snapshot::default()), [kinds::DAEMON_SET, kinds::POD].into());
    assert!(rules.kinds(&[plugin].into_iter().collect()).contains(&kinds::NODE));
}

#[test]
fn a_long_chain_of_dependencies_has_one_cause() {
    let queued = json!({"conditions": [{"type": "Ready", "status": "False", "reason": "DependencyNotReady"}]});
    let releases = (0..5000).map(|n| {
        let spec = json!({"dependsOn": [{"name": format!("r{}", n + 1)}]});
        object("release", json!({"metadata": {"name": format!("r{n}")}, "spec": spec, "status": queued}))
    });
    let first = everything().judge(&releases.collect(), Vec::new()).findings.remove(0);
    assert_eq!((&*first.object, first.blocks.len()), ("HelmRelease/r4999", 4999));
}

fn pointers(value: &Value, at: String) -> Vec<String> {
    let below = match value {
        Value::Object(map) => map.iter().map(|(key, value)| (key.replace('/', "~1"), value)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        _ => Vec::new(),
    };
    below.into_iter().flat_map(|(step, value)| pointers(value, format!("{at}/{step}"))).chain([at.clone()]).collect()
}

static SITUATIONS: LazyLock<Vec<Situation>> =
    LazyLock::new(|| [DEPLOYERS, CLUSTER].into_iter().flat_map(|text| Situation::read(text).into_values()).collect());

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn no_malformed_object_panics_a_rule(choice: Index, damage in prop::collection::vec(any::<(Index, Index)>(), 1..6)) {
        let junk = json!([null, true, -1, i64::MAX, i64::MIN, 1.5, "", "é".repeat(3001), "web", "9223372036854775807k", [], [null], {}]);
        let situation = choice.get(&SITUATIONS);
        let mut objects = json!(situation.objects().collect_vec());
        for (place, value) in damage {
            let place = place.get(&pointers(&objects, String::new())).clone();
            *objects.pointer_mut(&place).unwrap() = value.get(junk.as_array().unwrap()).clone();
        }
        let objects = objects.as_array().into_iter().flatten().filter_map(|json| Object::from_json(json.clone()).ok());
        let (rules, snapshot) = (situation.rules(), objects.collect());
        let judgement = rules.judge(&snapshot, Vec::new());
        prop_assert_eq!(judgement.passed(), judgement.findings.is_empty());
        prop_assert!(rules.kinds(&snapshot).is_disjoint(&rules.explaining_kinds(&snapshot)));
    }
}
