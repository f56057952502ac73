//! Short API documents for the kubectl inside Argo CD and Helm.
//!
//! For each object, that kubectl parses its group's whole OpenAPI document, only to learn whether the server validates
//! fields. That is most of what a small install costs. So its HTTP cache is filled in advance with the part of each
//! large document that it looks at. Whatever it does not find there, it fetches.

use std::collections::BTreeMap;
use std::path::Path;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::api::{Api, Request};
use crate::deadline::Deadline;
use crate::error::{Context, Result};
use crate::files;
use crate::model::sha256;

const GROUPS: [&str; 5] = [
    "api/v1",
    "apis/apps/v1",
    "apis/batch/v1",
    "apis/rbac.authorization.k8s.io/v1",
    "apis/admissionregistration.k8s.io/v1",
];

#[derive(Deserialize, Serialize)]
struct Document {
    openapi: String,
    paths: BTreeMap<String, Operations>,
}

#[derive(Deserialize, Serialize)]
struct Operations {
    patch: Option<Operation>,
}

#[derive(Deserialize, Serialize)]
struct Operation {
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kind: Option<Value>,
    #[serde(default)]
    parameters: Vec<Parameter>,
}

#[derive(Deserialize, Serialize)]
struct Parameter {
    name: String,
    #[serde(rename = "in")]
    place: String,
}

/// Fills the cache that `KUBECACHEDIR` would name as `cache`.
pub async fn prefill(cache: &Path, api: &Api, deadline: &Deadline) -> Result<()> {
    const ACTION: &str = "read the API server's OpenAPI documents";
    let get = async |path: &str| Ok::<_, crate::Error>(api.text(Request::get(path), deadline).await??);
    let index: Value = serde_json::from_str(&get("/openapi/v3").await?).or_cannot(ACTION)?;
    let paths = GROUPS.iter().filter_map(|group| index["paths"][group]["serverRelativeURL"].as_str());
    let store = async |path: &str| {
        let mut document: Document = serde_json::from_str(&get(path).await?).or_cannot(ACTION)?;
        document.paths.retain(|_, operations| operations.patch.is_some());
        let (name, content) = entry(&format!("{}{path}&timeout=32s", api.server()), &serde_json::json!(document));
        files::write(&cache.join("http").join(name), content)
    };
    try_join_all(paths.map(store)).await.map(drop)
}

/// A file of client-go's disk cache: named by the URL's hash, it holds a response after that response's hash.
/// A document's URL carries the hash of its content, so the response never goes stale.
fn entry(url: &str, body: &Value) -> (String, Vec<u8>) {
    let response = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nDate: Wed, 01 Jan 2020 00:00:00 GMT\r\n\
         Expires: Fri, 01 Jan 2100 00:00:00 GMT\r\n\r\n{body}"
    );
    (sha256(url), [Sha256::digest(&response).as_slice(), response.as_bytes()].concat())
}
