//! Reading what each cluster of a fleet installs, without reading a chart twice.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use super::{Cell, Flaw};
use crate::bundle::charts::Stager;
use crate::bundle::helm::Helm;
use crate::bundle::{Content, components, manifests};
use crate::config::Plan;
use crate::config::component::Component;
use crate::config::fleet::{Fleet, Member};
use crate::deadline::Deadline;
use crate::error::{Error, Problem, Result};
use crate::log::Log;

/// Sets bad input, which goes in the table, apart from the errors that end the check.
pub fn problems_of<T>(result: Result<T>) -> Result<Result<T, Vec<Problem>>> {
    match result {
        Err(Error::Input(problems)) => Ok(Err(problems)),
        other => other.map(Ok),
    }
}

/// A chart or a folder of manifests, which is read once however many clusters use it.
#[derive(Clone)]
enum Shared {
    Chart(PathBuf),
    Manifests(Vec<Value>),
    /// These are read again for each cluster.
    ManifestsWithVariables(PathBuf),
}

pub struct Reader<'a> {
    helm: &'a Helm,
    work: &'a Path,
    log: &'a Log,
    deadline: &'a Deadline,
    read: HashMap<[Option<String>; 4], Result<Shared, Vec<Problem>>>,
}

impl<'a> Reader<'a> {
    /// Charts are staged under `work`.
    pub fn new(helm: &'a Helm, work: &'a Path, log: &'a Log, deadline: &'a Deadline) -> Self {
        Self { helm, work, log, deadline, read: HashMap::new() }
    }

    /// Reads what one cell installs, and adds its override file to the plan.
    pub async fn fill(
        &mut self,
        cell: &mut Cell,
        plan: &mut Plan,
        index: usize,
        fleet: &Fleet,
        member: &Member,
    ) -> Result<()> {
        let component = &mut plan.config.components[index];
        let path = fleet.override_path(member, &component.name).filter(|_| component.chart.is_some());
        let is_optional = fleet.optional_overrides.contains(&component.name);
        cell.overrides = path.filter(|path| !is_optional || plan.dir.join(path).symlink_metadata().is_ok());
        component.values.extend(cell.overrides.clone());
        let (plan, component) = (&*plan, &plan.config.components[index]);
        cell.source = [&component.repo, &component.chart, &component.version, &component.manifests]
            .into_iter()
            .flatten()
            .join(" ");

        let mut problems = Vec::new();
        let mut values = Vec::new();
        for file in &component.values {
            if plan.dir.join(file).exists() {
                match problems_of(components::values(plan, &plan.dir.join(file)))? {
                    Ok(documents) => values.extend(documents),
                    Err(found) => problems.extend(found.into_iter().map(|problem| (Flaw::BadValues, problem))),
                }
            } else if cell.overrides.as_ref() == Some(file) {
                let problem =
                    plan.source.problem("fleet.overrides", format!("the override file `{file}` does not exist"));
                problems.push((Flaw::NoOverride, problem));
            } else {
                let message = format!("values file `{file}` does not exist");
                problems.push((Flaw::BadValues, plan.source.problem(&format!("components.{index}.values"), message)));
            }
        }
        let content = match self.shared(plan, index).await? {
            Ok(Shared::Chart(path)) => Ok(Content::Chart { path, helm_name: component.name.clone(), values }),
            Ok(Shared::Manifests(objects)) => Ok(Content::Manifests(objects)),
            Ok(Shared::ManifestsWithVariables(path)) => {
                let objects = manifests::load(&path, component.namespace(), plan, self.log, self.deadline).await;
                problems_of(objects)?.map(Content::Manifests).map_err(|found| (Flaw::DoesNotRender, found))
            }
            Err(found) => Err((if component.chart.is_some() { Flaw::NoChart } else { Flaw::DoesNotRender }, found)),
        };
        match content {
            Ok(content) if problems.is_empty() => cell.release = Some(components::release(component, content)),
            Ok(_) => {}
            Err((flaw, found)) => problems.extend(found.into_iter().map(|problem| (flaw, problem))),
        }
        cell.problems.extend(problems);
        Ok(())
    }

    async fn shared(&mut self, plan: &Plan, index: usize) -> Result<Result<Shared, Vec<Problem>>> {
        let component = &plan.config.components[index];
        let key = [&component.chart, &component.repo, &component.version, &component.manifests].map(Clone::clone);
        if !self.read.contains_key(&key) {
            let place = |message| plan.source.problem(&format!("components.{index}"), message);
            let read = self.read(plan, component).await.map_err(|error| error.placed(place));
            self.read.insert(key.clone(), problems_of(read)?);
        }
        Ok(self.read[&key].clone())
    }

    async fn read(&self, plan: &Plan, component: &Component) -> Result<Shared> {
        let Self { helm, log, deadline, .. } = *self;
        let local = |what: &str, path: &str| match plan.dir.join(path) {
            found if found.exists() => Ok(found),
            _ => Err(Error::input(format!("{what} `{path}` does not exist"))),
        };
        if let Some(path) = &component.manifests {
            let found = local("manifests path", path)?;
            return match manifests::build(&found, log, deadline).await? {
                objects if objects.is_empty() => Err(Error::input(format!("`{path}` holds no objects"))),
                objects if objects.iter().any(|it| it.to_string().contains("${")) => {
                    Ok(Shared::ManifestsWithVariables(found))
                }
                objects => Ok(Shared::Manifests(objects)),
            };
        }
        if component.remote_chart().is_none() {
            local("chart", component.chart.as_deref().unwrap_or_default())?;
        }
        let staged = self.work.join(self.read.len().to_string());
        components::stage_chart(plan, component, &Stager::new(plan, helm, log, deadline), &staged).await?;
        Ok(Shared::Chart(staged))
    }
}
