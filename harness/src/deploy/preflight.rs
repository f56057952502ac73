//! What an earlier run may have left in the way.

use std::time::Duration;

use itertools::Itertools;

use super::{Deployment, helm_state};
use crate::bundle::Entry;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::model::{Finding, Object, State, kinds};

/// How often, and how many times, a namespace that is being deleted is looked at again.
const TERMINATING_PAUSE: Duration = Duration::from_millis(500);
const TERMINATING_LOOKS: usize = 20;

/// Why the install cannot start. Nothing is changed, unless the user has asked for Helm's locks to be cleared.
pub async fn obstacles(deployment: &Deployment<'_>, deadline: &Deadline) -> Result<Vec<Finding>> {
    let (namespaces, locks) =
        tokio::try_join!(terminating_namespaces(deployment, deadline), helm_locks(deployment, deadline))?;
    Ok(namespaces.into_iter().chain(locks).map(Finding::blame_environment).collect())
}

async fn terminating_namespaces(deployment: &Deployment<'_>, deadline: &Deadline) -> Result<Vec<Finding>> {
    let declared = deployment.declared.iter().flat_map(|declared| &declared.objects).map(Object::namespace);
    let used: Vec<_> =
        deployment.bundle.releases.iter().map(|release| release.namespace.as_str()).chain(declared).unique().collect();
    let mut stuck = Vec::new();
    for _ in 0..TERMINATING_LOOKS {
        stuck = deployment.api.list(&kinds::NAMESPACE, None, "", deadline).await?;
        stuck.retain(|namespace| {
            used.contains(&namespace.name()) && namespace.at("metadata.deletionTimestamp").exists()
        });
        let Some(first) = stuck.first() else { break };
        deployment.log.progress(format!("waiting for {} to finish terminating", first.id()));
        deadline.sleep("waiting for a namespace to terminate", TERMINATING_PAUSE).await?;
    }
    let finding = |namespace: &Object| {
        let blocking =
            namespace.at("status.conditions").items().filter(|condition| condition.key("status").text() == "True");
        let why: String = blocking
            .map(|condition| format!("; {}: {}", condition.key("type").text(), condition.key("message").text()))
            .collect();
        let message = format!("the namespace is Terminating, so nothing can be created in it{why}");
        Finding::new(namespace.id(), State::Fail, "NamespaceTerminating", message).values("Active", "Terminating")
    };
    Ok(stuck.iter().map(finding).collect())
}

/// Argo CD keeps no Helm release, and Flux's controller unlocks its own.
async fn helm_locks(deployment: &Deployment<'_>, deadline: &Deadline) -> Result<Vec<Finding>> {
    let releases = match &deployment.bundle.entry {
        Entry::Helmfile { .. } => deployment.bundle.releases.iter().map(|release| release.helm_id()).collect(),
        Entry::Chart { release, namespace, .. } => vec![(namespace.clone(), release.clone())],
        Entry::Applications(_) | Entry::Flux { .. } => Vec::new(),
    };
    let mut findings = Vec::new();
    for ((namespace, name), revision) in helm_state::read(deployment.api, &releases, deadline).await? {
        let (status, secret) = (&revision.status, revision.secret.id());
        if !status.starts_with("pending-") {
            continue;
        }
        if deployment.clear_pending {
            deployment.api.delete(secret, deadline).await?;
            deployment.log.note(format!(
                "removed revision {} of release {namespace}/{name}, which was stuck in {status}",
                revision.number
            ));
            continue;
        }
        let message = format!(
            "the release is stuck in {status}, so Helm refuses to touch it. If no other Helm is working on it, run again with \
             --clear-pending, or run: kubectl delete secret -n {namespace} {}",
            secret.name
        );
        let finding = Finding::about(format!("Release/{name}"), State::Fail, "ReleaseLocked", message);
        findings.push(Finding { namespace, ..finding.values("deployed", status) });
    }
    Ok(findings)
}
