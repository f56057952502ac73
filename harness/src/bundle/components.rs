//! The config's components, as releases whose content is all on this machine.

use std::path::Path;

use futures::StreamExt;
use serde_json::Value;

use super::charts::{Remote, Stager};
use super::helm::Helm;
use super::{Content, Release, manifests};
use crate::config::Plan;
use crate::config::component::Component;
use crate::deadline::Deadline;
use crate::error::{Error, Problem, Result, did_you_mean};
use crate::files;
use crate::log::Log;

const PULLS_AT_ONCE: usize = 8;

/// Refuses every path that does not exist. It needs no program, so it comes before any is installed.
pub fn check_paths(plan: &Plan) -> Result<()> {
    let mut faults = Vec::new();
    for (index, component) in plan.config.components.iter().enumerate() {
        let chart = component
            .chart
            .iter()
            .filter(|_| component.remote_chart().is_none())
            .map(|path| ("chart".into(), "chart", path));
        let manifests = component.manifests.iter().map(|path| ("manifests".into(), "manifests path", path));
        let values = component
            .values
            .iter()
            .enumerate()
            .map(|(position, path)| (format!("values.{position}"), "values file", path));
        for (key, what, path) in chart.chain(manifests).chain(values).filter(|(.., path)| !plan.dir.join(path).exists())
        {
            let message = format!(
                "component `{}`: {what} `{path}` does not exist; {}",
                component.name,
                nearest(&plan.dir.join(path))
            );
            faults.push((format!("components.{index}.{key}"), message));
        }
    }
    plan.source.refuse(faults)
}

fn nearest(missing: &Path) -> String {
    let siblings = missing.parent().and_then(|dir| dir.read_dir().ok()).into_iter().flatten().flatten();
    let names: Vec<_> = siblings.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    match did_you_mean(&missing.file_name().unwrap_or_default().to_string_lossy(), names.iter().map(String::as_str)) {
        fix if fix.ends_with('?') => fix,
        _ => "paths are relative to the config file".into(),
    }
}

/// Reads every component, with its chart staged under `work`. All bad input is reported at once.
pub async fn releases(plan: &Plan, helm: &Helm, work: &Path, log: &Log, deadline: &Deadline) -> Result<Vec<Release>> {
    let stager = Stager::new(plan, helm, log, deadline);
    let read = async |(index, component): (usize, &Component)| {
        let content = content(plan, component, &stager, &work.join(&component.name)).await;
        let content = content
            .map_err(|error| error.placed(|message| plan.source.problem(&format!("components.{index}"), message)))?;
        Ok(release(component, content))
    };
    Error::gather(
        futures::stream::iter(plan.config.components.iter().enumerate())
            .map(read)
            .buffered(PULLS_AT_ONCE)
            .collect::<Vec<_>>()
            .await,
    )
}

async fn content(plan: &Plan, component: &Component, stager: &Stager<'_>, to: &Path) -> Result<Content> {
    if let Some(path) = &component.manifests {
        let objects = manifests::read(&plan.dir.join(path), Some(plan), stager.log, stager.deadline).await?;
        if objects.is_empty() {
            return Err(Error::input(format!("component `{}`: `{path}` holds no objects", component.name)));
        }
        return Ok(Content::Manifests(objects));
    }
    let values = Error::gather(component.values.iter().map(|file| values(plan, &plan.dir.join(file))))?.concat();
    stage_chart(plan, component, stager, to).await?;
    Ok(Content::Chart { path: to.into(), helm_name: component.name.clone(), values })
}

/// Puts a component's chart in `to`, from wherever it is.
pub async fn stage_chart(plan: &Plan, component: &Component, stager: &Stager<'_>, to: &Path) -> Result<()> {
    let source = match component.remote_chart() {
        Some(chart) => {
            let (repo, version) = (component.repo.as_deref(), component.version.as_deref());
            stager.pull(&Remote { chart, repo, version, plain_http: component.plain_http }).await?
        }
        None => plan.dir.join(component.chart.as_deref().unwrap_or_default()),
    };
    stager.stage(&source, to).await
}

pub fn release(component: &Component, content: Content) -> Release {
    let Component { name, needs, policy, .. } = component.clone();
    Release { name, namespace: component.namespace().into(), needs, policy, content }
}

/// The documents of a values file, with the plan's variables expanded.
pub fn values(plan: &Plan, file: &Path) -> Result<Vec<Value>> {
    let documents = manifests::documents(&files::read_text(file)?, file, Some(plan))?;
    if !documents.iter().all(Value::is_object) {
        return Err(Problem::new("a values file must hold keys and values").at(file, None).into());
    }
    Ok(documents)
}
