//! HelmRelease: when to install, upgrade, remediate and give up.

mod actions;

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::helm::{self, Chart, Stored};
use super::status::{Status, is_ready};
use super::{Ended, Flux, HELM_CHARTS, REQUESTED_AT, artifact, charts, dependencies, duration, go_duration, interval};
use super::{namespaced, not_found, sources, values};
use crate::model::{Object, kinds, sha256};
use crate::sim::runtime::{Failure, Outcome, stamp};
use actions::{Action, Release};

const HISTORY: usize = 5;

/// What is to be installed.
struct Wanted {
    chart: Chart,
    values: Value,
    config_digest: String,
    oci_digest: Option<String>,
}

pub async fn reconcile(flux: &Flux, object: &Object, status: &mut Status<'_>) -> Outcome<Ended> {
    status.reconciling("Fulfilling prerequisites");
    charts::generate(flux, object).await?;
    if let Some(chart) = charts::generated_for(object) {
        status.fields["helmChart"] = json!(namespaced(&chart));
    }
    let source = match prerequisites(flux, object) {
        Ok(source) => source,
        Err((reason, message)) => return Ok(status.wait(reason, &message)),
    };
    let scratch = flux.scratch()?;
    let wanted = match prepare(flux, object, &source, &scratch.path().join("chart")).await {
        Ok(wanted) => wanted,
        Err((reason, failure)) => {
            status.fail(reason, &failure.message);
            return Ok(Ended::Failed);
        }
    };
    let release = Release::wanted_by(flux, object, scratch.path());
    if let Some(old) = Release::made_by(flux, object, scratch.path()).filter(|old| !old.is_same_as(&release)) {
        old.uninstall().await?;
        status.fields["history"] = Value::Null;
    }
    let is_forced = begin_attempt(object, &wanted, &release, status);
    let newest = release.newest().await?;
    if !is_forced
        && let Some(newest) = newest.as_ref().filter(|newest| is_in_sync(newest, &wanted, &status.fields["history"][0]))
    {
        succeed(status, if newest.version == 1 { Action::Install } else { Action::Upgrade }, newest, &wanted);
        return Ok(Ended::After(interval(object)));
    }
    let last = if status.fields["lastAttemptedReleaseAction"] == "upgrade" { Action::Upgrade } else { Action::Install };
    if !is_forced && let Some(ended) = give_up(object, last, status) {
        return Ok(ended);
    }
    attempt(object, &release, &wanted, newest, status).await
}

/// The chart's source, once it and every dependency are ready.
fn prerequisites(flux: &Flux, object: &Object) -> Result<Object, (&'static str, String)> {
    for id in dependencies(object) {
        let name = namespaced(&id);
        match flux.cache.get(&id) {
            None => {
                return Err(("DependencyNotReady", format!("unable to get '{name}' dependency: {}", not_found(&id))));
            }
            Some(other) if !is_ready(&other) => {
                return Err(("DependencyNotReady", format!("dependency '{name}' is not ready")));
            }
            Some(_) => {}
        }
    }
    let unavailable = |cause: String| ("ArtifactFailed", format!("could not get Source object: {cause}"));
    let id = sources(object).pop().ok_or_else(|| unavailable("no chart is named".into()))?;
    let source = flux.cache.get(&id).ok_or_else(|| unavailable(not_found(&id)))?;
    let (ready, observed) = (source.condition("Ready"), source.at("status.observedGeneration"));
    let is_behind = observed.exists() && observed != source.at("metadata.generation");
    let problem = if ready.key("status").text() == "False" && (is_behind || source.condition("Stalled").exists()) {
        ready.key("message").text()
    } else if is_behind {
        "latest generation of object has not been reconciled"
    } else if !source.at("status.artifact").exists() {
        "does not have an artifact"
    } else {
        return Ok(source);
    };
    Err(("SourceNotReady", format!("{} '{}' is not ready: {problem}", id.kind.kind, namespaced(&id))))
}

