//! The end of a lane, whatever came before: its evidence, its teardown and its verdict.

use std::time::Duration;

use super::{Lane, Sight};
use crate::compare::Inventory;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::judge::{Rules, Scope};
use crate::model::{Finding, Happened, Judgement, Phase, State, Verdict};
use crate::run::phases::{Phases, Stop, finding_of};
use crate::run::{inventory, teardown};
use crate::{cluster, collect, files};

/// How a lane ended.
pub struct Ending {
    pub lane: String,
    pub verdict: Verdict,
    pub is_paused: bool,
    pub has_leftovers: bool,
    pub inventory: Option<Inventory>,
}

impl Lane<'_> {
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
            let _ = phases.run(Phase::Collect, async |deadline| self.debug_bundle(deadline).await).await;
        }
        self.censor_program_logs();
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

    /// Helm's complaints quote the values that it was refused.
    fn censor_program_logs(&self) {
        let files = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "log")) {
            let Ok(mut text) = std::fs::read_to_string(&file) else { continue };
            self.stack.contents(self.info.deployer).secrets.hide(&mut text);
            if files::write(&file, text).is_err() {
                let _ = std::fs::remove_file(file);
            }
        }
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

    async fn debug_bundle(&self, deadline: &Deadline) -> Result<(), Stop> {
        if let (Some(cluster), Some(Sight { api, waiter, rules, .. })) = (&self.cluster, &self.sight) {
            let judged = rules.as_ref().map(|rules| (rules, waiter.snapshot()));
            collect::debug_bundle(
                api,
                judged,
                &self.stack.contents(self.info.deployer).secrets,
                &cluster.controller_logs(),
                &self.folder.join("debug"),
                &self.log,
                deadline,
            )
            .await;
        }
        Ok(())
    }
}
