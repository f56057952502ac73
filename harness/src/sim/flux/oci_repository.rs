//! OCIRepository.

use std::fs::File;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::artifact::{Unfetched, blocking};
use super::sourceignore::Rules;
use super::status::{Status, is_ready};
use super::{Ended, Flux, duration};
use crate::deadline::Deadline;
use crate::files;
use crate::model::{Object, kinds};
use crate::oci::{Address, Login, Repository};
use crate::sim::resources::SECRETS;
use crate::sim::runtime::{Failure, Outcome};

const PULL_FAILED: &str = "OCIArtifactPullFailed";
const LAYER_FAILED: &str = "OCIArtifactLayerOperationFailed";

pub async fn reconcile(flux: &Flux, source: &Object, status: &mut Status<'_>) -> Outcome<Ended> {
    status.begin_fetch().await?;
    let fetched = fetch(flux, source).await.map(|artifact| {
        let message = format!("stored artifact for digest '{}'", artifact["revision"].as_str().unwrap_or_default());
        (artifact, message)
    });
    if fetched.is_ok() {
        status.fields["observedIgnore"] = source.at("spec.ignore").to_json();
        status.fields["observedLayerSelector"] = source.at("spec.layerSelector").to_json();
    }
    Ok(status.end_fetch("Succeeded", fetched))
}

async fn fetch(flux: &Flux, source: &Object) -> Result<Value, Unfetched> {
    let url = source.at("spec.url").text();
    let location = url.trim_start_matches("oci://");
    if location.split_once('/').is_none_or(|(_, name)| name.contains([':', '@'])) {
        let message =
            format!("URL validation failed for '{url}': URL must name a repository, and must not contain a tag");
        return Err(Unfetched { reason: "URLInvalid", message, stalls: true });
    }
    let docker_config = secret_file(flux, source, "spec.secretRef", ".dockerconfigjson").await?;
    let ca = secret_file(flux, source, "spec.certSecretRef", "ca.crt").await?;
    let address =
        Address { push: location.into(), plain_http: source.at("spec.insecure").is_true(), ..Address::default() };
    let login =
        docker_config.as_deref().and_then(|config| login(config, location.split('/').next().unwrap_or_default()));
    let deadline = Deadline::after(duration(source.at("spec.timeout")).unwrap_or(Duration::from_secs(60)));

    let (pinned, tag) = (source.at("spec.ref.digest").str(), source.at("spec.ref.tag").str().unwrap_or("latest"));
    let is_stored = |revision: &str| is_ready(source) && source.at("status.artifact.revision").text() == revision;
    // Only a tag is looked up again.
    if pinned.is_some_and(is_stored) {
        return Ok(source.at("status.artifact").to_json());
    }
    let unresolved =
        |cause: String| Unfetched::new(PULL_FAILED, format!("failed to determine artifact digest: {cause}"));
    let repository = Repository::new(&address, login, ca.clone()).map_err(|error| unresolved(error.to_string()))?;
    let reference = pinned.unwrap_or(tag);
    let found = repository.resolve(reference, &deadline).await.map_err(|error| unresolved(error.to_string()))?;
    let found =
        found.ok_or_else(|| unresolved(format!("{location}: {reference}: MANIFEST_UNKNOWN: manifest unknown")))?;
    let revision = if pinned.is_some() { found.digest.clone() } else { format!("{tag}@{}", found.digest) };
    if is_stored(&revision) {
        return Ok(source.at("status.artifact").to_json());
    }

    let media_type = source.at("spec.layerSelector.mediaType").str();
    let layer =
        found.manifest.layers.iter().position(|layer| media_type.is_none_or(|wanted| layer.media_type == wanted));
    let layer = layer.ok_or_else(|| {
        Unfetched::new(
            LAYER_FAILED,
            format!("failed to find layer with media type '{}' in artifact", media_type.unwrap_or_default()),
        )
    })?;
    let unpulled =
        |cause: String| Unfetched::new(PULL_FAILED, format!("failed to pull artifact from '{url}': {cause}"));
    let is_extracted = source.at("spec.layerSelector.operation").text() != "copy";
    let scratch = flux.scratch()?;
    let content = scratch.path().join("content");
    std::fs::create_dir(&content).map_err(Failure::from)?;
    if is_extracted && layer == 0 {
        let mut pull =
            flux.cli().args(["pull", "artifact", &format!("{url}@{}", found.digest)]).flag("output", &content);
        pull = pull.args(address.plain_http.then_some("--insecure-registry")).env("DOCKER_CONFIG", scratch.path());
        for (name, text) in [("config.json", &docker_config), ("ca.pem", &ca)] {
            text.iter()
                .try_for_each(|text| files::write_private(&scratch.path().join(name), text))
                .map_err(Failure::from)?;
        }
        pull = pull.envs(ca.map(|_| ("SSL_CERT_FILE", scratch.path().join("ca.pem"))));
        let _slot = flux.flux_slots.acquire().await;
        pull.run(&deadline).await.map_err(|error| unpulled(error.to_string()))?;
    } else {
        // The CLI reads only an artifact's first layer.
        let (archive, to) = (scratch.path().join("layer"), content.clone());
        repository
            .pull_layer(&found, media_type, &archive, &deadline)
            .await
            .map_err(|error| unpulled(error.to_string()))?;
        let unpacked =
            blocking(move || tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).unpack(to)).await;
        unpacked.map_err(|cause| {
            Unfetched::new(LAYER_FAILED, format!("failed to extract layer contents from artifact: {cause}"))
        })?;
    }
    let rules = if is_extracted {
        Rules::read(&content, source.at("spec.ignore").text()).map_err(Failure::from)?
    } else {
        Rules::none()
    };
    let mut artifact = flux.store(source.id(), content, Some(revision), rules).await?;
    artifact["metadata"] = json!(found.manifest.annotations);
    Ok(artifact)
}

/// One file of the Secret that the reference at `path` names, if there is such a reference.
async fn secret_file(flux: &Flux, source: &Object, path: &str, key: &str) -> Result<Option<String>, Unfetched> {
    let Some(name) = source.at(path).key("name").str() else { return Ok(None) };
    let secret = flux.client.get(&SECRETS, &kinds::SECRET.id(source.namespace(), name)).await?;
    let missing = || {
        let cause = format!("failed to get secret '{}/{name}': secrets {name:?} not found", source.namespace());
        Unfetched::new("AuthenticationFailed", format!("failed to get credential: {cause}"))
    };
    let encoded = secret.ok_or_else(missing)?.at("data").key(key).str().map(|text| BASE64_STANDARD.decode(text));
    Ok(encoded.and_then(|bytes| String::from_utf8(bytes.ok()?).ok()))
}

/// Only the logins written in the file count. A controller has no credential helpers.
fn login(docker_config: &str, host: &str) -> Option<Login> {
    let config: Value = serde_json::from_str(docker_config).ok()?;
    let names_host = |key: &str| key.rsplit("://").next().and_then(|rest| rest.split('/').next()) == Some(host);
    let (_, entry) = config["auths"].as_object()?.iter().find(|(key, _)| names_host(key))?;
    let pair = entry["auth"].as_str().and_then(|auth| String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok());
    let pair = pair.as_deref().and_then(|pair| pair.split_once(':'));
    pair.or(entry["username"].as_str().zip(entry["password"].as_str()))
        .map(|(user, password)| Login::new(user, password))
}