async fn prepare(flux: &Flux, object: &Object, source: &Object, dir: &Path) -> Result<Wanted, (&'static str, Failure)> {
    let values = values::of_release(flux, object).await.map_err(|cause| ("ValuesError", cause))?;
    let load = async {
        flux.check_out(source, dir).await?;
        let mut chart = Chart::find(dir, &artifact::files(dir)?)?;
        chart.keep_only_crds()?;
        // Helm obeys this file in a folder, but not in an archive.
        let _ = std::fs::remove_file(chart.dir.join(".helmignore"));
        Ok::<_, Failure>(chart)
    };
    let mut chart =
        load.await.map_err(|cause| ("ArtifactFailed", Failure::new(format!("Could not load chart: {cause}"))))?;
    let revision = source.at("status.artifact.revision").text();
    let mut oci_digest = None;
    if *source.kind() != kinds::HELM_CHART
        && let Some((_, hex)) = revision.rsplit_once("sha256:")
    {
        let digest = tracked_digest(revision, &chart.version).map_err(|cause| ("ChartMutateError", cause))?;
        chart.set_build(hex.get(..12).unwrap_or(hex)).map_err(|cause| ("ChartMutateError", cause))?;
        oci_digest = Some(digest.to_owned());
    }
    Ok(Wanted { chart, config_digest: format!("sha256:{}", sha256(values.to_string())), values, oci_digest })
}

/// The part of a revision that a release records. A tag that reads as a version must be the chart's.
fn tracked_digest<'a>(revision: &'a str, chart_version: &str) -> Outcome<&'a str> {
    let Some((tag, digest)) = revision.split_once('@') else { return Ok(revision) };
    match (helm::lenient_semver(&tag.replace('_', "+")), helm::lenient_semver(chart_version)) {
        (None, _) => Ok(revision),
        (Some(tagged), Some(own)) if tagged.cmp_precedence(&own).is_eq() => Ok(digest),
        _ => Err(Failure::new(format!("artifact revision {tag} does not match chart version {chart_version}"))),
    }
}

/// Records what is attempted, and forgets the failures of anything else. Returns whether a release is forced.
fn begin_attempt(object: &Object, wanted: &Wanted, release: &Release, status: &mut Status) -> bool {
    let fields = &mut status.fields;
    let mut is_asked = |annotation: &str, handled: &str| {
        let value = object.annotation(&format!("reconcile.fluxcd.io/{annotation}"));
        let is_new = std::mem::replace(&mut fields[handled], json!(value)) != json!(value);
        is_new && value.is_some() && value == object.annotation(REQUESTED_AT)
    };
    let (mut is_fresh, is_forced) =
        (is_asked("resetAt", "lastHandledResetAt"), is_asked("forceAt", "lastHandledForceAt"));
    for (key, value) in [
        ("lastAttemptedGeneration", object.at("metadata.generation").to_json()),
        ("lastAttemptedRevision", json!(wanted.chart.version)),
        ("lastAttemptedRevisionDigest", json!(wanted.oci_digest)),
        ("lastAttemptedConfigDigest", json!(wanted.config_digest)),
        ("storageNamespace", json!(release.storage)),
    ] {
        is_fresh |= fields[key] != value;
        fields[key] = value;
    }
    if is_fresh {
        ["failures", "installFailures", "upgradeFailures"].iter().for_each(|key| fields[key] = Value::Null);
    }
    is_forced
}

fn is_in_sync(newest: &Stored, wanted: &Wanted, recorded: &Value) -> bool {
    newest.info["status"] == "deployed"
        && recorded["version"] == newest.version
        && recorded["chartName"] == wanted.chart.name
        && recorded["chartVersion"] == wanted.chart.version
        && recorded["configDigest"] == wanted.config_digest
}

