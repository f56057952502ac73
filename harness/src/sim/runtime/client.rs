//! Plain JSON requests to the API server. Each has a time limit; the work queue does the retrying.

use std::borrow::Cow;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::is_applied;
use crate::error::{Error, with_causes};
use crate::model::{GroupKind, Object, ObjectId};

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

/// A kind, with what it takes to address it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: GroupKind,
    pub version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

impl Resource {
    pub const fn v1(kind: GroupKind, plural: &'static str) -> Self {
        Self::at("v1", kind, plural)
    }

    pub const fn at(version: &'static str, kind: GroupKind, plural: &'static str) -> Self {
        Self { kind, version: Cow::Borrowed(version), plural: Cow::Borrowed(plural) }
    }

    /// What a CRD serves, at its stored version if it can.
    pub fn of_crd(crd: &Object) -> Option<Self> {
        let served = crd.at("spec.versions").items().filter(|version| version.key("served").is_true());
        let version = served.max_by_key(|version| version.key("storage").is_true())?;
        Some(Self {
            kind: GroupKind::new(crd.at("spec.group").text(), crd.at("spec.names.kind").text()),
            version: version.key("name").text().to_owned().into(),
            plural: crd.at("spec.names.plural").text().to_owned().into(),
        })
    }

    pub fn api_version(&self) -> String {
        if self.kind.group.is_empty() {
            self.version.to_string()
        } else {
            format!("{}/{}", self.kind.group, self.version)
        }
    }

    /// The path of a collection. The empty namespace stands for the whole cluster.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.kind.group.is_empty() { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{}/", escaped(namespace)) };
        format!("/{root}/{}/{scope}{}", self.api_version(), self.plural)
    }

    pub fn path(&self, id: &ObjectId) -> String {
        format!("{}/{}", self.collection(&id.namespace), escaped(&id.name))
    }
}

fn escaped(segment: &str) -> String {
    url::form_urlencoded::byte_serialize(segment.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Why a piece of work must be tried again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The API server's status code, or 0 when it gave none.
    pub code: u16,
    pub message: String,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { code: 0, message: message.into() }
    }

    /// Whether someone else only got there first.
    pub fn is_race(&self) -> bool {
        matches!(self.code, 404 | 409)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.to_string())
    }
}

#[derive(Clone)]
pub struct Client(pub kube::Client);

impl Client {
    pub async fn send(&self, method: Method, path: &str, media_type: &str, body: Option<&Value>) -> Outcome<String> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", media_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let request = request.map_err(|error| Failure::new(format!("{path}: {error}")))?;
        match tokio::time::timeout(REQUEST_LIMIT, self.0.request_text(request)).await {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => Err(Failure { code: status.code, message: status.message.clone() }),
            Ok(Err(error)) => Err(Failure::new(with_causes(&error))),
            Err(_) => Err(Failure::new(format!("{path}: the API server did not answer"))),
        }
    }

    pub async fn object(&self, method: Method, path: &str, media_type: &str, body: Option<&Value>) -> Outcome<Object> {
        decoded(&self.send(method, path, media_type, body).await?)
    }

    /// Any document, such as a list or a discovery page.
    pub async fn read(&self, path: &str) -> Outcome<Value> {
        decoded(&self.send(Method::GET, path, JSON, None).await?)
    }

    pub async fn get(&self, resource: &Resource, id: &ObjectId) -> Outcome<Option<Object>> {
        unless(404, self.object(Method::GET, &resource.path(id), JSON, None).await)
    }

    /// Succeeds too when the object already exists.
    pub async fn create(&self, resource: &Resource, mut object: Value) -> Outcome {
        object["apiVersion"] = resource.api_version().into();
        object["kind"] = json!(resource.kind.kind);
        let path = resource.collection(object["metadata"]["namespace"].as_str().unwrap_or_default());
        unless(409, self.send(Method::POST, &path, JSON, Some(&object)).await).map(drop)
    }

    /// Forced server-side apply.
    pub async fn apply(&self, resource: &Resource, id: &ObjectId, manager: &str, object: &Value) -> Outcome<Object> {
        let path = format!("{}?fieldManager={manager}&force=true", resource.path(id));
        self.object(Method::PATCH, &path, "application/apply-patch+yaml", Some(object)).await
    }

    /// A JSON merge patch, left out when it would change nothing.
    pub async fn patch(&self, resource: &Resource, object: &Object, patch: Value) -> Outcome<Object> {
        self.merge(&resource.path(object.id()), object, patch).await
    }

    /// As [`Self::patch`], for the status.
    pub async fn patch_status(&self, resource: &Resource, object: &Object, status: Value) -> Outcome<Object> {
        let (path, patch) = (resource.path(object.id()), json!({"status": status}));
        match self.merge(&format!("{path}/status"), object, patch.clone()).await {
            // A CRD need not have the subresource.
            Err(Failure { code: 404, .. }) if resource.kind.group.contains('.') => {
                self.merge(&path, object, patch).await
            }
            outcome => outcome,
        }
    }

    async fn merge(&self, path: &str, object: &Object, mut patch: Value) -> Outcome<Object> {
        if is_applied(&patch, object.root()) {
            return Ok(object.clone());
        }
        // The version keeps a decision from landing on a newer object, or on a namesake.
        patch["metadata"]["resourceVersion"] = object.at("metadata.resourceVersion").to_json();
        self.object(Method::PATCH, path, "application/merge-patch+json", Some(&patch)).await
    }

    /// Succeeds too when the object is already gone.
    pub async fn delete(&self, resource: &Resource, id: &ObjectId, options: Value) -> Outcome {
        unless(404, self.send(Method::DELETE, &resource.path(id), JSON, Some(&options)).await).map(drop)
    }
}

fn decoded<T: serde::de::DeserializeOwned>(text: &str) -> Outcome<T> {
    serde_json::from_str(text).map_err(|error| Failure::new(format!("cannot read the API server's answer: {error}")))
}

fn unless<T>(code: u16, outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(failure) if failure.code == code => Ok(None),
        outcome => outcome.map(Some),
    }
}
