//! Charts from anywhere, as plain folders. Every lane then installs the same bytes.

use std::io::Read;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;

use super::helm::Helm;
use super::tree;
use crate::config::Plan;
use crate::config::registry::Registry;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Problem, Result};
use crate::log::Log;
use crate::model::sha256;
use crate::{files, helmignore, yaml};

/// Deeper than any real chart, so that `file://` dependencies that form a cycle end.
const DEEPEST_DEPENDENCY: usize = 8;

/// A chart in a repository or a registry.
pub struct Remote<'a> {
    /// A name in `repo`, or `oci://host/path`.
    pub chart: &'a str,
    pub repo: Option<&'a str>,
    pub version: Option<&'a str>,
    pub plain_http: Option<bool>,
}

pub struct Stager<'a> {
    pub helm: &'a Helm,
    /// The config's registry, whose settings hold for charts on the same host, and the config's folder.
    pub registry: Option<(&'a Registry, &'a Path)>,
    pub log: &'a Log,
    pub deadline: &'a Deadline,
}

/// The part of `Chart.yaml`, of `requirements.yaml` and of their lock files that names dependencies.
#[derive(Default, Deserialize)]
struct Requirements {
    #[serde(default)]
    name: String,
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct Dependency {
    name: String,
    version: Option<String>,
    repository: Option<String>,
}

impl<'a> Stager<'a> {
    pub fn new(plan: &'a Plan, helm: &'a Helm, log: &'a Log, deadline: &'a Deadline) -> Self {
        Self { helm, registry: plan.config.registry.as_ref().map(|registry| (registry, &*plan.dir)), log, deadline }
    }

    /// Puts a chart folder or archive, with its dependencies, in `to`. The user's own files are never written to.
    pub async fn stage(&self, chart: &Path, to: &Path) -> Result<()> {
        self.stage_nested(chart, to, 0).await
    }

    async fn stage_nested(&self, chart: &Path, to: &Path, depth: usize) -> Result<()> {
        if chart.is_file() {
            return unpack(chart, to);
        }
        if !chart.join("Chart.yaml").is_file() {
            return Err(Problem::new("this is no chart: it has no Chart.yaml").at(chart, None).into());
        }
        if depth > DEEPEST_DEPENDENCY {
            return Err(Problem::new("its file:// dependencies form a cycle")
                .at(chart.join("Chart.yaml"), None)
                .into());
        }
        tree::copy(&tree::chart_files(chart)?, chart, to)?;
        let subcharts = to.join("charts");
        let mut missing = dependencies(chart)?;
        missing.retain(|dependency| !is_vendored(&subcharts, &dependency.name));
        for (index, Dependency { name, version, repository }) in missing.into_iter().enumerate() {
            let Some(repository) = repository.filter(|url| !url.is_empty()) else { continue };
            let remote =
                Remote { chart: &name, repo: Some(&repository), version: version.as_deref(), plain_http: None };
            let source = match repository.strip_prefix("file://") {
                Some(path) => chart.join(path),
                None => self.pull(&remote).await?,
            };
            let folder = subcharts.join(name.replace(['/', '.'], "-"));
            // Under aliases, one chart may be needed at two versions.
            let folder = if folder.exists() { folder.with_added_extension(index.to_string()) } else { folder };
            Box::pin(self.stage_nested(&source, &folder, depth + 1)).await?;
        }
        Ok(())
    }

    /// The chart's archive, from the per-user cache or else into it.
    pub async fn pull(&self, remote: &Remote<'_>) -> Result<PathBuf> {
        let (chart, repo) = match remote.repo {
            Some(repo) if repo.starts_with("oci://") => {
                (format!("{}/{}", repo.trim_end_matches('/'), remote.chart), None)
            }
            repo => (remote.chart.to_owned(), repo),
        };
        let cache = files::cache_dir()?.join("charts");
        let cached = cache.join(sha256(format!("{chart} {repo:?} {:?}", remote.version))).with_extension("tgz");
        let is_range =
            remote.version.is_some_and(|version| semver::Version::parse(version.trim_start_matches('v')).is_err());
        if cached.is_file() && !is_range {
            return Ok(cached);
        }
        self.log.progress(format!("pulling chart {chart} {}", remote.version.unwrap_or_default()));
        let landing = std::fs::create_dir_all(&cache)
            .and_then(|()| tempfile::tempdir_in(&cache))
            .or_cannot("write to the chart cache")?;
        let command = (self.helm.command().arg("pull").flag("destination", landing.path()))
            .args(repo.map(|repo| format!("--repo={repo}")))
            .args(remote.version.map(|version| format!("--version={version}")))
            .args(self.registry_flags(&chart, remote.plain_http));
        let output = command.args(["--", &chart]).output(self.deadline).await?;
        if !output.status.success() {
            let message = format!("cannot pull chart `{chart}`: {}", output.complaint().trim_start_matches("Error: "));
            let is_absent = ["not found", "no chart name found", "no chart version found"]
                .iter()
                .any(|sign| message.to_lowercase().contains(sign));
            return Err(if is_absent { Error::input(message) } else { Error::environment(message) });
        }
        let archive = std::fs::read_dir(landing.path()).into_iter().flatten().flatten().next();
        let archive =
            archive.ok_or_else(|| Error::environment(format!("`helm pull` gave no archive for `{chart}`")))?;
        std::fs::rename(archive.path(), &cached).or_cannot("write to the chart cache")?;
        Ok(cached)
    }

