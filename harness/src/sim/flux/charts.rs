//! HelmRepository and HelmChart.

use std::time::Duration;

use serde_json::{Value, json};

use super::artifact::{Unfetched, files};
use super::sourceignore::Rules;
use super::status::Status;
use super::{Ended, Flux, HELM_CHARTS, duration, helm, not_found, referent, source_named};
use crate::deadline::Deadline;
use crate::model::{Object, ObjectId, kinds, sha256};
use crate::sim::runtime::{Failure, Outcome};

/// The HelmChart that a HelmRelease with a `chart` section stands on.
pub fn generated_for(release: &Object) -> Option<ObjectId> {
    let reference = Some(release.at("spec.chart.spec.sourceRef")).filter(|reference| reference.exists())?;
    let name = format!("{}-{}", release.namespace(), release.name());
    Some(ObjectId { name, ..referent(kinds::HELM_CHART, reference, release) })
}

/// Makes or updates that HelmChart.
pub async fn generate(flux: &Flux, release: &Object) -> Outcome {
    let Some(id) = generated_for(release) else { return Ok(()) };
    let mut spec = release.at("spec.chart.spec").to_json();
    spec["sourceRef"] = json!({"kind": spec["sourceRef"]["kind"], "name": spec["sourceRef"]["name"]});
    if spec["interval"].is_null() {
        spec["interval"] = release.at("spec.interval").to_json();
    }
    let chart = json!({"apiVersion": HELM_CHARTS.api_version(), "kind": "HelmChart", "metadata": {"name": id.name}, "spec": spec});
    flux.cache.refresh(flux.client.apply(&HELM_CHARTS, &id, "helm-controller", &chart).await?);
    Ok(())
}

fn is_oci(repository: &Object) -> bool {
    repository.at("spec.type").text() == "oci"
}

fn deadline(repository: &Object) -> Deadline {
    Deadline::after(duration(repository.at("spec.timeout")).unwrap_or(Duration::from_secs(60)))
}

pub async fn reconcile_repository(flux: &Flux, repository: &Object, status: &mut Status<'_>) -> Outcome<Ended> {
    // An OCI repository has no index, and gets no status.
    if is_oci(repository) {
        return Ok(Ended::Stalled);
    }
    status.begin_fetch().await?;
    let fetched = fetch_index(flux, repository).await;
    Ok(status.end_fetch("Succeeded", fetched))
}

async fn fetch_index(flux: &Flux, repository: &Object) -> Result<(Value, String), Unfetched> {
    let home = flux.scratch()?;
    let add = flux.helm(home.path()).args(["repo", "add", "--", "source", repository.at("spec.url").text()]);
    let _slot = flux.flux_slots.acquire().await;
    helm::run(add, &deadline(repository))
        .await
        .map_err(|cause| Unfetched::new("Failed", format!("failed to fetch Helm repository index: {cause}")))?;
    let cache = home.path().join("repository");
    let revision = format!("sha256:{}", sha256(std::fs::read(cache.join("source-index.yaml")).map_err(Failure::from)?));
    let message = format!("stored artifact: revision '{revision}'");
    Ok((flux.store(repository.id(), cache, Some(revision), Rules::none()).await?, message))
}

pub async fn reconcile_chart(flux: &Flux, chart: &Object, status: &mut Status<'_>) -> Outcome<Ended> {
    status.begin_fetch().await?;
    let id = source_named(chart.at("spec.sourceRef"), chart);
    let fetched = match flux.cache.get(&id) {
        None => Err(Unfetched::new("SourceUnavailable", format!("failed to get source: {}", not_found(&id)))),
        Some(repository) if !is_oci(&repository) && !repository.at("status.artifact").exists() => Err(Unfetched::new(
            "NoSourceArtifact",
            format!("no artifact available for HelmRepository source '{}'", id.name),
        )),
        Some(repository) => pull(flux, chart, &repository).await,
    };
    if fetched.is_ok() {
        status.fields["observedChartName"] = chart.at("spec.chart").to_json();
    }
    Ok(status.end_fetch("ChartPullSucceeded", fetched))
}

async fn pull(flux: &Flux, chart: &Object, repository: &Object) -> Result<(Value, String), Unfetched> {
    let (name, version) = (chart.at("spec.chart").text(), chart.at("spec.version").str().unwrap_or("*"));
    let (url, home) = (repository.at("spec.url").text().trim_end_matches('/'), flux.scratch()?);
    let content = home.path().join("content");
    let pull = flux.helm(home.path()).args(["pull", "--untar"]).flag("untardir", &content).flag("version", version);
    let pull = match is_oci(repository) {
        true => pull
            .args(repository.at("spec.insecure").is_true().then_some("--plain-http"))
            .args(["--", &format!("{url}/{name}")]),
        false => pull.flag("repo", url).args(["--", name]),
    };
    let _slot = flux.flux_slots.acquire().await;
    helm::run(pull, &deadline(repository)).await.map_err(|cause| {
        if is_oci(repository) || !cause.message.contains("not found in") {
            return Unfetched::new(
                "ChartPullError",
                format!("chart pull error: failed to download chart for remote reference: {cause}"),
            );
        }
        let message = format!(
            "invalid chart reference: failed to get chart version for remote reference: \
             no '{name}' chart with version matching '{version}' found"
        );
        Unfetched { reason: "InvalidChartReference", message, stalls: true }
    })?;
    let pulled = helm::Chart::find(&content, &files(&content).map_err(Failure::from)?)?;
    let message = format!("pulled '{}' chart with version '{}'", pulled.name, pulled.version);
    Ok((flux.store(chart.id(), content, Some(pulled.version), Rules::none()).await?, message))
}
