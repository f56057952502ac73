//! `report.html`: one file, with no script and nothing to fetch.

use itertools::Itertools;
use serde_json::{Value, json};

use super::wording::{self, Cause, duration};
use super::{Component, Lane, Matrix, Report, Setback, template};
use crate::model::{Difference, Finding, Phase};

/// How many differences, and findings of each cause, the page shows.
const SHOWN: usize = 200;

pub fn html(report: &Report) -> String {
    let lanes = report.lanes.iter().filter(|lane| !lane.untouched);
    let scale = lanes.clone().map(|lane| lane.seconds).fold(0.001, f64::max);
    let remarks = wording::parity_remarks(&report.parity).into_iter().filter(|(_, remarks)| !remarks.is_empty());
    let context = json!({
        "style": include_str!("templates/report.css"),
        "title": report.title(),
        "verdict": report.verdict,
        "headline": report.headline(),
        "facts": [
            ["took", duration(report.seconds)],
            ["started", report.started.strftime("%F %R UTC").to_string()],
            ["cluster", report.lanes.iter().map(|lane| lane.info.cluster).unique().join(", ")],
            ["run", if report.matrix.is_some() { "" } else { &report.id }],
            ["shakedown", report.version],
        ],
        "causes": report.causes().iter().filter(|cause| !cause.findings.is_empty()).map(cause).collect_vec(),
        "sections": report.sections(),
        "matrix": report.matrix.as_ref().map(matrix),
        "phases": report.phase_table(),
        "scale": duration(scale),
        "lanes": lanes.map(|lane| timeline(lane, scale)).collect_vec(),
        "comparisons": report.comparisons(),
        "differences": report.parity.differences.iter().take(SHOWN).map(difference).collect_vec(),
        "moreDifferences": report.parity.differences.len().saturating_sub(SHOWN),
        "parityRemarks": remarks.collect_vec(),
    });
    template::render("report.html", include_str!("templates/report.html"), context)
}

fn cause(cause: &Cause) -> Value {
    let finding = |finding: &Finding| {
        json!({
            "subject": wording::subject(&finding.object, &finding.namespace), "state": finding.state,
            "reason": finding.reason, "message": finding.message, "facts": wording::facts(finding),
            "evidence": finding.evidence.join("\n"),
        })
    };
    let findings = cause.findings.iter().take(SHOWN).map(finding).collect_vec();
    json!({"title": cause.title(), "verdict": cause.verdict, "findings": findings, "more": cause.findings.len() - 1})
}

fn difference(difference: &Difference) -> Value {
    let values = difference.values.iter().map(|(side, value)| (side, wording::value(value))).collect_vec();
    let subject = wording::subject(&difference.object, &difference.namespace);
    json!({"subject": subject, "path": difference.path, "values": values})
}

fn matrix(matrix: &Matrix) -> Value {
    let rows = matrix.rows().into_iter().map(|(row, cells)| {
        let cells = cells.iter().map(|cell| cell.map(|it| json!({"status": it.status, "took": duration(it.seconds)})));
        (row, cells.collect_vec())
    });
    json!({"deployers": matrix.deployers(), "rows": rows.collect_vec()})
}

/// A lane's bars. Every lane starts at the left edge and has the same scale, so that lengths compare.
fn timeline(lane: &Lane, scale: f64) -> Value {
    let track = &lane.track;
    let percent = |seconds: f64| format!("{:.2}", (100.0 * seconds / scale).clamp(0.0, 100.0));
    let bar = |name: &str, class: String, (start, end): (f64, f64), label: String, marks: &[Setback]| {
        let marks = marks.iter().map(|mark| json!({"left": percent(mark.at - lane.start), "cause": mark.cause}));
        json!({
            "name": name, "class": class, "left": percent(start - lane.start), "width": percent(end - start),
            "label": label, "marks": marks.collect_vec(),
        })
    };
    let phases = track.phases.iter().filter(|phase| phase.start >= lane.start).map(|phase| {
        let class = format!("phase {}", phase.verdict.unwrap_or(lane.verdict));
        let marks = if phase.name == Phase::Gate { track.restarts.as_slice() } else { &[] };
        bar(phase.name.name(), class, (phase.start, phase.start + phase.seconds), duration(phase.seconds), marks)
    });
    let waits = track.phases.iter().filter(|phase| phase.name <= Phase::Gate);
    let gave_up = waits.map(|phase| phase.start + phase.seconds).fold(lane.start, f64::max);
    let component = |it: &Component| {
        // It may have been ready once, and broken since.
        let is_at_fault = track.findings.iter().any(|finding| finding.component.as_ref() == Some(&it.name));
        let (class, span, label) = match (it.applied.or(it.ready), it.ready.filter(|_| !is_at_fault)) {
            (Some(start), Some(end)) if track.critical_path().contains(&it.name) => ("critical", (start, end), None),
            (Some(start), Some(end)) => ("ready", (start, end), None),
            (Some(start), None) => ("unready", (start, gave_up), Some("not ready")),
            (None, _) => ("absent", (0.0, 0.0), Some("not seen")),
        };
        bar(
            &it.name,
            class.into(),
            span,
            label.map_or_else(|| duration((span.1 - span.0).max(0.0)), Into::into),
            &it.retries,
        )
    };
    json!({
        "name": lane.info.name, "verdict": lane.verdict, "took": duration(lane.seconds),
        "emulated": lane.info.emulated, "stage": lane.info.stage,
        "phases": phases.collect_vec(),
        "components": track.components.iter().map(component).collect_vec(),
        "criticalPath": track.critical_path(),
    })
}
