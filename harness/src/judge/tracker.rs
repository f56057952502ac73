//! Judgements over time: confirmation of a failure, grace periods and the hold window. Time is an argument.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::Reason;
use crate::config::Span;
use crate::config::gate::Gate;
use crate::model::{Finding, Happened, Judgement, Object, Snapshot, State, Verdict, kinds};

/// A fault that comes back this soon is the same one: a crashing container runs for a moment between its crashes.
const RELAPSE: Duration = Duration::from_secs(20);

/// What the wait loop should do.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Step again on the next change or, if there is none, once this much time has elapsed since the start.
    Wait(Option<Duration>),
    /// Everything has been ready for the whole hold window.
    Pass(Judgement),
    /// A failure is confirmed, or a grace period is over.
    Stop(Judgement),
}

/// The memory of one wait.
#[derive(Debug)]
pub struct Tracker {
    hold: Duration,
    confirm: Duration,
    grace: HashMap<&'static str, Duration>,
    now: Duration,
    faults: HashMap<FaultKey, Fault>,
    window: Option<Window>,
    last: Option<Judgement>,
    restarts: Vec<String>,
    events: Vec<Happened>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FaultKey {
    namespace: String,
    object: String,
    reason: String,
    is_final: bool,
}

/// Only the time in which a fault was showing counts, since a controller hides it during each new attempt.
#[derive(Debug, Default)]
struct Fault {
    lasted: Duration,
    last_seen: Duration,
    showing: bool,
    /// Whether it is a crash loop whose pod has not been ready since. A container may take minutes to crash again.
    lurking: bool,
}

#[derive(Debug)]
struct Window {
    since: Duration,
    nodes: BTreeMap<String, Object>,
}

impl Tracker {
    /// A tracker with the gate's hold, confirmation and grace periods.
    pub fn new(gate: &Gate) -> Self {
        let defaults = Reason::ALL.iter().filter_map(|reason| Some((reason.name(), reason.grace()?)));
        let chosen = gate.grace.iter().filter_map(|(name, grace)| Some((Reason::named(name)?.name(), grace.0)));
        Self {
            hold: gate.hold.0,
            confirm: gate.confirm.0,
            grace: defaults.chain(chosen).collect(),
            now: Duration::ZERO,
            faults: HashMap::new(),
            window: None,
            last: None,
            restarts: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Takes the judgement of `snapshot` at `elapsed`. `gap` says that changes may have been missed since the last step.
    pub fn step(&mut self, elapsed: Duration, judgement: Judgement, snapshot: &Snapshot, gap: bool) -> Next {
        self.age_faults(elapsed, gap);
        let left = self.note_faults(&judgement.findings);
        if let Some(cause) = self.window.as_ref().and_then(|window| window.broken_by(&judgement, snapshot, gap)) {
            self.window = None;
            self.restarts.push(cause.clone());
            self.events.push(Happened::HoldRestarted { cause });
        }
        let judgement = Judgement { restarts: self.restarts.clone(), ..judgement };
        let next = match left.iter().flatten().min() {
            _ if gap => Next::Wait(Some(self.now)),
            _ if judgement.passed() => self.hold(&judgement, snapshot),
            Some(&Duration::ZERO) => Next::Stop(self.give_up(judgement.clone(), &left)),
            soonest => Next::Wait(soonest.map(|left| self.now + *left)),
        };
        self.last = Some(judgement);
        next
    }

    /// The starts and restarts of the hold window since the last call.
    pub fn take_events(&mut self) -> Vec<Happened> {
        std::mem::take(&mut self.events)
    }

    /// The answer when time has run out, which is never a pass.
    pub fn timed_out(&self, elapsed: Duration) -> Judgement {
        let Some(last) = self.last.clone() else {
            return Judgement::of(vec![Reason::NotObserved.about("Cluster", "time ran out before anything was seen")]);
        };
        if !last.passed() {
            return last;
        }
        let held = self.window.as_ref().map_or(0, |window| elapsed.saturating_sub(window.since).as_secs());
        let finding = Reason::Holding
            .about("Gate/hold", "everything is ready, but time ran out before it had been so for long enough")
            .values(Span(self.hold), Span::seconds(held));
        Judgement { verdict: Verdict::Pending, findings: vec![finding], ..last }
    }

    fn age_faults(&mut self, elapsed: Duration, gap: bool) {
        let passed = elapsed.saturating_sub(self.now);
        self.now += passed;
        for fault in self.faults.values_mut().filter(|fault| fault.showing || fault.lurking) {
            fault.lasted += if fault.showing && !gap { passed } else { Duration::ZERO };
            (fault.last_seen, fault.showing) = (self.now, false);
        }
        self.faults.retain(|_, fault| self.now - fault.last_seen <= RELAPSE);
    }

    /// For each finding, how much longer it may last.
    fn note_faults(&mut self, findings: &[Finding]) -> Vec<Option<Duration>> {
        if !self.faults.is_empty() {
            let unready: HashSet<_> = findings.iter().map(|finding| (&finding.namespace, &finding.object)).collect();
            self.faults.retain(|key, fault| {
                let is_unready = unready.contains(&(&key.namespace, &key.object));
                fault.lurking = is_unready && key.reason == Reason::CrashLoopBackOff.name();
                // An object that recovered has disproved its failure.
                is_unready || !key.is_final
            });
        }
        let left = findings.iter().map(|finding| {
            let is_final = finding.state > State::Pending;
            let limit = if is_final { self.confirm } else { *self.grace.get(finding.reason.as_str())? };
            let Finding { namespace, object, reason, .. } = finding.clone();
            let fault = self.faults.entry(FaultKey { namespace, object, reason, is_final }).or_default();
            fault.showing = true;
            Some(limit.saturating_sub(fault.lasted))
        });
        left.collect()
    }

    fn hold(&mut self, judgement: &Judgement, snapshot: &Snapshot) -> Next {
        if self.hold.is_zero() {
            return Next::Pass(judgement.clone());
        }
        let window = self.window.get_or_insert_with(|| {
            self.events.push(Happened::HoldStarted { hold_seconds: self.hold.as_secs_f64() });
            let nodes = snapshot.of_kind(&kinds::NODE).map(|node| (node.name().into(), node.clone()));
            Window { since: self.now, nodes: nodes.collect() }
        });
        let end = window.since + self.hold;
        if self.now >= end { Next::Pass(judgement.clone()) } else { Next::Wait(Some(end)) }
    }

    /// Puts first the findings that have no time left, and fails those that were only pending.
    fn give_up(&self, judgement: Judgement, left: &[Option<Duration>]) -> Judgement {
        let (mut findings, mut others) = (Vec::new(), Vec::new());
        for (mut finding, left) in judgement.findings.into_iter().zip(left) {
            if *left != Some(Duration::ZERO) {
                others.push(finding);
                continue;
            }
            if let (State::Pending, Some(grace)) = (finding.state, self.grace.get(finding.reason.as_str())) {
                finding.state = State::Fail;
                finding.message += &format!(" (for {}, the limit of gate.grace.{})", Span(*grace), finding.reason);
            }
            findings.push(finding);
        }
        findings.append(&mut others);
        let Judgement { verdict, findings, .. } = Judgement::of(findings);
        Judgement { verdict, findings, ..judgement }
    }
}

impl Window {
    fn broken_by(&self, judgement: &Judgement, snapshot: &Snapshot, gap: bool) -> Option<String> {
        let changed = snapshot.of_kind(&kinds::NODE).find_map(|node| {
            let change = self.nodes.get(node.name()).map_or(Some("joined"), |before| node_change(before, node))?;
            Some(format!("{} {change}", node.id()))
        });
        let left = || self.nodes.values().find(|node| snapshot.get(node.id()).is_none());
        let regression = || judgement.findings.first().filter(|_| !judgement.passed());
        changed
            .or_else(|| left().map(|node| format!("{} left", node.id())))
            .or_else(|| regression().map(|finding| format!("{}: {}", finding.object, finding.message)))
            .or_else(|| (!judgement.passed()).then(|| format!("the verdict turned {}", judgement.verdict)))
            .or_else(|| gap.then(|| "a gap in the watch may have hidden a change".into()))
    }
}

/// What happened to a node that may look ready both before and after.
fn node_change(before: &Object, now: &Object) -> Option<&'static str> {
    let differs = |path| before.at(path) != now.at(path);
    let ready_since = |node: &Object| node.condition("Ready").key("lastTransitionTime").str().map(str::to_owned);
    if differs("metadata.uid") {
        Some("was replaced")
    } else if differs("status.nodeInfo.bootID") {
        Some("rebooted: its boot ID changed")
    } else if now.at("spec.unschedulable").is_true() && differs("spec.unschedulable") {
        Some("was cordoned")
    } else {
        (ready_since(before) != ready_since(now)).then_some("changed its Ready condition")
    }
}
