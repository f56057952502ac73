//! `summary.md`, for a CI's step summary or a pull request.

use itertools::Itertools;

use super::Report;
use super::escape::markdown as text;
use super::wording::{self, count, duration};
use crate::model::{Finding, Verdict};

/// How many rows or items are listed. A pull request's comment has a size limit, and `report.json` has them all.
const SHOWN: usize = 50;

/// The mark that stands before a verdict.
pub fn mark(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Pending => "⏳",
        Verdict::Error => "⚠️",
        Verdict::Interrupted => "⏹️",
    }
}

/// A table of plain text, whose first row is its header.
pub fn table(rows: &[Vec<String>]) -> String {
    let mut lines = rows.iter().map(|row| format!("| {} |", row.iter().map(|cell| text(cell)).join(" | ")));
    let rule = "|---".repeat(rows.first().map_or(0, Vec::len)) + "|";
    lines.next().into_iter().chain([rule]).chain(lines).join("\n")
}

/// A list of plain text.
pub fn bullets(items: &[String]) -> String {
    let rest = (items.len() > SHOWN).then(|| format!("- and {} more", items.len() - SHOWN));
    items.iter().take(SHOWN).map(|item| format!("- {}", text(item))).chain(rest).join("\n")
}

/// Markdown that is folded under a title of ours.
pub fn folded(title: &str, body: &str) -> String {
    format!("<details><summary>{title}</summary>\n\n{body}\n\n</details>")
}

pub fn summary(report: &Report) -> String {
    let mut blocks = vec![
        format!("## {} {}: {}", mark(report.verdict), text(&report.title()), report.verdict),
        format!("In {}: {}.", duration(report.seconds), text(&report.headline())),
    ];
    for cause in report.causes() {
        let Some((root, others)) = cause.findings.split_first() else { continue };
        blocks.extend([format!("### {}", text(&cause.title())), finding(root)]);
        if !others.is_empty() {
            let brief = |it: &Finding| format!("{}: {}", wording::subject(&it.object, &it.namespace), it.message);
            let title = count(others.len(), "more finding");
            blocks.push(folded(&title, &bullets(&others.iter().map(brief).collect_vec())));
        }
    }
    let (alarms, remarks): (Vec<_>, Vec<_>) = report.sections().into_iter().partition(|section| section.alarming);
    blocks.extend(alarms.iter().map(|section| format!("### {}\n\n{}", section.title, bullets(&section.remarks))));
    match &report.matrix {
        Some(matrix) => blocks.extend([table(&matrix.table()), folded("Phases", &table(&report.phase_table()))]),
        None => blocks.extend((!report.lanes.is_empty()).then(|| table(&report.phase_table()))),
    }
    blocks.extend(parity(report));
    blocks.extend(remarks.iter().map(|section| match section.detail {
        true => folded(&format!("{} ({})", section.title, section.remarks.len()), &bullets(&section.remarks)),
        false => format!("### {}\n\n{}", section.title, bullets(&section.remarks)),
    }));
    blocks.join("\n\n") + "\n"
}

fn finding(finding: &Finding) -> String {
    let subject = text(&wording::subject(&finding.object, &finding.namespace));
    let facts = wording::facts(finding).into_iter().map(|(label, value)| format!("{label}: {value}"));
    let evidence = finding.evidence.iter().map(|line| format!("evidence: {line}"));
    let list = bullets(&facts.chain(evidence).collect_vec());
    format!("**{subject}** ({}): {}\n\n{list}", text(&finding.reason), text(&finding.message))
}

fn parity(report: &Report) -> Vec<String> {
    let (comparisons, differences) = (report.comparisons(), &report.parity.differences);
    let mut blocks =
        Vec::from_iter((!comparisons.is_empty()).then(|| format!("### Parity\n\n{}", bullets(&comparisons))));
    if !differences.is_empty() {
        let rows = differences.iter().take(SHOWN).map(|difference| {
            let mut values = difference.values.iter().map(|(side, value)| format!("{side}: {}", wording::value(value)));
            vec![
                wording::subject(&difference.object, &difference.namespace),
                difference.path.clone(),
                values.join("\n"),
            ]
        });
        let header = ["object", "field", "values"].map(String::from).to_vec();
        blocks.push(table(&std::iter::once(header).chain(rows).collect_vec()));
    }
    let remarks = wording::parity_remarks(&report.parity).into_iter().filter(|(_, remarks)| !remarks.is_empty());
    blocks.extend(remarks.map(|(title, remarks)| folded(title, &bullets(&remarks))));
    blocks
}
