//! What the deployer says that it installed, set against what the bundle declares.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde_json::Value;

use super::Deployment;
use super::helm_state::{self, ReleaseId};
use crate::api::Api;
use crate::bundle::render::Declared;
use crate::bundle::{Entry, manifests};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::judge::Expected;
use crate::model::{Field, GroupKind, Object, ObjectId, kinds};
use crate::yaml;

/// The deployer's own account, after terminal-pass.
#[derive(Default)]
pub struct Installed {
    /// By component: what its chart rendered on the live cluster.
    objects: BTreeMap<String, Vec<ObjectId>>,
    /// The components for which that list is known to be whole.
    whole: BTreeSet<String>,
    /// The hooks that ran, as `Kind/name`.
    pub hooks: BTreeSet<String>,
}

impl Installed {
    pub async fn read(deployment: &Deployment<'_>, deadline: &Deadline) -> Result<Self> {
        let (api, bundle) = (deployment.api, deployment.bundle);
        let mut installed = Self::default();
        let mut releases: Vec<(ReleaseId, &String, String)> = Vec::new();
        if matches!(bundle.entry, Entry::Helmfile { .. }) {
            releases.extend(
                bundle.releases.iter().map(|release| (release.helm_id(), &release.name, release.namespace.clone())),
            );
        }
        let owners =
            bundle.awaited.iter().filter(|(id, _)| [kinds::APPLICATION, kinds::HELM_RELEASE].contains(&id.kind));
        let owners = owners.filter_map(|(id, component)| Some((id, component.as_ref()?)));
        let read = owners
            .map(async |(id, component)| Ok::<_, Error>(api.get(id, deadline).await?.map(|owner| (owner, component))));
        for (owner, component) in futures::future::try_join_all(read).await?.into_iter().flatten() {
            match owner.at("status.history").items().next().filter(|_| *owner.kind() == kinds::HELM_RELEASE) {
                Some(latest) => {
                    let id = (owner.at("status.storageNamespace").text().into(), latest.key("name").text().into());
                    releases.push((id, component, latest.key("namespace").text().into()));
                }
                None => installed.add_application(component, &owner),
            }
        }
        let revisions =
            helm_state::read(api, &releases.iter().map(|(id, ..)| id.clone()).collect_vec(), deadline).await?;
        for (id, component, namespace) in releases {
            if let Some(revision) = revisions.get(&id) {
                installed.add_release(component, &namespace, &revision.record()?)?;
            }
        }
        Ok(installed)
    }

    fn add_application(&mut self, component: &str, application: &Object) {
        let resources = application.at("status.resources").items();
        let kept = resources.filter(|entry| !entry.key("hook").is_true() && !entry.key("requiresPruning").is_true());
        self.objects
            .entry(component.into())
            .or_default()
            .extend(kept.map(listed_id).filter(|id| id.kind != kinds::APPLICATION));
        // Argo CD leaves out the kinds that its settings exclude, and those must not be taken for unrendered.
        if !application.condition("ExcludedResourceWarning").exists() {
            self.whole.insert(component.into());
        }
        self.hooks.extend(argocd_hooks(application));
    }

    fn add_release(&mut self, component: &str, namespace: &str, record: &helm_state::Record) -> Result<()> {
        let documents: Vec<Value> = yaml::documents(&record.manifest, component.as_ref())
            .map_err(|problem| Error::environment(format!("cannot read Helm's manifest of {problem}")))?;
        let objects =
            documents.into_iter().flat_map(manifests::unlisted).filter_map(|object| Object::from_json(object).ok());
        let placed = |object: Object| {
            object.kind().id(if object.namespace().is_empty() { namespace } else { object.namespace() }, object.name())
        };
        self.objects.entry(component.into()).or_default().extend(objects.map(placed));
        self.whole.insert(component.into());
        let ran = record.hooks.iter().filter(|hook| !hook.last_run.phase.is_empty());
        self.hooks.extend(ran.map(|hook| format!("{}/{}", hook.kind, hook.name)));
        Ok(())
    }

    /// What the gate expects: all that is declared or installed. The second list is what a chart declares offline but
    /// did not render on this cluster, as when it has a random name or depends on `lookup`.
    pub async fn expected(
        &self,
        declared: &[Declared],
        api: &Api,
        deadline: &Deadline,
    ) -> Result<(Vec<Expected>, Vec<Expected>)> {
        let mut installed: Vec<_> = (self.objects.iter())
            .flat_map(|(component, ids)| {
                ids.iter().map(|id| Expected { id: id.clone(), component: Some(component.clone()), policy: None })
            })
            .collect();
        settle_scopes(&mut installed, api, deadline).await?;
        let is_installed: HashSet<_> = installed.iter().map(|expected| &expected.id).collect();
        let (mut expected, mut unrendered) = (Vec::new(), Vec::new());
        for declared in declared {
            let has_account = self.whole.contains(&declared.component)
                && self.objects.get(&declared.component).is_some_and(|ids| !ids.is_empty());
            let mut own = declared.expected().collect_vec();
            settle_scopes(&mut own, api, deadline).await?;
            // Helm's account leaves out the CRDs of a chart's `crds` folder.
            let is_kept = |own: &Expected| {
                !declared.is_rendered || !has_account || own.id.kind == kinds::CRD || is_installed.contains(&own.id)
            };
            let (kept, dropped): (Vec<_>, Vec<_>) = own.into_iter().partition(is_kept);
            expected.extend(kept);
            unrendered.extend(dropped);
        }
        Ok((expected.into_iter().chain(installed).unique_by(|expected| expected.id.clone()).collect(), unrendered))
    }
}

/// The object that an entry of an Application's status names.
fn listed_id(entry: Field) -> ObjectId {
    let text = |key| entry.key(key).text();
    GroupKind::new(text("group"), text("kind")).id(text("namespace"), text("name"))
}

/// The hooks of an Application's last operation, as `Kind/name`.
pub(super) fn argocd_hooks(application: &Object) -> impl Iterator<Item = String> {
    let results = application.at("status.operationState.syncResult.resources").items();
    results.filter(|result| result.key("hookType").exists()).map(|result| listed_id(result).to_string())
}

/// Takes the namespace off each object whose kind, by the cluster's word, has none.
pub async fn settle_scopes(expected: &mut [Expected], api: &Api, deadline: &Deadline) -> Result<()> {
    for Expected { id, .. } in expected.iter_mut().filter(|expected| !expected.id.namespace.is_empty()) {
        if api.is_namespaced(&id.kind, deadline).await? == Some(false) {
            id.namespace.clear();
        }
    }
    Ok(())
}
