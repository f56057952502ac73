//! The objects that an API server makes for itself, saved from one cluster for the next.
//!
//! It sleeps for a second before it makes them. A cluster that is given them at once can be used meanwhile, and the
//! API server still checks and corrects each one when it wakes.

use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::until;
use crate::api::{Api, Request};
use crate::deadline::Deadline;
use crate::error::{Context, Result};
use crate::files;
use crate::model::{GroupKind, Object, kinds, sha256};

/// Answers once the API server lacks nothing but these objects.
pub const READY_BUT_FOR_THEM: &str = "/readyz?exclude=poststarthook/rbac/bootstrap-roles\
    &exclude=poststarthook/scheduling/bootstrap-system-priority-classes";

const RBAC_KINDS: [&str; 4] = ["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"];
const RBAC_DEFAULTS: &str = "kubernetes.io/bootstrapping=rbac-defaults";
const WRITES_AT_ONCE: usize = 4;

/// Where this API server's objects are saved, under the user's cache.
pub async fn file(cache: &Path, api: &Api, deadline: &Deadline) -> Result<PathBuf> {
    let version = api.text(Request::get("/version"), deadline).await??;
    Ok(cache.join("built-in").join(sha256(version)).with_extension("json"))
}

/// Reads them from a ready cluster that has nothing else yet.
pub async fn save(file: &Path, api: &Api, deadline: &Deadline) -> Result<()> {
    // This one is made only once the API server is ready.
    let service = kinds::SERVICE.id("default", "kubernetes");
    until(|| async { api.get(&service, deadline).await.is_ok_and(|found| found.is_some()) }).await;
    let mut objects = Vec::from_iter(api.get(&service, deadline).await?);
    objects.extend(api.list(&GroupKind::known("scheduling.k8s.io", "PriorityClass"), None, "", deadline).await?);
    for kind in RBAC_KINDS {
        let kind = GroupKind::known("rbac.authorization.k8s.io", kind);
        objects.extend(api.list(&kind, None, RBAC_DEFAULTS, deadline).await?);
    }
    files::write(file, Value::from_iter(objects.iter().map(as_written)).to_string())
}

pub async fn restore(file: &Path, api: &Api, deadline: &Deadline) -> Result<()> {
    let objects: Vec<Value> = serde_json::from_str(&files::read_text(file)?).or_bad_file(file)?;
    let apply = async |object| Ok(api.apply(&object, deadline).await?.map(drop)?);
    futures::stream::iter(objects).map(apply).buffer_unordered(WRITES_AT_ONCE).try_collect().await
}

/// An object without what the server added to it.
fn as_written(object: &Object) -> Value {
    let kept = ["name", "namespace", "labels", "annotations"].map(|key| (key, object.at("metadata").key(key)));
    let mut written = object.to_json();
    written["metadata"] =
        kept.iter().filter(|(_, it)| it.exists()).map(|(key, it)| (*key, json!(it.to_json()))).collect();
    written.as_object_mut().and_then(|fields| fields.remove("status"));
    written
}