async fn attempt(
    object: &Object,
    release: &Release<'_>,
    wanted: &Wanted,
    before: Option<Stored>,
    status: &mut Status<'_>,
) -> Outcome<Ended> {
    let action = if before.is_some() { Action::Upgrade } else { Action::Install };
    let running =
        format!("Running '{}' action with timeout of {}", action.name(), go_duration(release.timeout(action.name())));
    status.reconciling(&running);
    status.set("Ready", "Unknown", "Progressing", &running);
    status.fields["lastAttemptedReleaseAction"] = json!(action.name());
    status.save().await?;

    let outcome = release.deploy(action, &wanted.chart, &wanted.values).await;
    let made =
        release.newest().await?.filter(|made| before.as_ref().is_none_or(|before| made.version > before.version));
    // Flux stops at such a manifest before it stores a release.
    let (outcome, made) = match made.as_ref().map(|made| helm::check_post_render(&made.manifest)) {
        Some(Err(cause)) => (Err(cause), None),
        _ => (outcome, made),
    };
    if let Some(made) = &made {
        remember(status, made, action.name(), snapshot_of(wanted));
    }
    let cause = match (outcome, &made) {
        (Ok(()), Some(made)) => {
            status.fields["inventory"] = release.adopt(made, &wanted.chart).await?;
            succeed(status, action, made, wanted);
            return Ok(Ended::After(interval(object)));
        }
        (Ok(()), None) => Failure::new("Helm stored no release"),
        (Err(cause), _) => cause,
    };
    let chart = format!("{}@{}", wanted.chart.name, wanted.chart.version);
    let message = format!(
        "Helm {} failed for release {}/{} with chart {chart}: {cause}",
        action.name(),
        release.namespace,
        release.name
    );
    let reason = format!("{action:?}Failed");
    status.set("Released", "False", &reason, &message);
    status.reconciling(&message);
    status.retry(&reason, &message);
    count(status, "failures");
    // A chart that does not render leaves nothing to remediate, and uses up no retry.
    let Some(made) = made else { return Ok(Ended::Failed) };
    let settings = object.at("spec").key(action.name());
    let failures = count(status, &format!("{}Failures", action.name()));
    if settings.at("strategy.name").text() == "RetryOnFailure" {
        status.observe();
        return Ok(Ended::After(duration(settings.at("strategy.retryInterval")).unwrap_or(Duration::from_secs(300))));
    }
    status.save().await?;
    let retries = settings.at("remediation.retries").int().unwrap_or_default();
    let remediates_last =
        settings.at("remediation.remediateLastFailure").bool().unwrap_or(action == Action::Upgrade && retries > 0);
    if retries < 0 || failures <= retries || remediates_last {
        let rolls_back = action == Action::Upgrade && settings.at("remediation.strategy").text() != "uninstall";
        if let Some(ended) = remediate(release, &made, rolls_back, status).await? {
            return Ok(ended);
        }
    }
    Ok(give_up(object, action, status).unwrap_or(Ended::Failed))
}

/// Undoes a failed release. Ends the pass only when that cannot be tried.
async fn remediate(
    release: &Release<'_>,
    failed: &Stored,
    rolls_back: bool,
    status: &mut Status<'_>,
) -> Outcome<Option<Ended>> {
    let name = |entry: &Value| format!("{}/{}.v{}", release.namespace, release.name, entry["version"]);
    let chart =
        |entry: &Value| ["chartName", "chartVersion"].map(|key| entry[key].as_str().unwrap_or_default()).join("@");
    let (verb, subject, outcome) = if rolls_back {
        let mut history = status.fields["history"].as_array().into_iter().flatten();
        let Some(good) =
            history.find(|entry| entry["status"] == "deployed" || entry["status"] == "superseded").cloned()
        else {
            let message =
                "Failed to perform remediation: missing target release for rollback: cannot remediate failed release";
            return Ok(Some(status.stall("MissingRollbackTarget", message)));
        };
        let outcome = release.roll_back(&good["version"].to_string()).await;
        if let Some(restored) = release.newest().await?.filter(|restored| restored.version > failed.version) {
            remember(status, &restored, "rollback", good.clone());
        }
        ("Rollback", format!("rollback to previous release {} with chart {}", name(&good), chart(&good)), outcome)
    } else {
        let (outcome, entry) = (release.uninstall().await, &mut status.fields["history"][0]);
        if outcome.is_ok() {
            entry["status"] = json!("uninstalled");
        }
        ("Uninstall", format!("uninstall remediation for release {} with chart {}", name(entry), chart(entry)), outcome)
    };
    let (holds, reason, message) = match outcome {
        Ok(()) => ("True", format!("{verb}Succeeded"), format!("Helm {subject} succeeded")),
        Err(cause) => ("False", format!("{verb}Failed"), format!("Helm {subject} failed: {cause}")),
    };
    status.set("Remediated", holds, &reason, &message);
    status.retry(&reason, &message);
    Ok(None)
}

