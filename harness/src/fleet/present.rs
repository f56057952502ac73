//! What a check found: for a terminal, for a pull request, and as JSON.

use itertools::Itertools;
use serde_json::{Value, json};

use super::check::Checked;
use super::{Cell, Flaw, Site};
use crate::error::Problem;
use crate::model::Verdict;
use crate::report::{self, count, escape, list, markdown, paint};

/// Of a larger fleet, a table shows only the clusters that have a problem.
const SHOWN_IN_FULL: usize = 20;

impl Checked {
    pub fn verdict(&self) -> Verdict {
        if self.sites.iter().all(Site::is_clean) { Verdict::Pass } else { Verdict::Fail }
    }

    /// Every problem once, with the clusters that have it.
    pub fn problems(&self) -> Vec<Problem> {
        let mut found = std::collections::BTreeMap::<_, Vec<&str>>::new();
        for site in &self.sites {
            let in_cells =
                site.cells.iter().flat_map(|cell| cell.problems.iter().map(|(_, it)| (it, Some(&cell.component))));
            for key in site.problems.iter().map(|problem| (problem, None)).chain(in_cells) {
                found.entry(key).or_default().push(&site.member.name);
            }
        }
        let placed = |((problem, component), clusters): ((&Problem, Option<&String>), Vec<&str>)| {
            let place = component.map_or(list(&clusters), |component| format!("{component} on {}", list(&clusters)));
            Problem { message: format!("{place}: {}", problem.message), ..problem.clone() }
        };
        found.into_iter().map(placed).collect()
    }

    /// The stages that have a chosen cluster, first to last, each with its number.
    pub fn stages(&self) -> Vec<(usize, Vec<&Site>)> {
        self.sites
            .iter()
            .into_group_map_by(|site| site.stage + 1)
            .into_iter()
            .sorted_by_key(|(number, _)| *number)
            .collect()
    }

    fn components(&self) -> Vec<&str> {
        self.sites.iter().take(1).flat_map(Site::chosen).map(|cell| cell.component.as_str()).collect()
    }

    fn headline(&self) -> String {
        let size = format!("{} by {}", count(self.sites.len(), "cluster"), count(self.components().len(), "component"));
        match self.sites.iter().filter(|site| !site.is_clean()).count() {
            0 => format!("{size}: everything exists and renders, and no name collides{}", self.unasked()),
            flawed => format!("{size}: {} on {}", count(self.problems().len(), "problem"), count(flawed, "cluster")),
        }
    }

    fn unasked(&self) -> String {
        let existing = self.sites.iter().filter(|site| site.is_existing() && self.deployer.is_argocd()).count();
        match existing - self.asked {
            0 => String::new(),
            unasked => format!(" (the Applications already on {} were not read)", count(unasked, "cluster")),
        }
    }

    /// Clusters by components, with a header. Empty when there is no row to show.
    fn grid(&self) -> Vec<Vec<String>> {
        let shown = self.sites.iter().filter(|site| self.sites.len() <= SHOWN_IN_FULL || !site.is_clean());
        let rows = shown.map(|site| {
            let cells = site.chosen().map(|cell| status(site, cell));
            [site.member.name.clone()].into_iter().chain(cells).collect_vec()
        });
        let header = ["cluster"].into_iter().chain(self.components()).map(String::from).collect();
        Some([header].into_iter().chain(rows).collect_vec()).filter(|rows| rows.len() > 1).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        let mut lines = report::table(&self.grid(), usize::MAX);
        lines.extend((!lines.is_empty()).then(String::new));
        let verdict = paint(self.verdict(), self.verdict().to_string().to_uppercase()).bold();
        lines.push(format!("{verdict}  {}: {}", self.source.config.name, self.headline()));
        lines.join("\n") + "\n"
    }

