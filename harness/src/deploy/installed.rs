//! What the deployer says that it installed, set against what the bundle declares.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::future::{join_all, try_join_all};
use itertools::Itertools;
use serde_json::Value;

use super::Deployment;
use super::helm_state::{self, ReleaseId};
use crate::api::{Api, helm};
use crate::bundle::render::Declared;
use crate::bundle::{Bundle, Entry, manifests};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::judge::{Expected, argocd, flux};
use crate::model::{Field, Object, ObjectId, kinds};
use crate::yaml;

/// The deployer's own account.
#[derive(Default)]
pub struct Installed {
    /// By component: what its chart rendered on the live cluster.
    objects: BTreeMap<String, Vec<ObjectId>>,
    /// The components for which that list leaves something out.
    partial: BTreeSet<String>,
    /// The components of which the deployer has rendered only a part, or nothing, so far.
    awaited: BTreeSet<String>,
    /// The hooks that ran, as `Kind/name`.
    pub hooks: BTreeSet<String>,
}

impl Installed {
    /// The account after terminal-pass.
    pub async fn read(deployment: &Deployment<'_>, deadline: &Deadline) -> Result<Self> {
        Self::of(deployment.bundle, deployment.api, deadline).await
    }

    /// The account so far.
    pub async fn of(bundle: &Bundle, api: &Api, deadline: &Deadline) -> Result<Self> {
        let mut installed = Self::default();
        let mut releases: Vec<(ReleaseId, &String, String)> = Vec::new();
        if matches!(bundle.entry, Entry::Helmfile { .. }) {
            releases.extend(
                bundle.releases.iter().map(|release| (release.helm_id(), &release.name, release.namespace.clone())),
            );
        }
        let mut seen: HashSet<_> = bundle.awaited.iter().map(|(id, _)| id.clone()).collect();
        let is_remote = |name: &String| bundle.releases.iter().any(|it| it.name == *name && it.is_remote());
        let renders = |id: &ObjectId, component: &String| {
            [kinds::APPLICATION, kinds::HELM_RELEASE].contains(&id.kind)
                || (id.kind == kinds::KUSTOMIZATION && is_remote(component))
        };
        let owners = bundle.awaited.iter().filter_map(|(id, component)| Some((id.clone(), component.as_ref()?)));
        let mut owners = owners.filter(|(id, component)| renders(id, component)).collect_vec();
        let is_elsewhere = |owner: &Object| {
            let is_nested = bundle.awaited.iter().all(|(id, _)| id != owner.id());
            is_nested && *owner.kind() == kinds::APPLICATION && !argocd::is_local(owner)
        };
        while !owners.is_empty() {
            let found = try_join_all(owners.iter().map(|(id, _)| api.get(id, deadline))).await?;
            for ((_, component), owner) in std::mem::take(&mut owners).into_iter().zip(found) {
                let latest = owner.as_ref().and_then(|owner| owner.at("status.history").items().next());
                // A source outside the bundle may hold deployers' objects that the bundle does not show.
                let children = match (&owner, latest) {
                    (Some(owner), Some(latest)) if *owner.kind() == kinds::HELM_RELEASE => {
                        let id = (owner.at("status.storageNamespace").text().into(), latest.key("name").text().into());
                        releases.push((id, component, latest.key("namespace").text().into()));
                        continue;
                    }
                    (Some(owner), _)
                        if *owner.kind() == kinds::KUSTOMIZATION && owner.at("status.inventory").exists() =>
                    {
                        installed.add_kustomization(component, owner)
                    }
                    (Some(owner), _) if is_elsewhere(owner) => continue,
                    (Some(owner), _) if matches!(owner.at("status.sync.status").text(), "Synced" | "OutOfSync") => {
                        installed.add_application(component, owner)
                    }
                    _ => {
                        installed.awaited.insert(component.clone());
                        continue;
                    }
                };
                owners.extend(children.into_iter().filter(|id| seen.insert(id.clone())).map(|id| (id, component)));
            }
        }
        let revisions =
            helm_state::read(api, &releases.iter().map(|(id, ..)| id.clone()).collect_vec(), deadline).await?;
        for (id, component, namespace) in releases {
            match revisions.get(&id) {
                Some(revision) => installed.add_release(component, &namespace, &revision.record()?)?,
                None => drop(installed.awaited.insert(component.clone())),
            }
        }
        Ok(installed)
    }