/// Stalls the release if the action has used up its retries.
fn give_up(object: &Object, action: Action, status: &mut Status) -> Option<Ended> {
    let settings = object.at("spec").key(action.name());
    let retries = settings.at("remediation.retries").int().unwrap_or_default();
    let failures = status.fields[format!("{}Failures", action.name())].as_i64().unwrap_or_default();
    let is_spent = (0..failures).contains(&retries) && settings.at("strategy.name").text() != "RetryOnFailure";
    is_spent
        .then(|| status.stall("RetriesExceeded", &format!("Failed to {} after {failures} attempt(s)", action.name())))
}

fn succeed(status: &mut Status, action: Action, Stored { namespace, name, version, .. }: &Stored, wanted: &Wanted) {
    let chart = format!("{}@{}", wanted.chart.name, wanted.chart.version);
    let message =
        format!("Helm {} succeeded for release {namespace}/{name}.v{version} with chart {chart}", action.name());
    let reason = format!("{action:?}Succeeded");
    status.remove("Remediated");
    status.set("Released", "True", &reason, &message);
    status.succeed(&reason, &message);
}

fn count(status: &mut Status, key: &str) -> i64 {
    let count = status.fields[key].as_i64().unwrap_or_default() + 1;
    status.fields[key] = json!(count);
    count
}

fn snapshot_of(wanted: &Wanted) -> Value {
    let mut entry = json!({"configDigest": wanted.config_digest});
    wanted.oci_digest.iter().for_each(|digest| entry["ociDigest"] = json!(digest));
    entry
}

/// Puts a revision first in the history. `entry` holds what Helm's own record does not.
fn remember(status: &mut Status, stored: &Stored, action: &str, mut entry: Value) {
    let time = |key: &str| stamp(stored.info[key].as_str().and_then(|text| text.parse().ok()).unwrap_or_default());
    let chart = &stored.chart.metadata;
    let recorded = json!({
        "name": stored.name, "namespace": stored.namespace, "version": stored.version, "status": stored.info["status"],
        "action": action, "digest": stored.digest, "chartName": chart["name"], "chartVersion": chart["version"],
        "appVersion": chart["appVersion"].as_str().unwrap_or_default(),
        "firstDeployed": time("first_deployed"), "lastDeployed": time("last_deployed"),
    });
    recorded.as_object().into_iter().flatten().for_each(|(key, value)| entry[key] = value.clone());
    let mut earlier = status.fields["history"].as_array().filter(|_| action != "install").cloned().unwrap_or_default();
    if entry["status"] == "deployed" {
        earlier
            .iter_mut()
            .filter(|old| old["status"] == "deployed")
            .for_each(|old| old["status"] = json!("superseded"));
    }
    status.fields["history"] = [entry].into_iter().chain(earlier).take(HISTORY).collect();
}

pub async fn finalize(flux: &Flux, object: &Object) -> Outcome {
    let scratch = flux.scratch()?;
    if let Some(release) = Release::made_by(flux, object, scratch.path()) {
        release.uninstall().await?;
    }
    match charts::generated_for(object) {
        Some(chart) => flux.client.delete(&HELM_CHARTS, &chart, json!({})).await,
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("sha256:a", Some("sha256:a"))]
    #[case("run-1@sha256:a", Some("run-1@sha256:a"))]
    #[case("v1.2_build@sha256:a", Some("sha256:a"))]
    #[case("20270102-abc@sha256:a", None)]
    #[case("2027.01.02@sha256:a", None)]
    fn a_tag_that_reads_as_a_version_must_be_the_charts(#[case] revision: &str, #[case] tracked: Option<&str>) {
        assert_eq!(tracked_digest(revision, "1.2.0").ok(), tracked);
    }
}
