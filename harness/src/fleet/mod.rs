//! One stack on many clusters: every mistake is found first, and then it is rolled out stage by stage.

mod batch;
pub mod check;
mod names;
mod occupied;
pub mod present;
mod reader;
mod render;
pub mod rollout;

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::bundle::Release;
use crate::config::fleet::{Fleet, Member, Stage};
use crate::config::{Config, Plan};
use crate::error::{Error, Problem, Result, did_you_mean};
use crate::model::{ClusterType, Deployer};

/// Which part of which fleet a command is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub config: PathBuf,
    pub names: Vec<String>,
    pub envs: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// The one component to install, in place of the whole stack.
    pub component: Option<String>,
    /// Replaces every cluster's type, for a rehearsal.
    pub cluster: Option<ClusterType>,
    /// Files of Applications that exist already.
    pub applications: Vec<PathBuf>,
    /// Whether no cluster is asked for its Applications.
    pub offline: bool,
}

/// One chosen cluster, and what the check found out about it.
pub struct Site {
    pub member: Member,
    /// Its name as a DNS label, which names its lane.
    pub lane: String,
    /// Counted from 0.
    pub stage: usize,
    /// The name of its root Application.
    pub root: String,
    /// The config as this cluster sees it, with its overrides. None if that is not valid.
    pub plan: Option<Plan>,
    /// What is wrong with the cluster as a whole.
    pub problems: Vec<Problem>,
    /// One for each of the config's components.
    pub cells: Vec<Cell>,
}

/// One component on one cluster.
pub struct Cell {
    pub component: String,
    /// Whether the command is about it. The others are only read for the sake of those that need them.
    pub is_chosen: bool,
    pub application: String,
    /// Its chart or manifests, as the config names them.
    pub source: String,
    /// Its override file, if it has or must have one.
    pub overrides: Option<String>,
    pub problems: Vec<(Flaw, Problem)>,
    /// What it installs, once all of that has been read.
    release: Option<Release>,
}

/// What kind of problem a cell has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Flaw {
    NoChart,
    NoOverride,
    BadValues,
    NameTaken,
    DoesNotRender,
}

impl Site {
    pub fn chosen(&self) -> impl Iterator<Item = &Cell> {
        self.cells.iter().filter(|cell| cell.is_chosen)
    }

    pub fn is_clean(&self) -> bool {
        self.problems.is_empty() && self.cells.iter().all(|cell| cell.problems.is_empty())
    }

    fn is_existing(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.config.cluster.kind == ClusterType::Existing)
    }
}

impl Request {
    /// The indexes of the clusters that fit every condition. A condition that fits none is a mistake.
    fn choose(&self, fleet: &Fleet) -> Result<Vec<usize>> {
        let unknown = |what: &str, given: &[String], known: Vec<&str>| {
            let unknown = given.iter().filter(|name| !known.contains(&name.as_str()));
            let fix = |name: &str| did_you_mean(name, known.iter().copied());
            unknown.map(|name| Problem::new(format!("the fleet has no {what} `{name}`; {}", fix(name)))).collect_vec()
        };
        let names = unknown("cluster", &self.names, fleet.clusters.iter().map(|it| it.name.as_str()).collect());
        let envs = unknown("env", &self.envs, fleet.clusters.iter().map(|it| it.env.as_str()).unique().collect());
        Problem::refuse([names, envs].concat())?;
        let filter = Stage { clusters: self.names.clone(), labels: self.labels.clone(), ..Default::default() };
        let fits = |it: &Member| filter.takes(it) && (self.envs.is_empty() || self.envs.contains(&it.env));
        let chosen = fleet.clusters.iter().positions(fits).collect_vec();
        if chosen.is_empty() {
            Err(Error::input("no cluster of the fleet fits all the conditions"))
        } else {
            Ok(chosen)
        }
    }
}

fn deployer(config: &Config, fleet: &Fleet) -> Deployer {
    let named = config.deployers.as_deref().filter(|named| !named.contains(&Deployer::Argocd)).unwrap_or_default();
    fleet.deployer.or(named.first().copied()).unwrap_or(Deployer::Argocd)
}
