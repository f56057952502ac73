//! The sentences that the console, the Markdown summary and the page have in common. None is escaped yet.

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::{Report, Track};
use crate::model::{Availability, Blame, Finding, Parity, Phase, Verdict};

/// How many names a sentence lists before it counts the rest.
const NAMED: usize = 6;

/// A time as people say it: `0.4s`, `23s`, `4m05s`, `1h02m`.
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 9.95 => format!("{seconds:.1}s"),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// `1 lane`, `2 lanes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b and c`; of a long list, the first few and a count.
pub fn list<S: AsRef<str>>(names: &[S]) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    match names.as_slice() {
        [] => String::new(),
        [only] => (*only).into(),
        all if all.len() > NAMED + 1 => format!("{} and {} more", all[..NAMED].join(", "), all.len() - NAMED),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

/// `Kind/name`, with its namespace if it has one.
pub fn subject(object: &str, namespace: &str) -> String {
    if namespace.is_empty() { object.into() } else { format!("{object} in {namespace}") }
}

/// What a finding says beyond its message, as labels and values.
pub fn facts(finding: &Finding) -> Vec<(&'static str, String)> {
    let blame = match finding.blame {
        Blame::Stack => "the stack",
        Blame::Environment => "the environment, not the stack",
    };
    let facts = [
        ("wanted", finding.wanted.clone()),
        ("observed", finding.observed.clone()),
        ("component", finding.component.clone()),
        ("blame", Some(blame.into())),
        ("holds up", Some(list(&finding.blocks)).filter(|blocked| !blocked.is_empty())),
    ];
    facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

/// One side's value of a field that differs.
pub fn value(value: &Value) -> String {
    if value.is_null() { "(absent)".into() } else { console::truncate_str(&value.to_string(), 240, "...").into() }
}

/// The rules that set a difference aside, and the differences that are by design.
pub fn parity_remarks(parity: &Parity) -> [(&'static str, Vec<String>); 2] {
    let used = parity.set_aside.iter().filter(|rule| rule.hits > 0);
    let rules = used.map(|rule| format!("{} ({}): {}", rule.rule, count(rule.hits, "field"), rule.reason));
    [("Differences set aside", rules.collect()), ("Notes on parity", parity.notes.clone())]
}

/// What the comparison of end states showed.
pub fn parity(parity: &Parity) -> String {
    let (sides, objects) = (list(&parity.compared), count(parity.objects, "object"));
    match parity.differences.len() {
        0 if parity.compared.len() < 2 => "not checked: it takes two end states to compare".into(),
        0 if parity.skipped_secret_values() => {
            format!("{sides} show no difference in {objects}, but Secret values were not compared")
        }
        0 => format!("{sides} ended up the same, in {objects}"),
        differences => format!("{} between {sides}, in {objects}", count(differences, "difference")),
    }
}

fn availability(probe: &Availability) -> String {
    let Availability { during, requests, failed, median_ms, p99_ms, longest_outage_ms } = probe;
    format!(
        "{during}: {} of {requests} requests answered, median {median_ms:.0} ms, p99 {p99_ms:.0} ms, \
         longest outage {longest_outage_ms:.0} ms",
        requests.saturating_sub(*failed)
    )
}

/// Remarks under one heading.
#[derive(Serialize)]
pub struct Section {
    pub title: &'static str,
    /// Whether it calls for action.
    pub alarming: bool,
    /// Whether the console, which stays short, leaves it to the reports.
    pub detail: bool,
    pub remarks: Vec<String>,
}

/// The findings that one or more lanes ended on.
#[derive(Serialize)]
pub struct Cause<'a> {
    pub lanes: Vec<&'a str>,
    pub verdict: Verdict,
    /// The phase that did not pass.
    pub phase: Option<Phase>,
    pub findings: &'a [Finding],
}

impl Cause<'_> {
    /// Such as "argocd and flux failed in sync".
    pub fn title(&self) -> String {
        let who = if self.lanes.is_empty() { "the run".into() } else { list(&self.lanes) };
        let what = match self.verdict {
            Verdict::Pass => "passed",
            Verdict::Pending => "ran out of time",
            Verdict::Error => "could not be judged",
            Verdict::Fail => "failed",
            Verdict::Interrupted => "stopped on a signal",
        };
        self.phase.map_or(format!("{who} {what}"), |phase| format!("{who} {what} in {phase}"))
    }
}

impl Track {
    /// The first phase that did not pass.
    pub(super) fn stopped_in(&self) -> Option<Phase> {
        self.phases.iter().find(|phase| phase.verdict != Some(Verdict::Pass)).map(|phase| phase.name)
    }

    pub(super) fn critical_path(&self) -> &[String] {
        self.order.as_ref().map_or(&[], |order| &order.critical_path)
    }

    pub(super) fn order_violations(&self) -> Vec<String> {
        self.order.iter().flat_map(|order| &order.violations).map(|violation| violation.message.clone()).collect()
    }
}

impl Report {
    /// The config, and the environment if one was chosen.
    pub fn title(&self) -> String {
        self.environment.as_ref().map_or(self.name.clone(), |environment| format!("{} ({environment})", self.name))
    }

    /// The run in one sentence.
    pub fn headline(&self) -> String {
        let mut parts: Vec<_> = self.causes().iter().map(Cause::title).unique().collect();
        let named = |wanted: &dyn Fn(&super::Lane) -> bool| -> Vec<_> {
            self.lanes.iter().filter(|lane| wanted(lane)).map(|lane| lane.info.name.as_str()).collect()
        };
        let (passed, untouched) = (named(&|lane| lane.verdict == Verdict::Pass), named(&|lane| lane.untouched));
        if !passed.is_empty() {
            let is_brief = passed.len() <= 4 && self.matrix.is_none();
            parts.push(format!("{} passed", if is_brief { list(&passed) } else { count(passed.len(), "lane") }));
        }
        if !untouched.is_empty() {
            let who = if untouched.len() <= 4 { list(&untouched) } else { count(untouched.len(), "lane") };
            parts.push(format!("{who} left untouched"));
        }
        if !self.parity.differences.is_empty() {
            parts.push(format!("the end states have {}", count(self.parity.differences.len(), "difference")));
        }
        if self.tracks().any(|(_, track)| !track.leftovers.is_empty()) {
            parts.push("teardown left something behind".into());
        }
        match self.paused {
            Some(phase) => parts.push(format!("paused after {phase}")),
            None if !self.finished => parts.push("the run did not finish".into()),
            None if parts.is_empty() => parts.push("no lane ran".into()),
            None => {}
        }
        parts.join("; ")
    }

    /// What each comparison of end states showed; nothing if there was none.
    pub(super) fn comparisons(&self) -> Vec<String> {
        match &self.matrix {
            Some(matrix) => matrix.comparisons.clone(),
            None if self.parity.compared.is_empty() && self.parity.differences.is_empty() => Vec::new(),
            None => vec![parity(&self.parity)],
        }
    }

    /// Why lanes did not pass, the worst first. Lanes that ended on the same findings share a cause.
    pub fn causes(&self) -> Vec<Cause<'_>> {
        let mut causes = Vec::<Cause>::new();
        if self.verdict != Verdict::Pass && !self.shared.findings.is_empty() {
            let (phase, findings) = (self.shared.stopped_in(), &self.shared.findings);
            causes.push(Cause { lanes: Vec::new(), verdict: self.verdict, phase, findings });
        }
        for lane in self.lanes.iter().filter(|lane| !lane.untouched && lane.verdict != Verdict::Pass) {
            let (verdict, phase, findings) = (lane.verdict, lane.track.stopped_in(), lane.track.findings.as_slice());
            if verdict == Verdict::Pending && phase.is_none() && findings.is_empty() {
                continue;
            }
            match causes.iter_mut().find(|it| (it.verdict, it.phase, it.findings) == (verdict, phase, findings)) {
                Some(same) => same.lanes.push(&lane.info.name),
                None => causes.push(Cause { lanes: vec![&lane.info.name], verdict, phase, findings }),
            }
        }
        causes.sort_by_key(|cause| (cause.verdict == Verdict::Interrupted, std::cmp::Reverse(cause.verdict)));
        causes
    }

    /// What qualifies the verdict. Sections with nothing to say are left out.
    pub fn sections(&self) -> Vec<Section> {
        let section = |title, of: &dyn Fn(&Track) -> Vec<String>| Section {
            title,
            alarming: false,
            detail: false,
            remarks: self.remarks(of),
        };
        let leftovers = section("Left behind", &|track| {
            track.leftovers.iter().map(|left| format!("{}\nRemove it with: {}", left.what, left.remove_with)).collect()
        });
        let order = if self.unordered { "Out of order, as an unordered run allows" } else { "Broken install order" };
        let retries = section("Retries", &|track| {
            let retried = track.components.iter().filter_map(|it| Some((it, it.retries.last()?)));
            retried
                .map(|(it, last)| format!("{}, {}: {}", it.name, count(it.retries.len(), "time"), last.cause))
                .collect()
        });
        let sections = [
            Section { alarming: true, ..leftovers },
            Section { alarming: !self.unordered, ..section(order, &Track::order_violations) },
            section("Steps", &|track| {
                let steps = track.steps.iter();
                steps
                    .map(|it| format!("{}: {} in {}: {}", it.name, it.verdict, duration(it.seconds), it.message))
                    .collect()
            }),
            section("API availability", &|track| track.availability.iter().map(availability).collect()),
            section("Restarts of the gate's hold", &|track| {
                track.restarts.iter().map(|restart| format!("at {}: {}", duration(restart.at), restart.cause)).collect()
            }),
            // They are what an unordered run is about.
            Section { detail: !self.unordered, ..retries },
            section("Passed only under the tolerant policy", &|track| track.lenient.clone()),
            section("Simulated", &|track| track.simulated.clone()),
            Section { detail: true, ..section("Changed settings", &|track| track.changed_settings.clone()) },
            Section {
                detail: true,
                ..section("Not judged, since they report no state", &|track| track.not_judged.clone())
            },
            Section { detail: true, ..section("Notes", &|track| track.notes.clone()) },
        ];
        sections.into_iter().filter(|section| !section.remarks.is_empty()).collect()
    }

    /// Each remark once, led by its lanes' names unless it holds for all of them.
    fn remarks(&self, of: &dyn Fn(&Track) -> Vec<String>) -> Vec<String> {
        let said: Vec<_> =
            self.tracks().flat_map(|(lane, track)| of(track).into_iter().map(move |text| (text, lane))).collect();
        let speakers = said.iter().map(|(text, lane)| (text, *lane)).unique().into_group_map();
        let started = self.lanes.iter().filter(|lane| !lane.untouched).count();
        let lead = |text: &String| match speakers[text].iter().copied().collect::<Option<Vec<_>>>() {
            Some(lanes) if lanes.len() < started => (true, format!("{}: {text}", list(&lanes))),
            _ => (false, text.clone()),
        };
        let remarks = said.iter().map(|(text, _)| text).unique().map(lead);
        remarks.sorted_by_key(|(is_led, _)| *is_led).map(|(_, text)| text).collect()
    }

    /// The phases that any lane went through, in running order.
    pub(super) fn phase_names(&self) -> Vec<Phase> {
        self.lanes.iter().flat_map(|lane| &lane.track.phases).map(|phase| phase.name).sorted().dedup().collect()
    }

    /// A row for each lane: its name, its verdict, each phase's time and the total. The first row is the header.
    pub(super) fn phase_table(&self) -> Vec<Vec<String>> {
        let phases = self.phase_names();
        let header = ["lane", "verdict"].into_iter().chain(phases.iter().map(|phase| phase.name())).chain(["total"]);
        let rows = self.lanes.iter().map(|lane| {
            let time = |name: &Phase| {
                let runs = lane.track.phases.iter().filter(|phase| phase.name == *name);
                runs.map(|phase| phase.seconds).reduce(|a, b| a + b)
            };
            let times = phases.iter().map(time).chain([(!lane.untouched).then_some(lane.seconds)]);
            let name = format!("{}{}", lane.info.name, if lane.info.emulated { " (emulated)" } else { "" });
            [name, lane.status()].into_iter().chain(times.map(|time| time.map_or("-".into(), duration))).collect()
        });
        std::iter::once(header.map(String::from).collect()).chain(rows).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_without_showing_sixty() {
        let shown = [0.04, 9.94, 9.96, 59.6, 245.0, 3599.7, 7500.0].map(duration);
        assert_eq!(shown, ["0.0s", "9.9s", "10s", "1m00s", "4m05s", "1h00m", "2h05m"]);
    }

    #[test]
    fn a_long_list_is_counted() {
        assert_eq!(list(&["a", "b", "c"]), "a, b and c");
        assert_eq!(list(&["x"; 9]), "x, x, x, x, x, x and 3 more");
    }
}
