//! Confirmation, grace periods and the hold window.

use std::time::Duration;

use super::*;
use crate::model::{Happened, State};

const HOLD: u64 = 30;

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn wake_at(seconds: u64) -> Next {
    Next::Wait(Some(at(seconds)))
}

fn tracker(gate: Value) -> Tracker {
    Tracker::new(&serde_json::from_value(gate).unwrap())
}

fn step(tracker: &mut Tracker, seconds: u64, finding: Option<(State, &str)>) -> Next {
    let findings = finding.map(|(state, reason)| Finding::about("Pod/a", state, reason, "trouble"));
    tracker.step(at(seconds), Judgement::of(findings.into_iter().collect()), &Snapshot::default(), false)
}

const FAILED: Option<(State, &str)> = Some((State::Fail, "Rejected"));
const BUSY: Option<(State, &str)> = Some((State::Pending, "Progressing"));

#[test]
fn a_failure_that_clears_starts_its_confirmation_again() {
    let mut tracker = tracker(json!({}));
    assert_eq!(step(&mut tracker, 0, FAILED), wake_at(3));
    step(&mut tracker, 2, None);
    assert_eq!(step(&mut tracker, 3, FAILED), wake_at(6));
    assert!(matches!(step(&mut tracker, 6, FAILED), Next::Stop(end) if end.verdict == Verdict::Fail));
}

#[test]
fn retries_do_not_hide_a_failure() {
    let mut tracker = tracker(json!({}));
    step(&mut tracker, 0, FAILED);
    assert_eq!(step(&mut tracker, 2, BUSY), Next::Wait(None));
    assert_eq!(step(&mut tracker, 4, FAILED), wake_at(5));
}

#[rstest]
#[case::never_ready(BUSY, 700)]
#[case::recovered(None, 1000)]
fn a_slow_crash_loop_uses_up_its_grace(#[case] between: Option<(State, &str)>, #[case] end: u64) {
    let (mut tracker, crashed) = (tracker(json!({})), Some((State::Pending, "CrashLoopBackOff")));
    step(&mut tracker, 0, crashed);
    step(&mut tracker, 300, between);
    assert_eq!(step(&mut tracker, 400, crashed), wake_at(end));
}

#[rstest]
#[case(json!({}), "Unauthorized", 45)]
#[case(json!({"grace": {"ErrImagePull": "7s"}}), "ImagePullBackOff", 7)]
#[case(json!({"grace": {"Progressing": "1m"}}), "Progressing", 60)]
fn a_reason_fails_when_its_grace_is_over(#[case] gate: Value, #[case] reason: &str, #[case] grace: u64) {
    let (mut tracker, finding) = (tracker(gate), Some((State::Pending, reason)));
    assert_eq!(step(&mut tracker, 0, finding), wake_at(grace));
    assert_eq!(step(&mut tracker, grace - 1, finding), wake_at(grace));
    let Next::Stop(end) = step(&mut tracker, grace, finding) else { panic!("the wait went on") };
    assert_eq!((end.verdict, &*end.findings[0].reason), (Verdict::Fail, reason));
}

#[test]
fn running_out_of_time_in_the_hold_is_no_pass() {
    let mut tracker = tracker(json!({}));
    assert_eq!(step(&mut tracker, 1, None), wake_at(1 + HOLD));
    let end = tracker.timed_out(at(10));
    assert_eq!((end.verdict, end.findings[0].observed.as_deref()), (Verdict::Pending, Some("9s")));
}

#[rstest]
#[case(vec![json!({"status": {"nodeInfo": {"bootID": "second"}}})], "Node/gpu rebooted")]
#[case(vec![json!({}), json!({"metadata": {"name": "late"}})], "Node/late joined")]
#[case(vec![], "Node/gpu left")]
#[case(vec![json!({"spec": {"unschedulable": true}})], "Node/gpu was cordoned")]
#[case(vec![json!({"spec": {"taints": [{"key": "tuning"}]}})], "Node/gpu: still has the start-up taint")]
fn a_restart_names_its_cause(#[case] nodes: Vec<Value>, #[case] cause: &str) {
    let rules = Rules { gate: Gate { startup_taints: vec!["tuning".into()], ..Gate::default() }, ..everything() };
    let mut tracker = Tracker::new(&rules.gate);
    for (seconds, nodes) in [(0, vec![json!({})]), (HOLD, nodes)] {
        let snapshot = nodes.into_iter().map(|patch| object("node", patch)).collect();
        assert!(matches!(
            tracker.step(at(seconds), rules.judge(&snapshot, Vec::new()), &snapshot, false),
            Next::Wait(_)
        ));
    }
    let events = tracker.take_events();
    assert!(matches!(&events[1], Happened::HoldRestarted { cause: given } if given.starts_with(cause)), "{events:?}");
    assert_eq!(tracker.timed_out(at(HOLD)).restarts.len(), 1);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Nothing,
    Unready,
    Gap,
    Reboot,
    JoinOrLeave,
}

fn changes() -> impl Strategy<Value = Vec<(u64, Change)>> {
    let upset = prop::sample::select(vec![Change::Unready, Change::Gap, Change::Reboot, Change::JoinOrLeave]);
    prop::collection::vec((0..HOLD, prop_oneof![3 => Just(Change::Nothing), 1 => upset]), 1..40)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_pass_comes_exactly_with_a_full_window_of_evidence(changes in changes()) {
        let rules = Rules { gate: Gate::default(), ..everything() };
        let mut tracker = Tracker::new(&rules.gate);
        let (mut now, mut boots, mut has_second, mut steady_since) = (0, 0, false, None);
        for (pause, change) in changes {
            now += pause;
            boots += u32::from(change == Change::Reboot);
            has_second ^= change == Change::JoinOrLeave;
            steady_since = match change {
                Change::Nothing => steady_since.or(Some(now)),
                Change::Reboot | Change::JoinOrLeave => Some(now),
                Change::Unready | Change::Gap => None,
            };
            let objects = [
                object("node", json!({"status": {"nodeInfo": {"bootID": boots}}})),
                object("deployment", json!({"status": {"availableReplicas": u8::from(change != Change::Unready)}})),
            ];
            let second = has_second.then(|| object("node", json!({"metadata": {"name": "second"}})));
            let snapshot = objects.into_iter().chain(second).collect();
            let next = tracker.step(at(now), rules.judge(&snapshot, Vec::new()), &snapshot, change == Change::Gap);
            prop_assert_eq!(matches!(next, Next::Pass(_)), steady_since.is_some_and(|since| now - since >= HOLD));
        }
    }
}
