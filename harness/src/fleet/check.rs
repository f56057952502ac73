//! Everything that can be known of a fleet before any cluster is changed.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::names::{Namer, label};
use super::reader::{Reader, problems_of};
use super::{Cell, Flaw, Request, Site, occupied, render};
use crate::bundle::helm::Helm;
use crate::config::component::Component;
use crate::config::fleet::{Fleet, Member};
use crate::config::{Choice, Plan, Source};
use crate::deadline::Deadline;
use crate::error::{Error, Problem, Result, did_you_mean};
use crate::log::Log;
use crate::model::{ClusterType, Deployer};
use crate::process::Scratch;
use crate::report::count;
use crate::yaml::Outline;

/// The chosen clusters, each with its problems.
pub struct Checked {
    /// The config, less its fleet.
    pub source: Source,
    pub fleet: Fleet,
    pub deployer: Deployer,
    pub sites: Vec<Site>,
    /// How many clusters were asked for the Applications that they have.
    pub asked: usize,
    /// Holds the charts that the cells' releases name.
    _work: Scratch,
}

/// Checks the chosen clusters. An error is a fault of the config or the request as a whole, or of the environment.
pub async fn check(request: &Request, log: &Log, signals: &Deadline) -> Result<Checked> {
    let mut source = Source::read(&request.config)?;
    let fleet = take_fleet(&mut source)?;
    let deadline = &signals.within(source.config.budget.check.0);
    let deployer = super::deployer(&source.config, &fleet);
    let mut sites = sites(&source, &fleet, deployer, request)?;

    log.progress(format!("reading the charts and values of {}", count(sites.len(), "cluster")));
    let (helm, work) = (Helm::new(log, deadline).await?, Scratch::new()?);
    let mut reader = Reader::new(&helm, work.path(), log, deadline);
    let wanted = with_needs(&source.config.components, request.component.as_deref());
    for site in &mut sites {
        let Some(plan) = &mut site.plan else { continue };
        for &index in &wanted {
            reader.fill(&mut site.cells[index], plan, index, &fleet, &site.member).await?;
        }
    }
    log.progress(format!("rendering {} for {}", count(wanted.len(), "component"), count(sites.len(), "cluster")));
    render::render(&mut sites, &helm, deadline).await?;

    let mut checked = Checked { source, fleet, deployer, sites, asked: 0, _work: work };
    occupied::check(&mut checked, request, log, deadline).await?;
    Ok(checked)
}

/// Takes the fleet out of the config, since each cluster's plan copies the rest.
fn take_fleet(source: &mut Source) -> Result<Fleet> {
    let Some(fleet) = source.config.fleet.take() else {
        return Err(Problem::new("this config has no `fleet`").at(&source.file, None).into());
    };
    let mut faults =
        fleet.validate().into_iter().map(|(path, fault)| (Outline::join("fleet", path), fault)).collect_vec();
    if source.config.components.is_empty() {
        faults
            .push(("fleet".into(), "a fleet needs `components`, so that each cluster can have its own values".into()));
    }
    let names = || source.config.components.iter().map(|component| component.name.as_str());
    for name in fleet.optional_overrides.iter().filter(|name| !names().contains(name.as_str())) {
        let message = format!("there is no component `{name}`; {}", did_you_mean(name, names()));
        faults.push(("fleet.optionalOverrides".into(), message));
    }
    source.refuse(faults).map(|()| fleet)
}

fn sites(source: &Source, fleet: &Fleet, deployer: Deployer, request: &Request) -> Result<Vec<Site>> {
    let components = source.config.components.iter().map(|component| component.name.as_str()).collect_vec();
    if let Some(name) = request.component.as_deref().filter(|name| !components.contains(name)) {
        return Err(Error::input(format!("there is no component `{name}`; {}", did_you_mean(name, components))));
    }
    let (namer, root) = (Namer::new(fleet), source.config.root_name());
    // Clusters that were not chosen hold on to their names all the same.
    let (mut bad_names, mut collisions) = (namer.cluster_faults(), namer.collisions(&root, &components));
    let site = |index: usize| {
        let member = &fleet.clusters[index];
        let problem = |message| source.problem(&format!("fleet.clusters.{index}.name"), message);
        let bad_name = bad_names.remove(&index);
        // A cluster whose own name collides has said all that its Applications would.
        let mut collision = |of| collisions.remove(&(index, of)).filter(|_| bad_name.is_none()).map(problem);
        let cell = |(position, component): (usize, &Component)| {
            let is_chosen = request.component.as_ref().is_none_or(|name| *name == component.name);
            let collision = collision(Some(position)).filter(|_| is_chosen);
            Cell {
                component: component.name.clone(),
                is_chosen,
                application: namer.application(member, &component.name).text,
                source: String::new(),
                overrides: None,
                problems: collision.map(|problem| (Flaw::NameTaken, problem)).into_iter().collect(),
                release: None,
            }
        };
        let cells = source.config.components.iter().enumerate().map(cell).collect_vec();
        let root_collision = collision(None).filter(|_| cells.iter().all(|cell| cell.problems.is_empty()));
        let mut problems = root_collision.into_iter().chain(bad_name.map(problem)).collect_vec();
        let plan = problems_of(plan(source, member, deployer, request))?.map_err(|found| problems.extend(found)).ok();
        Ok(Site {
            member: member.clone(),
            lane: label(&member.name),
            stage: fleet.stage_of(member).unwrap_or_default(),
            root: namer.application(member, &root).text,
            plan,
            problems,
            cells,
        })
    };
    request.choose(fleet)?.into_iter().map(site).collect()
}

fn plan(source: &Source, member: &Member, deployer: Deployer, request: &Request) -> Result<Plan> {
    let mut source = source.clone();
    source.config.cluster = member.cluster.clone().unwrap_or(source.config.cluster);
    if request.cluster.is_some_and(|kind| matches!(kind, ClusterType::Local | ClusterType::Kind)) {
        // A rehearsal's cluster has a registry of its own, and the real one is left alone.
        source.config.registry = None;
    }
    let own = [("CLUSTER", &member.name), ("ENV", &member.env)].map(|(name, value)| (name.into(), value.clone()));
    source.plan(&Choice {
        environment: Some(member.env.clone()).filter(|env| source.config.environments.contains_key(env)),
        cluster: request.cluster,
        deployers: vec![deployer],
        vars: member.vars.clone().into_iter().chain(own).collect(),
        ..Default::default()
    })
}

/// The indexes of one component and of all that it needs; or of every component.
pub(super) fn with_needs(components: &[Component], chosen: Option<&str>) -> BTreeSet<usize> {
    let mut open = components.iter().positions(|it| chosen.is_none_or(|name| it.name == name)).collect_vec();
    let mut found = BTreeSet::new();
    while let Some(next) = open.pop() {
        if found.insert(next) {
            open.extend(components.iter().positions(|it| components[next].needs.contains(&it.name)));
        }
    }
    found
}
