//! The `helm` program, its charts and its storage.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Flux, artifact};
use crate::bundle::manifests::is_manifest;
use crate::deadline::Deadline;
use crate::model::{Object, kinds, sha256};
use crate::process::Command;
use crate::sim::resources::SECRETS;
use crate::sim::runtime::{Failure, Outcome};
use crate::tools::Tool;
use crate::{files, yaml};

impl Flux {
    /// Helm, with its folders under `home` and none of the user's credentials.
    pub(super) fn helm(&self, home: &Path) -> Command {
        let helm = self.tools.helm_like(Tool::Helm, home, Some(&self.kubeconfig));
        helm.env("DOCKER_CONFIG", home).env("KUBECACHEDIR", &self.kube_cache)
    }
}

/// Fails with Helm's own words, less what only its command line adds to them.
pub async fn run(command: Command, deadline: &Deadline) -> Outcome {
    let output = command.output(deadline).await?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = output.complaint();
    let error = complaint.split_once("Error: ").map_or(complaint.as_str(), |(_, error)| error);
    Err(Failure::new(error.trim_start_matches("INSTALLATION FAILED: ").trim_start_matches("UPGRADE FAILED: ")))
}

/// An unpacked chart.
#[derive(Debug, Deserialize)]
pub struct Chart {
    pub name: String,
    pub version: String,
    #[serde(skip)]
    pub dir: PathBuf,
    /// The files of its own `crds` folder.
    #[serde(skip)]
    crd_files: Vec<PathBuf>,
}

impl Chart {
    /// As in a chart archive, the chart is the one folder at the top.
    pub fn find(root: &Path, listed: &[PathBuf]) -> Outcome<Self> {
        let index = listed.iter().find(|file| file.components().count() == 2 && file.ends_with("Chart.yaml"));
        let index = root.join(index.ok_or_else(|| Failure::new("Chart.yaml file is missing"))?);
        let documents =
            yaml::documents(&files::read_text(&index)?, &index).map_err(|problem| Failure::new(problem.message))?;
        let chart: Self = documents.into_iter().next().ok_or_else(|| Failure::new("Chart.yaml is empty"))?;
        let dir = index.parent().unwrap_or(root).to_owned();
        let crd_files = listed.iter().map(|file| root.join(file)).filter(|file| file.starts_with(dir.join("crds")));
        Ok(Self { crd_files: crd_files.filter(|file| is_manifest(file)).collect(), dir, ..chart })
    }

    /// Replaces the version's build metadata.
    pub fn set_build(&mut self, build: &str) -> Outcome {
        let mut version = lenient_semver(&self.version)
            .ok_or_else(|| Failure::new(format!("invalid chart version {}", self.version)))?;
        version.build = semver::BuildMetadata::new(build).map_err(|error| Failure::new(error.to_string()))?;
        // Only the one value is rewritten, so that an unquoted `appVersion: 1.10` keeps its zero.
        let text = files::read_text(&self.dir.join("Chart.yaml"))?;
        let pattern = format!(
            r#"(?m)((?:^version|^\{{.*?\bversion"?|^\s{{0,2}}"version")\s*:\s*["']?){}"#,
            regex::escape(&self.version)
        );
        let pattern = regex::Regex::new(&pattern).map_err(|error| Failure::new(error.to_string()))?;
        self.version = version.to_string();
        Ok(fs::write(
            self.dir.join("Chart.yaml"),
            pattern.replace(&text, format!("${{1}}{}", self.version)).as_bytes(),
        )?)
    }

    /// Helm installs whatever a `crds` folder holds, and helm-controller only the CRDs.
    pub fn keep_only_crds(&mut self) -> Outcome {
        let is_crd_folder = |dir: &Path| dir.ends_with("crds") && dir.with_file_name("Chart.yaml").exists();
        for file in artifact::files(&self.dir)?.iter().map(|file| self.dir.join(file)) {
            if !is_manifest(&file) || !file.ancestors().any(is_crd_folder) {
                continue;
            }
            let all = objects(&files::read_text(&file)?)?;
            let crds = all.iter().filter(|object| *object.kind() == kinds::CRD).collect_vec();
            if crds.is_empty() {
                fs::remove_file(&file)?;
                self.crd_files.retain(|kept| *kept != file);
            } else if crds.len() < all.len() {
                fs::write(&file, yaml::to_stream(&crds.iter().map(|crd| crd.to_json()).collect_vec()))?;
            }
        }
        Ok(())
    }

    pub fn crds(&self) -> Outcome<Vec<Object>> {
        let texts: Vec<_> = self.crd_files.iter().map(|file| files::read_text(file)).collect::<Result<_, _>>()?;
        Ok(texts.iter().map(|text| objects(text)).collect::<Outcome<Vec<_>>>()?.concat())
    }
}

/// A version as Helm reads it: with or without a `v`, leading zeros, a minor and a patch number.
pub fn lenient_semver(text: &str) -> Option<semver::Version> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (core, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let numbers: Vec<u64> = core.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    format!("{}{rest}", numbers.into_iter().pad_using(3, |_| 0).join(".")).parse().ok()
}

/// helm-controller puts every release through kustomize, which refuses a repeated key or object. Helm takes the last.
pub fn check_post_render(manifest: &str) -> Outcome {
    let refuse = |cause: String| Failure::new(format!("error while running post render on manifests: {cause}"));
    for document in manifest.split("\n---\n") {
        if let Err(problem) = yaml::parse::<Value>(document, Path::new("manifest"))
            && let [object] = &objects(document)?[..]
        {
            return Err(refuse(format!("{}: {}", object.id(), problem.message)));
        }
    }
    let all = objects(manifest)?;
    let repeated = all.iter().map(|object| (object.at("apiVersion").text(), object.id())).duplicates().next();
    repeated.map_or(Ok(()), |(_, id)| Err(refuse(format!("may not add resource with an already registered id: {id}"))))
}

