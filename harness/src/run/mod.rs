//! A run: check, then one lane for each deployer, then parity.

pub mod check;
pub mod console;
pub mod folder;
mod inventory;
mod lane;
mod phases;
mod request;
mod teardown;

use futures::future::join_all;

use crate::bundle::Stack;
use crate::compare;
use crate::config::Plan;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{FORMAT_VERSION, Happened, Judgement, LaneInfo, Phase, RunInfo, Verdict};
use folder::Folder;
pub use lane::{Ending, Lane, LaneOptions};
pub use phases::{Stop, finding_of};
pub use request::{Request, cluster_id, new_id, parse_id};

/// The exit code when teardown left something.
pub const LEFT_BEHIND: u8 = 5;

/// How a command that keeps a run folder ended.
pub struct Conclusion {
    pub exit_code: u8,
    /// For standard output.
    pub summary: String,
}

/// Starts a run in a new folder.
pub async fn start(request: &Request, out: Option<&std::path::Path>, until: Option<Phase>) -> Result<Conclusion> {
    let signals = Deadline::on_signal()?;
    let plan = check::plan(&request.config, &request.choice)?;
    check::runnable(&plan, request.keep || until.is_some(), request.unordered)?;
    let request = request.with_clusters(&plan)?;
    let (folder, log) = Folder::create(out, &request.id)?;
    request.save(&folder)?;
    let info = RunInfo {
        unordered: request.unordered,
        ..info("run", &plan, &request.id, check::lanes(&plan), check::worst_case(&plan))
    };
    log.record(Happened::RunStarted(info));
    go_on(plan, &request, until, &folder, &log, &signals).await
}

/// Goes on with a saved run, under the deadline that it started with.
pub async fn resume(dir: &std::path::Path, until: Option<Phase>) -> Result<Conclusion> {
    let signals = Deadline::on_signal()?;
    let (folder, log) = Folder::reopen(dir)?;
    if log.events().iter().any(|event| matches!(event.what, Happened::RunFinished { .. })) {
        return Err(Error::input(format!(
            "the run in {} has finished; `shakedown report` shows it again",
            dir.display()
        )));
    }
    let request = Request::load(&folder)?;
    let plan = check::plan(&request.config, &request.choice)?;
    go_on(plan, &request, until, &folder, &log, &signals).await
}

/// Deletes what a saved run still holds. It needs neither the config nor the stack.
pub async fn abandon(dir: &std::path::Path) -> Result<Conclusion> {
    let signals = Deadline::on_signal()?;
    let (folder, log) = Folder::reopen(dir)?;
    let report = crate::report::Report::of(&log.events());
    let has_leftovers = tear_down(&Request::load(&folder)?, &log).await;
    if report.finished && !has_leftovers {
        log.record(Happened::RunFinished { verdict: report.verdict, exit_code: report.verdict.exit_code() });
        return Ok(Conclusion { exit_code: 0, summary: folder.finish(&log)? });
    }
    let verdict = if report.finished { report.verdict } else { Verdict::Interrupted };
    let conclusion = conclude(verdict, has_leftovers, &folder, &log, &signals)?;
    Ok(Conclusion { exit_code: if has_leftovers { LEFT_BEHIND } else { 0 }, ..conclusion })
}

/// Destroys every cluster of the run that still has a record, and tells whether anything is left.
async fn tear_down(request: &Request, log: &Log) -> bool {
    let destroy =
        async |(lane, id): (&String, &String)| teardown::recorded(id, request.teardown.0, &log.lane(lane)).await;
    join_all(request.clusters.iter().map(destroy)).await.contains(&true)
}

