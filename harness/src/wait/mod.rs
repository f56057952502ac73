//! The one wait loop.

mod checks;
mod closing;
mod evidence;
mod interests;
mod progress;

use std::path::PathBuf;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep_until};

use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::judge::{Next, Reason, Rules, Tracker};
use crate::log::Log;
use crate::model::{Finding, GroupKind, Happened, Judgement, Snapshot};
use crate::observe::{Blind, Marks, Observer};
use checks::{Commands, Filters};
use closing::Probe;
pub use closing::could_not_tell;
pub use evidence::{event_line, event_time, pod_logs};
use interests::Interests;
use progress::Progress;

/// How long a refusal may last. An API server that has just started forbids things until it has read its roles.
const DENIED_LIMIT: Duration = Duration::from_secs(2);
/// How long a cluster may be out of sight before the rest of the budget is not spent on it.
const OUTAGE_LIMIT: Duration = Duration::from_secs(10 * 60);
/// The same, for a cluster that has never been seen.
const STRANGER_LIMIT: Duration = Duration::from_secs(2 * 60);
const LONGEST_REST: Duration = Duration::from_millis(250);

/// Watches on one cluster. They, and what is remembered of finished Jobs, last from one wait to the next.
pub struct Waiter {
    api: Api,
    observer: Observer,
    kubeconfig: Option<PathBuf>,
    dir: PathBuf,
    log: Log,
}

/// What a caller adds to the loop. It is shown every snapshot that is judged.
pub trait Onlooker: Send {
    /// Kinds to watch beyond those that the rules need.
    fn kinds(&self) -> Vec<GroupKind> {
        Vec::new()
    }
    /// Returns findings of its own, which count like any other: a pending one holds back a pass.
    fn look(&mut self, _snapshot: &Snapshot) -> Vec<Finding> {
        Vec::new()
    }
    /// Completes when `look` has something new to say although the cluster has not changed. It must be cancel-safe.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

impl Onlooker for () {}

impl Waiter {
    /// Command checks run in `dir`, with `kubeconfig` as their `KUBECONFIG`.
    pub fn new(api: Api, kubeconfig: Option<PathBuf>, dir: PathBuf, log: Log) -> Self {
        Self { observer: Observer::new(api.clone()), api, kubeconfig, dir, log }
    }

    /// Waits for a confirmed pass or fail, or for the deadline (`pending`, or `error` if the cluster did not answer).
    /// `Err` is only for a signal or bad input.
    pub async fn until(
        &mut self,
        rules: &Rules,
        onlooker: &mut impl Onlooker,
        deadline: &Deadline,
    ) -> Result<Judgement> {
        let mut wait = Wait::new(self, rules, deadline);
        let ended = wait.follow(onlooker).await;
        wait.close(ended).await
    }

    /// What was judged last. Secrets and ConfigMaps hold only their metadata, unless a check names them.
    pub fn snapshot(&self) -> &Snapshot {
        self.observer.snapshot()
    }
}

/// One wait in progress.
struct Wait<'a> {
    waiter: &'a mut Waiter,
    rules: &'a Rules,
    deadline: &'a Deadline,
    started: Instant,
    tracker: Tracker,
    interests: Interests,
    filters: Filters<'a>,
    commands: Commands<'a>,
    progress: Progress,
    probe: Probe,
    confirmation: Option<Confirmation>,
    blind_since: Option<Instant>,
    denied_since: Option<Instant>,
    has_judged: bool,
    /// Whether changes may have gone by unjudged since the last judgement.
    has_gap: bool,
    /// Whether the last judgement passed, so that even the briefest regression must be seen.
    is_holding: bool,
}

/// The fresh read that must back a verdict before it is given.
struct Confirmation {
    of_pass: bool,
    reading: Option<BoxFuture<'static, Result<Marks>>>,
    marks: Option<Marks>,
}

enum Turn {
    Over(Judgement),
    /// Go on at the next change, or at this time.
    Rest(Option<Instant>),
}

