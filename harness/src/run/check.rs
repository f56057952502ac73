//! What is settled before anything is provisioned: the lanes, the worst-case time, and whether the input is sound.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::bundle::{self, Stack};
use crate::config::gate::Check;
use crate::config::{Choice, Faults, Plan, Source};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Deployer, Happened, LaneInfo, sha256};
use crate::tools::Tools;
use crate::{cluster, deploy, files, oci, process, steps};

/// The config as a plan, with everything refused that needs no program to see.
pub fn plan(config: &Path, choice: &Choice) -> Result<Plan> {
    let mut plan = Source::read(config)?.plan(choice)?;
    Stack::precheck(&mut plan)?;
    Ok(plan)
}

/// Refuses lanes that cannot run as they are asked to. `keeps` says that clusters will outlive their lanes.
pub fn runnable(plan: &Plan, keeps: bool, unordered: bool) -> Result<()> {
    let (config, kind, is_several) = (&plan.config, plan.config.cluster.kind, plan.deployers.len() > 1);
    let needs_registry =
        plan.deployers.iter().find(|deployer| **deployer != Deployer::Helmfile).filter(|_| !side_by_side(plan));
    let faults = [
        (kind == ClusterType::Existing && is_several).then(|| {
            (
                "deployers",
                "an `existing` cluster takes one deployer per run; name one in `deployers`, or pass --deployer".into(),
            )
        }),
        (kind != ClusterType::Existing && !side_by_side(plan) && is_several && keeps).then(|| {
            (
                "deployers",
                format!(
                    "lanes on `{kind}` run one after another, so --keep and --until take one deployer; pass --deployer"
                ),
            )
        }),
        (needs_registry.filter(|_| config.registry.is_none())).map(|deployer| {
            (
                "cluster",
                format!(
                    "{deployer} pulls its bundle from a registry, and `{kind}` has none of its own; set `registry.url`"
                ),
            )
        }),
        (unordered && config.bundle.is_some()).then(|| {
            ("bundle", "--unordered needs `components`: a bundle made elsewhere has its order built in".into())
        }),
    ];
    plan.source.refuse(faults.into_iter().flatten().map(|(path, message)| (path.to_owned(), message)).collect())
}

pub fn lanes(plan: &Plan) -> Vec<LaneInfo> {
    let cluster = plan.config.cluster.kind;
    let emulated = |deployer| deployer == Deployer::Flux && cluster == ClusterType::Local;
    let lane = |&deployer: &Deployer| LaneInfo {
        name: deployer.name().into(),
        deployer,
        cluster,
        emulated: emulated(deployer),
        stage: None,
    };
    plan.deployers.iter().map(lane).collect()
}

/// Whether each lane has a cluster, and a registry, on this machine. Other lanes take turns.
pub fn side_by_side(plan: &Plan) -> bool {
    matches!(plan.config.cluster.kind, ClusterType::Local | ClusterType::Kind)
}

/// Each budget of one lane, in order.
pub fn lane_budgets(plan: &Plan) -> Vec<(&'static str, Duration)> {
    let (budget, (cluster, teardown)) = (&plan.config.budget, plan.cluster_budgets());
    let steps = (!plan.config.steps.is_empty()).then_some(("steps", budget.steps.0));
    let work = [("cluster", cluster), ("install", budget.install.0), ("gate", budget.gate.0)].into_iter().chain(steps);
    work.chain([("stopping programs", 2 * process::STOP_GRACE), ("collect", budget.collect.0), ("teardown", teardown)])
        .collect()
}

/// The longest that one lane can take.
pub fn lane_worst_case(plan: &Plan) -> Duration {
    lane_budgets(plan).iter().map(|(_, budget)| *budget).sum()
}

/// The longest that a run can take.
pub fn worst_case(plan: &Plan) -> Duration {
    let turns = if side_by_side(plan) { 1 } else { plan.deployers.len() as u32 };
    plan.config.budget.check.0 + lane_worst_case(plan) * turns
}

/// The worst case, less what is held back for the last lane's diagnostics and teardown.
pub fn working_time(plan: &Plan) -> Duration {
    worst_case(plan) - (2 * process::STOP_GRACE + plan.config.budget.collect.0 + plan.cluster_budgets().1)
}

/// Reads, lints and renders the stack and the steps. It reaches nothing but chart repositories.
pub async fn offline(plan: Plan, run_id: &str, log: &Log, deadline: &Deadline) -> Result<Stack> {
    plan.source.refuse(missing_programs(&plan))?;
    let stack = Stack::read(plan, run_id, log, deadline).await?;
    steps::check(&stack.plan, log, deadline).await?;
    Ok(stack)
}

/// Those of the gate's checks, which would otherwise be missed only once the stack is installed.
fn missing_programs(plan: &Plan) -> Faults {
    let fault = |(index, check): (usize, &Check)| {
        let fault = process::Command::fault(&check.command, &plan.dir)?;
        Some((format!("gate.checks.{index}.command"), format!("check `{}` {fault}", check.name)))
    };
    plan.config.gate.checks.iter().enumerate().filter_map(fault).collect()
}

/// Proves that the registry takes our credentials and that the clusters can be made, and installs every program at once.
pub async fn online(stack: &Stack, clusters: &BTreeMap<String, String>, log: &Log, deadline: &Deadline) -> Result<()> {
    let plan = &stack.plan;
    let id = clusters.values().next().cloned().unwrap_or_else(|| super::cluster_id(&plan.config.name, &stack.run_id));
    let request = cluster_request(plan, id, plan.deployers.clone(), false);
    let mut needed = cluster::tools(&request);
    needed.extend(plan.deployers.iter().flat_map(|deployer| deploy::tools(*deployer)));
    if let Some(&deployer) = plan.deployers.first().filter(|_| plan.config.registry.is_some()) {
        oci::preflight(&bundle::address(plan, None, deployer, &stack.run_id, deployer.name()), deadline).await?;
    }
    Tools::get(&needed, log, deadline).await?;
    cluster::preflight(&request, log, deadline).await
}

pub(super) fn cluster_request(plan: &Plan, id: String, deployers: Vec<Deployer>, keep: bool) -> cluster::Request<'_> {
    cluster::Request { id, name: &plan.config.name, spec: &plan.config.cluster, dir: &plan.dir, deployers, keep }
}

/// A digest of the config and, if that is fixed, of what this deployer installs.
pub(super) fn fingerprint(stack: &Stack, deployer: Deployer) -> Result<String> {
    let config = &stack.plan.config;
    let releases = bundle::fingerprint(stack.contents(deployer).releases.iter().filter(|_| stack.plan.is_fixed()))?;
    Ok(format!("sha256:{}", sha256(files::to_json(config) + &releases)))
}

/// Refuses to go on with a stack other than the one that the run started with.
pub(super) fn unchanged(stack: &Stack, log: &Log) -> Result<()> {
    let now = Happened::StackRead { fingerprint: fingerprint(stack, stack.plan.deployers[0])? };
    if log.events().iter().any(|event| event.what == now) {
        return Ok(());
    }
    Err(Error::input(
        "the config or its components have changed since the run started; put them back, or end the run with `resume --teardown`",
    ))
}
