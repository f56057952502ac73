//! Which kinds the cluster serves, and where. A group is asked for only when it is needed, so a dead one breaks nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResource, APIResourceList};
use tokio::time::Instant;

use super::Api;
use super::request::{Request, escape};
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::model::GroupKind;

/// How long a search of every group waits for one of them.
const GROUP_PATIENCE: Duration = Duration::from_secs(2);

/// A kind at one version.
#[derive(Clone, Debug)]
pub struct Resource {
    pub kind: GroupKind,
    pub api_version: String,
    pub plural: String,
    pub namespaced: bool,
    aliases: Vec<String>,
}

impl Resource {
    fn new(api_version: &str, found: APIResource) -> Self {
        let mut aliases = found.short_names.unwrap_or_default();
        aliases.extend([found.name.clone(), found.singular_name, found.kind.to_lowercase()]);
        let kind = GroupKind::of(api_version, &found.kind);
        Self { kind, api_version: api_version.into(), plural: found.name, namespaced: found.namespaced, aliases }
    }

    /// The path of the collection, in one namespace or in all.
    pub fn collection(&self, namespace: Option<&str>) -> String {
        let root = root(&self.api_version);
        match namespace.filter(|namespace| self.namespaced && !namespace.is_empty()) {
            Some(namespace) => format!("{root}/namespaces/{}/{}", escape(namespace), self.plural),
            None => format!("{root}/{}", self.plural),
        }
    }

    pub fn object(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(Some(namespace)), escape(name))
    }

    fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

/// What each group served when it was last asked.
#[derive(Default)]
pub struct Discovery(Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Group>>>>);

#[derive(Default)]
struct Group {
    /// The preferred version comes first.
    resources: Vec<Resource>,
    asked: Option<Instant>,
}

impl Discovery {
    fn group(&self, name: &str) -> Arc<tokio::sync::Mutex<Group>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_default().clone()
    }

    /// Drops what is known of a group, after one of its paths was not found.
    pub fn forget(&self, group: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(group);
    }
}

impl Api {
    /// Where a kind is served. An absence is never remembered, since a CRD may arrive at any time.
    pub async fn resource(&self, kind: &GroupKind, deadline: &Deadline) -> Result<Option<Resource>> {
        deadline.retry(format!("asking the cluster about {}", kind.kind), || self.attempt_resource(kind)).await
    }

    /// The kind that kubectl would take a name for: `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub async fn resolve(&self, name: &str, deadline: &Deadline) -> Result<Option<Resource>> {
        deadline.retry(format!("asking the cluster about `{name}`"), || self.attempt_resolve(name, deadline)).await
    }

    pub(crate) async fn attempt_resource(&self, kind: &GroupKind) -> Result<Option<Resource>, Attempt> {
        self.find(&kind.group, |resource| resource.kind == *kind).await
    }

    pub(crate) fn forget(&self, kind: &GroupKind) {
        self.0.discovery.forget(&kind.group);
    }

    async fn attempt_resolve(&self, name: &str, deadline: &Deadline) -> Result<Option<Resource>, Attempt> {
        let name = name.to_lowercase();
        let (alias, qualifier) = name.split_once('.').unwrap_or((&name, ""));
        let is_named = |resource: &Resource| resource.aliases.iter().any(|known| known == alias);
        if let Some(found) = self.find(qualifier, is_named).await? {
            return Ok(Some(found));
        }
        let (version, group) = qualifier.split_once('.').unwrap_or((qualifier, ""));
        if version.strip_prefix('v').is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit())) {
            return self.find(group, |resource| is_named(resource) && resource.version() == version).await;
        }
        let Some(groups) = self.attempt_read(&Request::get("/apis")).await? else { return Ok(None) };
        let groups = groups.json::<APIGroupList>().await?.groups;
        let brief = &deadline.within(GROUP_PATIENCE);
        let candidates = groups.iter().filter(|group| group.name.starts_with(qualifier));
        let mut searches: futures::stream::FuturesOrdered<_> =
            candidates.map(|group| brief.retry("searching", || self.find(&group.name, is_named))).collect();
        while let Some(search) = futures::StreamExt::next(&mut searches).await {
            if let Ok(Some(found)) = search {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(super) async fn find(
        &self,
        group: &str,
        wanted: impl Fn(&Resource) -> bool,
    ) -> Result<Option<Resource>, Attempt> {
        let now = Instant::now();
        let known = self.0.discovery.group(group);
        let mut known = known.lock().await;
        let find = |group: &Group| group.resources.iter().find(|resource| wanted(resource)).cloned();
        // Callers that queued behind a lookup which began after they came share its answer.
        if find(&known).is_some() || known.asked.is_some_and(|asked| asked > now) {
            return Ok(find(&known));
        }
        let asked = Instant::now();
        let versions = self.versions(group).await?;
        let answers = join_all(versions.iter().map(|version| self.resources(version))).await;
        let (served, failures): (Vec<_>, Vec<_>) = answers.into_iter().partition_result();
        *known = Group { resources: served.concat(), asked: failures.is_empty().then_some(asked) };
        match (find(&known), failures.into_iter().next()) {
            (None, Some(failure)) => Err(failure),
            (found, _) => Ok(found),
        }
    }

    async fn versions(&self, group: &str) -> Result<Vec<String>, Attempt> {
        if group.is_empty() {
            return Ok(vec!["v1".into()]);
        }
        let Some(answer) = self.attempt_read(&Request::get(format!("/apis/{}", escape(group)))).await? else {
            return Ok(Vec::new());
        };
        let group: APIGroup = answer.json().await?;
        let versions = group.preferred_version.into_iter().chain(group.versions);
        Ok(versions.map(|version| version.group_version).unique().collect())
    }

    async fn resources(&self, api_version: &str) -> Result<Vec<Resource>, Attempt> {
        let Some(answer) = self.attempt_read(&Request::get(root(api_version))).await? else {
            if api_version == "v1" {
                return Err(Error::environment(format!("{} is not a Kubernetes API server", self.server())).into());
            }
            return Ok(Vec::new());
        };
        let found = answer.json::<APIResourceList>().await?.resources.into_iter();
        Ok(found.filter(|found| !found.name.contains('/')).map(|found| Resource::new(api_version, found)).collect())
    }
}
