//! Server-side apply in kustomize-controller's stages, and inventories.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::stream::{self, StreamExt};
use http::Method;
use serde_json::{Value, json};

use super::{Flux, health};
use crate::model::{Field, GroupKind, Object, ObjectId, kinds};
use crate::sim::runtime::{Client, Failure, Outcome, Resource};

const MANAGER: &str = "kustomize-controller";
const DRY_RUNS_AT_ONCE: usize = 4;
/// Kinds that are applied before the rest of their stage, in this order.
const FIRST: &str = "CustomResourceDefinition Namespace ClusterRole ClusterClass RuntimeClass PriorityClass StorageClass \
    VolumeSnapshotClass IngressClass GatewayClass ClusterRoleBinding ResourceQuota ServiceAccount Role RoleBinding ConfigMap \
    Secret Service LimitRange Deployment StatefulSet CronJob PodDisruptionBudget";

/// An object's address in the cluster.
#[derive(Clone, Debug)]
pub struct Target {
    pub resource: Resource,
    pub id: ObjectId,
}

impl Target {
    /// As Flux's messages name it.
    pub fn describe(&self) -> String {
        describe(&self.id)
    }
}

fn describe(id: &ObjectId) -> String {
    if id.namespace.is_empty() { id.to_string() } else { format!("{}/{}/{}", id.kind.kind, id.namespace, id.name) }
}

/// For each API version and kind, its plural and whether it is namespaced.
#[derive(Default)]
pub struct Discovery(Mutex<HashMap<(String, String), (String, bool)>>);

impl Discovery {
    fn known(&self) -> MutexGuard<'_, HashMap<(String, String), (String, bool)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A CRD is served a moment before discovery lists it.
    fn learn(&self, crd: &Object) {
        let (names, is_namespaced) = (crd.at("spec.names"), crd.at("spec.scope").text() == "Namespaced");
        for version in crd.at("spec.versions").items().filter(|version| version.key("served").is_true()) {
            let api_version = format!("{}/{}", crd.at("spec.group").text(), version.key("name").text());
            self.known().insert(
                (api_version, names.key("kind").text().into()),
                (names.key("plural").text().into(), is_namespaced),
            );
        }
    }

    /// `None` when the cluster does not serve the kind. An object with no namespace gets `default_namespace` if it needs one.
    pub async fn target(
        &self,
        client: &Client,
        api_version: &str,
        id: &ObjectId,
        default_namespace: &str,
    ) -> Outcome<Option<Target>> {
        let key = (api_version.to_owned(), id.kind.kind.to_string());
        if !self.known().contains_key(&key) {
            let page = match client
                .read(&format!("/{}/{api_version}", if id.kind.group.is_empty() { "api" } else { "apis" }))
                .await
            {
                Err(Failure { code: 404, .. }) => return Ok(None),
                page => page?,
            };
            for entry in page["resources"].as_array().into_iter().flatten() {
                let (kind, plural) =
                    (entry["kind"].as_str().unwrap_or_default(), entry["name"].as_str().unwrap_or_default());
                if !plural.contains('/') {
                    self.known()
                        .insert((api_version.into(), kind.into()), (plural.into(), entry["namespaced"] == true));
                }
            }
        }
        Ok(self.known().get(&key).cloned().map(|(plural, is_namespaced)| {
            let version = api_version.rsplit('/').next().unwrap_or_default().to_owned();
            let namespace = if id.namespace.is_empty() { default_namespace } else { &id.namespace };
            Target {
                resource: Resource { kind: id.kind.clone(), version: version.into(), plural: plural.into() },
                id: id.kind.id(if is_namespaced { namespace } else { "" }, &id.name),
            }
        }))
    }
}

/// `status.inventory` for these objects.
pub fn inventory<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Value {
    let entry = |Target { resource, id }: &Target| json!({"id": format!("{}_{}_{}_{}", id.namespace, id.name.replace(':', "__"), id.kind.group, id.kind.kind), "v": resource.version});
    json!({"entries": targets.into_iter().map(entry).collect::<Vec<_>>()})
}

/// The API version and identity in one entry of an inventory.
pub fn read_entry(entry: Field) -> Option<(String, ObjectId)> {
    let (namespace, rest) = entry.key("id").text().split_once('_')?;
    let [kind, group, name] = rest.rsplitn(3, '_').collect::<Vec<_>>()[..] else { return None };
    let api_version = format!("{group}/{}", entry.key("v").text()).trim_start_matches('/').to_owned();
    Some((api_version, GroupKind::new(group, kind).id(namespace, &name.replace("__", ":"))))
}

