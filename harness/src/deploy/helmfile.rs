//! `helmfile sync`, with the cluster under watch while it runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::helm_failure::{RELEASE_FAILED, failure};
use super::helm_state::{self, ReleaseId, Revision};
use super::{Deployment, Follower};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::judge::Reason;
use crate::model::{Finding, GroupKind, Happened, Judgement, Snapshot, State, Verdict, kinds, pattern};
use crate::process::{Command, Scratch};
use crate::tools::{Tool, Tools};
use crate::wait::{Onlooker, Waiter};

const ATTEMPTS: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(500);

static FAILED_RELEASE: LazyLock<Regex> = LazyLock::new(|| pattern(r"failed processing release ([^\s:]+):"));
static HELM_ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)Error: (.*?)(?:\n\s*\n|\nCOMBINED OUTPUT|$)"));

/// Runs `sync`, which unlike `apply` cannot succeed by skipping a failed release, and tries again where that may help.
pub async fn install(
    deployment: &Deployment<'_>,
    file: &Path,
    waiter: &mut Waiter,
    follower: &mut Follower<'_>,
    deadline: &Deadline,
) -> Result<Judgement> {
    let (tools, home) =
        (Tools::get(super::tools(deployment.bundle.deployer), deployment.log, deadline).await?, Scratch::new()?);
    // A project may name a context of its own.
    let context =
        kube::config::Kubeconfig::read_from(&deployment.kubeconfig).ok().and_then(|config| config.current_context);
    // Helm records no source, so `trace` reads it from the release's description.
    let is_foreign = deployment.plan.config.bundle.is_some();
    let path = if is_foreign { file } else { Path::new("charts/*") };
    // A project made elsewhere may have hooks, whose kubectl needs the whole API documents.
    let kube_cache = deployment.kube_cache.iter().filter(|_| !is_foreign).map(|dir| ("KUBECACHEDIR", dir));
    let origin = deployment
        .pushed
        .as_ref()
        .map(|(address, digest)| format!("helmfile: {} from oci://{}@{digest}", path.display(), address.push));
    let helmfile = (tools.helm_like(Tool::Helmfile, home.path(), Some(&deployment.kubeconfig)))
        // helmfile changes its working folder while it is still opening files.
        .flag("file", deployment.bundle.dir.join(file))
        .args(["--no-color", "sync"])
        .args(context.map(|name| format!("--kube-context={name}")))
        .args(origin.map(|origin| format!("--description={origin}")))
        .envs(kube_cache)
        .dir(&deployment.bundle.dir)
        .log(deployment.folder.join("helmfile.log"));
    let mut attempt = 1;
    loop {
        let mut judgement = sync_once(deployment, &helmfile, waiter, follower, deadline).await?;
        let Some(cause) = judgement.findings.first_mut() else { return Ok(judgement) };
        // Without order, a release may fail only because what it needs is still on its way.
        let may_heal =
            cause.reason == Reason::Retrying.name() || (deployment.unordered && cause.reason == RELEASE_FAILED);
        if !may_heal {
            return Ok(judgement);
        }
        if attempt == ATTEMPTS {
            cause.state = if cause.state == State::Pending { State::Error } else { cause.state };
            cause.message = format!("after {ATTEMPTS} attempts: {}", cause.message);
            return Ok(Judgement::of(judgement.findings));
        }
        for Finding { component, message, .. } in judgement.findings {
            let component = component.unwrap_or_else(|| "helmfile".into());
            deployment.log.record(Happened::ComponentRetried { component, reason: message });
        }
        deadline.sleep("waiting to run helmfile again", FIRST_PAUSE * 2_u32.pow(attempt - 1)).await?;
        attempt += 1;
    }
}

async fn sync_once(
    deployment: &Deployment<'_>,
    helmfile: &Command,
    waiter: &mut Waiter,
    follower: &mut Follower<'_>,
    deadline: &Deadline,
) -> Result<Judgement> {
    let before = helm_state::newest(waiter.snapshot().of_kind(&kinds::SECRET));
    let mut watch = WhileRunning { follower, releases: release_ids(deployment), before };
    let (rules, mut stopped_by) = (deployment.cluster_rules(), None);
    let stop = async {
        stopped_by = Some(waiter.until(&rules, &mut watch, deadline).await);
        Error::environment("helmfile was stopped")
    };
    let output = helmfile.output_unless(stop).await;
    let (output, stopped_by) = match stopped_by.transpose()? {
        Some(judgement)
            if judgement.verdict != Verdict::Fail
                || judgement.findings.iter().all(|finding| finding.reason != RELEASE_FAILED) =>
        {
            return Ok(judgement);
        }
        Some(judgement) => (None, judgement.findings),
        None => (Some(output?), Vec::new()),
    };
    let after = helm_state::read(deployment.api, &watch.releases, deadline).await?;
    if output.as_ref().is_some_and(|output| output.status.success()) {
        let skipped =
            watch.releases.iter().filter(|id| after.get(*id).is_none_or(|revision| !watch.is_new(id, revision)));
        let finding = |id| {
            about(deployment, id, "NotInstalled", "helmfile exited 0, but made no new revision of this release".into())
        };
        return Ok(Judgement::of(skipped.map(finding).collect()));
    }
    let mut findings = Vec::new();
    for (id, revision) in
        after.iter().filter(|(id, revision)| revision.status == "failed" && watch.is_new(id, revision))
    {
        // Stopping helmfile fails the releases that were only under way.
        let is_cause = output.is_some()
            || stopped_by.iter().any(|finding| finding.object == subject(id) && finding.namespace == id.0);
        if is_cause {
            findings.push(of_release(deployment, id, &revision.record()?.info.description));
        }
    }
    match output {
        Some(output) if findings.is_empty() => findings.push(unrecorded(deployment, &watch.releases, &output)),
        _ => findings.extend(
            stopped_by.into_iter().filter(|finding| finding.state == State::Fail && finding.reason != RELEASE_FAILED),
        ),
    }
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.state), finding.reason == RELEASE_FAILED));
    Ok(Judgement::of(findings))
}

