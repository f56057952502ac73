//! Results for a terminal or a CI log.

use std::path::Path;
use std::sync::LazyLock;

use console::{Style, StyledObject, style};
use itertools::Itertools;
use regex::{Captures, Regex};

use super::Report;
use super::escape::{inert, one_line};
use super::wording::{self, count, duration, list};
use crate::model::{Finding, Judgement, Parity, Verdict, pattern};

/// How many findings, differences or remarks are printed. The JSON has them all.
const SHOWN: usize = 25;
/// As [`SHOWN`], for the findings of each lane in a run's summary.
const SHOWN_PER_LANE: usize = 4;

/// Text in the colour of a verdict.
pub fn paint<D>(verdict: Verdict, text: D) -> StyledObject<D> {
    let colour = match verdict {
        Verdict::Pass => Style::new().green(),
        Verdict::Fail => Style::new().red(),
        Verdict::Error => Style::new().magenta(),
        Verdict::Pending | Verdict::Interrupted => Style::new().yellow(),
    };
    colour.apply_to(text)
}

/// A judgement for a terminal or a CI log, the root cause first.
pub fn judgement_text(judgement: &Judgement) -> String {
    let judged = (judgement.judged > 0).then(|| format!("  {} judged", count(judgement.judged, "object")));
    let mut lines = vec![format!("{}{}", banner(judgement.verdict), judged.unwrap_or_default())];
    lines.extend(findings(&judgement.findings, SHOWN));
    let not_judged = Vec::from_iter((!judgement.not_judged.is_empty()).then(|| list(&judgement.not_judged)));
    for (title, remarks) in [
        ("Restarts of the hold", &judgement.restarts),
        ("Passed only under the tolerant policy", &judgement.lenient),
        ("Not judged, since they report no state", &not_judged),
    ] {
        lines.extend(section(style(title).bold(), remarks));
    }
    lines.join("\n") + "\n"
}

/// A comparison of end states: what differs, and what was set aside.
pub fn parity_text(parity: &Parity) -> String {
    let mut lines = differences(parity, &[wording::parity(parity)]);
    for (title, remarks) in wording::parity_remarks(parity) {
        lines.extend(section(style(title).bold(), &remarks));
    }
    lines.join("\n") + "\n"
}

/// A run's closing summary. The verdict comes last, where the eye lands.
pub fn summary(report: &Report, folder: Option<&Path>) -> String {
    let mut lines = vec![String::new()];
    match &report.matrix {
        Some(matrix) => lines.extend(table(&matrix.table(), usize::MAX)),
        None if report.lanes.is_empty() => {}
        None => lines.extend(table(&report.phase_table(), 2)),
    }
    let (details, sections): (Vec<_>, Vec<_>) = report.sections().into_iter().partition(|section| section.detail);
    let (alarms, remarks): (Vec<_>, Vec<_>) = sections.into_iter().partition(|section| section.alarming);
    lines.extend(remarks.iter().flat_map(|it| section(style(it.title).bold(), &it.remarks)));
    if !report.comparisons().is_empty() {
        lines.push(String::new());
        lines.extend(differences(&report.parity, &report.comparisons()));
    }
    // The last line says all there is to say of a signal.
    let says_more = |findings: &[Finding]| findings.iter().any(|finding| finding.reason != "Interrupted");
    for cause in report.causes().iter().filter(|cause| says_more(cause.findings)) {
        lines.extend([String::new(), paint(cause.verdict, one_line(&cause.title())).bold().to_string()]);
        // Beside a failure, what is merely pending is noise.
        let as_bad = cause.findings.iter().take_while(|it| it.state == cause.findings[0].state).count();
        lines.extend(findings(cause.findings, as_bad.min(SHOWN_PER_LANE)).into_iter().skip(1));
    }
    lines.extend(alarms.iter().flat_map(|it| section(style(it.title).red().bold(), &it.remarks)));

    let result = format!("{} in {}: {}", report.title(), duration(report.seconds), report.headline());
    lines.extend([String::new(), format!("{}  {}", banner(report.verdict), one_line(&result))]);
    let Some(folder) = folder else { return lines.join("\n") + "\n" };
    let page = inert(&folder.join("report.html").to_string_lossy());
    let also = details.iter().map(|it| format!("{} ({})", short_title(it.title), it.remarks.len())).collect_vec();
    let also = if also.is_empty() { String::new() } else { format!(", which also lists {}", list(&also)) };
    lines.push(format!("Report: {page}{}", style(also).dim()));
    if report.paused.is_some() {
        lines.push(format!("Go on with: shakedown resume {}", inert(&shell_words::quote(&folder.to_string_lossy()))));
    }
    lines.join("\n") + "\n"
}

