//! A rolling update of the control plane, under a stack that must stay ready.

mod access;
mod drain;
mod monitor;
mod node;
mod quorum;
mod route;
mod walk;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::api::Api;
use crate::bundle::Stack;
use crate::cluster::{self, Cluster};
use crate::config::Plan;
use crate::config::drill::Drill;
use crate::deadline::Deadline;
use crate::deploy::installed::settle_scopes;
use crate::error::{Error, Result};
use crate::judge::{Rules, Scope};
use crate::log::Log;
use crate::model::{ClusterType, Happened, Judgement, LaneInfo, Phase, Verdict};
use crate::run::folder::Folder;
use crate::run::{self, Conclusion, Lane, LaneOptions, Stop, check};
use access::Access;
use node::Updater;
use quorum::FEWEST_MEMBERS;
use route::SHORT;
pub use route::{Route, Step};
use walk::Walk;

/// What the user asked of a drill.
pub struct Request {
    pub route: Route,
    /// A kept cluster to drill, in place of the config's.
    pub on: Option<String>,
    pub keep: bool,
    pub dry_run: bool,
    /// Whether the user has agreed to nodes being updated on a cluster that may be in real use.
    pub is_confirmed: bool,
    pub out: Option<PathBuf>,
    /// The command line that chooses the same config again.
    pub command: Vec<String>,
}

impl Request {
    /// Refuses a drill that the config alone rules out.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        let (cluster, drill) = (&plan.config.cluster, &plan.config.drill);
        let members = usize::from(cluster.control_planes.unwrap_or(1));
        let (path, message) = match cluster.kind {
            _ if self.on.is_some() => return Ok(()),
            ClusterType::Eks => {
                ("cluster.type", "AWS runs the control plane of EKS, so there are no nodes to drill".into())
            }
            ClusterType::Local | ClusterType::Kind if members < FEWEST_MEMBERS => {
                ("cluster", format!("{}; set `cluster.controlPlanes: 3`", quorum::too_few(members)))
            }
            kind if kind != ClusterType::Local
                && self.changes_nodes()
                && drill.update.is_empty()
                && drill.reboot.is_empty() =>
            {
                ("drill", "nothing would be updated; set `drill.update`, `drill.reboot` or both".into())
            }
            ClusterType::Existing => return Ok(()),
            _ => return check::runnable(plan, self.keep, false),
        };
        Err(plan.source.problem(path, message).into())
    }

    /// Whether any node is cordoned, drained, updated or uncordoned.
    pub fn changes_nodes(&self) -> bool {
        !self.dry_run && self.route.only.is_none_or(Step::changes_node)
    }

    fn makes_cluster(&self, plan: &Plan) -> bool {
        self.on.is_none() && plan.config.cluster.kind != ClusterType::Existing
    }

    /// A cluster that is already there may turn out to have more nodes than this counts.
    fn worst_case(&self, plan: &Plan) -> Duration {
        let (drill, hold) = (&plan.config.drill, plan.config.gate.hold.0);
        let per_node: Duration = self.route.steps(false).iter().map(|step| step.budget(drill, hold)).sum();
        let nodes = if self.route.nodes.is_empty() { FEWEST_MEMBERS } else { self.route.nodes.len() };
        let around =
            if self.makes_cluster(plan) { check::worst_case(plan) } else { plan.config.budget.check.0 + SHORT };
        around + 2 * SHORT + drill.budget.health.0 + (SHORT + per_node) * nodes as u32
    }
}

/// Runs the drill in a new run folder. The plan has one deployer.
pub async fn control_plane(plan: Plan, request: &Request) -> Result<Conclusion> {
    let (signals, id) = (&Deadline::on_signal()?, run::new_id());
    let (folder, log) = Folder::create(request.out.as_deref(), &id)?;
    let lane = check::lanes(&plan).remove(0);
    let command = if request.dry_run { "drill control-plane --dry-run" } else { "drill control-plane" };
    log.record(Happened::RunStarted(run::info(command, &plan, &id, vec![lane.clone()], request.worst_case(&plan))));

    let drill = async {
        let deadline = &signals.within(plan.config.budget.check.0);
        let stack = &check::offline(plan, &id, &log, deadline).await?;
        let exercise = Exercise { request, stack, folder: &folder, log: log.lane(&lane.name), lane, signals };
        if !request.makes_cluster(&stack.plan) {
            return exercise.on_running_cluster().await;
        }
        check::online(stack, &BTreeMap::new(), &log, deadline).await?;
        exercise.on_new_cluster(&log).await
    };
    let result = Box::pin(drill).await;
    let has_leftovers = log.events().iter().any(|event| matches!(event.what, Happened::LeftBehind(_)));
    match result {
        Ok(verdict) => run::conclude(verdict, has_leftovers, &folder, &log, signals),
        Err(error @ Error::Input(_)) if !has_leftovers => {
            log.record(Happened::RunFinished { verdict: error.verdict(), exit_code: error.exit_code() });
            folder.finish(&log).and(Err(error))
        }
        Err(error) => {
            log.record(Happened::Judged { phase: Phase::Check, judgement: judgement_of(Phase::Check, &error) });
            run::conclude(error.verdict(), has_leftovers, &folder, &log, signals)
        }
    }
}

struct Exercise<'a> {
    request: &'a Request,
    stack: &'a Stack,
    lane: LaneInfo,
    folder: &'a Folder,
    /// The lane's.
    log: Log,
    signals: &'a Deadline,
}

