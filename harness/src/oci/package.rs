//! A folder as an OCI artifact: its config, its layers and their manifest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use oci_client::manifest::{IMAGE_LAYER_GZIP_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::archive::{self, Content, Entry};
use super::{LAYERS_DIR, RUN_ANNOTATION, digest, digest_of, layer_media_type};
use crate::error::{Context, Error, Problem, Result};
use crate::{files, yaml};

const BUNDLE_TYPE: &str = "application/vnd.shakedown.bundle.v1";
const EMPTY_CONFIG: &str = "application/vnd.oci.empty.v1+json";
const HELM_CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";
const HELM_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const CHART_FILE: &str = "Chart.yaml";
const CHUNK: u64 = 512 << 10;

/// What a folder is pushed as.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Packaging {
    /// One tar+gzip layer with the files at its root
    Folder,
    /// A Helm chart, whose version the tag replaces
    Chart,
}

impl Packaging {
    /// A chart, if Helm could install the folder under this tag.
    pub fn detect(dir: &Path, tag: &str) -> Self {
        if dir.join(CHART_FILE).is_file() && chart_version(tag).is_some() { Self::Chart } else { Self::Folder }
    }
}

pub struct Package {
    packaging: Packaging,
    pub config: Blob,
    pub layers: Vec<Blob>,
}

impl Package {
    /// Blocks. Layers are kept in files that have no name, so memory is flat and nothing can be left behind.
    pub fn of(dir: &Path, packaging: Packaging, tag: &str) -> Result<Self> {
        let (further, mut entries): (Vec<_>, Vec<_>) = archive::entries(dir, packaging == Packaging::Chart)?
            .into_iter()
            .partition(|entry| further_layer(entry).is_some());
        if entries.iter().all(|entry| matches!(entry.content, Content::Folder)) {
            return Err(Problem::new("the folder holds no files").at(dir, None).into());
        }
        let (config, prefix, media_type) = match packaging {
            Packaging::Folder => (Blob::empty_config(), String::new(), IMAGE_LAYER_GZIP_MEDIA_TYPE),
            Packaging::Chart => {
                let (name, metadata) = version_chart(dir, tag, &mut entries)?;
                (Blob::of_bytes(HELM_CONFIG, metadata.to_string().into()), name, HELM_LAYER)
            }
        };
        let mut layers = vec![archive::write(&entries, &prefix, Spool::new()?)?.into_blob(media_type.into())];
        for (name, source) in further.iter().filter_map(further_layer) {
            let mut spool = Spool::new()?;
            io::copy(&mut archive::open(source)?, &mut spool).or_cannot(format_args!("copy {}", source.display()))?;
            layers.push(spool.into_blob(layer_media_type(name)));
        }
        Ok(Self { packaging, config, layers })
    }

    pub fn manifest(&self, run_id: Option<&str>) -> Bytes {
        let mut annotations =
            BTreeMap::from([(oci_client::annotations::ORG_OPENCONTAINERS_IMAGE_CREATED, "1970-01-01T00:00:00Z")]);
        annotations.extend(run_id.map(|id| (RUN_ANNOTATION, id)));
        let mut manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": self.config.descriptor(),
            "layers": self.layers.iter().map(Blob::descriptor).collect::<Vec<_>>(),
            "annotations": annotations,
        });
        if self.packaging == Packaging::Folder {
            manifest["artifactType"] = BUNDLE_TYPE.into();
        }
        manifest.to_string().into()
    }
}

/// The name and file of an entry that is pushed as a layer of its own.
fn further_layer(entry: &Entry) -> Option<(&str, &Path)> {
    let Content::File(source) = &entry.content else { return None };
    let name = entry.name.strip_prefix(LAYERS_DIR).ok()?.to_str()?.strip_suffix(".tgz")?;
    (!name.contains('/')).then_some((name, source))
}

/// A tag cannot hold `+`, so Helm writes it as `_`.
fn chart_version(tag: &str) -> Option<String> {
    let version = tag.replace('_', "+");
    semver::Version::parse(version.strip_prefix('v').unwrap_or(&version)).is_ok().then_some(version)
}

/// Makes the tag the chart's version. Returns the chart's name, and the metadata that Helm wants as the config.
fn version_chart(dir: &Path, tag: &str, entries: &mut [Entry]) -> Result<(String, Value)> {
    let file = dir.join(CHART_FILE);
    let refuse = |message: &str| Error::from(Problem::new(message).at(&file, None));
    let version = chart_version(tag)
        .ok_or_else(|| Error::input(format!("a chart's tag must be a version such as 1.2.3, and `{tag}` is not")))?;
    let entry = entries.iter_mut().find(|entry| entry.name == Path::new(CHART_FILE));
    let entry = entry.ok_or_else(|| refuse("a chart needs this file"))?;
    let mut chart: Map<String, Value> = yaml::parse(&files::read_text(&file)?, &file)?;
    let is_plain = |name: &&str| !["", ".", ".."].contains(name) && !name.contains(['/', '\\']);
    let name = chart.get("name").and_then(Value::as_str).filter(is_plain).map(str::to_owned);
    let name = name.ok_or_else(|| refuse("the chart needs a `name` that is not a path"))?;
    if chart.insert("version".into(), version.as_str().into()).is_none_or(|old| old != version.as_str()) {
        entry.content = Content::Text(yaml::to_string(&chart.clone().into()));
    }
    // Helm reads the config as strict JSON, where an unquoted `appVersion: 2` would be an error.
    chart.retain(|_, value| value.is_string());
    Ok((name, chart.into()))
}

pub struct Blob {
    media_type: String,
    pub digest: String,
    pub size: u64,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Memory(Bytes),
    File(Arc<File>),
}

impl Blob {
    pub fn empty_config() -> Self {
        Self::of_bytes(EMPTY_CONFIG, Bytes::from_static(b"{}"))
    }

    fn of_bytes(media_type: &str, bytes: Bytes) -> Self {
        let (digest, size) = (digest_of(&bytes), bytes.len() as u64);
        Self { media_type: media_type.into(), digest, size, source: Source::Memory(bytes) }
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.size})
    }

    /// The content from its start, however often it was read before.
    pub fn chunks(&self) -> impl Stream<Item = io::Result<Bytes>> + use<> {
        let (source, size) = (self.source.clone(), self.size);
        futures::stream::iter((0..size).step_by(CHUNK as usize).map(move |offset| {
            let length = CHUNK.min(size - offset) as usize;
            match &source {
                Source::Memory(bytes) => Ok(bytes.slice(offset as usize..offset as usize + length)),
                Source::File(file) => {
                    let mut chunk = vec![0; length];
                    file.read_exact_at(&mut chunk, offset).map(|()| chunk.into())
                }
            }
        }))
    }
}

/// A temporary file that is hashed as it is written.
struct Spool {
    file: File,
    hash: Sha256,
    size: u64,
}

impl Spool {
    fn new() -> Result<Self> {
        Ok(Self { file: tempfile::tempfile().or_cannot("make a temporary file")?, hash: Sha256::new(), size: 0 })
    }

    fn into_blob(self, media_type: String) -> Blob {
        Blob { media_type, digest: digest(self.hash), size: self.size, source: Source::File(self.file.into()) }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
