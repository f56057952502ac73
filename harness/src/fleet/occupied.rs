//! Names that Applications which are already there have taken.

use std::time::Duration;

use futures::StreamExt;
use itertools::Itertools;
use serde_json::Value;

use super::check::Checked;
use super::{Flaw, Request, Site};
use crate::api::Api;
use crate::bundle::manifests::unlisted;
use crate::cluster::{self, Cluster};
use crate::config::Plan;
use crate::deadline::Deadline;
use crate::error::{Error, Problem, Result};
use crate::log::Log;
use crate::model::{Object, kinds};
use crate::report::count;
use crate::{files, yaml};

const ASKED_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);

/// Compares the names with saved Applications and, if all else is clean, with those of each `existing` cluster.
pub async fn check(checked: &mut Checked, request: &Request, log: &Log, deadline: &Deadline) -> Result<()> {
    let (stack, is_partial) = (checked.source.config.name.clone(), request.component.is_some());
    for file in &request.applications {
        let saved = saved(yaml::documents(&files::read_text(file)?, file)?);
        let place = file.display().to_string();
        checked.sites.iter_mut().for_each(|site| compare(site, &saved, &place, &stack, is_partial));
    }
    if request.offline || !checked.deployer.is_argocd() || !checked.sites.iter().all(Site::is_clean) {
        return Ok(());
    }
    let mut existing = checked.sites.iter_mut().filter(|site| site.is_existing()).collect_vec();
    log.progress(format!("asking {} for its Applications", count(existing.len(), "cluster")));
    let plans = existing.iter().filter_map(|site| Some((site.member.name.as_str(), site.plan.as_ref()?)));
    let asks = plans.map(|(name, plan)| async move {
        applications(plan, &deadline.within(PATIENCE)).await.map_err(|error| match error {
            Error::Environment(_) | Error::TimedOut(_) => Error::environment(format!(
                "cannot list the Applications of cluster `{name}`: {error}; --offline checks without asking"
            )),
            other => other,
        })
    });
    let answers = futures::stream::iter(asks.collect_vec()).buffered(ASKED_AT_ONCE).collect::<Vec<_>>().await;
    for (site, live) in existing.iter_mut().zip(Error::gather(answers)?) {
        compare(site, &live, "the cluster", &stack, is_partial);
    }
    checked.asked = existing.len();
    Ok(())
}

fn saved(documents: Vec<Value>) -> Vec<Object> {
    let objects = documents.into_iter().flat_map(unlisted).filter_map(|item| Object::from_json(item).ok());
    objects.filter(|it| *it.kind() == kinds::APPLICATION).collect()
}

/// Reads, and changes nothing. It opens the cluster as a lane does, so that the refresh hook runs.
async fn applications(plan: &Plan, deadline: &Deadline) -> Result<Vec<Object>> {
    let (id, log) = (format!("fleet-check-{:012x}", fastrand::u64(..1 << 48)), Log::silent());
    let (name, spec) = (&plan.config.name, &plan.config.cluster);
    let request = cluster::Request { id, name, spec, dir: &plan.dir, deployers: Vec::new(), keep: false };
    let mut cluster = Cluster::reserve(&request)?;
    let listed = async {
        cluster.create(&log, deadline).await?;
        let api = Api::connect(Some(&cluster.kubeconfig()), None, deadline).await?;
        api.list(&kinds::APPLICATION, None, "", deadline).await
    };
    let listed = listed.await;
    cluster.destroy(&log, &Deadline::after(PATIENCE)).await;
    listed
}

/// An Application that an earlier rollout of this stack made may be replaced, unless only a new component is wanted.
fn compare(site: &mut Site, applications: &[Object], place: &str, stack: &str, is_partial: bool) {
    let has_root = applications.iter().any(|it| it.name() == site.root);
    for application in applications {
        let (name, repository) = (application.name(), application.at("spec.source.repoURL").text());
        let is_ours = repository.starts_with("oci://") && repository.rsplit('/').next() == Some(stack);
        let is_managed = application.annotation("argocd.argoproj.io/tracking-id").is_some()
            || application.label("app.kubernetes.io/instance").is_some();
        let taken = Problem::new(format!("Application `{name}` is already in {place}, and is not of this stack"));
        if name == site.root && !is_ours {
            site.problems.push(taken);
        } else if let Some(cell) = site.cells.iter_mut().find(|cell| cell.is_chosen && cell.application == name) {
            if !is_ours {
                cell.problems.push((Flaw::NameTaken, taken));
            } else if is_partial && has_root && is_managed {
                let message = format!(
                    "Application `{name}` is already in {place}, and its root would undo a change; \
                     roll out without --component"
                );
                cell.problems.push((Flaw::NameTaken, Problem::new(message)));
            }
        }
    }
}