impl<'a> Wait<'a> {
    fn new(waiter: &'a mut Waiter, rules: &'a Rules, deadline: &'a Deadline) -> Self {
        Self {
            rules,
            deadline,
            started: Instant::now(),
            tracker: Tracker::new(&rules.gate),
            interests: Interests::default(),
            filters: Filters::new(&rules.gate.checks, &waiter.api, deadline),
            commands: Commands::new(&rules.gate.checks, waiter.kubeconfig.clone(), waiter.dir.clone(), deadline),
            progress: Progress::new(waiter.log.clone()),
            probe: Probe::new(deadline),
            confirmation: None,
            blind_since: None,
            denied_since: None,
            has_judged: false,
            has_gap: false,
            is_holding: false,
            waiter,
        }
    }

    async fn follow(&mut self, onlooker: &mut impl Onlooker) -> Result<Judgement> {
        loop {
            self.waiter.observer.absorb(self.is_holding);
            let is_behind = self.waiter.observer.is_behind();
            let began = Instant::now();
            self.watch_what_is_needed(onlooker);
            let blind = self.waiter.observer.blind().cloned();
            let turn = match &blind {
                Some(blind) => self.endure(blind),
                None => self.judge(onlooker).await?,
            };
            let wake = match turn {
                Turn::Over(judgement) => return Ok(judgement),
                Turn::Rest(wake) => wake.into_iter().chain(self.progress.flush()).chain(self.probe.due()).min(),
            };
            // Resting as long as the work took coalesces a burst, and leaves a core to the cluster.
            let rested = Instant::now() + if is_behind { Duration::ZERO } else { began.elapsed().min(LONGEST_REST) };
            let updated = async {
                self.waiter.observer.updated().await;
                if rested > Instant::now() {
                    sleep_until(rested).await;
                }
            };
            let reading = self.confirmation.as_mut().and_then(|confirmation| confirmation.reading.as_mut());
            tokio::select! {
                biased;
                error = self.deadline.ended("waiting") => return Err(error),
                Some(marks) = OptionFuture::from(reading) => {
                    if let Some(confirmation) = &mut self.confirmation {
                        (confirmation.reading, confirmation.marks) = (None, Some(marks?));
                    }
                }
                () = self.commands.ran() => {}
                () = self.filters.resolved() => {}
                () = onlooker.changed(), if blind.is_none() => {}
                Some(()) = OptionFuture::from(wake.map(sleep_until)) => {}
                () = updated => {}
            }
            self.probe.start_if_due(&self.waiter.api, &self.waiter.observer);
        }
    }

    fn watch_what_is_needed(&mut self, onlooker: &impl Onlooker) {
        let observer = &mut self.waiter.observer;
        observer.want(self.interests.of(self.rules, observer.snapshot(), onlooker.kinds(), self.filters.kinds()));
    }

    /// Nothing is judged while a required watch is down: a failed list is unknown, never empty.
    fn endure(&mut self, blind: &Blind) -> Turn {
        self.confirmation = None;
        self.has_gap |= self.is_holding || !matches!(blind, Blind::Listing);
        let now = Instant::now();
        let outage = if self.has_judged { OUTAGE_LIMIT } else { STRANGER_LIMIT };
        let mut limit = *self.blind_since.get_or_insert(now) + outage;
        match blind {
            Blind::Listing => {}
            Blind::Broken(cause) => self.progress.say("broken", || format!("the cluster does not answer: {cause}")),
            Blind::Denied(_) => limit = *self.denied_since.get_or_insert(now) + DENIED_LIMIT,
        }
        if now < limit { Turn::Rest(Some(limit)) } else { Turn::Over(self.unseen(blind)) }
    }

    async fn judge(&mut self, onlooker: &mut impl Onlooker) -> Result<Turn> {
        (self.blind_since, self.denied_since, self.has_judged) = (None, None, true);
        let gap = std::mem::take(&mut self.has_gap);
        let observer = &self.waiter.observer;
        let snapshot = observer.snapshot();
        let mut extra = self.filters.findings(observer).await?;
        extra.extend(onlooker.look(snapshot));
        extra.extend(self.commands.failures());
        extra.extend(observer.unavailable().map(|(kind, service)| {
            let why = service.condition("Available").key("message").text();
            Reason::NotReady.of(service.id(), format!("it is not available, so no {} can be read: {why}", kind.kind))
        }));
        let judgement = self.rules.judge(snapshot, extra);
        self.is_holding = judgement.passed();
        self.progress.follow(&judgement);
        let wants_more = self.interests.learn(self.rules, snapshot, &judgement);
        let is_ready = self.commands.is_all_else_ready(&judgement);

        let next = self.tracker.step(self.started.elapsed(), judgement, snapshot, gap);
        let events = self.tracker.take_events();
        let restarted = gap || events.iter().any(|event| matches!(event, Happened::HoldRestarted { .. }));
        events.into_iter().for_each(|event| self.waiter.log.record(event));
        self.commands.steer(is_ready, restarted);

        let turn = match next {
            Next::Pass(judgement) if self.commands.unfinished().is_empty() => self.confirm(judgement),
            Next::Stop(judgement) => self.confirm(judgement),
            Next::Pass(_) => {
                self.confirmation = None;
                self.progress.follow(&Judgement::of(self.commands.unfinished()));
                Turn::Rest(None)
            }
            Next::Wait(at) => {
                self.confirmation = None;
                Turn::Rest(at.map(|at| self.started + at))
            }
        };
        Ok(if wants_more && matches!(turn, Turn::Rest(_)) { Turn::Rest(Some(Instant::now())) } else { turn })
    }

