//! Workflow commands for GitHub Actions: annotations, and groups that its log folds.

use console::style;
use itertools::Itertools;

use super::escape::{inert, one_line};
use super::wording::{self, duration};
use super::{Lane, Report, text};
use crate::error::Problem;
use crate::model::Verdict;

/// GitHub drops a step's whole summary when it is over 1 MiB.
const SUMMARY_LIMIT: usize = 900 << 10;

/// A folded group for each lane's details, and an annotation for each thing that is wrong.
pub fn commands(report: &Report) -> String {
    let mut lines = report.lanes.iter().filter(|lane| !lane.untouched).flat_map(lane_group).collect_vec();
    let sections = report.sections();
    for section in sections.iter().filter(|section| section.detail) {
        lines.extend(group(section.title, text::section(style(section.title), &section.remarks).split_off(2)));
    }

    let mut errors = Vec::new();
    for cause in report.causes() {
        let root = cause.findings.first();
        let message = root.map(|it| format!("{}: {}", wording::subject(&it.object, &it.namespace), it.message));
        errors.push((cause.title(), message.unwrap_or_else(|| cause.title())));
    }
    if !report.parity.differences.is_empty() {
        let mut fields = report.parity.differences.iter().take(10).map(|it| format!("{} {}", it.object, it.path));
        errors.push(("the end states differ".into(), fields.join("\n")));
    }
    errors.extend(sections.iter().filter(|it| it.alarming).map(|it| (it.title.into(), it.remarks.join("\n"))));
    if errors.is_empty() && report.verdict != Verdict::Pass && report.paused.is_none() {
        errors.push((report.verdict.to_string(), report.headline()));
    }
    lines.extend(
        errors.iter().map(|(title, message)| error(&[("title", format!("{}: {title}", report.title()))], message)),
    );
    lines.into_iter().map(|line| line + "\n").collect()
}

/// An annotation that GitHub shows at the problem's file and line.
pub fn annotate(problem: &Problem) -> String {
    let file = problem.file.iter().map(|file| ("file", file.to_string_lossy().into()));
    let place = file.chain(problem.line.map(|line| ("line", line.to_string())));
    error(&place.chain([("title", "shakedown".into())]).collect_vec(), &problem.message) + "\n"
}

/// As much of a summary as GitHub takes, in whole lines.
pub fn step_summary(markdown: &str) -> &str {
    match markdown.as_bytes().get(..SUMMARY_LIMIT) {
        Some(start) => &markdown[..start.iter().rposition(|byte| *byte == b'\n').unwrap_or(0)],
        None => markdown,
    }
}

fn lane_group(lane: &Lane) -> Vec<String> {
    let time = |at: Option<f64>| at.map_or("-".into(), duration);
    let components =
        lane.track.components.iter().map(|it| vec![format!("- {}", it.name), time(it.applied), time(it.ready)]);
    let header = ["component", "applied", "ready"].map(String::from).to_vec();
    let mut body = text::table(&std::iter::once(header).chain(components).collect_vec(), 1);
    if !lane.track.critical_path().is_empty() {
        body.push(one_line(&format!("critical path: {}", lane.track.critical_path().join(" > "))));
    }
    body.extend(text::findings(&lane.track.findings, 200));
    group(&format!("{}: {} in {}", lane.info.name, lane.verdict, duration(lane.seconds)), body)
}

fn group(title: &str, body: Vec<String>) -> Vec<String> {
    [format!("::group::{}", data(title))].into_iter().chain(body).chain(["::endgroup::".into()]).collect()
}

fn error(properties: &[(&str, String)], message: &str) -> String {
    let property =
        |(name, value): &(&str, String)| format!("{name}={}", data(value).replace(':', "%3A").replace(',', "%2C"));
    format!("::error {}::{}", properties.iter().map(property).join(","), data(message))
}

/// The runner decodes a command's text and then prints it, so the text is made inert as well.
fn data(text: &str) -> String {
    inert(text).replace('%', "%25").replace('\n', "%0A")
}
