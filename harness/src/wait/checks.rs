//! The users' checks, as they run inside a wait.

use std::path::PathBuf;
use std::time::Duration;

use futures::future::{BoxFuture, pending};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::api::Api;
use crate::config::gate::Check;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::filter;
use crate::judge::Reason;
use crate::model::{Finding, GroupKind, Judgement, State};
use crate::observe::Observer;
use crate::process::Command;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The jq checks. Each is evaluated again only when its kind has changed.
pub struct Filters<'a> {
    filters: Vec<Filter<'a>>,
    lookups: FuturesUnordered<BoxFuture<'a, (usize, Result<GroupKind>)>>,
    deadline: &'a Deadline,
}

struct Filter<'a> {
    check: &'a Check,
    /// `None` until the cluster serves a resource of that name.
    kind: Option<Result<GroupKind>>,
    evaluated: Option<(u64, u64)>,
    findings: Vec<Finding>,
}

impl<'a> Filters<'a> {
    pub fn new(checks: &'a [Check], api: &Api, deadline: &'a Deadline) -> Self {
        let checks = checks.iter().filter(|check| check.command.is_empty());
        let filters: Vec<_> =
            checks.map(|check| Filter { check, kind: None, evaluated: None, findings: Vec::new() }).collect();
        let lookups = filters
            .iter()
            .enumerate()
            .map(|(index, filter)| look_up(api.clone(), filter.check, deadline).map(move |kind| (index, kind)).boxed());
        Self { lookups: lookups.collect(), filters, deadline }
    }

    /// The kinds that the checks read, each with the only namespace that matters.
    pub fn kinds(&self) -> Vec<(GroupKind, Option<&'a str>)> {
        let read = |filter: &Filter<'a>| Some((filter.kind.clone()?.ok()?, filter.check.namespace.as_deref()));
        self.filters.iter().filter_map(read).collect()
    }

    /// Completes when a check's resource has been found. It is cancel-safe.
    pub async fn resolved(&mut self) {
        let Some((index, kind)) = self.lookups.next().await else { return pending().await };
        self.filters[index].kind = Some(kind);
    }

    pub async fn findings(&mut self, observer: &Observer) -> Result<Vec<Finding>> {
        for Filter { check, kind, evaluated, findings } in &mut self.filters {
            match kind.clone().transpose()? {
                Some(kind) if *evaluated == observer.version(&kind) => {}
                Some(kind) => {
                    let objects = observer.snapshot().of_kind(&kind).cloned().collect();
                    *findings = filter::evaluate(check, objects, self.deadline).await?;
                    *evaluated = observer.version(&kind);
                }
                None => {
                    let message =
                        format!("the cluster serves no `{}` yet", check.resource.as_deref().unwrap_or_default());
                    *findings = vec![Reason::CheckPending.about(check.subject(), message)];
                }
            }
        }
        Ok(self.filters.iter().flat_map(|filter| filter.findings.clone()).collect())
    }
}

async fn look_up(api: Api, check: &Check, deadline: &Deadline) -> Result<GroupKind> {
    let (name, mut pause) = (check.resource.as_deref().unwrap_or_default(), FIRST_PAUSE);
    loop {
        if let Some(resource) = api.resolve(name, deadline).await? {
            return Ok(resource.kind);
        }
        deadline.sleep(format!("waiting for `{name}`"), pause).await?;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// The command checks. They run while all else is ready, alongside the hold, and start over when that is broken.
pub struct Commands<'a> {
    streaks: Vec<Streak<'a>>,
    running: FuturesUnordered<BoxFuture<'a, (usize, Option<Finding>)>>,
    is_started: bool,
    deadline: &'a Deadline,
}

struct Streak<'a> {
    check: &'a Check,
    command: Command,
    passes: u32,
    failure: Option<Finding>,
}

