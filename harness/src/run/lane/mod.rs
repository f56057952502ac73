//! One deployer installing the stack on one cluster. This file reaches the cluster; the others go on from there.

mod deliver;
mod finish;

use std::path::{Path, PathBuf};

use super::check;
use super::phases::{Phases, Stop};
use crate::api::Api;
use crate::bundle::generate::{Names, Target};
use crate::bundle::{self, Stack};
use crate::cluster::{self, Cluster};
use crate::config::Span;
use crate::deadline::Deadline;
use crate::deploy::controllers;
use crate::error::Result;
use crate::judge::Rules;
use crate::log::Log;
use crate::model::{Deployer, Happened, LaneInfo, Phase};
use crate::wait::Waiter;
pub use finish::Ending;

#[derive(Clone, Default)]
pub struct LaneOptions {
    /// By default, a new one.
    pub cluster_id: Option<String>,
    /// By default, the components' own.
    pub names: Option<Names>,
    /// Whether the cluster and the pushed bundle stay.
    pub keep: bool,
    /// Whether the pushed bundle stays, as it must when a real cluster goes on syncing from it.
    pub keep_artifact: bool,
    /// Whether Argo CD gets the components' Applications and no root, which would prune any others.
    pub rootless: bool,
    pub until: Option<Phase>,
    pub unordered: bool,
    pub clear_pending: bool,
}

/// A lane that is under way. Whatever [`Self::install`] returns must be given to [`Self::finish`].
pub struct Lane<'a> {
    stack: &'a Stack,
    info: LaneInfo,
    options: LaneOptions,
    folder: PathBuf,
    log: Log,
    cluster: Option<Cluster>,
    sight: Option<Sight>,
}

/// The lane's view of its cluster.
pub struct Sight {
    pub api: Api,
    pub waiter: Waiter,
    /// The rules of the latest wait: once the lane has passed, the gate's.
    pub rules: Option<Rules>,
    hooks: Vec<String>,
}

impl<'a> Lane<'a> {
    /// `run_folder` and `run_log` are the whole run's.
    pub fn new(stack: &'a Stack, info: LaneInfo, options: LaneOptions, run_folder: &Path, run_log: &Log) -> Self {
        let secrets = stack.contents(info.deployer).secrets.clone();
        Self {
            stack,
            folder: run_folder.join(&info.name),
            log: run_log.lane(&info.name).censored(move |text| secrets.hide(text)),
            info,
            options,
            cluster: None,
            sight: None,
        }
    }

    /// The cluster and the view of it, once the `cluster` phase has passed.
    pub fn parts(&mut self) -> Option<(&Cluster, &mut Sight)> {
        self.cluster.as_ref().zip(self.sight.as_mut())
    }

    fn phases(&self, work: Deadline) -> Phases<'a> {
        Phases { plan: &self.stack.plan, until: self.options.until, log: self.log.clone(), work }
    }

    /// Every phase from `cluster` to `steps` that an earlier process has not done.
    pub async fn install(&mut self, work: &Deadline) -> Result<(), Stop> {
        let phases = self.phases(work.clone());
        let is_made = phases.is_done(Phase::Cluster);
        if !is_made {
            self.log.record(Happened::LaneStarted);
        }
        let target =
            phases.run(Phase::Cluster, async |deadline| Ok(self.reach_cluster(is_made, deadline).await?)).await?;
        let (Some(cluster), Some(mut sight)) = (&self.cluster, self.sight.take()) else { return Ok(()) };
        let result = tokio::select! {
            biased;
            error = cluster.broken() => Err(Stop::from(error).in_phase(Phase::Cluster)),
            result = Box::pin(self.deliver(&phases, &target, cluster, &mut sight)) => result,
        };
        self.sight = Some(sight);
        result
    }

    async fn reach_cluster(&mut self, is_made: bool, deadline: &Deadline) -> Result<Target> {
        let (stack, log, deployer) = (self.stack, &self.log, self.info.deployer);
        let id = self
            .options
            .cluster_id
            .clone()
            .unwrap_or_else(|| super::cluster_id(&stack.plan.config.name, &stack.run_id));
        let cluster = if is_made {
            self.cluster.insert(Cluster::open(&id, log, deadline).await?)
        } else {
            let is_paused = self.options.until.is_some() && !self.options.keep;
            let mut spec = stack.plan.config.cluster.clone();
            // Nobody can resume a run after its deadline, so a sweep need not spare its cluster any longer.
            spec.expires_after = spec.expires_after.or(is_paused.then(|| Span(check::lane_worst_case(&stack.plan))));
            let request = check::cluster_request(&stack.plan, id, vec![deployer], is_paused || self.options.keep);
            let cluster = self.cluster.insert(Cluster::reserve(&cluster::Request { spec: &spec, ..request })?);
            cluster.create(log, deadline).await?;
            cluster
        };
        let kubeconfig = cluster.kubeconfig();
        let api = Api::connect(Some(&kubeconfig), None, deadline).await?;
        let waiter = Waiter::new(api.clone(), Some(kubeconfig.clone()), stack.plan.dir.clone(), log.clone());
        self.sight = Some(Sight { api: api.clone(), waiter, rules: None, hooks: Vec::new() });
        let address =
            bundle::address(&stack.plan, cluster.registry().as_ref(), deployer, &stack.run_id, &self.info.name);
        let mut target = Target {
            unordered: self.options.unordered,
            rootless: self.options.rootless,
            ..stack.target(deployer, address)
        };
        target.names = self.options.names.clone().unwrap_or(target.names);
        if stack.plan.config.registry.is_some() && !self.options.keep_artifact && !is_made {
            cluster.record_artifact(&target.address, &stack.run_id)?;
        }
        if deployer != Deployer::Helmfile {
            let needs_source_watcher = stack.contents(deployer).needs_source_watcher;
            target.namespace =
                controllers::ensure(deployer, needs_source_watcher, &api, &kubeconfig, log, deadline).await?;
            target.flux_access =
                controllers::grant_pull(deployer, &target.namespace, &target.address, &api, deadline).await?;
        }
        Ok(target)
    }
}