    /// Whether the deployer has yet to say what this component installs.
    pub fn lacks(&self, component: &str) -> bool {
        self.awaited.contains(component)
    }

    /// Returns the Applications that it applies.
    fn add_application(&mut self, component: &str, application: &Object) -> Vec<ObjectId> {
        // A hook has no sync status. Nor has what Argo CD is told to skip, or a copy that kept its tracking mark.
        let is_applied = |entry: &Field| entry.key("status").exists() && !entry.key("requiresPruning").is_true();
        let applied = application.at("status.resources").items().filter(is_applied).map(ObjectId::listed_as);
        let (children, objects): (Vec<_>, Vec<_>) = applied.partition(|id| id.kind == kinds::APPLICATION);
        self.objects.entry(component.into()).or_default().extend(objects);
        // Argo CD leaves out the kinds that its settings exclude, and those must not be taken for unrendered.
        if application.condition("ExcludedResourceWarning").exists() {
            self.partial.insert(component.into());
        }
        self.hooks.extend(argocd_hooks(application));
        children
    }

    /// Returns the Kustomizations and HelmReleases that it applies.
    fn add_kustomization(&mut self, component: &str, kustomization: &Object) -> Vec<ObjectId> {
        self.objects.entry(component.into()).or_default().extend(flux::inventory(kustomization));
        flux::inventory(kustomization).filter(|id| flux::is_installer(&id.kind)).collect()
    }

    fn add_release(&mut self, component: &str, namespace: &str, record: &helm::Release) -> Result<()> {
        let documents: Vec<Value> = yaml::documents(&record.manifest, component.as_ref())
            .map_err(|problem| Error::environment(format!("cannot read Helm's manifest of {problem}")))?;
        let objects =
            documents.into_iter().flat_map(manifests::unlisted).filter_map(|object| Object::from_json(object).ok());
        let placed = |object: Object| {
            object.kind().id(if object.namespace().is_empty() { namespace } else { object.namespace() }, object.name())
        };
        self.objects.entry(component.into()).or_default().extend(objects.map(placed));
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
            let has_account = !self.partial.contains(&declared.component)
                && !self.lacks(&declared.component)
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

/// The hooks of an Application's last operation, as `Kind/name`.
pub(super) fn argocd_hooks(application: &Object) -> impl Iterator<Item = String> {
    let results = application.at("status.operationState.syncResult.resources").items();
    results.filter(|result| result.key("hookType").exists()).map(|result| ObjectId::listed_as(result).to_string())
}

/// Takes the namespace off each object whose kind, by the cluster's word, has none. A kind that the cluster does not
/// answer for is an error, and the others are settled all the same.
pub async fn settle_scopes(expected: &mut [Expected], api: &Api, deadline: &Deadline) -> Result<()> {
    let placed = expected.iter().map(|expected| &expected.id).filter(|id| !id.namespace.is_empty());
    let kinds: BTreeSet<_> = placed.map(|id| id.kind.clone()).collect();
    let answers = join_all(kinds.iter().map(|kind| api.is_namespaced(kind, deadline))).await;
    let scopes: BTreeMap<_, _> = kinds.into_iter().zip(answers).collect();
    for Expected { id, .. } in expected {
        if matches!(scopes.get(&id.kind), Some(Ok(Some(false)))) {
            id.namespace.clear();
        }
    }
    scopes.into_values().try_for_each(|answer| answer.map(drop))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_argo_cd_applies_is_installed() {
        let resources = json!([
            {"kind": "ConfigMap", "name": "applied", "status": "Synced"},
            {"kind": "ConfigMap", "name": "skipped"},
            {"kind": "ConfigMap", "name": "old", "status": "OutOfSync", "requiresPruning": true},
            {"kind": "Pod", "name": "hook", "hook": true, "requiresPruning": true},
            {"group": "argoproj.io", "kind": "Application", "name": "child", "status": "Synced"},
        ]);
        let application = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "a"},
            "status": {"resources": resources},
        });
        let mut installed = Installed::default();
        let children = installed.add_application("a", &Object::from_json(application).unwrap());
        assert_eq!(installed.objects["a"], [kinds::CONFIG_MAP.id("", "applied")]);
        assert_eq!(children, [kinds::APPLICATION.id("", "child")]);
    }
}
