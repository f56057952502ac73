//! ArtifactGenerator, which cuts ExternalArtifacts out of other sources.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde_json::{Value, json};

use super::artifact::{blocking, copy_file, files, join};
use super::status::Status;
use super::{EXTERNAL_ARTIFACTS, Ended, Flux, interval, namespaced, source_named};
use crate::model::{Field, Object, kinds};
use crate::sim::node::owner;
use crate::sim::runtime::{Failure, Outcome, sha256};

pub async fn reconcile(flux: &Flux, generator: &Object, status: &mut Status<'_>) -> Outcome<Ended> {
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
    let digests: Vec<_> = sources.values().map(|source| source.at("status.artifact.digest").text()).collect();
    status.fields["observedSourcesDigest"] = json!(format!("sha256:{}", sha256(digests.concat())));
    status.succeed("Succeeded", &format!("reconciliation succeeded, generated {} artifact(s)", inventory.len()));
    status.fields["inventory"] = json!(inventory);
    Ok(Ended::After(interval(generator)))
}

async fn build(flux: &Flux, generator: &Object, wanted: Field<'_>, sources: &BTreeMap<&str, Object>) -> Outcome<Value> {
    let source = |alias: &str| {
        sources
            .get(alias.trim_start_matches('@'))
            .ok_or_else(|| Failure::new(format!("source alias '{alias}' not found")))
    };
    let scratch = flux.scratch()?;
    for copy in wanted.key("copy").items() {
        let (alias, pattern) = copy.key("from").text().split_once('/').unwrap_or_default();
        let root = flux.stored(source(alias)?);
        let (to, excluded) = (copy.key("to").text().trim_start_matches("@artifact"), copy.key("exclude").items());
        let plan = copies(&files(&root)?, pattern, to, &excluded.map(Field::text).collect::<Vec<_>>())?;
        let into = scratch.path().to_owned();
        blocking(move || plan.iter().try_for_each(|(from, to)| copy_file(&root.join(from), &into.join(to)))).await?;
    }
    let revision_of = |key: &str| wanted.key(key).str().map(source).transpose();
    let revision = revision_of("revision")?.map(|source| source.at("status.artifact.revision").text().to_owned());
    let id = kinds::EXTERNAL_ARTIFACT.id(generator.namespace(), wanted.key("name").text());
    let mut artifact = flux.store(&id, scratch.path().to_owned(), revision, |_| true).await?;
    if let Some(origin) = revision_of("originRevision")? {
        artifact["metadata"] =
            json!({"org.opencontainers.image.revision": origin.at("status.artifact.revision").text()});
    }
    Ok(artifact)
}

/// Where each file goes, much as `cp` would have it.
fn copies(files: &[PathBuf], pattern: &str, to: &str, excluded: &[&str]) -> Outcome<Vec<(PathBuf, PathBuf)>> {
    let glob = |pattern: &str| {
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        glob.map(|glob| glob.compile_matcher()).map_err(|error| Failure::new(error.to_string()))
    };
    let excluded: Vec<GlobMatcher> = excluded.iter().map(|pattern| glob(pattern)).collect::<Outcome<_>>()?;
    let is_excluded = |file: &Path| {
        excluded.iter().any(|glob| glob.is_match(file) || file.file_name().is_some_and(|name| glob.is_match(name)))
    };
    let (matcher, named, target) = (glob(pattern)?, join(Path::new(""), pattern), join(Path::new(""), to));
    let is_glob = pattern.contains(['*', '?', '[', '{']);
    let place = |file: &PathBuf| match pattern.strip_suffix("/**") {
        Some(folder) if matcher.is_match(file) => Some(target.join(file.strip_prefix(folder).unwrap_or(file))),
        _ if is_glob => matcher.is_match(file).then(|| target.join(file)),
        _ if *file == named && !to.ends_with('/') => Some(target.clone()),
        _ if file.starts_with(&named) => Some(target.join(file.strip_prefix(named.parent().unwrap_or(&named)).ok()?)),
        _ => None,
    };
    let plan: Vec<_> =
        files.iter().filter(|file| !is_excluded(file)).filter_map(|file| Some((file.clone(), place(file)?))).collect();
    if plan.is_empty() { Err(Failure::new(format!("no files match pattern '{pattern}'"))) } else { Ok(plan) }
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

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("app/**", "/chart/", &["chart/Chart.yaml", "chart/templates/a.yaml"])]
    #[case("app/templates", "/chart/", &["chart/templates/a.yaml"])]
    #[case("app/Chart.yaml", "/chart/", &["chart/Chart.yaml"])]
    #[case("app/Chart.yaml", "/renamed.yaml", &["renamed.yaml"])]
    fn files_land_where_cp_would_put_them(#[case] pattern: &str, #[case] to: &str, #[case] places: &[&str]) {
        let files = ["app/Chart.yaml", "app/notes.md", "app/templates/a.yaml", "other.yaml"].map(PathBuf::from);
        let plan = copies(&files, pattern, to, &["*.md"]).unwrap();
        assert_eq!(plan.iter().map(|(_, to)| to.to_str().unwrap()).collect::<Vec<_>>(), places);
    }
}