/// The objects of a manifest, with lists opened.
pub fn objects(manifest: &str) -> Outcome<Vec<Object>> {
    let documents: Vec<Value> =
        yaml::documents(manifest, Path::new("manifest")).map_err(|problem| Failure::new(problem.message))?;
    let items = documents.into_iter().flat_map(|mut document| match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) => items,
        _ => vec![document],
    });
    Ok(items.filter_map(|item| Object::from_json(item).ok()).collect())
}

/// One revision of a release, as Helm stored it.
#[derive(Debug, Deserialize)]
pub struct Stored {
    pub name: String,
    pub namespace: String,
    pub version: i64,
    pub info: Value,
    pub chart: StoredChart,
    #[serde(default)]
    pub manifest: String,
    #[serde(skip)]
    pub digest: String,
}

#[derive(Debug, Deserialize)]
pub struct StoredChart {
    pub metadata: Value,
}

async fn secrets(flux: &Flux, namespace: &str, release: &str) -> Outcome<Vec<Value>> {
    let selector: String =
        url::form_urlencoded::byte_serialize(format!("owner=helm,name={release}").as_bytes()).collect();
    let mut list = flux.client.read(&format!("{}?labelSelector={selector}", SECRETS.collection(namespace))).await?;
    Ok(serde_json::from_value(list["items"].take()).unwrap_or_default())
}

pub async fn newest(flux: &Flux, namespace: &str, release: &str) -> Outcome<Option<Stored>> {
    let revision = |secret: &Value| secret["metadata"]["labels"]["version"].as_str()?.parse::<u32>().ok();
    let Some(secret) = secrets(flux, namespace, release).await?.into_iter().max_by_key(revision) else {
        return Ok(None);
    };
    let decode = || {
        let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(secret["data"]["release"].as_str()?).ok()?).ok()?;
        let mut text = Vec::new();
        flate2::read::GzDecoder::new(packed.as_slice()).read_to_end(&mut text).ok()?;
        Some(Stored { digest: format!("sha256:{}", sha256(&text)), ..serde_json::from_slice(&text).ok()? })
    };
    decode().map(Some).ok_or_else(|| Failure::new(format!("cannot decode the stored release {namespace}/{release}")))
}

/// Helm's command line keeps a release's records in the release's own namespace, and Flux may keep them in another.
pub async fn move_records(flux: &Flux, release: &str, from: &str, to: &str) -> Outcome {
    if from == to {
        return Ok(());
    }
    for mut secret in secrets(flux, from, release).await? {
        let id = kinds::SECRET.id(from, secret["metadata"]["name"].as_str().unwrap_or_default());
        secret["metadata"] = json!({"name": id.name, "namespace": to, "labels": secret["metadata"]["labels"]});
        flux.client.create(&SECRETS, secret).await?;
        flux.client.delete(&SECRETS, &id, json!({})).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(
        "dependencies:\n- name: b\n  version: v1.2\nname: a\nversion: v1.2\n",
        "\n  version: v1.2\nname: a\nversion: 1.2.0+abc\n"
    )]
    #[case(
        "name: a\r\nversion: \"1.0.0+old\" # pinned\r\nappVersion: 1.10\r\n",
        "\"1.0.0+abc\" # pinned\r\nappVersion: 1.10"
    )]
    #[case("name: a\nversion: '25.03'\n", "version: '25.3.0+abc'")]
    #[case("{name: a, version: 1.0.0}", "version: 1.0.0+abc}")]
    fn only_the_charts_own_version_is_rewritten(#[case] index: &str, #[case] rewritten: &str) {
        let root = tempfile::tempdir().unwrap();
        files::write(&root.path().join("a/Chart.yaml"), index).unwrap();
        Chart::find(root.path(), &["a/Chart.yaml".into()]).unwrap().set_build("abc").unwrap();
        let text = fs::read_to_string(root.path().join("a/Chart.yaml")).unwrap();
        assert!(text.contains(rewritten), "{text}");
    }

    const MAP: &str = "---\n# Source: a.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

    #[rstest]
    #[case(format!("{MAP}---\n# Source: empty.yaml\n"), None)]
    #[case(format!("{MAP}data:\n  colour: red\n  colour: red\n"), Some("colour"))]
    #[case(MAP.repeat(2), Some("already registered id: ConfigMap/a"))]
    fn a_repeated_key_or_object_is_refused(#[case] manifest: String, #[case] named: Option<&str>) {
        let message = check_post_render(&manifest).err().map(|failure| failure.message);
        assert_eq!(message.is_some(), named.is_some(), "{message:?}");
        assert!(message.unwrap_or_default().contains(named.unwrap_or_default()));
    }

    #[test]
    fn a_crds_folder_gives_only_its_crds() {
        let root = tempfile::tempdir().unwrap();
        let crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a}\n";
        let (index, mixed) = ("{name: a, version: 1.0.0}", format!("{crd}{MAP}"));
        let kept = [("a/Chart.yaml", index), ("a/crds/mixed.yaml", &mixed), ("a/templates/crds/map.yaml", MAP)];
        for (file, text) in kept.into_iter().chain([("a/crds/map.yaml", MAP)]) {
            files::write(&root.path().join(file), text).unwrap();
        }
        let mut chart = Chart::find(root.path(), &artifact::files(root.path()).unwrap()).unwrap();
        chart.keep_only_crds().unwrap();
        assert_eq!(chart.crds().unwrap().iter().map(Object::kind).collect_vec(), [&kinds::CRD]);
        assert_eq!(artifact::files(root.path()).unwrap(), kept.map(|(file, _)| PathBuf::from(file)));
    }
}