    /// A quiet watch may be a dead one, so a verdict stands only once the watches have caught up with a fresh read.
    fn confirm(&mut self, judgement: Judgement) -> Turn {
        let (observer, of_pass) = (&mut self.waiter.observer, judgement.passed());
        self.confirmation.take_if(|confirmation| confirmation.of_pass != of_pass);
        let confirmation = self.confirmation.get_or_insert_with(|| Confirmation {
            of_pass,
            reading: Some(observer.audit(!of_pass, self.deadline)),
            marks: None,
        });
        let Some(marks) = &confirmation.marks else { return Turn::Rest(None) };
        let again = observer.catch_up(marks);
        self.has_gap |= observer.blind().is_some();
        again.map_or(Turn::Over(judgement), |again| Turn::Rest(Some(again)))
    }

    fn unseen(&self, blind: &Blind) -> Judgement {
        let restarts = self.tracker.timed_out(self.started.elapsed()).restarts;
        let judgement = match blind {
            Blind::Listing => closing::unanswered(&self.waiter.api, "its lists did not arrive in time"),
            Blind::Broken(cause) => closing::unanswered(&self.waiter.api, cause),
            Blind::Denied(error) => could_not_tell(error),
        };
        Judgement { restarts, ..judgement }
    }

    /// Turns the loop's end into the answer, and adds evidence to one that is no pass.
    async fn close(mut self, ended: Result<Judgement>) -> Result<Judgement> {
        let unfinished = self.commands.unfinished();
        self.commands.steer(false, true);
        let (api, observer) = (&self.waiter.api, &self.waiter.observer);
        let allowance = closing::allowance(self.deadline);
        let mut judgement = match ended {
            Ok(judgement) => judgement,
            Err(Error::TimedOut(_)) => return Ok(self.time_out(unfinished, &allowance).await),
            Err(error @ Error::Environment(_)) => could_not_tell(&error),
            Err(error) => return Err(error),
        };
        evidence::add(&mut judgement, api, observer.snapshot(), &allowance).await;
        Ok(judgement)
    }

    async fn time_out(&mut self, unfinished: Vec<Finding>, allowance: &Deadline) -> Judgement {
        let (api, observer) = (&self.waiter.api, &self.waiter.observer);
        let is_blip = self.has_judged && self.blind_since.is_none_or(|since| since.elapsed() < DENIED_LIMIT);
        if let Some(blind) = observer.blind().filter(|blind| !is_blip || matches!(blind, Blind::Denied(_))) {
            return self.unseen(blind);
        }
        let mut judgement = self.tracker.timed_out(self.started.elapsed());
        if self.confirmation.as_ref().is_some_and(|confirmation| confirmation.of_pass) {
            let message = "everything looked ready, but time ran out before a fresh read confirmed it";
            judgement.findings = vec![Reason::NotObserved.about("Cluster", message)];
        } else if self.is_holding && !unfinished.is_empty() {
            judgement.findings = unfinished;
        }
        let (answer, ()) = tokio::join!(
            self.probe.answer(api, observer, allowance),
            evidence::add(&mut judgement, api, observer.snapshot(), allowance)
        );
        let Err(mut silence) = answer else { return judgement };
        // What was seen last may be out of date, so it only follows the real cause.
        silence.findings.append(&mut judgement.findings);
        Judgement { verdict: silence.verdict, findings: silence.findings, ..judgement }
    }
}
