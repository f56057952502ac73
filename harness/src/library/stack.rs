//! What a config's gate expects on a cluster where something else installs the stack.

use std::time::Duration;

use itertools::Itertools;

use crate::api::Api;
use crate::bundle::render::Declared;
use crate::bundle::{self, Bundle, Release, Stack};
use crate::config::Plan;
use crate::deadline::Deadline;
use crate::deploy::installed::{Installed, settle_scopes};
use crate::error::{Error, Result};
use crate::judge::{Expected, Reason};
use crate::log::Log;
use crate::model::{Finding, Judgement};

const RUN_ID: &str = "gate";
const SCOPE_LOOKUP: Duration = Duration::from_secs(3);
const ACCOUNT_PAUSE: Duration = Duration::from_secs(2);

/// The stack's objects. The inner error names the releases of which nothing was known when time ran out.
pub async fn objects(
    plan: &Plan,
    api: &Api,
    log: &Log,
    deadline: &Deadline,
) -> Result<Result<Vec<Expected>, Judgement>> {
    let mut plan = plan.clone();
    // Nothing is pushed, so a fixed bundle need not name this run's tag.
    if plan.config.bundle.is_some() && plan.is_fixed() {
        plan.config.registry = None;
    }
    let stack = Stack::read(plan, RUN_ID, log, deadline).await?;
    let contents = stack.contents(stack.plan.deployers[0]);
    if contents.releases.iter().any(Release::is_remote) {
        return accounted(&stack, api, log, deadline).await;
    }
    let mut declared = contents.declared.iter().flat_map(Declared::expected).collect_vec();
    // The wait itself reports a cluster that does not answer.
    let _ = settle_scopes(&mut declared, api, &deadline.within(SCOPE_LOOKUP)).await;
    Ok(Ok(declared))
}

/// Waits until one of the stack's deployers says what each of its remote releases installs.
async fn accounted(
    stack: &Stack,
    api: &Api,
    log: &Log,
    deadline: &Deadline,
) -> Result<Result<Vec<Expected>, Judgement>> {
    let mut bundles = Vec::new();
    for &deployer in &stack.plan.deployers {
        let target = stack.target(deployer, bundle::address(&stack.plan, None, deployer, RUN_ID, deployer.name()));
        bundles.push(stack.bundle(&target, deployer.name(), &Log::silent(), deadline).await?);
    }
    let mut unknown = Vec::new();
    loop {
        match look(stack, &bundles, api, deadline).await {
            Ok(Ok(expected)) => return Ok(Ok(expected)),
            Ok(Err(releases)) => unknown = releases,
            Err(Error::TimedOut(_)) if !unknown.is_empty() => break,
            Err(error) => return Err(error),
        }
        let names = unknown.iter().map(|release| &release.name).join(", ");
        log.progress(format!("waiting for a deployer to say what it installs for {names}"));
        match deadline.sleep("waiting for a deployer", ACCOUNT_PAUSE).await {
            Err(Error::TimedOut(_)) => break,
            slept => slept?,
        }
    }
    let finding = |Release { name, namespace, .. }: &Release| Finding {
        component: Some(name.clone()),
        namespace: namespace.clone(),
        ..Reason::Missing.about(format!("Release/{name}"), "only its deployer knows its objects, and has listed none")
    };
    Ok(Err(Judgement::of(unknown.into_iter().map(finding).collect())))
}

/// The objects by the first account that is whole, or else what the fullest one lacks.
async fn look<'a>(
    stack: &Stack,
    bundles: &'a [Bundle],
    api: &Api,
    deadline: &Deadline,
) -> Result<Result<Vec<Expected>, Vec<&'a Release>>> {
    let mut gaps = Vec::new();
    for bundle in bundles {
        let installed = Installed::of(bundle, api, deadline).await?;
        let remote = bundle.releases.iter().filter(|release| release.is_remote());
        let gap = remote.filter(|release| installed.lacks(&release.name)).collect_vec();
        if gap.is_empty() {
            // The account may be of an older revision, so it only adds to what is declared.
            let (listed, unlisted) =
                installed.expected(&stack.contents(bundle.deployer).declared, api, deadline).await?;
            return Ok(Ok([listed, unlisted].concat()));
        }
        gaps.push(gap);
    }
    Ok(Err(gaps.into_iter().min_by_key(Vec::len).unwrap_or_default()))
}
