//! Handing a bundle to its deployer, and following the install to terminal-pass.

pub mod controllers;
mod follower;
mod helm_failure;
mod helm_state;
mod helmfile;
mod hooks;
pub mod installed;
mod preflight;
mod refresh;
mod submit;
mod terminal;
mod timeline;

use std::path::PathBuf;

use serde_json::Value;

use crate::api::Api;
use crate::bundle::render::Declared;
use crate::bundle::{Bundle, Entry};
use crate::config::Plan;
use crate::config::gate::Gate;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::judge::{Expected, Rules, Scope};
use crate::log::Log;
use crate::model::{Deployer, Judgement};
use crate::oci::Address;
use crate::tools::Tool;
use crate::wait::Waiter;
pub use follower::Follower;

/// One bundle on its way into one cluster.
pub struct Deployment<'a> {
    pub plan: &'a Plan,
    pub bundle: &'a Bundle,
    pub declared: &'a [Declared],
    pub api: &'a Api,
    pub kubeconfig: PathBuf,
    /// A `KUBECACHEDIR` that has been filled for this cluster.
    pub kube_cache: Option<PathBuf>,
    /// Where the bundle was pushed, and its digest. helmfile needs neither.
    pub pushed: Option<(Address, String)>,
    /// What a Flux OCIRepository's spec needs to reach the registry.
    pub flux_access: Value,
    pub unordered: bool,
    /// Whether to remove the lock that a killed Helm left.
    pub clear_pending: bool,
    /// Where the programs' output is kept.
    pub folder: PathBuf,
    pub log: &'a Log,
}

/// The programs that install with this deployer.
pub fn tools(deployer: Deployer) -> &'static [Tool] {
    match deployer {
        Deployer::Helmfile => &[Tool::Helm, Tool::Helmfile],
        Deployer::ArgocdHelm => &[Tool::Helm],
        Deployer::Argocd | Deployer::Flux => &[],
    }
}

impl Deployment<'_> {
    /// Hands the bundle over, with the cluster under watch from before the first object is made.
    pub async fn install(
        &self,
        waiter: &mut Waiter,
        follower: &mut Follower<'_>,
        deadline: &Deadline,
    ) -> Result<Judgement> {
        let obstacles = preflight::obstacles(self, deadline).await?;
        if !obstacles.is_empty() {
            return Ok(Judgement::of(obstacles));
        }
        let watching = waiter.until(&self.cluster_rules(), follower, deadline).await?;
        if !watching.passed() {
            return Ok(watching);
        }
        match &self.bundle.entry {
            Entry::Helmfile { file } => helmfile::install(self, file, waiter, follower, deadline).await,
            Entry::Applications(applications) => submit::objects(self, applications, deadline).await,
            Entry::Chart { release, namespace, values } => {
                submit::chart(self, release, namespace, values, deadline).await
            }
            Entry::Flux { objects, .. } => submit::objects(self, &submit::pinned(self, objects), deadline).await,
        }
    }

    /// Waits for terminal-pass.
    pub async fn sync(
        &self,
        waiter: &mut Waiter,
        follower: &mut Follower<'_>,
        deadline: &Deadline,
    ) -> Result<Judgement> {
        if self.bundle.deployer == Deployer::Helmfile {
            return helmfile::all_deployed(self, deadline).await;
        }
        let rules = self.terminal_rules();
        let (lagging, nudge) = refresh::refresher(self, deadline);
        let mut onlooker = terminal::UntilTerminal { follower, rules: &rules, lagging };
        let mut judgement = tokio::select! {
            judgement = waiter.until(&rules, &mut onlooker, deadline) => judgement,
            never = nudge => never,
        }?;
        if let Some((address, _)) = &self.pushed {
            controllers::name_pull_secret(&mut judgement, address, self.api, deadline).await;
        }
        Ok(judgement)
    }

    /// What a failed install is judged by when its debug bundle is read again.
    pub fn install_rules(&self) -> Rules {
        let declared = self.declared.iter().flat_map(Declared::expected);
        let mut rules = self.terminal_rules();
        if let Scope::Expected(expected) = &mut rules.scope {
            expected.extend(declared);
        }
        rules
    }

    /// Terminal-pass: every one of the deployer's own objects, at this run's digest.
    fn terminal_rules(&self) -> Rules {
        let policy_of = |name: &String| self.bundle.releases.iter().find(|release| release.name == *name)?.policy;
        let expect = |(id, component): &(_, Option<String>)| Expected {
            id: Clone::clone(id),
            component: component.clone(),
            policy: component.as_ref().and_then(policy_of),
        };
        Rules {
            revision: self.pushed.as_ref().map(|(_, digest)| digest.clone()),
            revision_of: self.pushed.as_ref().map(|(address, _)| format!("oci://{}", address.pull)),
            ..self.rules(self.bundle.awaited.iter().map(expect).collect())
        }
    }

    /// Rules that pass as soon as the cluster is in sight, and leave the verdict to the onlooker.
    fn cluster_rules(&self) -> Rules {
        self.rules(vec![Expected {
            id: crate::model::kinds::NAMESPACE.id("", "default"),
            component: None,
            policy: None,
        }])
    }

    fn rules(&self, expected: Vec<Expected>) -> Rules {
        let (rules, config) = (Rules::new(Scope::Expected(expected)), &self.plan.config);
        let gate = Gate { confirm: config.gate.confirm, grace: config.gate.grace.clone(), ..rules.gate };
        Rules { policy: config.policy, gate, ..rules }
    }
}
