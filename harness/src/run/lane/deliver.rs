//! The phases from `bundle` to `steps`.

use itertools::Itertools;

use super::{Lane, Sight};
use crate::bundle::Bundle;
use crate::bundle::generate::Target;
use crate::cluster::Cluster;
use crate::deadline::Deadline;
use crate::deploy::installed::Installed;
use crate::deploy::{Deployment, Follower};
use crate::error::Result;
use crate::judge::{Expected, Rules, Scope};
use crate::log::Log;
use crate::model::{ComponentInfo, Deployer, Happened, Phase};
use crate::oci::{self, Packaging};
use crate::run::phases::{Phases, Stop};
use crate::{compare, steps};

impl Lane<'_> {
    pub(super) async fn deliver(
        &self,
        phases: &Phases<'_>,
        target: &Target,
        cluster: &Cluster,
        sight: &mut Sight,
    ) -> Result<(), Stop> {
        let (plan, log) = (&self.stack.plan, &self.log);
        let is_planned = phases.is_done(Phase::Bundle);
        let bundle = phases
            .run(Phase::Bundle, async |deadline| Ok(self.stack.bundle(target, &self.info.name, log, deadline).await?))
            .await?;
        for release in bundle.releases.iter().filter(|_| !is_planned) {
            log.record(Happened::ComponentPlanned(ComponentInfo {
                component: release.name.clone(),
                needs: release.needs.clone(),
            }));
        }
        let has_registry = plan.config.registry.is_some() || cluster.registry().is_some();
        let push = async |deadline: &Deadline| {
            Ok(if has_registry { Some(self.push(&bundle, target, deadline).await?) } else { None })
        };
        let digest = phases.run(Phase::Push, push).await?;
        let Sight { api, waiter, rules, hooks } = sight;
        let declared = &self.stack.contents(target.deployer).declared;
        let deployment = Deployment {
            plan,
            bundle: &bundle,
            declared,
            api,
            kubeconfig: cluster.kubeconfig(),
            pushed: digest.map(|digest| (target.address.clone(), digest)),
            flux_access: target.flux_access.clone(),
            unordered: self.options.unordered,
            clear_pending: self.options.clear_pending,
            folder: self.folder.clone(),
            log,
        };
        let sees_install = !phases.is_done(Phase::Install);
        // A later process would log each component again, at the wrong time.
        let (silent, is_synced) = (Log::silent(), phases.is_done(Phase::Sync));
        if !sees_install && !is_synced && target.deployer != Deployer::Helmfile {
            log.note("the run was paused while the deployer worked, so the install order is not proven");
        }
        let mut follower = Follower::new(&bundle, declared, sees_install, if is_synced { &silent } else { log });
        *rules = Some(deployment.install_rules());
        phases
            .judge(Phase::Install, async |deadline| deployment.install(waiter, &mut follower, deadline).await)
            .await?;
        phases.judge(Phase::Sync, async |deadline| deployment.sync(waiter, &mut follower, deadline).await).await?;
        let is_gated = phases.is_done(Phase::Gate);
        let gate = async |deadline: &Deadline| {
            let installed = Installed::read(&deployment, deadline).await?;
            let (expected, unrendered) = installed.expected(declared, api, deadline).await?;
            *hooks = installed.hooks.union(&follower.hooks).cloned().collect();
            let rules = rules.insert(Rules {
                policy: plan.config.policy,
                gate: plan.config.gate.clone(),
                ..Rules::new(Scope::Expected(expected))
            });
            if is_gated {
                return Ok(());
            }
            if !unrendered.is_empty() {
                log.note(format!(
                    "rendered offline but not on this cluster, so not awaited: {}",
                    unrendered.iter().map(|expected| &expected.id).join(", ")
                ));
            }
            let judgement = waiter.until(rules, &mut follower, deadline).await?;
            log.record(Happened::Judged { phase: Phase::Gate, judgement: judgement.clone() });
            if !judgement.passed() {
                return Err(Stop::Judged(judgement));
            }
            self.check_order(&unrendered);
            Ok(())
        };
        phases.run(Phase::Gate, gate).await?;
        if plan.config.steps.is_empty() {
            return Ok(());
        }
        let logs = self.folder.join("steps");
        phases
            .judge(Phase::Steps, async |deadline| {
                steps::run(plan, api, &deployment.kubeconfig, &logs, log, deadline).await
            })
            .await
    }

    async fn push(&self, bundle: &Bundle, target: &Target, deadline: &Deadline) -> Result<String> {
        let earlier = self.log.events().into_iter().rev().take_while(|event| event.what != Happened::LaneStarted);
        if let Some(digest) = earlier
            .filter_map(|event| if let Happened::Pushed { digest, .. } = event.what { Some(digest) } else { None })
            .next()
        {
            return Ok(digest);
        }
        let packaging = if target.deployer == Deployer::ArgocdHelm { Packaging::Chart } else { Packaging::Folder };
        let digest = oci::push(&bundle.dir, packaging, &target.address, Some(&self.stack.run_id), deadline).await?;
        let reference = format!("oci://{}:{}", target.address.push, target.address.tag);
        self.log.record(Happened::Pushed { reference, digest: digest.clone() });
        Ok(digest)
    }

    /// A component that did not render all of its workloads here was never seen ready, and is left out.
    fn check_order(&self, unrendered: &[Expected]) {
        let mut events = self.log.events();
        for event in &mut events {
            if let Happened::ComponentPlanned(planned) = &mut event.what {
                planned
                    .needs
                    .retain(|need| unrendered.iter().all(|expected| expected.component.as_ref() != Some(need)));
            }
        }
        self.log.record(Happened::OrderChecked(compare::order(&events)));
    }
}