/// A failure that came before Helm stored a revision, as when a kind is not served.
fn unrecorded(deployment: &Deployment<'_>, releases: &[ReleaseId], output: &crate::process::Output) -> Finding {
    let Some(failed) = FAILED_RELEASE.captures(&output.stderr) else {
        return match output.status.code() {
            Some(_) => failure("Deployer/helmfile", "", &output.complaint()),
            None => Finding::about(
                "Deployer/helmfile",
                State::Error,
                "Killed",
                format!("helmfile ended with {}", output.status),
            )
            .blame_environment(),
        };
    };
    let report = &output.stderr[failed.get_match().end()..];
    let said = HELM_ERROR.captures(report).map_or_else(|| output.complaint(), |said| said[1].to_owned());
    match releases.iter().find(|(_, name)| *name == failed[1]) {
        Some(id) => of_release(deployment, id, &said),
        None => failure("Deployer/helmfile", "", &said),
    }
}

/// Terminal-pass for helmfile: each release's newest revision is `deployed`.
pub async fn all_deployed(deployment: &Deployment<'_>, deadline: &Deadline) -> Result<Judgement> {
    let releases = release_ids(deployment);
    let found = helm_state::read(deployment.api, &releases, deadline).await?;
    let check = |id| {
        let status = found.get(id).map_or("absent", |revision: &Revision| &revision.status);
        let message = format!("the release's newest revision is {status}");
        (status != "deployed").then(|| about(deployment, id, "NotDeployed", message).values("deployed", status))
    };
    Ok(Judgement { judged: releases.len(), ..Judgement::of(releases.iter().filter_map(check).collect()) })
}

fn release_ids(deployment: &Deployment<'_>) -> Vec<ReleaseId> {
    deployment.bundle.releases.iter().map(|release| release.helm_id()).collect()
}

fn subject((_, name): &ReleaseId) -> String {
    format!("Release/{name}")
}

fn component(deployment: &Deployment<'_>, id: &ReleaseId) -> Option<String> {
    deployment.bundle.releases.iter().find(|release| release.helm_id() == *id).map(|release| release.name.clone())
}

fn of_release(deployment: &Deployment<'_>, id: &ReleaseId, complaint: &str) -> Finding {
    Finding { component: component(deployment, id), ..failure(&subject(id), &id.0, complaint) }
}

fn about(deployment: &Deployment<'_>, id: &ReleaseId, reason: &str, message: String) -> Finding {
    Finding {
        namespace: id.0.clone(),
        component: component(deployment, id),
        ..Finding::about(subject(id), State::Fail, reason, message)
    }
}

/// helmfile reports a failed release only once its siblings are done, which may be at their timeout. Helm's records tell at once.
struct WhileRunning<'a, 'b> {
    follower: &'a mut Follower<'b>,
    releases: Vec<ReleaseId>,
    before: BTreeMap<ReleaseId, Revision>,
}

impl WhileRunning<'_, '_> {
    fn is_new(&self, id: &ReleaseId, revision: &Revision) -> bool {
        self.before.get(id).is_none_or(|old| old.secret.at("metadata.uid") != revision.secret.at("metadata.uid"))
    }
}

impl Onlooker for WhileRunning<'_, '_> {
    fn kinds(&self) -> Vec<GroupKind> {
        self.follower.kinds()
    }

    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        self.follower.look(snapshot);
        let mut findings = self.follower.workload_findings(snapshot);
        let newest = helm_state::newest(snapshot.of_kind(&kinds::SECRET));
        let is_now = |id: &ReleaseId, status| {
            newest.get(id).is_some_and(|revision| revision.status == status && self.is_new(id, revision))
        };
        let failed = |id: &ReleaseId| Finding {
            namespace: id.0.clone(),
            ..Finding::about(subject(id), State::Fail, RELEASE_FAILED, "the release failed")
        };
        findings.extend(self.releases.iter().filter(|id| is_now(id, "failed")).map(failed));
        let (done, all) = (self.releases.iter().filter(|id| is_now(id, "deployed")).count(), self.releases.len());
        findings.push(Reason::Progressing.about("Deployer/helmfile", format!("{done} of {all} releases are deployed")));
        findings
    }
}