async fn go_on(
    plan: Plan,
    request: &Request,
    until: Option<Phase>,
    folder: &Folder,
    log: &Log,
    signals: &Deadline,
) -> Result<Conclusion> {
    let age = phases::age(log.events().first());
    let work = signals.within(check::working_time(&plan).saturating_sub(age));
    let has_started = log.events().iter().any(|event| matches!(event.what, Happened::LaneStarted));
    let stack = match checked(plan, request, has_started, log, &work).await {
        Ok(stack) => stack,
        // The user can put the input right and resume again, so the clusters stay.
        Err(error @ Error::Input(_)) if has_started => return Err(error),
        Err(error) => {
            let verdict = if has_started && work.remaining().is_zero() { Verdict::Pending } else { error.verdict() };
            log.record(Happened::Judged {
                phase: Phase::Check,
                judgement: Judgement { verdict, ..Judgement::of(vec![finding_of(Phase::Check, &error)]) },
            });
            if let Error::Input(_) = error {
                log.record(Happened::RunFinished { verdict, exit_code: error.exit_code() });
                folder.finish(log)?;
                return Err(error);
            }
            return conclude(verdict, has_started && tear_down(request, log).await, folder, log, signals);
        }
    };
    let until = until.filter(|phase| *phase < Phase::Teardown);
    let endings = match until {
        Some(Phase::Check) if !has_started => Vec::new(),
        _ => lanes(&stack, request, until, folder, log, &work).await,
    };
    if let Some(after) = until.filter(|_| endings.iter().all(|ending| ending.is_paused)) {
        log.record(Happened::RunPaused { after });
        return Ok(Conclusion { exit_code: 0, summary: folder.finish(log)? });
    }
    let mut has_leftovers = endings.iter().any(|ending| ending.has_leftovers);
    if endings.iter().any(|ending| ending.is_paused) && !request.keep {
        // Another lane has decided the run, and nobody will come back for this one.
        has_leftovers |= tear_down(request, log).await;
    }
    let worst = endings.iter().map(|ending| ending.verdict).max().unwrap_or(Verdict::Pending);
    let inventories: Vec<_> = endings.into_iter().filter_map(|ending| Some((ending.lane, ending.inventory?))).collect();
    let parity = compare::parity(&inventories);
    let verdict = if parity.differences.is_empty() { worst } else { worst.max(Verdict::Fail) };
    log.record(Happened::ParityChecked(parity));
    conclude(verdict, has_leftovers, folder, log, signals)
}

/// The `check` phase. A resumed run reads its stack again, and must find it unchanged.
async fn checked(plan: Plan, request: &Request, is_resumed: bool, log: &Log, work: &Deadline) -> Result<Stack> {
    let deadline = work.within(plan.config.budget.check.0);
    if is_resumed {
        let stack = check::offline(plan, &request.id, log, &deadline).await?;
        return check::unchanged(&stack, log).map(|()| stack);
    }
    log.record(Happened::PhaseStarted { phase: Phase::Check });
    let check = async {
        let stack = check::offline(plan, &request.id, log, &deadline).await?;
        log.record(Happened::StackRead { fingerprint: check::fingerprint(&stack, stack.plan.deployers[0])? });
        check::online(&stack, &request.clusters, log, &deadline).await.map(|()| stack)
    };
    let result = check.await;
    log.record(Happened::PhaseFinished {
        phase: Phase::Check,
        verdict: result.as_ref().map_or_else(Error::verdict, |_| Verdict::Pass),
    });
    result
}

async fn lanes(
    stack: &Stack,
    request: &Request,
    until: Option<Phase>,
    folder: &Folder,
    log: &Log,
    work: &Deadline,
) -> Vec<Ending> {
    let run = async |info: LaneInfo| {
        let options = LaneOptions {
            cluster_id: request.clusters.get(&info.name).cloned(),
            keep: request.keep,
            until,
            unordered: request.unordered,
            clear_pending: request.clear_pending,
            ..LaneOptions::default()
        };
        let mut lane = Lane::new(stack, info, options, folder.path(), log);
        let outcome = lane.install(work).await;
        lane.finish(outcome).await
    };
    let lanes = check::lanes(&stack.plan);
    if check::side_by_side(&stack.plan) {
        return join_all(lanes.into_iter().map(run)).await;
    }
    let mut endings = Vec::new();
    for info in lanes {
        let ending = run(info).await;
        // A second cluster must not be made while the first one may still be billed for.
        let must_stop = ending.has_leftovers || work.signal().is_some();
        endings.push(ending);
        if must_stop {
            break;
        }
    }
    endings
}

/// The first event of a run folder's log.
pub fn info(command: &str, plan: &Plan, id: &str, lanes: Vec<LaneInfo>, worst_case: std::time::Duration) -> RunInfo {
    RunInfo {
        format_version: FORMAT_VERSION,
        version: env!("CARGO_PKG_VERSION").into(),
        command: command.into(),
        id: id.into(),
        name: plan.config.name.clone(),
        environment: plan.environment.clone(),
        lanes,
        unordered: false,
        worst_case_seconds: worst_case.as_secs(),
    }
}

/// Logs the last event and writes the reports. What was left behind outranks every verdict, since it costs money.
pub fn conclude(
    verdict: Verdict,
    has_leftovers: bool,
    folder: &Folder,
    log: &Log,
    signals: &Deadline,
) -> Result<Conclusion> {
    let verdict = if signals.signal().is_some() { Verdict::Interrupted } else { verdict };
    let exit_code = if has_leftovers {
        LEFT_BEHIND
    } else {
        signals.signal().map_or(verdict.exit_code(), |signal| signal.exit_code())
    };
    log.record(Happened::RunFinished { verdict, exit_code });
    match folder.finish(log) {
        Ok(summary) => Ok(Conclusion { exit_code, summary }),
        Err(error) if has_leftovers => Ok(Conclusion { exit_code, summary: format!("{error}\n") }),
        Err(error) => Err(error),
    }
}
