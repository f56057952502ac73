//! Watching the stack itself while a deployer installs it.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;

use super::timeline::Timeline;
use super::{hooks, installed};
use crate::bundle::Bundle;
use crate::bundle::render::Declared;
use crate::judge::{Expected, Rules, Scope, is_remains};
use crate::log::Log;
use crate::model::{Field, Finding, GroupKind, Happened, Object, Snapshot, kinds};
use crate::wait::Onlooker;

/// Logs the timeline and the retries. As an onlooker it has no findings of its own.
pub struct Follower<'a> {
    pub(super) bundle: &'a Bundle,
    pub(super) declared: &'a [Declared],
    kinds: Vec<GroupKind>,
    pub(super) timeline: Timeline,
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
        self.judge(snapshot, |declared| {
            // The deployer has the last word on a hook that it has removed.
            let hooks = live(&declared.hooks, snapshot).filter(|hook| !is_remains(hook));
            live(&declared.objects, snapshot).chain(hooks).filter(|object| self.timeline.is_touched(object)).collect()
        })
    }

    fn judge<'s>(&self, snapshot: &'s Snapshot, chosen: impl Fn(&Declared) -> Vec<&'s Object>) -> Vec<Finding> {
        let expected = self.declared.iter().flat_map(|declared| {
            let component = Some(declared.component.clone());
            let expect =
                move |object: &Object| Expected { id: object.id().clone(), component: component.clone(), policy: None };
            chosen(declared).into_iter().map(expect)
        });
        match expected.collect_vec() {
            expected if expected.is_empty() => Vec::new(),
            expected => Rules::new(Scope::Expected(expected)).judge(snapshot, Vec::new()).findings,
        }
    }

    /// The onlooker for the gate.
    pub fn at_the_gate(&mut self) -> impl Onlooker + use<'_, 'a> {
        AtTheGate(self)
    }
}

fn live<'s>(declared: &[Object], snapshot: &'s Snapshot) -> impl Iterator<Item = &'s Object> {
    declared.iter().filter_map(|object| snapshot.get(object.id()))
}

/// Adds the hooks that stay and keep running. They are not expected, since each deployer removes others.
struct AtTheGate<'a, 'b>(&'b mut Follower<'a>);

impl Onlooker for AtTheGate<'_, '_> {
    fn kinds(&self) -> Vec<GroupKind> {
        self.0.kinds()
    }

    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        self.0.look(snapshot);
        self.0.judge(snapshot, |declared| {
            live(&declared.hooks, snapshot).filter(|hook| hooks::keeps_running(hook)).collect()
        })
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
    // A remediation takes the place of the failure on `Ready`, but not on `Released`.
    let has_failed = |condition: &Field<'_>| {
        ["InstallFailed", "UpgradeFailed", "ReconciliationFailed"].contains(&condition.key("reason").text())
            && condition.key("observedGeneration") == object.at("metadata.generation")
    };
    let failed = ["Released", "Ready"].map(|name| object.condition(name)).into_iter().find(has_failed)?;
    (object.condition("Reconciling").key("status").text() == "True").then(|| failed.key("message").text())
}
