//! What a lane adds to the wait for Argo CD's or Flux's terminal-pass.

use tokio::sync::watch;

use super::Follower;
use super::hooks::{self, Unfinished};
use super::refresh::{Lag, Lagging};
use crate::judge::{Reason, Rules};
use crate::model::{Finding, GroupKind, Judgement, Object, ObjectId, Policy, Snapshot, kinds};
use crate::wait::Onlooker;

/// The onlooker for a wait on `rules`, which says on `lagging` which objects need a refresh.
pub struct UntilTerminal<'a, 'b> {
    pub follower: &'b mut Follower<'a>,
    pub rules: &'b Rules,
    pub lagging: watch::Sender<Lagging>,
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
            let lacks_sync = self.unfinished_hooks(application, component) == Some(Unfinished::NeverRun);
            return if lacks_sync { Some(Lag::Hooks) } else { holds_up_waves(application).then_some(Lag::Policy) };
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

    fn unfinished_hooks(&self, application: &Object, component: Option<&str>) -> Option<Unfinished> {
        let declared = self.follower.declared.iter().find(|declared| Some(&*declared.component) == component)?;
        hooks::unfinished(application, &declared.hooks)
    }

    fn hook_findings(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let applications = self.follower.bundle.awaited.iter().filter(|(id, _)| id.kind == kinds::APPLICATION);
        let finding = |(id, component): &(ObjectId, Option<String>)| {
            let message = match self.unfinished_hooks(snapshot.get(id)?, component.as_deref())? {
                Unfinished::Running => "a sync that has hooks is still running",
                Unfinished::NeverRun => "no sync has run its hooks",
            };
            Some(Finding { component: component.clone(), ..Reason::Progressing.of(id, message) })
        };
        applications.filter_map(finding).collect()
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
        let hooks = if terminal.passed() { self.hook_findings(snapshot) } else { Vec::new() };
        // Once the deployer is done, what is still starting is the gate's to wait for.
        if terminal.passed() && hooks.is_empty() {
            return Vec::new();
        }
        [self.follower.workload_findings(snapshot), hooks].concat()
    }
}
