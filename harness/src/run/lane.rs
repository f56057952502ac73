//! One deployer installing the stack on one cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

use super::phases::{Phases, Stop, finding_of};
use super::{check, inventory, teardown};
use crate::api::Api;
use crate::bundle::generate::{Names, Target};
use crate::bundle::{self, Bundle, Stack};
use crate::cluster::{self, Cluster};
use crate::compare::{self, Inventory};
use crate::config::Span;
use crate::deadline::Deadline;
use crate::deploy::installed::Installed;
use crate::deploy::{Deployment, Follower, controllers};
use crate::error::{Error, Result};
use crate::judge::{Expected, Rules, Scope};
use crate::log::Log;
use crate::model::{ComponentInfo, Deployer, Finding, Happened, Judgement, LaneInfo, Phase, State, Verdict};
use crate::oci::{self, Packaging};
use crate::wait::Waiter;
use crate::{collect, steps};

#[derive(Clone, Default)]
pub struct LaneOptions {
    /// By default, a new one.
    pub cluster_id: Option<String>,
    /// By default, the components' own.
    pub names: Option<Names>,
    /// Whether the cluster and the pushed bundle stay.
    pub keep: bool,
    /// Whether the pushed bundle stays, as it must when a real cluster goes on syncing from it.
    pub keep_artifact: bool,
    /// Whether Argo CD gets the components' Applications and no root, which would prune any others.
    pub rootless: bool,
    pub until: Option<Phase>,
    pub unordered: bool,
    pub clear_pending: bool,
}

/// A lane that is under way. Whatever [`Self::install`] returns must be given to [`Self::finish`].
pub struct Lane<'a> {
    stack: &'a Stack,
    info: LaneInfo,
    options: LaneOptions,
    folder: PathBuf,
    log: Log,
    cluster: Option<Cluster>,
    sight: Option<Sight>,
}

/// The lane's view of its cluster.
pub struct Sight {
    pub api: Api,
    pub waiter: Waiter,
    /// The rules of the latest wait: once the lane has passed, the gate's.
    pub rules: Option<Rules>,
    hooks: Vec<String>,
}

/// How a lane ended.
pub struct Ending {
    pub lane: String,
    pub verdict: Verdict,
    pub is_paused: bool,
    pub has_leftovers: bool,
    pub inventory: Option<Inventory>,
}

impl<'a> Lane<'a> {
    /// `run_folder` and `run_log` are the whole run's.
    pub fn new(stack: &'a Stack, info: LaneInfo, options: LaneOptions, run_folder: &Path, run_log: &Log) -> Self {
        Self {
            stack,
            folder: run_folder.join(&info.name),
            log: run_log.lane(&info.name),
            info,
            options,
            cluster: None,
            sight: None,
        }
    }

    /// The cluster and the view of it, once the `cluster` phase has passed.
    pub fn parts(&mut self) -> Option<(&Cluster, &mut Sight)> {
        self.cluster.as_ref().zip(self.sight.as_mut())
    }