/// Whether the object carries this setting of kustomize-controller's, as a label or an annotation.
pub fn is_marked(object: &Object, key: &str, value: &str) -> bool {
    let key = format!("kustomize.toolkit.fluxcd.io/{key}");
    [object.label(&key), object.annotation(&key)].into_iter().flatten().any(|set| set.eq_ignore_ascii_case(value))
}

/// Applies definitions, then classes, then the rest, and returns each object as the server has it, unless it was skipped.
pub async fn apply_all(
    flux: &Flux,
    mut objects: Vec<Object>,
    force: bool,
    timeout: Duration,
) -> Outcome<Vec<(Target, Option<Object>)>> {
    let stage = |object: &Object| match object.kind().parts().1 {
        "CustomResourceDefinition" | "Namespace" | "ClusterRole" => 0,
        kind if kind.ends_with("Class") => 1,
        _ => 2,
    };
    objects.sort_by_cached_key(|object| {
        let kind = object.kind().parts().1;
        let rank = FIRST.split_whitespace().position(|first| first == kind).unwrap_or(usize::MAX);
        (stage(object), kind.ends_with("WebhookConfiguration"), rank, object.id().clone())
    });
    let stages: Vec<_> = objects.chunk_by(|a, b| stage(a) == stage(b)).collect();
    let mut applied = Vec::new();
    for objects in stages {
        let dry_runs: Vec<_> = objects.iter().map(|object| dry_run(flux, object, force)).collect();
        let checked: Vec<_> = stream::iter(dry_runs).buffered(DRY_RUNS_AT_ONCE).collect().await;
        let mut crds = Vec::new();
        for (target, body) in checked.into_iter().collect::<Outcome<Vec<_>>>()? {
            let live = match body {
                Some(body) => Some(
                    flux.client
                        .apply(&target.resource, &target.id, MANAGER, &body)
                        .await
                        .map_err(|cause| Failure::new(format!("{} apply failed: {cause}", target.describe())))?,
                ),
                None => None,
            };
            if let Some(crd) = live.as_ref().filter(|live| *live.kind() == kinds::CRD) {
                flux.discovery.learn(crd);
                crds.push((target.clone(), live.clone()));
            }
            applied.push((target, live));
        }
        health::wait(flux, crds, timeout).await?;
    }
    Ok(applied)
}

/// Has the server check the object. Returns what to apply, or nothing for an object that is to be left alone.
async fn dry_run(flux: &Flux, object: &Object, force: bool) -> Outcome<(Target, Option<Value>)> {
    let (api_version, subject) = (object.at("apiVersion").text(), describe(object.id()));
    let target = flux.discovery.target(&flux.client, api_version, object.id(), "").await?.ok_or_else(|| {
        Failure::new(format!(
            "{subject} dry-run failed: no matches for kind {:?} in version {api_version:?}",
            object.kind().kind
        ))
    })?;
    let Target { resource, id } = &target;
    if is_marked(object, "reconcile", "disabled")
        || is_marked(object, "ssa", "Ignore")
        || is_marked(object, "ssa", "IfNotPresent") && flux.client.get(resource, id).await?.is_some()
    {
        return Ok((target, None));
    }
    let mut body = object.to_json();
    if let Some(fields) = body.as_object_mut().filter(|_| id.kind == kinds::CRD) {
        fields.remove("status");
    }
    let path = format!("{}?fieldManager={MANAGER}&force=true&dryRun=All", resource.path(id));
    let Err(Failure { code, message }) =
        flux.client.send(Method::PATCH, &path, "application/apply-patch+yaml", Some(&body)).await
    else {
        return Ok((target, Some(body)));
    };
    let failure = match code {
        422 if message.contains("immutable") && (force || is_marked(object, "force", "enabled")) => {
            flux.client.delete(resource, id, json!({"propagationPolicy": "Background"})).await?;
            return Ok((target, Some(body)));
        }
        404 if id.namespace.is_empty() => "namespace not specified",
        404 => "not found",
        400 => "dry-run failed (BadRequest)",
        403 => "dry-run failed (Forbidden)",
        422 => "dry-run failed (Invalid)",
        _ => "dry-run failed",
    };
    Err(Failure::new(format!("{subject} {failure}: {message}")))
}
