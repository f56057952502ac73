//! A lane's phases: their order, their budgets, and their place in the log.

use std::time::Duration;

use jiff::Timestamp;

use crate::config::Plan;
use crate::deadline::Deadline;
use crate::error::Error;
use crate::log::Log;
use crate::model::{Event, Finding, Happened, Judgement, Phase, State, Verdict};

/// Why a lane does not go on.
pub enum Stop {
    /// `--until` says so.
    Paused,
    Judged(Judgement),
    /// Not yet tied to a phase.
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    /// Errors take the verdict that they mean in this phase.
    pub(super) fn in_phase(self, phase: Phase) -> Self {
        let Self::Failed(error) = self else { return self };
        let finding = finding_of(phase, &error);
        let verdict = if let Error::Interrupted(_) = error { Verdict::Interrupted } else { finding.state.into() };
        Self::Judged(Judgement { verdict, ..Judgement::of(vec![finding]) })
    }
}

/// An error as a finding. Time that runs out while the stack is being waited for is `pending`.
pub fn finding_of(phase: Phase, error: &Error) -> Finding {
    let about = |state, reason| Finding::about(format!("Phase/{phase}"), state, reason, error.to_string());
    match error {
        Error::Input(_) => about(State::Error, "BadInput"),
        Error::TimedOut(_) if (Phase::Install..=Phase::Steps).contains(&phase) => about(State::Pending, "TimedOut"),
        Error::TimedOut(_) => about(State::Error, "TimedOut").blame_environment(),
        Error::Environment(_) => about(State::Error, "Error").blame_environment(),
        Error::Interrupted(_) => about(State::Error, "Interrupted").blame_environment(),
    }
}

/// How long ago an event was, by the wall clock, since it may be another process's.
pub(super) fn age(event: Option<&Event>) -> Duration {
    event.and_then(|event| Timestamp::now().duration_since(event.time).try_into().ok()).unwrap_or_default()
}

pub(super) struct Phases<'a> {
    pub plan: &'a Plan,
    pub until: Option<Phase>,
    pub log: Log,
    /// The run's own deadline.
    pub work: Deadline,
}

impl Phases<'_> {
    /// Whether the phase has passed, in this process or in an earlier one.
    pub fn is_done(&self, phase: Phase) -> bool {
        self.log.events().iter().any(|event| event.what == Happened::PhaseFinished { phase, verdict: Verdict::Pass })
    }

    /// Runs a phase within its budget. One that is done runs again unlogged, to rebuild what later phases need.
    pub async fn run<T>(&self, phase: Phase, work: impl AsyncFnOnce(&Deadline) -> Result<T, Stop>) -> Result<T, Stop> {
        if self.is_done(phase) {
            return work(&self.work.within(self.budget(phase).0)).await.map_err(|stop| stop.in_phase(phase));
        }
        if self.until.is_some_and(|until| phase > until) {
            return Err(Stop::Paused);
        }
        self.log.record(Happened::PhaseStarted { phase });
        let (budget, since) = self.budget(phase);
        let spent = age(self.log.events().iter().find(|event| event.what == Happened::PhaseStarted { phase: since }));
        let deadline = self.work.within(budget.saturating_sub(spent));
        let result = if deadline.remaining().is_zero() {
            let finding = Finding::about(
                format!("Phase/{phase}"),
                State::Pending,
                "TimedOut",
                "time ran out before it could start",
            );
            Err(Stop::Judged(Judgement::of(vec![finding])))
        } else {
            work(&deadline).await.map_err(|stop| stop.in_phase(phase))
        };
        let verdict = if let Err(Stop::Judged(judgement)) = &result { judgement.verdict } else { Verdict::Pass };
        self.log.record(Happened::PhaseFinished { phase, verdict });
        result
    }

    /// Runs a phase that ends in a judgement, unless it is done. Anything but a pass stops the lane.
    pub async fn judge(
        &self,
        phase: Phase,
        work: impl AsyncFnOnce(&Deadline) -> Result<Judgement, Error>,
    ) -> Result<(), Stop> {
        if self.is_done(phase) {
            return Ok(());
        }
        let judged = async |deadline: &Deadline| {
            let judgement = work(deadline).await?;
            self.log.record(Happened::Judged { phase, judgement: judgement.clone() });
            if judgement.passed() { Ok(()) } else { Err(Stop::Judged(judgement)) }
        };
        self.run(phase, judged).await
    }

    /// The phase's budget, and the phase with which it starts to run.
    fn budget(&self, phase: Phase) -> (Duration, Phase) {
        let budget = &self.plan.config.budget;
        match phase {
            Phase::Check => (budget.check.0, phase),
            Phase::Cluster => (self.plan.cluster_budgets().0, phase),
            Phase::Bundle | Phase::Push | Phase::Install | Phase::Sync => (budget.install.0, Phase::Bundle),
            Phase::Gate => (budget.gate.0, phase),
            Phase::Steps => (budget.steps.0, phase),
            Phase::Collect => (budget.collect.0, phase),
            Phase::Teardown => (self.plan.cluster_budgets().1, phase),
        }
    }
}