    fn phases(&self, work: Deadline) -> Phases<'a> {
        Phases { plan: &self.stack.plan, until: self.options.until, log: self.log.clone(), work }
    }

    /// Every phase from `cluster` to `steps` that an earlier process has not done.
    pub async fn install(&mut self, work: &Deadline) -> Result<(), Stop> {
        let phases = self.phases(work.clone());
        if !phases.is_done(Phase::Cluster) {
            self.log.record(Happened::LaneStarted);
        }
        let is_made = phases.is_done(Phase::Cluster);
        let target =
            phases.run(Phase::Cluster, async |deadline| Ok(self.reach_cluster(is_made, deadline).await?)).await?;
        let (Some(cluster), Some(mut sight)) = (&self.cluster, self.sight.take()) else { return Ok(()) };
        let result = tokio::select! {
            biased;
            error = cluster.broken() => Err(Stop::from(error).in_phase(Phase::Cluster)),
            result = Box::pin(self.deliver(&phases, &target, cluster, &mut sight)) => result,
        };
        self.sight = Some(sight);
        result
    }

    async fn reach_cluster(&mut self, is_made: bool, deadline: &Deadline) -> Result<Target> {
        let (stack, log, deployer) = (self.stack, &self.log, self.info.deployer);
        let id = self
            .options
            .cluster_id
            .clone()
            .unwrap_or_else(|| super::cluster_id(&stack.plan.config.name, &stack.run_id));
        let cluster = if is_made {
            self.cluster.insert(Cluster::open(&id, log, deadline).await?)
        } else {
            let is_paused = self.options.until.is_some() && !self.options.keep;
            let mut spec = stack.plan.config.cluster.clone();
            // Nobody can resume a run after its deadline, so a sweep need not spare its cluster any longer.
            spec.expires_after = spec.expires_after.or(is_paused.then(|| Span(check::lane_worst_case(&stack.plan))));
            let request = check::cluster_request(&stack.plan, id, vec![deployer], is_paused || self.options.keep);
            let cluster = self.cluster.insert(Cluster::reserve(&cluster::Request { spec: &spec, ..request })?);
            cluster.create(log, deadline).await?;
            cluster
        };
        let kubeconfig = cluster.kubeconfig();
        let api = Api::connect(Some(&kubeconfig), None, deadline).await?;
        let waiter = Waiter::new(api.clone(), Some(kubeconfig.clone()), stack.plan.dir.clone(), log.clone());
        self.sight = Some(Sight { api: api.clone(), waiter, rules: None, hooks: Vec::new() });
        let address =
            bundle::address(&stack.plan, cluster.registry().as_ref(), deployer, &stack.run_id, &self.info.name);
        let mut target = Target {
            unordered: self.options.unordered,
            rootless: self.options.rootless,
            ..stack.target(deployer, address)
        };
        target.names = self.options.names.clone().unwrap_or(target.names);
        if stack.plan.config.registry.is_some() && !self.options.keep_artifact && !is_made {
            cluster.record_artifact(&target.address, &stack.run_id)?;
        }
        if deployer != Deployer::Helmfile {
            let needs_source_watcher = stack.contents(deployer).needs_source_watcher;
            target.namespace =
                controllers::ensure(deployer, needs_source_watcher, &api, &kubeconfig, log, deadline).await?;
            target.flux_access =
                controllers::grant_pull(deployer, &target.namespace, &target.address, &api, deadline).await?;
        }
        Ok(target)
    }

    async fn deliver(
        &self,
        phases: &Phases<'_>,
        target: &Target,
        cluster: &Cluster,
        sight: &mut Sight,
    ) -> Result<(), Stop> {
        let (plan, log) = (&self.stack.plan, &self.log);
        let is_planned = phases.is_done(Phase::Bundle);
        let bundle = phases
            .run(Phase::Bundle, async |deadline| Ok(self.stack.bundle(target, &self.info.name, log, deadline).await?))
            .await?;
        for release in bundle.releases.iter().filter(|_| !is_planned) {
            log.record(Happened::ComponentPlanned(ComponentInfo {
                component: release.name.clone(),
                needs: release.needs.clone(),
            }));
        }
        let has_registry = plan.config.registry.is_some() || cluster.registry().is_some();
        let push = async |deadline: &Deadline| {
            Ok(if has_registry { Some(self.push(&bundle, target, deadline).await?) } else { None })
        };
        let digest = phases.run(Phase::Push, push).await?;
        let Sight { api, waiter, rules, hooks } = sight;
        let declared = &self.stack.contents(target.deployer).declared;
        let deployment = Deployment {
            plan,
            bundle: &bundle,
            declared,
            api,
            kubeconfig: cluster.kubeconfig(),
            pushed: digest.map(|digest| (target.address.clone(), digest)),
            flux_access: target.flux_access.clone(),
            unordered: self.options.unordered,
            clear_pending: self.options.clear_pending,
            folder: self.folder.clone(),
            log,
        };
        let sees_install = !phases.is_done(Phase::Install);
        // A later process would log each component again, at the wrong time.
        let (silent, is_synced) = (Log::silent(), phases.is_done(Phase::Sync));
        let mut follower = Follower::new(&bundle, declared, sees_install, if is_synced { &silent } else { log });
        *rules = Some(deployment.install_rules());
        phases
            .judge(Phase::Install, async |deadline| deployment.install(waiter, &mut follower, deadline).await)
            .await?;
        phases.judge(Phase::Sync, async |deadline| deployment.sync(waiter, &mut follower, deadline).await).await?;
        let is_gated = phases.is_done(Phase::Gate);
        let gate = async |deadline: &Deadline| {
            let installed = Installed::read(&deployment, deadline).await?;
            let (expected, unrendered) = installed.expected(declared, api, deadline).await?;
            *hooks = installed.hooks;
            let rules = rules.insert(Rules {
                policy: plan.config.policy,
                gate: plan.config.gate.clone(),
                ..Rules::new(Scope::Expected(expected))
            });
            if is_gated {
                return Ok(());
            }
            if !unrendered.is_empty() {
                log.note(format!(
                    "rendered offline but not on this cluster, so not awaited: {}",
                    unrendered.iter().map(|expected| &expected.id).join(", ")
                ));
            }
            let judgement = waiter.until(rules, &mut follower, deadline).await?;
            log.record(Happened::Judged { phase: Phase::Gate, judgement: judgement.clone() });
            if judgement.passed() { Ok(self.check_order(&unrendered)) } else { Err(Stop::Judged(judgement)) }
        };
        phases.run(Phase::Gate, gate).await?;
        if plan.config.steps.is_empty() {
            return Ok(());
        }
        let logs = self.folder.join("steps");
        phases
            .judge(Phase::Steps, async |deadline| {
                steps::run(plan, api, &deployment.kubeconfig, &logs, log, deadline).await
            })
            .await
    }

    async fn push(&self, bundle: &Bundle, target: &Target, deadline: &Deadline) -> Result<String> {
        let earlier = self.log.events().into_iter().rev().take_while(|event| event.what != Happened::LaneStarted);
        if let Some(digest) = earlier
            .filter_map(|event| if let Happened::Pushed { digest, .. } = event.what { Some(digest) } else { None })
            .next()
        {
            return Ok(digest);
        }
        let packaging = if target.deployer == Deployer::ArgocdHelm { Packaging::Chart } else { Packaging::Folder };
        let digest = oci::push(&bundle.dir, packaging, &target.address, Some(&self.stack.run_id), deadline).await?;
        let reference = format!("oci://{}:{}", target.address.push, target.address.tag);
        self.log.record(Happened::Pushed { reference, digest: digest.clone() });
        Ok(digest)
    }

    /// A component that did not render all of its workloads here was never seen ready, and is left out.
    fn check_order(&self, unrendered: &[Expected]) {
        let mut events = self.log.events();
        for event in &mut events {
            if let Happened::ComponentPlanned(planned) = &mut event.what {
                planned
                    .needs
                    .retain(|need| unrendered.iter().all(|expected| expected.component.as_ref() != Some(need)));
            }
        }
        self.log.record(Happened::OrderChecked(compare::order(&events)));
    }

    /// The phases `collect` and `teardown`. They have time of their own, which no signal cuts short.
    pub async fn finish(mut self, outcome: Result<(), Stop>) -> Ending {
        let phases = self.phases(Deadline::after(Duration::MAX));
        let collected = match outcome {
            Ok(()) => {
                phases
                    .run(Phase::Collect, async |deadline| {
                        Ok(self.inventory(phases.is_done(Phase::Collect), deadline).await?)
                    })
                    .await
            }
            Err(stop) => Err(stop),
        };
        let mut ending = Ending {
            lane: self.info.name.clone(),
            verdict: Verdict::Pending,
            is_paused: true,
            has_leftovers: false,
            inventory: None,
        };
        let judgement = match collected {
            Err(Stop::Paused) => return ending,
            Ok(_) if self.options.until.is_some() && self.passed().passed() => return ending,
            Ok(inventory) => {
                ending.inventory = Some(inventory);
                self.passed()
            }
            Err(Stop::Judged(judgement)) => judgement,
            Err(Stop::Failed(error)) => Judgement::of(vec![finding_of(Phase::Collect, &error)]),
        };
        let phases = Phases { until: None, ..phases };
        if ending.inventory.is_none() && judgement.verdict != Verdict::Interrupted && self.sight.is_some() {
            let _ = phases.run(Phase::Collect, async |deadline| Ok(self.debug_bundle(deadline).await)).await;
        }
        let is_usable = phases.is_done(Phase::Cluster);
        self.sight = None;
        let (budget, keeps) = (self.stack.plan.cluster_budgets().1, self.options.keep && is_usable);
        match (self.cluster.take(), &self.options.cluster_id) {
            (Some(cluster), _) if keeps => {
                let (kubeconfig, remove) = (cluster.kubeconfig(), cluster::down_command(cluster.id(), None));
                self.log.note(format!(
                    "the cluster is kept: KUBECONFIG={}; remove it with `{remove}`",
                    kubeconfig.display()
                ));
            }
            (Some(cluster), _) => _ = teardown::held(cluster, budget, &self.log).await,
            (None, Some(id)) if !keeps => _ = teardown::recorded(id, budget, &self.log).await,
            (None, _) => {}
        }
        ending.has_leftovers = self.log.events().iter().any(|event| matches!(event.what, Happened::LeftBehind(_)));
        let verdict = judgement.verdict;
        self.log.record(Happened::LaneFinished { judgement });
        Ending { verdict, is_paused: false, ..ending }
    }

    /// The judgement of a lane whose phases all passed. Only a broken install order can still fail it.
    fn passed(&self) -> Judgement {
        let mut lane = Judgement::of(Vec::new());
        for event in self.log.events() {
            match event.what {
                Happened::Judged { phase: Phase::Sync, judgement } => lane.lenient = judgement.lenient,
                Happened::Judged { phase: Phase::Gate, judgement } => {
                    lane = Judgement { lenient: lane.lenient, ..judgement }
                }
                Happened::OrderChecked(order) if !self.options.unordered && !order.violations.is_empty() => {
                    lane.verdict = Verdict::Fail;
                    lane.findings.extend(order.violations.into_iter().map(|violation| Finding {
                        component: Some(violation.component.clone()),
                        ..Finding::about(
                            format!("Component/{}", violation.component),
                            State::Fail,
                            "InstalledOutOfOrder",
                            violation.message,
                        )
                    }));
                }
                _ => {}
            }
        }
        lane
    }

    async fn inventory(&self, is_taken: bool, deadline: &Deadline) -> Result<Inventory> {
        match &self.sight {
            _ if is_taken => inventory::load(&self.folder),
            Some(Sight { api, rules: Some(Rules { scope: Scope::Expected(expected), .. }), hooks, .. }) => {
                inventory::take(self.stack, self.info.deployer, expected, hooks.clone(), api, &self.folder, deadline)
                    .await
            }
            _ => Err(Error::environment("the lane has no view of its cluster")),
        }
    }

    async fn debug_bundle(&self, deadline: &Deadline) {
        if let (Some(cluster), Some(Sight { api, waiter, rules, .. })) = (&self.cluster, &self.sight) {
            let judged = rules.as_ref().map(|rules| (rules, waiter.snapshot()));
            collect::debug_bundle(
                api,
                judged,
                &cluster.controller_logs(),
                &self.folder.join("debug"),
                &self.log,
                deadline,
            )
            .await;
        }
    }
}