    fn registry_flags(&self, chart: &str, plain_http: Option<bool>) -> Vec<String> {
        let host_of = |url: &str| Some(url.strip_prefix("oci://")?.split('/').next()?.to_owned());
        let Some(host) = host_of(chart) else { return Vec::new() };
        let configured = self.registry.filter(|(registry, _)| host_of(&registry.url).as_ref() == Some(&host));
        let address = configured.map(|(registry, dir)| crate::oci::Address::under(registry, dir, "chart", "latest"));
        let is_loopback = ["localhost:", "127.0.0.1:", "[::1]:"].iter().any(|name| host.starts_with(name));
        let plain_http = plain_http.or(address.as_ref().map(|address| address.plain_http)).unwrap_or(is_loopback);
        super::helm::registry_flags(plain_http, address.and_then(|address| address.ca_file).as_deref())
    }
}

/// What `helm dependency build` would fetch: the lock file's versions, for the dependencies that are still declared.
fn dependencies(chart: &Path) -> Result<Vec<Dependency>> {
    let listed = |files: [&str; 2]| {
        let lists = files.map(|file| requirements(&chart.join(file)).map(|found| found.dependencies));
        Error::gather(lists).map(|lists| lists.into_iter().flatten().flatten().collect_vec())
    };
    let (declared, mut locked) =
        (listed(["Chart.yaml", "requirements.yaml"])?, listed(["Chart.lock", "requirements.lock"])?);
    let pinned = declared.into_iter().map(|dependency| {
        let lock = locked.extract_if(.., |lock| lock.name == dependency.name).next();
        Dependency { version: lock.and_then(|lock| lock.version).or(dependency.version), ..dependency }
    });
    Ok(pinned.unique().collect())
}

fn requirements(file: &Path) -> Result<Requirements> {
    if !file.is_file() {
        return Ok(Requirements::default());
    }
    Ok(yaml::documents(&files::read_text(file)?, file)?.pop().unwrap_or_default())
}

fn is_vendored(charts: &Path, name: &str) -> bool {
    std::fs::read_dir(charts).into_iter().flatten().flatten().any(|entry| {
        let file = entry.file_name();
        let version = file.to_str().and_then(|file| file.strip_suffix(".tgz")?.strip_prefix(name)?.strip_prefix('-'));
        version.is_some_and(|version| version.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit()))
            || requirements(&entry.path().join("Chart.yaml")).is_ok_and(|chart| chart.name == name)
    })
}

/// Unpacks the files of a chart archive, less its top folder.
fn unpack(archive: &Path, to: &Path) -> Result<()> {
    let refuse = |message: String| Err(Problem::new(message).at(archive, None).into());
    let gzip = flate2::read::GzDecoder::new(std::fs::File::open(archive).or_bad_file(archive)?);
    let mut size = 0;
    for entry in tar::Archive::new(gzip).entries().or_bad_file(archive)? {
        let mut entry = entry.or_bad_file(archive)?;
        let path = entry.path().or_bad_file(archive)?.into_owned();
        let mut parts = path.components().filter(|part| *part != std::path::Component::CurDir);
        if !parts.clone().all(|part| matches!(part, std::path::Component::Normal(_))) {
            return refuse(format!("its entry `{}` leads out of the chart", path.display()));
        }
        size += entry.size();
        if size > tree::SIZE_LIMIT {
            return refuse(format!("it unpacks to more than the limit of {} MiB", tree::SIZE_LIMIT >> 20));
        }
        let inner: PathBuf = parts.by_ref().skip(1).collect();
        if entry.header().entry_type().is_file()
            && !["", helmignore::FILE].iter().any(|skipped| inner == Path::new(skipped))
        {
            let mut content = Vec::new();
            entry.read_to_end(&mut content).or_bad_file(archive)?;
            files::write(&to.join(inner), content)?;
        }
    }
    if to.join("Chart.yaml").is_file() {
        Ok(())
    } else {
        refuse("this is no chart archive: it has no Chart.yaml".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_alias_gets_its_own_locked_version_in_either_format() {
        for (declared, locked) in [("Chart.yaml", "Chart.lock"), ("requirements.yaml", "requirements.lock")] {
            let chart = tempfile::tempdir().unwrap();
            let list = |versions: [&str; 3]| versions.map(|it| format!("- {{name: db, version: '{it}'}}\n")).concat();
            for (file, versions) in [(declared, ["^1", "^2", "2.x"]), (locked, ["1.4.0", "2.1.0", "2.1.0"])] {
                files::write(&chart.path().join(file), format!("dependencies:\n{}", list(versions))).unwrap();
            }
            let versions = dependencies(chart.path()).unwrap().into_iter().filter_map(|it| it.version);
            assert_eq!(versions.collect_vec(), ["1.4.0", "2.1.0"]);
        }
    }
}
