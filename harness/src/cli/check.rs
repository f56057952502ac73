use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use super::shared::{self, ConfigArgs, Format, LaneArgs, OutputArgs};
use crate::bundle::{self, render};
use crate::config::{Plan, Span};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::files;
use crate::model::{ClusterType, Deployer, Verdict};
use crate::report::{count, inert};
use crate::run::check;

const EXAMPLES: &str = "\
Examples:
  shakedown check
  shakedown check stack.yaml --cluster eks --deployer argocd --fits 6h";

/// Check everything that can be known offline: config, rendering, bundle and budget
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    lanes: LaneArgs,
    /// Refuse a worst case that is not shorter than this, such as a CI job's timeout
    #[arg(long, value_name = "DURATION")]
    fits: Option<Span>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let plan = check::plan(&self.config.config, &self.lanes.choice(&self.config))?;
        check::runnable(&plan, false, false)?;
        let worst_case = Span(check::worst_case(&plan));
        if let Some(limit) = self.fits.filter(|limit| worst_case >= *limit) {
            return Err(plan
                .source
                .problem("budget", format!("the worst case, {worst_case}, does not fit in {limit}; lower the `budget`"))
                .into());
        }
        let checked = Checked::of(plan, &self.lanes.run_id()).await?;
        shared::print(&if self.output.output == Format::Json { files::to_json(&checked) } else { checked.text() });
        Ok(0)
    }
}

/// A sound plan, as `check` and `run --dry-run` show it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    verdict: Verdict,
    name: String,
    environment: Option<String>,
    cluster: ClusterType,
    nodes: Vec<String>,
    side_by_side: bool,
    lanes: Vec<Lane>,
    /// The components in groups that install at once.
    levels: Vec<Vec<Component>>,
    gate: Vec<String>,
    steps: Vec<String>,
    budgets: Vec<(&'static str, Span)>,
    worst_case_seconds: u64,
}

#[derive(Serialize)]
struct Lane {
    deployer: Deployer,
    emulated: bool,
    /// Absent when the cluster's own registry takes the bundle.
    bundle: Option<String>,
}

#[derive(Serialize)]
struct Component {
    name: String,
    /// Absent for a chart that only the deployer fetches.
    objects: Option<usize>,
}

impl Checked {
    pub async fn of(plan: Plan, run_id: &str) -> Result<Self> {
        let deadline = Deadline::on_signal()?.within(plan.config.budget.check.0);
        let stack = check::offline(plan, run_id, &shared::console_log(), &deadline).await?;
        let (plan, config) = (&stack.plan, &stack.plan.config);
        let contents = stack.contents(plan.deployers[0]);
        let component = |release: &bundle::Release| {
            let declared = contents.declared.iter().find(|declared| declared.component == release.name);
            let declared = declared.filter(|_| !release.is_remote());
            Component { name: release.name.clone(), objects: declared.map(|declared| declared.objects.len()) }
        };
        let lane = |lane: crate::model::LaneInfo| {
            let address = bundle::address(plan, None, lane.deployer, run_id, &lane.name);
            let bundle = config.registry.as_ref().map(|_| format!("oci://{address}"));
            Lane { deployer: lane.deployer, emulated: lane.emulated, bundle }
        };
        let is_made_to_order = !matches!(config.cluster.kind, ClusterType::Existing | ClusterType::Command);
        let pools = config.cluster.pools().into_iter().filter(|_| is_made_to_order);
        let gpus = config.gate.gpus.iter().map(|gpus| {
            format!("{} with {} each", count(gpus.nodes as usize, "node"), count(gpus.per_node as usize, "GPU"))
        });
        let checks = config.gate.checks.iter().map(|check| format!("check {}", check.name));
        let budgets = std::iter::once(("check", config.budget.check.0)).chain(check::lane_budgets(plan));
        Ok(Self {
            verdict: Verdict::Pass,
            name: config.name.clone(),
            environment: plan.environment.clone(),
            cluster: config.cluster.kind,
            nodes: pools.map(|pool| format!("{} {}", pool.count, pool.profile.unwrap_or(pool.name))).collect(),
            side_by_side: check::side_by_side(plan),
            lanes: check::lanes(plan).into_iter().map(lane).collect(),
            levels: render::by_level(&contents.releases)
                .into_iter()
                .map(|level| level.into_iter().map(component).collect())
                .collect(),
            gate: std::iter::once("every declared object ready".into())
                .chain(gpus)
                .chain(checks)
                .chain([format!("held for {}", config.gate.hold)])
                .collect(),
            steps: config.steps.iter().map(|step| step.name.clone()).collect(),
            budgets: budgets.map(|(name, budget)| (name, Span(budget))).collect(),
            worst_case_seconds: check::worst_case(plan).as_secs(),
        })
    }

    pub fn text(&self) -> String {
        let mut rows = Vec::new();
        let nodes = if self.nodes.is_empty() { String::new() } else { format!(" (nodes: {})", self.nodes.join(", ")) };
        rows.extend(self.environment.iter().map(|name| ("environment".to_owned(), name.clone())));
        rows.push(("cluster".into(), format!("{}{nodes}", self.cluster)));
        let lanes = self
            .lanes
            .iter()
            .map(|lane| format!("{}{}", lane.deployer, if lane.emulated { " (emulated)" } else { "" }))
            .join(", ");
        let manner = if self.side_by_side { ", side by side" } else { ", one after another" };
        rows.push(("lanes".into(), format!("{lanes}{}", if self.lanes.len() > 1 { manner } else { "" })));
        rows.extend(self.lanes.iter().filter_map(|lane| Some(("bundle".into(), lane.bundle.clone()?))));
        let component = |component: &Component| {
            format!(
                "{} ({})",
                component.name,
                component.objects.map_or("not rendered".into(), |objects| count(objects, "object"))
            )
        };
        rows.extend(
            self.levels
                .iter()
                .enumerate()
                .map(|(index, level)| (format!("level {}", index + 1), level.iter().map(component).join(", "))),
        );
        rows.push(("gate".into(), self.gate.join(", ")));
        rows.extend((!self.steps.is_empty()).then(|| ("steps".into(), self.steps.join(", "))));
        rows.push(("budgets".into(), self.budgets.iter().map(|(name, budget)| format!("{name} {budget}")).join(", ")));
        rows.push(("worst case".into(), Span(Duration::from_secs(self.worst_case_seconds)).to_string()));
        format!(
            "{} is ready to run\n{}",
            self.name,
            rows.iter().map(|(label, text)| format!("  {label:<12} {}\n", inert(text))).join("")
        )
    }
}
