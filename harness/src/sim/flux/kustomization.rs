//! Kustomization.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::apply::{self, Target, is_marked};
use super::status::{Status, is_ready};
use super::{Ended, Flux, artifact, dependencies, duration, go_duration, health, interval, namespaced, not_found};
use super::{referent, resource_of, source_named, values};
use crate::deadline::Deadline;
use crate::model::{GroupKind, Object, ObjectId, kinds, sha256};
use crate::sim::runtime::{Failure, Outcome, stamp};
use crate::{files, yaml};

const HISTORY: usize = 5;
const HALF_MINUTE: Duration = Duration::from_secs(30);

/// A failed pass: the reason for the Ready condition, and its message.
type Failed = (&'static str, Failure);

pub async fn reconcile(flux: &Flux, object: &Object, status: &mut Status<'_>) -> Outcome<Ended> {
    let source_id = source_named(object.at("spec.sourceRef"), object);
    let Some(source) = flux.cache.get(&source_id) else {
        return Ok(status.wait("ArtifactFailed", &not_found(&source_id)));
    };
    let Some(revision) = source.at("status.artifact.revision").str() else {
        return Ok(status.wait("ArtifactFailed", "Source artifact not found, retrying in 30s"));
    };
    if let Some(message) = dependencies(object).find_map(|id| unmet(flux, &id, &source_id, revision)) {
        return Ok(status.wait("DependencyNotReady", &message));
    }
    let (started, mut digest) = (Instant::now(), None);
    let outcome = converge(flux, object, &source, status, &mut digest).await;
    let reason = outcome.as_ref().map_or_else(|(reason, _)| *reason, |()| "ReconciliationSucceeded");
    if let Some(digest) = digest {
        status.fields["history"] = history(object, &digest, reason, revision, started.elapsed());
    }
    Ok(Ended::After(match outcome {
        Ok(()) => {
            status.fields["lastAppliedRevision"] = json!(revision);
            status.succeed(reason, &format!("Applied revision: {revision}"));
            interval(object)
        }
        Err((_, failure)) => {
            status.retry(reason, &failure.message);
            duration(object.at("spec.retryInterval")).unwrap_or(interval(object))
        }
    }))
}

fn unmet(flux: &Flux, id: &ObjectId, source: &ObjectId, revision: &str) -> Option<String> {
    let problem = match flux.cache.get(id) {
        None => format!("not found: {}", not_found(id)),
        Some(other) if !is_ready(&other) => "is not ready".into(),
        Some(other) => {
            let shares_source = source_named(other.at("spec.sourceRef"), &other) == *source;
            (shares_source && other.at("status.lastAppliedRevision").text() != revision)
                .then_some("revision is not up to date")?
                .into()
        }
    };
    Some(format!("dependency '{}' {problem}", namespaced(id)))
}

/// Builds, applies, prunes and checks. `digest` is set once there is a build.
async fn converge(
    flux: &Flux,
    object: &Object,
    source: &Object,
    status: &mut Status<'_>,
    digest: &mut Option<String>,
) -> Result<(), Failed> {
    let under = |reason: &'static str| move |failure: Failure| (reason, failure);
    let revision = source.at("status.artifact.revision").text();
    let timeout =
        duration(object.at("spec.timeout")).unwrap_or(interval(object).saturating_sub(HALF_MINUTE)).max(HALF_MINUTE);
    let doing = |what: &str| format!("{what} for revision {revision} with a timeout of {}", go_duration(timeout));
    status.set("Ready", "Unknown", "Progressing", "Reconciliation in progress");
    status.reconciling(&doing("Fetching manifests"));
    status.save().await.map_err(under("ReconciliationFailed"))?;

    let scratch = flux.scratch().map_err(under("ArtifactFailed"))?;
    let (root, path) = (scratch.path().join("artifact"), object.at("spec.path").text());
    flux.check_out(source, &root).await.map_err(under("ArtifactFailed"))?;
    if !artifact::join(&root, path).exists() {
        return Err((
            "ArtifactFailed",
            Failure::new(format!("kustomization path not found: stat {path}: no such file or directory")),
        ));
    }
    status.fields["lastAttemptedRevision"] = json!(revision);
    status.reconciling(&doing("Building manifests"));
    let built = build(flux, object, &root, timeout).await.map_err(under("BuildFailed"))?;
    let objects = read_objects(&built).map_err(under("BuildFailed"))?;
    *digest = Some(format!("sha256:{}", sha256(built)));

    status.reconciling(&doing("Detecting drift"));
    if let Some(secret) = objects.iter().find(|object| is_masked(object)) {
        let why = "is SOPS encrypted, configuring decryption is required for this secret to be reconciled";
        return Err(("ReconciliationFailed", Failure::new(format!("Secret/{} {why}", namespaced(secret.id())))));
    }
    let applied = apply::apply_all(flux, objects, object.at("spec.force").is_true(), timeout).await;
    let applied = applied.map_err(under("ReconciliationFailed"))?;
    status.fields["inventory"] = apply::inventory(applied.iter().map(|(target, _)| target));
    if object.at("spec.prune").is_true() {
        prune(flux, object, applied.iter().map(|(target, _)| &target.id).collect())
            .await
            .map_err(under("PruneFailed"))?;
    }

    let checked = to_check(flux, object, applied).await.map_err(under("HealthCheckFailed"))?;
    if checked.is_empty() {
        status.remove("Healthy");
        return Ok(());
    }
    status.reconciling(&doing("Running health checks"));
    status.set("Healthy", "Unknown", "Progressing", &doing("Running health checks"));
    status.save().await.map_err(under("ReconciliationFailed"))?;
    let started = Instant::now();
    if let Err(cause) = health::wait(flux, checked, timeout).await {
        let message = format!("health check failed after {:?}: {cause}", started.elapsed());
        status.set("Healthy", "False", "HealthCheckFailed", &message);
        return Err(("HealthCheckFailed", Failure::new(message)));
    }
    status.set("Healthy", "True", "Succeeded", &format!("Health check passed in {:?}", started.elapsed()));
    Ok(())
}

async fn build(flux: &Flux, object: &Object, root: &Path, timeout: Duration) -> Outcome<String> {
    let mut spec = object.at("spec").to_json();
    // A dry run reads nothing from the cluster.
    if object.at("spec.postBuild").exists() {
        spec["postBuild"] = json!({"substitute": values::variables(flux, object).await?});
    }
    let metadata = json!({"name": object.name(), "namespace": object.namespace()});
    let own = json!({"apiVersion": object.at("apiVersion").text(), "kind": "Kustomization", "metadata": metadata, "spec": spec});
    let file = root.with_file_name("kustomization.json");
    files::write_private(&file, own.to_string())?;
    let command = flux.cli().dir(root).args(["build", "kustomization", object.name(), "--dry-run"]);
    let command = command.flag("namespace", object.namespace()).flag("kustomization-file", file);
    let _slot = flux.flux_slots.acquire().await;
    let output = command
        .flag("path", artifact::join(Path::new("."), object.at("spec.path").text()))
        .output(&Deadline::after(timeout))
        .await?;
    if !output.status.success() {
        return Err(Failure::new(output.complaint().trim_start_matches("✗ ").replace(&*root.to_string_lossy(), "")));
    }
    Ok(output.stdout)
}

fn read_objects(text: &str) -> Outcome<Vec<Object>> {
    let documents: Vec<Value> =
        yaml::documents(text, Path::new("the build")).map_err(|problem| Failure::new(problem.message))?;
    let read =
        |document| Object::from_json(document).map_err(|field| Failure::new(format!("an object has no {field}")));
    documents.into_iter().map(read).collect()
}

/// Whether this is an encrypted Secret, for which `flux build` prints a mask in place of each value.
fn is_masked(object: &Object) -> bool {
    let values = ["data", "stringData"].into_iter().flat_map(|key| object.at(key).entries());
    let mut texts =
        values.map(|(_, value)| BASE64_STANDARD.decode(value.text()).unwrap_or_else(|_| value.text().into()));
    *object.kind() == kinds::SECRET && texts.any(|text| String::from_utf8_lossy(&text).contains("**SOPS**"))
}

async fn to_check(
    flux: &Flux,
    object: &Object,
    applied: Vec<(Target, Option<Object>)>,
) -> Outcome<Vec<(Target, Option<Object>)>> {
    if object.at("spec.wait").is_true() {
        return Ok(applied.into_iter().filter(|(target, live)| live.is_some() && target.id != *object.id()).collect());
    }
    let mut checked = Vec::new();
    for reference in object.at("spec.healthChecks").items() {
        let api_version = reference.key("apiVersion").str().unwrap_or("apps/v1");
        let id = referent(GroupKind::of(api_version, reference.key("kind").text()), reference, object);
        // Flux goes by group and kind, so a version that is no longer served does no harm.
        let api_version = resource_of(&id.kind).map_or(api_version.to_owned(), |resource| resource.api_version());
        let target = flux.discovery.target(&flux.client, &api_version, &id, "").await?;
        checked.push((target.ok_or_else(|| Failure::new(format!("no matches for kind {:?}", id.kind.kind)))?, None));
    }
    Ok(checked)
}

/// Deletes what the last inventory holds and `kept` does not, unless another Kustomization has taken it over.
async fn prune(flux: &Flux, object: &Object, kept: BTreeSet<&ObjectId>) -> Outcome {
    let entries: Vec<_> = object.at("status.inventory.entries").items().rev().filter_map(apply::read_entry).collect();
    for (api_version, id) in entries {
        if !kept.contains(&id)
            && let Some(Target { resource, id }) = flux.discovery.target(&flux.client, &api_version, &id, "").await?
            && let Some(live) = flux.client.get(&resource, &id).await?
            && is_marked(&live, "name", object.name())
            && is_marked(&live, "namespace", object.namespace())
            && !is_marked(&live, "prune", "disabled")
            && !is_marked(&live, "reconcile", "disabled")
        {
            flux.client.delete(&resource, &id, json!({"propagationPolicy": "Background"})).await?;
        }
    }
    Ok(())
}

pub async fn finalize(flux: &Flux, object: &Object) -> Outcome {
    let deletes = match object.at("spec.deletionPolicy").text() {
        "Orphan" => false,
        "Delete" | "WaitForTermination" => true,
        _ => object.at("spec.prune").is_true(),
    };
    if deletes { prune(flux, object, BTreeSet::new()).await } else { Ok(()) }
}

/// The history with this pass first. Passes with one build and one result share an entry.
fn history(object: &Object, digest: &str, reason: &str, revision: &str, took: Duration) -> Value {
    let (same, others): (Vec<_>, Vec<_>) = object
        .at("status.history")
        .items()
        .partition(|entry| entry.key("digest").text() == digest && entry.key("lastReconciledStatus").text() == reason);
    let (before, now) = (same.first().copied().unwrap_or_default(), stamp(Timestamp::now()));
    let entry = json!({
        "digest": digest, "lastReconciledStatus": reason, "metadata": {"revision": revision},
        "firstReconciled": before.key("firstReconciled").str().unwrap_or(&now), "lastReconciled": now,
        "lastReconciledDuration": format!("{took:?}"),
        "totalReconciliations": before.key("totalReconciliations").int().unwrap_or_default() + 1,
    });
    [entry].into_iter().chain(others.iter().map(|entry| entry.to_json())).take(HISTORY).collect()
}
