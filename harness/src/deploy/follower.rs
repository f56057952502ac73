//! Watching the stack itself while a deployer installs it.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use tokio::sync::watch;

use super::installed;
use super::refresh::{Lag, Lagging};
use super::timeline::Timeline;
use crate::bundle::Bundle;
use crate::bundle::render::Declared;
use crate::judge::{Expected, Reason, Rules, Scope, is_remains};
use crate::log::Log;
use crate::model::{Finding, GroupKind, Happened, Judgement, Object, ObjectId, Policy, Snapshot, kinds};
use crate::wait::Onlooker;

/// Logs the timeline and the retries. As an onlooker it has no findings of its own.
pub struct Follower<'a> {
    bundle: &'a Bundle,
    declared: &'a [Declared],
    kinds: Vec<GroupKind>,
    timeline: Timeline,
    retried: HashSet<&'a str>,
    /// The hooks that Argo CD has run, as `Kind/name`. Its status keeps only those of the last operation.
    pub hooks: BTreeSet<String>,
    log: &'a Log,
}

impl<'a> Follower<'a> {
    /// `from_start` is false when the install began in an earlier process.
    pub fn new(bundle: &'a Bundle, declared: &'a [Declared], from_start: bool, log: &'a Log) -> Self {
        let objects = declared.iter().flat_map(|declared| declared.objects.iter().chain(&declared.hooks));
        let all = objects.map(|object| Expected { id: object.id().clone(), component: None, policy: None });
        let judged = Rules::new(Scope::Expected(all.collect())).kinds(&Snapshot::default());
        // Jobs are watched from the start, or one could finish and be removed unseen.
        let kinds = judged
            .into_iter()
            .chain([kinds::JOB, kinds::NODE, kinds::RESOURCE_SLICE, kinds::SECRET])
            .unique()
            .collect();
        Self {
            bundle,
            declared,
            kinds,
            timeline: Timeline::new(declared, from_start),
            retried: HashSet::new(),
            hooks: BTreeSet::new(),
            log,
        }
    }

    /// What is wrong with the objects that have been applied so far. A deployer would wait for them until its timeout.
    pub(super) fn workload_findings(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let applied = self.declared.iter().flat_map(|declared| {
            // The deployer has the last word on a hook that it has removed.
            let hooks =
                declared.hooks.iter().filter_map(|hook| snapshot.get(hook.id())).filter(|hook| !is_remains(hook));
            let live = declared.objects.iter().filter_map(|object| snapshot.get(object.id())).chain(hooks);
            let expect = |object: &Object| Expected {
                id: object.id().clone(),
                component: Some(declared.component.clone()),
                policy: None,
            };
            live.filter(|object| self.timeline.is_touched(object)).map(expect)
        });
        match applied.collect_vec() {
            applied if applied.is_empty() => Vec::new(),
            applied => Rules::new(Scope::Expected(applied)).judge(snapshot, Vec::new()).findings,
        }
    }

    /// The onlooker for a wait on `rules`, which says on `lagging` which objects need a refresh.
    pub(super) fn until_terminal<'b>(
        &'b mut self,
        rules: &'b Rules,
        lagging: watch::Sender<Lagging>,
    ) -> UntilTerminal<'a, 'b> {
        UntilTerminal { follower: self, rules, lagging }
    }
}

impl Onlooker for Follower<'_> {
    fn kinds(&self) -> Vec<GroupKind> {
        self.kinds.clone()
    }

    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        self.timeline.advance(snapshot).into_iter().for_each(|event| self.log.record(event));
        for (id, component) in &self.bundle.awaited {
            self.hooks.extend(snapshot.get(id).into_iter().flat_map(installed::argocd_hooks));
            if let (Some(component), Some(reason)) = (component, snapshot.get(id).and_then(retry_reason))
                && self.retried.insert(component)
            {
                self.log.record(Happened::ComponentRetried { component: component.clone(), reason: reason.into() });
            }
        }
        Vec::new()
    }
}

