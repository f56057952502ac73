//! ArtifactGenerator, which cuts ExternalArtifacts out of other sources.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::artifact::{blocking, copy_file, files, join};
use super::sourceignore::Rules;
use super::status::Status;
use super::{EXTERNAL_ARTIFACTS, Ended, Flux, copy, interval, namespaced, source_named};
use crate::model::{Field, Object, kinds, sha256};
use crate::sim::node::owner;
use crate::sim::runtime::{Failure, Outcome};

const ORIGIN: &str = "org.opencontainers.image.revision";

pub async fn reconcile(flux: &Flux, generator: &Object, status: &mut Status<'_>) -> Outcome<Ended> {
    if let Some(message) = invalidity(generator) {
        status.fail("ValidationFailed", &message);
        return Ok(status.stall("ValidationFailed", &message));
    }
    let mut sources = BTreeMap::new();
    for reference in generator.at("spec.sources").items() {
        let id = source_named(reference, generator);
        let Some(source) = flux.cache.get(&id).filter(|source| source.at("status.artifact").exists()) else {
            let message = format!("get sources failed: source '{}/{}' is not ready", id.kind.kind, namespaced(&id));
            return Ok(status.wait("SourceFetchFailed", &message));
        };
        sources.insert(reference.key("alias").text(), source);
    }
    let mut inventory = Vec::new();
    for wanted in generator.at("spec.artifacts").items() {
        match build(flux, generator, wanted, &sources).await {
            Ok(artifact) => inventory.push(publish(flux, generator, wanted.key("name").text(), artifact).await?),
            Err(cause) => {
                status.retry("BuildFailed", &format!("{} build failed: {cause}", wanted.key("name").text()));
                return Ok(Ended::Failed);
            }
        }
    }
    for old in generator.at("status.inventory").items().map(|entry| entry.key("name").text()) {
        if inventory.iter().all(|entry| entry["name"] != old) {
            let id = kinds::EXTERNAL_ARTIFACT.id(generator.namespace(), old);
            flux.client.delete(&EXTERNAL_ARTIFACTS, &id, json!({})).await?;
        }
    }
    let observed = sources.iter().map(|(alias, source)| {
        let field = |key: &str| format!("{key}={}", source.at("status.artifact").key(key).text());
        format!("{alias}=[{}]", ["digest", "revision", "url"].map(field).join(","))
    });
    status.fields["observedSourcesDigest"] = json!(format!("sha256:{}", sha256(observed.sorted().join("|"))));
    status.succeed("Succeeded", &format!("reconciliation succeeded, generated {} artifact(s)", inventory.len()));
    status.fields["inventory"] = json!(inventory);
    Ok(Ended::After(interval(generator)))
}

fn invalidity(generator: &Object) -> Option<String> {
    let all = |list: &str, key: &'static str| generator.at(list).items().filter_map(move |entry| entry.key(key).str());
    if let Some(alias) = all("spec.sources", "alias").duplicates().next() {
        return Some(format!("duplicate source alias '{alias}' found"));
    }
    if let Some(name) = all("spec.artifacts", "name").duplicates().next() {
        return Some(format!("duplicate artifact name '{name}' found"));
    }
    let mut wanted = all("spec.artifacts", "revision").map(|alias| alias.trim_start_matches('@'));
    let unknown = wanted.find(|alias| all("spec.sources", "alias").all(|known| known != *alias))?;
    Some(format!("revision source alias '{unknown}' not found"))
}

async fn build(flux: &Flux, generator: &Object, wanted: Field<'_>, sources: &BTreeMap<&str, Object>) -> Outcome<Value> {
    let source = |alias: &str| {
        sources
            .get(alias.trim_start_matches('@'))
            .ok_or_else(|| Failure::new(format!("source alias '{alias}' not found")))
    };
    let scratch = flux.scratch()?;
    for entry in wanted.key("copy").items() {
        let (alias, pattern) = entry.key("from").text().split_once('/').unwrap_or_default();
        let root = flux.stored(source(alias)?);
        let to = entry.key("to").text().trim_start_matches("@artifact");
        let to = if join(scratch.path(), to).is_dir() { format!("{to}/") } else { to.to_owned() };
        let excluded = entry.key("exclude").items().map(Field::text).collect_vec();
        let plan = copy::plan(&files(&root)?, pattern, &to, &excluded)?;
        let into = scratch.path().to_owned();
        blocking(move || plan.iter().try_for_each(|(from, to)| copy_file(&root.join(from), &into.join(to)))).await?;
    }
    let revision_of = |key: &str| wanted.key(key).str().map(source).transpose();
    let revision = revision_of("revision")?.map(|source| source.at("status.artifact.revision").text().to_owned());
    let id = kinds::EXTERNAL_ARTIFACT.id(generator.namespace(), wanted.key("name").text());
    // Whatever its source let through, source-watcher drops images, archives and CI files.
    let mut artifact = flux.store(&id, scratch.path().to_owned(), revision, Rules::defaults()).await?;
    if let Ok(Some(origin)) = revision_of("originRevision") {
        let stored = origin.at("status.artifact");
        let inherited = stored.key("metadata").key(ORIGIN).str();
        artifact["metadata"] = json!({ORIGIN: inherited.unwrap_or(stored.key("revision").text())});
    }
    Ok(artifact)
}

/// Writes the ExternalArtifact, and returns its entry in the generator's inventory.
async fn publish(flux: &Flux, generator: &Object, name: &str, artifact: Value) -> Outcome<Value> {
    let (id, namespace) = (kinds::EXTERNAL_ARTIFACT.id(generator.namespace(), name), generator.namespace());
    let maker = json!({"apiVersion": generator.at("apiVersion").text(), "kind": "ArtifactGenerator", "name": generator.name(), "namespace": namespace});
    let labels = json!({
        "app.kubernetes.io/managed-by": "source-watcher",
        "source.extensions.fluxcd.io/generator": generator.at("metadata.uid").text(),
    });
    let object = json!({
        "apiVersion": EXTERNAL_ARTIFACTS.api_version(), "kind": "ExternalArtifact",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner(generator)]}, "spec": {"sourceRef": maker},
    });
    let object = flux.client.apply(&EXTERNAL_ARTIFACTS, &id, "source-watcher", &object).await?;
    let file = artifact["path"].as_str().and_then(|path| path.rsplit('/').next());
    let entry = json!({"name": name, "namespace": namespace, "digest": artifact["digest"], "filename": file});
    let mut status = Status::of(flux, EXTERNAL_ARTIFACTS, object);
    status.keep_artifact(artifact);
    status.set("Ready", "True", "Succeeded", "Artifact is ready");
    status.save().await?;
    Ok(entry)
}