fn short_title(title: &str) -> String {
    title.split(',').next().unwrap_or(title).to_lowercase()
}

fn banner(verdict: Verdict) -> StyledObject<String> {
    paint(verdict, verdict.to_string().to_uppercase()).bold()
}

/// Aligned columns under a header, with verdicts in colour. The columns from `figures` on are set to the right.
pub fn table(rows: &[Vec<String>], figures: usize) -> Vec<String> {
    static VERDICT: LazyLock<Regex> = LazyLock::new(|| pattern(r"  (pass|fail|pending|error|interrupted)\b"));
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| one_line(cell))));
    for column in table.column_iter_mut().skip(figures) {
        column.set_cell_alignment(comfy_table::CellAlignment::Right);
    }
    let painted = |found: &Captures| match serde_json::from_value(found[1].into()) {
        Ok(verdict) => format!("  {}", paint(verdict, verdict)),
        Err(_) => found[0].to_owned(),
    };
    let row = |(index, line): (usize, String)| {
        let line = line.trim_end().strip_prefix(' ').unwrap_or(&line);
        if index == 0 { style(line).dim().to_string() } else { VERDICT.replace_all(line, painted).into() }
    };
    table.lines().enumerate().map(row).collect()
}

/// The root cause in full and the others in brief, each after an empty line.
pub(super) fn findings(findings: &[Finding], shown: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, finding) in findings.iter().take(shown).enumerate() {
        let subject = one_line(&wording::subject(&finding.object, &finding.namespace));
        let state = Verdict::from(finding.state);
        let reason = paint(state, format!("{state}: {}", one_line(&finding.reason)));
        lines.extend([String::new(), format!("  {}  {reason}", style(subject).bold()), hang(4, "", &finding.message)]);
        let facts = wording::facts(finding).into_iter().filter(|(label, _)| index == 0 || *label != "blame");
        let evidence = (!finding.evidence.is_empty()).then(|| ("evidence", finding.evidence.join("\n")));
        for (label, value) in facts.chain(evidence.filter(|_| index == 0)) {
            lines.push(hang(4, &format!("{label:<11}"), &value));
        }
    }
    lines.extend(rest(findings.len(), shown, "finding"));
    lines
}

pub(super) fn differences(parity: &Parity, comparisons: &[String]) -> Vec<String> {
    let title = if parity.differences.is_empty() { style("Parity") } else { style("Parity").red() };
    let mut lines = comparisons.iter().map(|it| format!("{}: {}", title.clone().bold(), one_line(it))).collect_vec();
    for difference in parity.differences.iter().take(SHOWN) {
        let subject = one_line(&wording::subject(&difference.object, &difference.namespace));
        lines.push(format!("  {}  {}", style(subject).bold(), one_line(&difference.path)));
        let width = difference.values.keys().map(|side| side.chars().count()).max().unwrap_or(0);
        for (side, value) in &difference.values {
            lines.push(hang(4, &format!("{:<width$}  ", one_line(side)), &wording::value(value)));
        }
    }
    lines.extend(rest(parity.differences.len(), SHOWN, "difference"));
    lines
}

pub(super) fn section(title: StyledObject<&str>, remarks: &[String]) -> Vec<String> {
    if remarks.is_empty() {
        return Vec::new();
    }
    let items = remarks.iter().take(SHOWN).map(|remark| hang(2, "- ", remark));
    [String::new(), title.to_string()].into_iter().chain(items).chain(rest(remarks.len(), SHOWN, "line")).collect()
}

fn rest(all: usize, shown: usize, noun: &str) -> Option<String> {
    (all > shown)
        .then(|| style(format!("  and {} in the JSON", count(all - shown, &format!("more {noun}")))).dim().to_string())
}

/// Users' text after a label, with its later lines under its first.
fn hang(indent: usize, label: &str, text: &str) -> String {
    let margin = format!("\n{:1$}", "", indent + label.chars().count());
    format!("{:indent$}{}{}", "", style(label).dim(), inert(text).replace("\n  ", &margin))
}