/// Why a deployer's object is being tried again, if it is.
fn retry_reason(object: &Object) -> Option<&str> {
    if *object.kind() == kinds::APPLICATION {
        let operation = object.at("status.operationState");
        return (operation.key("retryCount").int() > Some(0)).then(|| operation.key("message").text());
    }
    let is_retrying = object.condition("Reconciling").key("reason").text() == "ProgressingWithRetry";
    let ready = object.condition("Ready");
    let has_failed = ["InstallFailed", "UpgradeFailed", "ReconciliationFailed"].contains(&ready.key("reason").text());
    (is_retrying && has_failed).then(|| ready.key("message").text())
}

pub struct UntilTerminal<'a, 'b> {
    follower: &'b mut Follower<'a>,
    rules: &'b Rules,
    lagging: watch::Sender<Lagging>,
}

impl UntilTerminal<'_, '_> {
    fn lag(&self, id: &ObjectId, component: Option<&str>, terminal: &Judgement, snapshot: &Snapshot) -> Option<Lag> {
        let is_own = |finding: &&Finding| finding.namespace == id.namespace && finding.object == id.to_string();
        if id.kind == kinds::OCI_REPOSITORY {
            snapshot.get(id).filter(|source| source.at("spec.url").str() == self.rules.revision_of.as_deref())?;
            let Finding { reason, message, .. } = terminal.findings.iter().find(is_own)?;
            // A bundle's source may be in another namespace than the Secret that was written for it.
            let lacks_login = reason == Reason::Unauthorized.name() || message.contains("failed to get secret");
            return lacks_login.then_some(Lag::Source);
        }
        let application = snapshot.get(id).filter(|_| id.kind == kinds::APPLICATION)?;
        let Some(finding) = terminal.findings.iter().find(is_own) else {
            return holds_up_waves(application).then_some(Lag::Policy);
        };
        // Argo CD does not look again when a missing project arrives, as one of the same wave may.
        if finding.reason == "InvalidSpecError" {
            return Some(Lag::Status);
        }
        if [Reason::Unauthorized, Reason::Unreachable, Reason::TagNotFound]
            .iter()
            .any(|reason| reason.name() == finding.reason)
        {
            return Some(Lag::Source);
        }
        let is_done = match component {
            Some(component) => self.follower.timeline.is_ready(component),
            None => self
                .follower
                .bundle
                .awaited
                .iter()
                .filter(|(child, _)| child != id)
                .filter_map(|(child, _)| snapshot.get(child))
                .all(is_settled),
        };
        (is_done && application.at("status.sync").exists()).then_some(Lag::Status)
    }
}

/// Whether an Application that passes is in a state that the health check accepts only with the annotation.
fn holds_up_waves(application: &Object) -> bool {
    let state = ["status.sync.status", "status.health.status"].map(|path| application.at(path).text());
    matches!(state, ["Synced", "Degraded"] | ["OutOfSync", "Healthy"])
        && application.annotation(Policy::ANNOTATION).is_none()
}

fn is_settled(application: &Object) -> bool {
    application.at("status.health.status").text() == "Healthy"
        && application.at("status.operationState.phase").text() == "Succeeded"
}

impl Onlooker for UntilTerminal<'_, '_> {
    fn kinds(&self) -> Vec<GroupKind> {
        self.follower.kinds()
    }

    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        self.follower.look(snapshot);
        let terminal = self.rules.judge(snapshot, Vec::new());
        let awaited = self.follower.bundle.awaited.iter();
        let lagging: Lagging = awaited
            .filter_map(|(id, component)| Some((id.clone(), self.lag(id, component.as_deref(), &terminal, snapshot)?)))
            .collect();
        self.lagging.send_if_modified(|known| std::mem::replace(known, lagging) != *known);
        // Once the deployer is done, what is still starting is the gate's to wait for.
        if terminal.passed() { Vec::new() } else { self.follower.workload_findings(snapshot) }
    }
}