    pub fn markdown(&self) -> String {
        let name = escape::markdown(&self.source.config.name);
        let mut blocks =
            vec![format!("## {} Fleet check of {name}", markdown::mark(self.verdict())), self.headline() + "."];
        if self.verdict() != Verdict::Pass {
            let problems = self.problems().into_iter().map(|problem| problem.to_string()).collect_vec();
            blocks.extend(["### Problems".into(), markdown::table(&self.grid()), markdown::bullets(&problems)]);
        }
        let applications: usize = self.sites.iter().map(|site| site.chosen().count()).sum();
        let reach = format!(
            "{} of {}, and {} through {}.",
            self.sites.len(),
            count(self.fleet.clusters.len(), "cluster"),
            count(applications, "Application"),
            self.deployer
        );
        let stages = self.stages().into_iter().map(|(number, sites)| {
            let envs = sites.iter().map(|site| &site.member.env).filter(|env| !env.is_empty()).counts();
            let envs = envs.into_iter().sorted().map(|(env, clusters)| format!("{env}: {clusters}")).join(", ");
            let names = list(&sites.iter().map(|site| &site.member.name).collect_vec());
            vec![number.to_string(), sites.len().to_string(), envs, names]
        });
        blocks.extend(["### Blast radius".into(), reach, table(&["stage", "clusters", "by env", "names"], stages)]);

        let cells = || self.sites.iter().flat_map(|site| site.chosen().map(move |cell| (site, cell)));
        let uses = cells().counts_by(|(_, cell)| (&cell.component, &cell.source));
        let charts = cells().map(|(_, cell)| (&cell.component, &cell.source)).unique();
        let charts = charts.map(|key| vec![key.0.clone(), key.1.clone(), uses[&key].to_string()]);
        blocks.extend(["### Charts".into(), table(&["component", "chart or manifests", "clusters"], charts)]);

        let rows = cells().map(|(site, cell)| {
            let overrides = cell.overrides.clone().unwrap_or_else(|| "-".into());
            vec![site.member.name.clone(), cell.component.clone(), cell.application.clone(), overrides]
        });
        let names = table(&["cluster", "component", "Application", "overrides"], rows);
        blocks.push(markdown::folded(&format!("Applications and overrides ({applications})"), &names));
        blocks.join("\n\n") + "\n"
    }

    pub fn json(&self) -> Value {
        let cell = |cell: &Cell| {
            let problems = cell.problems.iter().map(|(flaw, it)| json!({"reason": flaw, "message": it.to_string()}));
            json!({
                "name": cell.component, "application": cell.application, "source": cell.source,
                "overrides": cell.overrides, "problems": problems.collect_vec(),
            })
        };
        let site = |site: &Site| {
            json!({
                "name": site.member.name, "env": site.member.env, "stage": site.stage + 1, "root": site.root,
                "problems": site.problems.iter().map(Problem::to_string).collect_vec(),
                "components": site.chosen().map(cell).collect_vec(),
            })
        };
        json!({
            "verdict": self.verdict(), "deployer": self.deployer, "clustersAsked": self.asked,
            "problems": self.problems().iter().map(Problem::to_string).collect_vec(),
            "clusters": self.sites.iter().map(site).collect_vec(),
        })
    }
}

fn status(site: &Site, cell: &Cell) -> String {
    let word = |(flaw, _): &(Flaw, Problem)| match flaw {
        Flaw::NoChart => "NO CHART",
        Flaw::NoOverride => "NO OVERRIDE",
        Flaw::BadValues => "BAD VALUES",
        Flaw::NameTaken => "NAME COLLIDES",
        Flaw::DoesNotRender => "DOES NOT RENDER",
    };
    match cell.problems.iter().map(word).unique().join(", ") {
        words if !words.is_empty() => words,
        _ if site.plan.is_none() => "BAD CONFIG".into(),
        _ if !site.problems.is_empty() => "NAME COLLIDES".into(),
        _ => "ok".into(),
    }
}

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let header = header.iter().map(|title| (*title).into()).collect();
    markdown::table(&[header].into_iter().chain(rows).collect_vec())
}