impl<'a> Commands<'a> {
    pub fn new(checks: &'a [Check], kubeconfig: Option<PathBuf>, dir: PathBuf, deadline: &'a Deadline) -> Self {
        let streaks = checks.iter().filter(|check| !check.command.is_empty()).map(|check| {
            let command = Command::of_user(&check.command, &dir).stop_grace(Duration::ZERO);
            let command = command.envs(kubeconfig.iter().map(|path| ("KUBECONFIG", path)));
            Streak { check, command, passes: 0, failure: None }
        });
        Self { streaks: streaks.collect(), running: FuturesUnordered::new(), is_started: false, deadline }
    }

    /// The commands whose last run failed.
    pub fn failures(&self) -> Vec<Finding> {
        self.streaks.iter().filter_map(|streak| streak.failure.clone()).collect()
    }

    /// The commands that have not passed often enough. They hold back a pass, but not the hold.
    pub fn unfinished(&self) -> Vec<Finding> {
        let short = self.streaks.iter().filter(|streak| streak.passes < streak.check.passes);
        let finding = |Streak { check, command, passes, .. }: &Streak| {
            let message = format!("`{command}` has passed {passes} of {} times in a row", check.passes);
            Reason::CheckPending.about(check.subject(), message).values(check.passes, passes)
        };
        short.map(finding).collect()
    }

    pub fn is_all_else_ready(&self, judgement: &Judgement) -> bool {
        let is_ours = |finding: &Finding| self.streaks.iter().any(|streak| streak.check.subject() == finding.object);
        judgement.passed() || judgement.findings.iter().all(is_ours)
    }

    /// Starts or kills the commands. Passes from before a regression prove nothing.
    pub fn steer(&mut self, is_ready: bool, restarted: bool) {
        let is_own_doing = self.streaks.iter().any(|streak| streak.failure.is_some());
        if !is_ready || (restarted && !is_own_doing) {
            self.running.clear();
            self.is_started = false;
            self.streaks.iter_mut().for_each(|streak| (streak.passes, streak.failure) = (0, None));
        }
        if is_ready && !std::mem::replace(&mut self.is_started, true) {
            (0..self.streaks.len()).for_each(|index| self.schedule(index, Duration::ZERO));
        }
    }

    /// Completes when a run has ended. It is cancel-safe.
    pub async fn ran(&mut self) {
        let Some((index, failure)) = self.running.next().await else { return pending().await };
        let streak = &mut self.streaks[index];
        streak.passes = if failure.is_none() { streak.passes + 1 } else { 0 };
        streak.failure = failure;
        if streak.passes < streak.check.passes {
            let pause = streak.check.interval.0;
            self.schedule(index, pause);
        }
    }

    fn schedule(&mut self, index: usize, pause: Duration) {
        let (check, command, deadline) =
            (self.streaks[index].check, self.streaks[index].command.clone(), self.deadline);
        self.running.push(Box::pin(async move {
            tokio::time::sleep(pause).await;
            (index, run(check, command, deadline).await)
        }));
    }
}

/// Why one run did not pass.
async fn run(check: &Check, command: Command, deadline: &Deadline) -> Option<Finding> {
    let shown = command.to_string();
    let failed = |how: String| Reason::CheckPending.about(check.subject(), format!("`{shown}` {how}"));
    match command.output(&deadline.within(check.timeout.0)).await {
        Ok(output) if output.status.success() => None,
        Ok(output) => {
            let evidence: Vec<_> = output.complaint().lines().map(str::to_owned).collect();
            let last_words = evidence.last().map(|line| format!(": {line}")).unwrap_or_default();
            Some(Finding { evidence, ..failed(format!("failed ({}){last_words}", output.status)) })
        }
        Err(Error::TimedOut(_)) => Some(failed(format!("did not finish within {}", check.timeout))),
        Err(error) => {
            Some(Finding::about(check.subject(), State::Error, "CannotRun", error.to_string()).blame_environment())
        }
    }
}
