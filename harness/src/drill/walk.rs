//! One node after another, and the record of it.

use std::time::{Duration, Instant};

use super::monitor::{self, Regressions};
use super::node::{Stop, Updater, describe, refuse};
use super::quorum::{FEWEST_MEMBERS, too_few};
use super::route::{self, Route, SHORT, Step};
use crate::config::Span;
use crate::deadline::Deadline;
use crate::error::{Error, Result, did_you_mean};
use crate::log::Log;
use crate::model::{Finding, Happened, Judgement, State, StepResult, Verdict};

/// How long it may take to find out what state a failed drill has left.
const LAST_LOOK: Duration = Duration::from_secs(5);

/// A drill under way.
pub struct Walk<'a> {
    pub updater: Updater<'a>,
    pub route: &'a Route,
    /// The command line that reaches this cluster again, unless the cluster ends with the drill.
    pub command: Option<Vec<String>>,
}

impl Walk<'_> {
    /// `Err` is only for a signal or bad input.
    pub async fn run(&self, signals: &Deadline) -> Result<Judgement> {
        let mut done = Vec::new();
        let mut remaining = Vec::new();
        let start = async {
            remaining = self.nodes(signals).await?;
            self.baseline(&remaining[0], signals).await
        };
        if let Err(stop) = self.record("start", start).await {
            self.updater.log.note("The drill did not start, and has changed nothing.");
            return settle("Drill/start", stop);
        }
        while !remaining.is_empty() {
            let steps = self.route.steps(done.is_empty());
            let index =
                if done.is_empty() && self.route.from.is_some() { Ok(0) } else { self.next(&remaining, signals).await };
            let node = remaining.remove(*index.as_ref().unwrap_or(&0));
            let updated = match index {
                Ok(_) => self.observed(&node, self.update(&node, &steps, signals)).await,
                Err(error) => Err((steps[0], error.into())),
            };
            if let Err((step, stop)) = updated {
                self.explain(&done, &node, step, &remaining).await;
                return settle(&format!("Node/{node}"), stop);
            }
            done.push(node);
        }
        self.updater.log.note(format!("The order was {}.", done.join(", ")));
        Ok(Judgement::of(Vec::new()))
    }

    /// The nodes to update, of which there is at least one.
    async fn nodes(&self, signals: &Deadline) -> Result<Vec<String>, Stop> {
        let all = self.updater.access.nodes(&signals.within(SHORT)).await?;
        let all: Vec<_> = all.into_iter().map(|node| node.name).collect();
        if all.len() < FEWEST_MEMBERS {
            let message = format!("{} (nodes labelled {})", too_few(all.len()), self.updater.access.config.selector);
            refuse(vec![Finding::about("Cluster/etcd", State::Fail, "TooFewMembers", message).blame_environment()])?;
        }
        if let Some(unknown) = self.route.nodes.iter().find(|node| !all.contains(node)) {
            let fix = did_you_mean(unknown, all.iter().map(String::as_str));
            return Err(Error::input(format!("`{unknown}` is not a control-plane node; {fix}")).into());
        }
        Ok(if self.route.nodes.is_empty() { all } else { self.route.nodes.clone() })
    }

    /// A stack that is unready from the start would be blamed on the first node.
    async fn baseline(&self, first: &str, signals: &Deadline) -> Result<String, Stop> {
        if self.route.steps(true)[0] != Step::Preflight {
            return Ok("it begins after the preflight, as asked".into());
        }
        let quorum = self.updater.check_quorum(first, None, &signals.within(SHORT)).await?;
        let mut rules = self.updater.rules.clone();
        rules.gate.hold = Span::default();
        let judged =
            self.updater.gate(&rules, &signals.within(self.updater.access.config.budget.health.0)).await?.judged;
        Ok(format!("{quorum}; the stack's {judged} objects pass the gate"))
    }

    /// The leader may have changed, so it is asked for before each node.
    async fn next(&self, remaining: &[String], signals: &Deadline) -> Result<usize> {
        if remaining.len() == 1 {
            return Ok(0);
        }
        let (access, deadline) = (&self.updater.access, &signals.within(SHORT));
        let etcd = access.etcd(&access.nodes(deadline).await?, &remaining[0], deadline).await?;
        Ok(route::next(remaining, etcd.leader()))
    }

    async fn update(&self, node: &str, steps: &[Step], signals: &Deadline) -> Result<(), (Step, Stop)> {
        for &step in steps {
            let work = self.updater.step(step, node, signals);
            self.record(&format!("{node} {step}"), work).await.map_err(|stop| (step, stop))?;
        }
        Ok(())
    }

    async fn record(&self, name: &str, work: impl Future<Output = Result<String, Stop>>) -> Result<(), Stop> {
        let (log, started) = (self.updater.log, Instant::now());
        log.progress(name);
        let result = work.await;
        let (verdict, message) = match &result {
            Ok(message) => (Verdict::Pass, message.clone()),
            Err(Stop::Judged(judgement)) => (judgement.verdict, describe(judgement)),
            Err(Stop::Error(error @ Error::TimedOut(_))) => (Verdict::Pending, error.to_string()),
            Err(Stop::Error(error)) => (error.verdict(), error.to_string()),
        };
        let seconds = started.elapsed().as_millis() as f64 / 1e3;
        log.record(Happened::StepFinished {
            step: StepResult { name: name.into(), verdict, message, seconds, not_proven: None },
        });
        result.map(drop)
    }

    /// Runs `work` while probing the API and watching the stack, and records what they showed.
    async fn observed<T>(&self, node: &str, work: impl Future<Output = T>) -> T {
        let Updater { access, log, rules, .. } = &self.updater;
        let mut rules = rules.clone();
        rules.gate.checks.clear();
        let mut regressions = Regressions { rules: &rules, seen: Default::default() };
        let watch = async {
            // It ends early only if the stack has failed for good, which the health gate then reports.
            let (mut waiter, forever) = (self.updater.waiter(Log::silent()), Deadline::after(Duration::MAX));
            let _ = waiter.until(&rules, &mut regressions, &forever).await;
            std::future::pending().await
        };
        let mut samples = Vec::new();
        let result = tokio::select! {
            result = work => result,
            never = monitor::probe(&access.api, &mut samples) => never,
            never = watch => never,
        };
        log.record(Happened::AvailabilityMeasured(monitor::availability(node, &samples)));
        // The drill itself has taken this one out of service.
        regressions.seen.remove(&(String::new(), format!("Node/{node}")));
        for ((namespace, object), message) in regressions.seen {
            let place = if namespace.is_empty() { namespace } else { format!(" in {namespace}") };
            log.note(format!("Regression during {node}: {object}{place}: {message}"));
        }
        result
    }

    /// Says what state the cluster is in, and how to go on.
    async fn explain(&self, done: &[String], node: &str, step: Step, rest: &[String]) {
        let log = self.updater.log;
        let state = match self.updater.node(node, &Deadline::after(LAST_LOOK)).await {
            Ok(node) if node.is_cordoned => "is cordoned",
            Ok(_) => "is not cordoned",
            Err(_) => "cannot be read, and may be cordoned",
        };
        let list = |nodes: &[String]| if nodes.is_empty() { "none".into() } else { nodes.join(", ") };
        log.note(format!(
            "The drill stopped at `{step}` on {node}, which {state}. Done: {}. Untouched: {}.",
            list(done),
            list(rest)
        ));
        log.note(match &self.command {
            Some(command) => {
                let words = command.iter().cloned().chain(self.route.going_on(node, step, rest));
                format!("Once the cause is fixed, go on with: {}", shell_words::join(words))
            }
            None => "The cluster ends with the drill. To go on from a failure, use --keep.".into(),
        });
    }
}

fn settle(subject: &str, stop: Stop) -> Result<Judgement> {
    let (state, reason, error) = match stop {
        Stop::Judged(judgement) => return Ok(judgement),
        Stop::Error(error @ Error::TimedOut(_)) => (State::Pending, "TimedOut", error),
        Stop::Error(error @ Error::Environment(_)) => (State::Error, "CouldNotTell", error),
        Stop::Error(error) => return Err(error),
    };
    Ok(Judgement::of(vec![Finding::about(subject, state, reason, error.to_string()).blame_environment()]))
}
