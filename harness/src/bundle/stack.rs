//! A plan's stack, read and rendered once for all of its lanes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::OnceCell;

use super::generate::{self, Names, Target};
use super::helm::Helm;
use super::render::{self, Declared};
use super::{Bundle, Entry, Release, components, foreign};
use crate::collect::Secrets;
use crate::config::Plan;
use crate::config::registry::Registry;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::model::{Deployer, Object};
use crate::oci::Address;
use crate::process::Scratch;

/// Stands for a cluster's own registry until there is a cluster.
const PROVISIONAL_REGISTRY: &str = "oci://127.0.0.1:5000/shakedown";

/// Everything that can be known of a stack offline.
pub struct Stack {
    /// Its `deployers` is never empty.
    pub plan: Plan,
    pub run_id: String,
    contents: BTreeMap<Deployer, Arc<Contents>>,
    helm: Helm,
    scratch: Scratch,
}

/// What one deployer is to install.
pub struct Contents {
    pub releases: Vec<Release>,
    pub declared: Vec<Declared>,
    pub needs_source_watcher: bool,
    /// The values of the declared Secrets.
    pub secrets: Secrets,
    rendered_again: OnceCell<Vec<Object>>,
}

impl Stack {
    /// Refuses what needs no program to see, and settles the plan's deployers.
    pub fn precheck(plan: &mut Plan) -> Result<()> {
        components::check_paths(plan)?;
        if let Some(bundle) = plan.config.bundle.as_ref().filter(|_| plan.deployers.is_empty()) {
            if !bundle.command.is_empty() {
                let message = "a bundle's `command` must be told what to write; add `deployers`, or pass --deployer";
                return Err(plan.source.problem("bundle.command", message).into());
            }
            let place = |message| plan.source.problem("bundle.path", message);
            plan.deployers = vec![foreign::detect(&plan.dir.join(&bundle.path)).map_err(|error| error.placed(place))?];
        }
        Ok(())
    }

    /// Pulls, stages, lints and renders.
    pub async fn read(mut plan: Plan, run_id: &str, log: &Log, deadline: &Deadline) -> Result<Self> {
        Self::precheck(&mut plan)?;
        let scratch = Scratch::new()?;
        let mut foreign = Vec::new();
        for &deployer in plan.deployers.iter().filter(|_| plan.config.bundle.is_some()) {
            let address = address(&plan, None, deployer, run_id, deployer.name());
            foreign
                .push(obtain(&plan, deployer, &address, &scratch.path().join(deployer.name()), log, deadline).await?);
        }
        let helm = Helm::new(log, deadline).await?;
        let rendered = async |mut releases: Vec<Release>, needs_source_watcher| {
            let declared = render::render(&plan, &mut releases, &helm, deadline).await?;
            let secrets = Secrets::among(declared.iter().flat_map(|it| it.objects.iter().chain(&it.hooks)))?;
            Result::<_>::Ok(Arc::new(Contents {
                secrets,
                releases,
                declared,
                needs_source_watcher,
                rendered_again: OnceCell::new(),
            }))
        };
        let mut contents = BTreeMap::new();
        for Bundle { deployer, releases, entry, .. } in foreign {
            contents.insert(
                deployer,
                rendered(releases, matches!(entry, Entry::Flux { needs_source_watcher: true, .. })).await?,
            );
        }
        if plan.config.bundle.is_none() {
            let shared = rendered(
                components::releases(&plan, &helm, &scratch.path().join("charts"), log, deadline).await?,
                false,
            )
            .await?;
            contents.extend(plan.deployers.iter().map(|deployer| (*deployer, shared.clone())));
        }
        Ok(Self { plan, run_id: run_id.into(), contents, helm, scratch })
    }

    /// What one of the plan's deployers is to install.
    pub fn contents(&self, deployer: Deployer) -> &Contents {
        &self.contents[&deployer]
    }

    /// A bundle's settings before a cluster has had its say.
    pub fn target(&self, deployer: Deployer, address: Address) -> Target {
        let config = &self.plan.config;
        Target {
            deployer,
            namespace: if deployer.is_argocd() { "argocd" } else { "flux-system" }.into(),
            names: Names { root: config.root_name(), components: BTreeMap::new() },
            policy: config.policy,
            unordered: false,
            rootless: false,
            timeout: config.budget.install.0,
            flux_access: if address.plain_http { json!({"insecure": true}) } else { json!({}) },
            address,
        }
    }

    /// One lane's bundle, in a private folder that lasts as long as the stack.
    pub async fn bundle(&self, target: &Target, lane: &str, log: &Log, deadline: &Deadline) -> Result<Bundle> {
        let dir = self.scratch.path().join("lanes").join(lane);
        match self.plan.config.bundle {
            Some(_) => obtain(&self.plan, target.deployer, &target.address, &dir, log, deadline).await,
            None => generate::write(&self.contents(target.deployer).releases, target, &dir),
        }
    }

    /// Every declared object, from two renders. What differs between them says nothing about a deployer.
    pub async fn two_renders(&self, deployer: Deployer, deadline: &Deadline) -> Result<(Vec<Object>, &[Object])> {
        let contents = self.contents(deployer);
        let objects = |declared: &[Declared]| declared.iter().flat_map(|declared| declared.objects.clone()).collect();
        let again = async || {
            let mut releases = contents.releases.clone();
            for (release, declared) in
                releases.iter_mut().zip(&contents.declared).filter(|(release, _)| !render::may_vary(release))
            {
                release.content = super::Content::Manifests(declared.objects.iter().map(Object::to_json).collect());
            }
            Result::<_>::Ok(objects(&render::render(&self.plan, &mut releases, &self.helm, deadline).await?))
        };
        Ok((objects(&contents.declared), contents.rendered_again.get_or_try_init(again).await?))
    }
}

async fn obtain(
    plan: &Plan,
    deployer: Deployer,
    address: &Address,
    work: &Path,
    log: &Log,
    deadline: &Deadline,
) -> Result<Bundle> {
    crate::files::make_dir(work)?;
    foreign::obtain(plan, deployer, address, plan.config.registry.is_none(), work, log, deadline).await
}

/// Where a lane's bundle goes: to the config's registry, or else to `own`, the cluster's.
/// Lanes that share a registry have their names added to the tag.
pub fn address(plan: &Plan, own: Option<&Registry>, deployer: Deployer, run_id: &str, lane: &str) -> Address {
    let provisional = Registry { url: PROVISIONAL_REGISTRY.into(), plain_http: true, ..Registry::default() };
    let is_shared = plan.config.registry.is_some() && (plan.deployers.len() > 1 || lane != deployer.name());
    let mut tag = if is_shared { format!("run-{run_id}-{lane}") } else { format!("run-{run_id}") };
    if deployer == Deployer::ArgocdHelm {
        tag = format!("0.0.0-{}", tag.replace(['.', '_'], "-"));
    }
    Address::under(plan.config.registry.as_ref().or(own).unwrap_or(&provisional), &plan.dir, &plan.config.name, &tag)
}
