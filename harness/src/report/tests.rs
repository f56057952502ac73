use serde_json::{Value, json};

use super::*;
use crate::model::Event;

/// A log of these entries, one second apart, after the start of a run of two lanes.
fn log(entries: Value) -> Vec<Event> {
    let lane = |name| json!({"name": name, "deployer": name, "cluster": "local"});
    let start = json!({"event": "runStarted", "name": "demo", "id": "r1", "lanes": [lane("helmfile"), lane("argocd")]});
    let stamp = |(at, entry): (usize, &Value)| {
        let mut event = if entry.is_string() { start.clone() } else { entry.clone() };
        (event["time"], event["seconds"]) = ("2027-01-02T03:04:05Z".into(), at.into());
        serde_json::from_value(event).unwrap()
    };
    [json!("start")].iter().chain(entries.as_array().unwrap().iter().flat_map(flat)).enumerate().map(stamp).collect()
}

fn flat(entry: &Value) -> &[Value] {
    entry.as_array().map_or(std::slice::from_ref(entry), Vec::as_slice)
}

fn begun(lane: &str) -> Value {
    json!([
        {"lane": lane, "event": "laneStarted"},
        {"lane": lane, "event": "simulated", "message": "nodes run no containers"},
        {"lane": lane, "event": "phaseStarted", "phase": "sync"},
    ])
}

fn ended(lane: &str, verdict: &str) -> Value {
    let finding = json!({
        "object": "Service/web", "namespace": "shop", "state": "fail", "reason": "Rejected", "message": "bad port",
        "wanted": "1 to 65535", "observed": "99999", "blocks": ["Application/web"], "evidence": ["one", "two"],
    });
    let findings = if verdict == "fail" { json!([finding]) } else { json!([]) };
    json!([
        {"lane": lane, "event": "phaseFinished", "phase": "sync", "verdict": verdict},
        {"lane": lane, "event": "laneFinished", "judgement": {"verdict": verdict, "findings": findings}},
    ])
}

fn finished(verdict: &str, code: u8) -> Value {
    json!({"event": "runFinished", "verdict": verdict, "exitCode": code})
}

fn whole(helmfile: &str, argocd: &str, end: Value) -> Vec<Event> {
    log(json!([begun("helmfile"), begun("argocd"), ended("helmfile", helmfile), ended("argocd", argocd), end]))
}

fn statuses(report: &Report) -> Vec<String> {
    report.lanes.iter().map(Lane::status).collect()
}

#[test]
fn no_part_of_a_passing_log_passes() {
    let events = whole("pass", "pass", finished("pass", 0));
    assert_eq!(Report::of(&events).verdict, Verdict::Pass);
    for length in 0..events.len() {
        let report = Report::of(&events[..length]);
        assert_eq!((report.verdict, report.exit_code), (Verdict::Error, 4), "after {length} events");
        assert!(cases::junit(&report).contains("<error "), "after {length} events");
        assert!(page::html(&report).contains("the run did not finish"));
    }
}

#[test]
fn a_last_event_cannot_outvote_a_lane_or_parity() {
    assert_eq!(Report::of(&whole("pass", "fail", finished("pass", 0))).exit_code, 1);
    let difference = json!({"object": "ConfigMap/x", "namespace": "", "path": ".data", "values": {}});
    let end = json!([{"event": "parityChecked", "differences": [difference]}, finished("pass", 0)]);
    assert_eq!(Report::of(&whole("pass", "pass", end)).exit_code, 1);
}

#[test]
fn a_paused_run_is_pending_until_it_is_resumed() {
    let synced = json!({"lane": "argocd", "event": "phaseFinished", "phase": "sync", "verdict": "pass"});
    let paused = json!({"event": "runPaused", "after": "sync"});
    let resumed = json!({"lane": "argocd", "event": "phaseStarted", "phase": "gate"});
    let events = log(json!([begun("argocd"), synced, paused, resumed]));
    let report = Report::of(&events[..events.len() - 1]);
    assert_eq!((report.verdict, report.paused), (Verdict::Pending, Some(Phase::Sync)));
    assert_eq!(statuses(&report), ["untouched", "pending"]);
    assert_eq!(report.headline(), "helmfile left untouched; paused after sync");
    assert_eq!(Report::of(&events).paused, None);
}

#[test]
fn a_second_attempt_keeps_only_the_lanes_that_passed() {
    let report = Report::of(&whole("pass", "interrupted", json!([finished("interrupted", 130), "start"])));
    assert_eq!(statuses(&report), ["pass", "untouched"]);
    assert!(!report.finished);
}

#[test]
fn the_summary_says_once_what_lanes_share() {
    let report = Report::of(&whole("fail", "fail", finished("fail", 1)));
    insta::assert_snapshot!(console::strip_ansi_codes(&summary(&report, Some("out".as_ref()))), @r"

    lane      verdict  sync  total
    helmfile  fail     4.0s   7.0s
    argocd    fail     3.0s   6.0s

    Simulated
      - nodes run no containers

    helmfile and argocd failed in sync
      Service/web in shop  fail: Rejected
        bad port
        wanted     1 to 65535
        observed   99999
        blame      the stack
        holds up   Application/web
        evidence   one
                   two

    FAIL  demo in 11s: helmfile and argocd failed in sync
    Report: out/report.html
    ");
}

#[test]
fn a_merge_keeps_the_worst_verdict_and_the_code_of_a_leak() {
    let left = json!({"lane": "argocd", "event": "leftBehind", "what": "a cluster", "removeWith": "down"});
    let leaky = Report::of(&whole("pass", "pass", json!([left, finished("pass", 5)])));
    let clean = Report::of(&whole("pass", "pass", finished("pass", 0)));
    let killed = Report::of(&whole("pass", "pass", json!([])));
    assert_eq!(Report::merge(&[clean.clone(), leaky], &[], Vec::new()).exit_code, 5);
    let merged = Report::merge(&[clean, killed], &[], Vec::new());
    assert_eq!((merged.verdict, merged.lanes.len()), (Verdict::Error, 4));
    assert!(merged.causes()[0].findings[0].message.contains("did not finish"));
}
