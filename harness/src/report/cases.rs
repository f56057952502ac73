//! A run as test cases, in JUnit's XML and in CTRF. A run that did not pass always has a case that did not.

use itertools::Itertools;
use serde_json::{Value, json};

use super::escape::{inert, one_line};
use super::{Report, Track, template, text};
use crate::model::{Finding, Verdict};

struct Suite<'a> {
    name: &'a str,
    seconds: f64,
    simulated: &'a [String],
    cases: Vec<Case>,
}

struct Case {
    name: String,
    /// None when it did not run.
    verdict: Option<Verdict>,
    seconds: f64,
    message: String,
    details: String,
}

impl Case {
    fn new(name: impl ToString, verdict: Verdict, seconds: f64, message: &str) -> Self {
        let (message, details) = (one_line(message), inert(message));
        Self { name: name.to_string(), verdict: Some(verdict), seconds, message, details }
    }

    fn explained_by(self, findings: &[Finding]) -> Self {
        let Some(cause) = findings.first() else { return self };
        let details = text::findings(findings, usize::MAX).join("\n");
        let details = console::strip_ansi_codes(&details).trim_start_matches('\n').into();
        Self { message: one_line(&format!("{}: {}", cause.object, cause.message)), details, ..self }
    }

    fn is_red(&self) -> bool {
        self.verdict.is_some_and(|verdict| verdict != Verdict::Pass)
    }

    fn status(&self) -> String {
        self.verdict.map_or("untouched".into(), |verdict| verdict.to_string())
    }

    fn junit_element(&self) -> Option<&'static str> {
        match self.verdict {
            None => Some("skipped"),
            Some(Verdict::Pass) => None,
            Some(Verdict::Fail | Verdict::Pending) => Some("failure"),
            Some(Verdict::Error | Verdict::Interrupted) => Some("error"),
        }
    }

    /// CTRF's own `pending` means a test that is not written yet, and readers show it as harmless.
    fn ctrf_status(&self) -> &'static str {
        match self.verdict {
            None => "skipped",
            Some(Verdict::Pass) => "passed",
            Some(Verdict::Fail | Verdict::Pending | Verdict::Error) => "failed",
            Some(Verdict::Interrupted) => "other",
        }
    }
}

fn suites(report: &Report) -> Vec<Suite<'_>> {
    let headline = report.headline();
    let lanes = report.lanes.iter().map(|lane| {
        let cases = match lane.untouched {
            true => vec![Case { verdict: None, ..Case::new("lane", lane.verdict, 0.0, "left untouched") }],
            false => cases(&lane.track, lane.verdict, &headline),
        };
        Suite { name: &lane.info.name, seconds: lane.seconds, simulated: &lane.track.simulated, cases }
    });
    let mut suites = lanes.collect_vec();

    let mut own = Vec::new();
    if !report.comparisons().is_empty() {
        let verdict = if report.parity.differences.is_empty() { Verdict::Pass } else { Verdict::Fail };
        let details = text::differences(&report.parity, &report.comparisons()).join("\n");
        let details = console::strip_ansi_codes(&details).into();
        let parity = Case { details, ..Case::new("parity", verdict, 0.0, &report.comparisons().join("; ")) };
        let was_compared = report.parity.compared.len() > 1 || parity.is_red();
        own.push(Case { verdict: was_compared.then_some(verdict), ..parity });
    }
    let is_explained = suites.iter().flat_map(|suite| &suite.cases).chain(&own).any(Case::is_red);
    let verdict = if is_explained && report.shared.findings.is_empty() { Verdict::Pass } else { report.verdict };
    // Lanes that started list the shared phases as theirs.
    own.extend(cases(&Track { phases: Vec::new(), ..report.shared.clone() }, verdict, &headline));
    if !own.is_empty() {
        suites.push(Suite { name: "run", seconds: 0.0, simulated: &[], cases: own });
    }
    suites
}

fn cases(track: &Track, verdict: Verdict, headline: &str) -> Vec<Case> {
    let mut cases = Vec::<Case>::new();
    for phase in &track.phases {
        let verdict = phase.verdict.unwrap_or(verdict.max(Verdict::Error));
        let case = Case::new(phase.name, verdict, phase.seconds, if verdict == Verdict::Pass { "" } else { headline });
        let is_first_red = case.is_red() && !cases.iter().any(Case::is_red);
        cases.push(if is_first_red { case.explained_by(&track.findings) } else { case });
    }
    cases.extend(
        track.steps.iter().map(|it| Case::new(format!("step {}", it.name), it.verdict, it.seconds, &it.message)),
    );
    if verdict != Verdict::Pass && !cases.iter().any(Case::is_red) {
        cases.push(Case::new("verdict", verdict, 0.0, headline).explained_by(&track.findings));
    }
    if !track.leftovers.is_empty() {
        let left = track.leftovers.iter().map(|it| format!("{}; remove it with: {}", it.what, it.remove_with));
        cases.push(Case::new("nothing left behind", Verdict::Error, 0.0, &left.collect_vec().join("\n")));
    }
    cases
}

pub fn junit(report: &Report) -> String {
    let suite = |suite: &Suite| {
        let count = |element| suite.cases.iter().filter(|case| case.junit_element() == Some(element)).count();
        let case = |case: &Case| {
            json!({
                "name": case.name, "seconds": format!("{:.3}", case.seconds), "element": case.junit_element(),
                "status": case.status(), "message": case.message, "details": case.details,
            })
        };
        json!({
            "name": suite.name, "seconds": format!("{:.3}", suite.seconds), "simulated": suite.simulated,
            "failures": count("failure"), "errors": count("error"), "skipped": count("skipped"),
            "cases": suite.cases.iter().map(case).collect_vec(),
        })
    };
    let context = json!({
        "package": report.name, "id": report.id, "timestamp": report.started.strftime("%FT%T").to_string(),
        "suites": suites(report).iter().map(suite).collect_vec(),
    });
    template::render("junit.xml", include_str!("templates/junit.xml"), context)
}

pub fn ctrf(report: &Report) -> String {
    let milliseconds = |seconds: f64| (seconds * 1e3).round() as i64;
    let test = |suite: &Suite, case: &Case| {
        let mut test = json!({
            "name": format!("{}: {}", suite.name, case.name), "suite": [report.name, suite.name],
            "status": case.ctrf_status(), "rawStatus": case.status(), "duration": milliseconds(case.seconds),
        });
        if !case.message.is_empty() {
            test["message"] = case.message.as_str().into();
        }
        if case.is_red() {
            test["trace"] = case.details.as_str().into();
        }
        if !suite.simulated.is_empty() {
            test["tags"] = json!(["simulated"]);
        }
        test
    };
    let suites = suites(report);
    let tests: Vec<Value> = suites.iter().flat_map(|suite| suite.cases.iter().map(|case| test(suite, case))).collect();
    let count = |status: &str| tests.iter().filter(|test| test["status"] == status).count();
    let start = report.started.as_millisecond();
    crate::files::to_json(&json!({
        "reportFormat": "CTRF",
        "specVersion": "0.0.0",
        "timestamp": report.started,
        "generatedBy": "shakedown",
        "results": {
            "tool": {"name": "shakedown", "version": report.version},
            "summary": {
                "tests": tests.len(), "passed": count("passed"), "failed": count("failed"), "skipped": count("skipped"),
                "pending": 0, "other": count("other"),
                "start": start, "stop": start.saturating_add(milliseconds(report.seconds)),
            },
            "tests": tests,
            "environment": {"appName": report.name, "buildName": report.id},
            "extra": {"verdict": report.verdict},
        },
    }))
}