impl Exercise<'_> {
    /// Makes a cluster, installs the stack, drills, and tears down.
    async fn on_new_cluster(&self, run_log: &Log) -> Result<Verdict> {
        let options = LaneOptions { keep: self.request.keep, ..LaneOptions::default() };
        let mut lane = Lane::new(self.stack, self.lane.clone(), options, self.folder.path(), run_log);
        let mut outcome = lane.install(self.signals).await;
        let mut walked = Ok(Judgement::of(Vec::new()));
        if let (Ok(()), Some((cluster, sight))) = (&outcome, lane.parts()) {
            walked = match sight.rules.clone() {
                Some(rules) => self.walk(cluster, sight.api.clone(), rules).await,
                None => Err(Error::environment("the lane has no gate to repeat")),
            };
            let judgement = walked.clone().unwrap_or_else(|error| judgement_of(Phase::Steps, &error));
            if !judgement.passed() {
                outcome = Err(Stop::Judged(judgement));
            }
        }
        let verdict = lane.finish(outcome).await.verdict;
        if let Err(error @ Error::Input(_)) = walked { Err(error) } else { Ok(verdict) }
    }

    /// Drills a cluster that has the stack already, and leaves it running.
    async fn on_running_cluster(&self) -> Result<Verdict> {
        let (plan, log, deadline) = (&self.stack.plan, &self.log, &self.signals.within(SHORT));
        let mut cluster = match &self.request.on {
            Some(id) => Cluster::open(id, log, deadline).await?,
            None => Cluster::reserve(&cluster::Request {
                id: run::cluster_id(&plan.config.name, &self.stack.run_id),
                name: &plan.config.name,
                spec: &plan.config.cluster,
                dir: &plan.dir,
                deployers: Vec::new(),
                keep: false,
            })?,
        };
        log.record(Happened::LaneStarted);
        let drill = async {
            match cluster.local() {
                Some(local) => local.disclose(log),
                None if self.request.changes_nodes() && !self.request.is_confirmed => {
                    return Err(Error::input(
                        "this cluster may be in real use; pass --yes to update its control plane",
                    ));
                }
                None if self.request.on.is_none() => cluster.create(log, deadline).await?,
                None => {}
            }
            let api = Api::connect(Some(&cluster.kubeconfig()), None, deadline).await?;
            let declared = &self.stack.contents(self.lane.deployer).declared;
            let mut expected: Vec<_> = declared.iter().flat_map(crate::bundle::render::Declared::expected).collect();
            settle_scopes(&mut expected, &api, deadline).await?;
            let gate = plan.config.gate.clone();
            self.walk(
                &cluster,
                api,
                Rules { policy: plan.config.policy, gate, ..Rules::new(Scope::Expected(expected)) },
            )
            .await
        };
        let walked = drill.await;
        if self.request.on.is_none() {
            // An `existing` cluster is never deleted. This removes our record and copy of its credentials.
            let leftovers = cluster.destroy(log, &Deadline::after(SHORT)).await;
            leftovers.into_iter().for_each(|leftover| log.record(Happened::LeftBehind(leftover)));
        }
        let judgement = walked.clone().unwrap_or_else(|error| judgement_of(Phase::Steps, &error));
        let verdict = judgement.verdict;
        log.record(Happened::LaneFinished { judgement });
        if let Err(error @ Error::Input(_)) = walked { Err(error) } else { Ok(verdict) }
    }

    async fn walk(&self, cluster: &Cluster, api: Api, mut rules: Rules) -> Result<Judgement> {
        let Self { request, log, signals, .. } = self;
        let (plan, local) = (&self.stack.plan, cluster.local());
        let mut config = plan.config.drill.clone();
        if local.is_some() {
            log.simulated("A control-plane node's reboot is a real restart of its etcd member and API server, and of nothing else.");
            if plan.source.config.cluster.kind != ClusterType::Local {
                log.simulated("The `drill` section is written for another cluster, so its commands were not run.");
                config =
                    Drill { update: Vec::new(), reboot: Vec::new(), selector: Drill::default().selector, ..config };
            }
        }
        if request.dry_run {
            log.note("This is a dry run: no node is changed, and the gate has no hold and runs no command.");
            rules.gate.hold = Default::default();
            rules.gate.checks.retain(|check| check.command.is_empty());
        }
        let tools = access::tools(&config, local.is_some(), log, &signals.within(plan.config.budget.check.0)).await?;
        let access = Access { api, config: &config, dir: &plan.dir, kubeconfig: cluster.kubeconfig(), local, tools };
        let logs = &self.folder.path().join(&self.lane.name).join("drill");
        let is_kept = request.on.is_some() || (request.keep && request.makes_cluster(plan));
        let on = is_kept.then(|| ["--on".into(), cluster.id().into()]).into_iter().flatten();
        let walk = Walk {
            updater: Updater { access, rules, dry_run: request.dry_run, logs, log },
            route: &request.route,
            command: (is_kept || !request.makes_cluster(plan))
                .then(|| request.command.iter().cloned().chain(on).collect()),
        };

        log.record(Happened::PhaseStarted { phase: Phase::Steps });
        let walked = tokio::select! {
            walked = Box::pin(walk.run(signals)) => walked,
            error = cluster.broken() => Err(error),
        };
        let judgement = walked.clone().unwrap_or_else(|error| judgement_of(Phase::Steps, &error));
        let verdict = judgement.verdict;
        log.record(Happened::Judged { phase: Phase::Steps, judgement });
        log.record(Happened::PhaseFinished { phase: Phase::Steps, verdict });
        walked
    }
}

fn judgement_of(phase: Phase, error: &Error) -> Judgement {
    Judgement { verdict: error.verdict(), ..Judgement::of(vec![run::finding_of(phase, error)]) }
}
