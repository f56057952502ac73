//! The API server. Every call is bounded by a deadline, and transient errors are retried inside it.

mod decode;
mod discovery;
pub mod helm;
mod request;
mod session;
mod transport;

use std::path::Path;
use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::model::{GroupKind, Object, ObjectId};
pub use decode::{ListMeta, Trimmed, Values};
use discovery::Discovery;
pub use discovery::Resource;
pub use request::{Request, SILENT, given_up, unreadable};
use session::Session;
pub use session::ambient_kubeconfigs;

const FIELD_MANAGER: &str = "shakedown";
const PAGE: usize = 500;

/// A handle on one cluster. Clones share credentials, connections and discovery.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    session: Session,
    discovery: Discovery,
}

/// The server's answer to a write. A refusal (400, 403, 409, 422) is a value, since it may be the stack's fault.
pub type Written = Result<Object, Refused>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub code: u16,
    pub message: String,
}

impl From<Refused> for Error {
    fn from(Refused { code, message }: Refused) -> Self {
        let what = if code == 403 { "no access" } else { "the cluster refused a request" };
        Self::environment(format!("{what} (HTTP {code}): {message}"))
    }
}

impl Api {
    /// With no `kubeconfig`, follows kubectl. Makes no request.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>, deadline: &Deadline) -> Result<Self> {
        crate::tls::choose_provider();
        let session = deadline.run("reading the kubeconfig", Session::open(kubeconfig, context)).await?;
        Ok(Self(Arc::new(Shared { session, discovery: Discovery::default() })))
    }

    /// The API server's address.
    pub fn server(&self) -> String {
        let url = &self.0.session.config().cluster_url;
        let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        format!("{}://{}", url.scheme_str().unwrap_or("https"), host.unwrap_or_default())
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.0.session.config().default_namespace
    }

    /// For port-forwards and evictions. Its credentials are renewed, but it has no time limits and no retries.
    pub fn client(&self) -> kube::Client {
        let api = self.clone();
        let send = move |request| {
            let api = api.clone();
            async move {
                let lease = api.0.session.lease().await.map_err(given_up)?;
                let response = lease.client.send(request).await?;
                if response.status() == http::StatusCode::UNAUTHORIZED {
                    api.0.session.refused(&lease).await;
                }
                Ok::<_, tower::BoxError>(response)
            }
        };
        kube::Client::new(tower::service_fn(send), self.default_namespace())
    }

    /// Whether the kind is namespaced; `None` when the cluster does not serve it.
    pub async fn is_namespaced(&self, kind: &GroupKind, deadline: &Deadline) -> Result<Option<bool>> {
        Ok(self.resource(kind, deadline).await?.map(|resource| resource.namespaced))
    }

    /// `None` when the object or its kind does not exist.
    pub async fn get(&self, id: &ObjectId, deadline: &Deadline) -> Result<Option<Object>> {
        let read = || async {
            let Some(resource) = self.attempt_resource(&id.kind).await? else { return Ok(None) };
            let Some(answer) = self.attempt_read(&Request::get(self.path(&resource, id))).await? else {
                return Ok(None);
            };
            answer.json::<Trimmed<false>>().await?.into_object(&resource).map(Some)
        };
        deadline.retry(format!("reading {id}"), read).await
    }

    /// Whole objects, less `managedFields`. `labels` is a selector, or empty. Empty when the kind does not exist.
    pub async fn list(
        &self,
        kind: &GroupKind,
        namespace: Option<&str>,
        labels: &str,
        deadline: &Deadline,
    ) -> Result<Vec<Object>> {
        self.select(kind, namespace, ("labelSelector", labels), deadline).await
    }

    /// As [`Self::list`], with a field selector.
    pub async fn list_by_fields(
        &self,
        kind: &GroupKind,
        namespace: Option<&str>,
        fields: &str,
        deadline: &Deadline,
    ) -> Result<Vec<Object>> {
        self.select(kind, namespace, ("fieldSelector", fields), deadline).await
    }

    /// The text at a path, such as a pod's log or `/readyz`.
    pub async fn text(&self, request: Request, deadline: &Deadline) -> Result<Result<String, Refused>> {
        let request = request.accept("*/*");
        let read = || async {
            match self.attempt(&request).await? {
                Ok(answer) => Ok(Ok(String::from_utf8_lossy(&answer.bytes().await?).into_owned())),
                Err(refused) => Ok(Err(refused)),
            }
        };
        deadline.retry("reading from the cluster", read).await
    }

    /// Forced server-side apply, with strict field validation. Waits for a kind that is not served yet.
    pub async fn apply(&self, object: &Value, deadline: &Deadline) -> Result<Written> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let api_version = text("/apiVersion");
        let id = &GroupKind::of(api_version, text("/kind")).id(text("/metadata/namespace"), text("/metadata/name"));
        if [api_version, &id.kind.kind, &id.name].contains(&"") {
            return Ok(Err(Refused {
                code: 400,
                message: "an object needs apiVersion, kind and metadata.name".into(),
            }));
        }
        let write = || async {
            let unserved = || Attempt::again(format!("the cluster does not serve {} in {api_version}", id.kind.kind));
            let is_wanted = |resource: &Resource| resource.kind == id.kind && resource.api_version == api_version;
            let resource = self.find(&id.kind.group, is_wanted).await?.ok_or_else(unserved)?;
            let request =
                Request::write(Method::PATCH, self.path(&resource, id), "application/apply-patch+yaml", object);
            match self.write(&resource, request.query("force", true).query("fieldValidation", "Strict")).await? {
                Err(refused) if refused.code == 404 && !refused.message.starts_with("namespaces ") => {
                    self.forget(&id.kind);
                    Err(unserved())
                }
                written => Ok(written),
            }
        };
        deadline.retry(format!("applying {id}"), write).await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, id: &ObjectId, patch: &Value, deadline: &Deadline) -> Result<Written> {
        self.merge(id, "", patch, deadline).await
    }

    /// A JSON merge patch of the `status` subresource.
    pub async fn patch_status(&self, id: &ObjectId, patch: &Value, deadline: &Deadline) -> Result<Written> {
        self.merge(id, "/status", patch, deadline).await
    }

    /// Deletes an object and, in the background, what it owns. Succeeds when the object is already gone.
    pub async fn delete(&self, id: &ObjectId, deadline: &Deadline) -> Result<()> {
        let options = &json!({"propagationPolicy": "Background"});
        let delete = || async {
            let Some(resource) = self.attempt_resource(&id.kind).await? else { return Ok(()) };
            let request = Request::write(Method::DELETE, self.path(&resource, id), "application/json", options);
            let Some(answer) = self.attempt_read(&request).await? else { return Ok(()) };
            answer.bytes().await.map(drop)
        };
        deadline.retry(format!("deleting {id}"), delete).await
    }

    async fn select(
        &self,
        kind: &GroupKind,
        namespace: Option<&str>,
        (parameter, selector): (&str, &str),
        deadline: &Deadline,
    ) -> Result<Vec<Object>> {
        let list = || async {
            let (mut objects, mut page) = (Vec::new(), String::new());
            let Some(resource) = self.attempt_resource(kind).await? else { return Ok(objects) };
            loop {
                let request = Request::get(resource.collection(namespace)).slow().query(parameter, selector);
                let answer = match self.attempt(&request.query("limit", PAGE).query("continue", &page)).await? {
                    Ok(answer) => answer,
                    Err(refused) if [404, 410].contains(&refused.code) => {
                        self.forget(kind);
                        return Err(Attempt::again(refused));
                    }
                    Err(refused) => return Err(Error::from(refused).into()),
                };
                let keep = |item: Trimmed<false>| item.into_object(&resource).map(|object| objects.push(object));
                page = Values::new(answer).list(keep).await?.next_page;
                if page.is_empty() {
                    return Ok(objects);
                }
            }
        };
        deadline.retry(format!("listing each {}", kind.kind), list).await
    }

    async fn merge(&self, id: &ObjectId, subresource: &str, patch: &Value, deadline: &Deadline) -> Result<Written> {
        let write = || async {
            let Some(resource) = self.attempt_resource(&id.kind).await? else {
                return Ok(Err(Refused { code: 404, message: format!("the cluster does not serve {}", id.kind.kind) }));
            };
            let path = self.path(&resource, id) + subresource;
            self.write(&resource, Request::write(Method::PATCH, path, "application/merge-patch+json", patch)).await
        };
        deadline.retry(format!("patching {id}"), write).await
    }

    async fn write(&self, resource: &Resource, request: Request) -> Result<Written, Attempt> {
        match self.attempt(&request.query("fieldManager", FIELD_MANAGER)).await {
            Ok(Ok(answer)) => answer.json::<Trimmed<false>>().await?.into_object(resource).map(Ok),
            Ok(Err(refused)) => Ok(Err(refused)),
            // Server-side apply answers 500 to an object that does not fit its schema.
            Err(Attempt::Again { cause, .. }) if cause.contains("failed to create typed patch object") => {
                Ok(Err(Refused { code: 422, message: cause.trim_start_matches("HTTP 500: ").into() }))
            }
            Err(failure) => Err(failure),
        }
    }

    fn path(&self, resource: &Resource, id: &ObjectId) -> String {
        resource.object(if id.namespace.is_empty() { self.default_namespace() } else { &id.namespace }, &id.name)
    }
}
