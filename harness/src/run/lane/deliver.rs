//! The phases from `bundle` to `steps`.

use itertools::Itertools;

use super::{Lane, Sight};
use crate::bundle::generate::Target;
use crate::bundle::{Bundle, Release};
use crate::cluster::Cluster;
use crate::cluster::local::Local;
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
        let (plan, log, api) = (&self.stack.plan, &self.log, &sight.api.clone());
        let bundle = self.bundle(phases, target).await?;
        let has_registry = plan.config.registry.is_some() || cluster.registry().is_some();
        let push = async |deadline: &Deadline| {
            Ok(if has_registry { Some(self.push(&bundle, target, deadline).await?) } else { None })
        };
        let digest = phases.run(Phase::Push, push).await?;
        let deployment = Deployment {
            plan,
            bundle: &bundle,
            declared: &self.stack.contents(target.deployer).declared,
            api,
            kubeconfig: cluster.kubeconfig(),
            kube_cache: cluster.local().map(Local::kube_cache),
            pushed: digest.map(|digest| (target.address.clone(), digest)),
            flux_access: target.flux_access.clone(),
            unordered: self.options.unordered,
            clear_pending: self.options.clear_pending,
            folder: self.folder.clone(),
            log,
        };
        self.deploy(phases, &deployment, sight).await?;
        if plan.config.steps.is_empty() {
            return Ok(());
        }
        let (kubeconfig, logs) = (&deployment.kubeconfig, &self.folder.join("steps"));
        phases.judge(Phase::Steps, async |deadline| steps::run(plan, api, kubeconfig, logs, log, deadline).await).await
    }

    async fn bundle(&self, phases: &Phases<'_>, target: &Target) -> Result<Bundle, Stop> {
        let is_planned = phases.is_done(Phase::Bundle);
        let write =
            async |deadline: &Deadline| Ok(self.stack.bundle(target, &self.info.name, &self.log, deadline).await?);
        let bundle = phases.run(Phase::Bundle, write).await?;
        for Release { name, needs, .. } in bundle.releases.iter().filter(|_| !is_planned) {
            self.log
                .record(Happened::ComponentPlanned(ComponentInfo { component: name.clone(), needs: needs.clone() }));
        }
        Ok(bundle)
    }

    /// The phases `install`, `sync` and `gate`.
    async fn deploy(&self, phases: &Phases<'_>, deployment: &Deployment<'_>, sight: &mut Sight) -> Result<(), Stop> {
        let (sees_install, is_synced) = (!phases.is_done(Phase::Install), phases.is_done(Phase::Sync));
        if !sees_install && !is_synced && self.info.deployer != Deployer::Helmfile {
            self.log.note("the run was paused while the deployer worked, so the install order is not proven");
        }
        // A later process would log each component again, at the wrong time.
        let log = if is_synced { Log::silent() } else { self.log.clone() };
        let follower = &mut Follower::new(deployment.bundle, deployment.declared, sees_install, &log);
        sight.rules = Some(deployment.install_rules());
        let waiter = &mut sight.waiter;
        phases.judge(Phase::Install, async |deadline| deployment.install(waiter, follower, deadline).await).await?;
        phases.judge(Phase::Sync, async |deadline| deployment.sync(waiter, follower, deadline).await).await?;
        let is_gated = phases.is_done(Phase::Gate);
        phases.run(Phase::Gate, async |deadline| self.gate(deployment, sight, follower, is_gated, deadline).await).await
    }

    /// One that has passed in an earlier process only settles again what the inventory needs.
    async fn gate(
        &self,
        deployment: &Deployment<'_>,
        sight: &mut Sight,
        follower: &mut Follower<'_>,
        has_passed: bool,
        deadline: &Deadline,
    ) -> Result<(), Stop> {
        let config = &self.stack.plan.config;
        let installed = Installed::read(deployment, deadline).await?;
        let (expected, unrendered) = installed.expected(deployment.declared, deployment.api, deadline).await?;
        sight.hooks = installed.hooks.union(&follower.hooks).cloned().collect();
        let rules = Rules { policy: config.policy, gate: config.gate.clone(), ..Rules::new(Scope::Expected(expected)) };
        let rules = sight.rules.insert(rules);
        if has_passed {
            return Ok(());
        }
        if !unrendered.is_empty() {
            let names = unrendered.iter().map(|expected| &expected.id).join(", ");
            self.log.note(format!("rendered offline but not on this cluster, so not awaited: {names}"));
        }
        let judgement = sight.waiter.until(rules, &mut follower.at_the_gate(), deadline).await?;
        self.log.record(Happened::Judged { phase: Phase::Gate, judgement: judgement.clone() });
        if !judgement.passed() {
            return Err(Stop::Judged(judgement));
        }
        self.check_order(&unrendered);
        Ok(())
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
        let reference = format!("oci://{}", target.address);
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
