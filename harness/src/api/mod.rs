//! The API server. Every call is bounded by a deadline, and transient errors are retried inside it.

use std::path::Path;

use serde_json::Value;

use crate::deadline::Deadline;
use crate::error::Result;
use crate::model::{GroupKind, Object, ObjectId};

#[derive(Clone)]
pub struct Api {}

/// The server's answer to a write. A refusal (400, 403, 409, 422) is a value, since it may be the stack's fault.
pub type Written = Result<Object, Refused>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub code: u16,
    pub message: String,
}

impl Api {
    /// With no `kubeconfig`, follows kubectl. Makes no request.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>, deadline: &Deadline) -> Result<Self> {
        todo!()
    }
    /// For logs, port-forwards and evictions.
    pub fn client(&self) -> kube::Client {
        todo!()
    }
    /// Whether the kind is namespaced; `None` when the cluster does not serve it.
    pub async fn is_namespaced(&self, kind: &GroupKind, deadline: &Deadline) -> Result<Option<bool>> {
        todo!()
    }
    /// `None` when the object or its kind does not exist.
    pub async fn get(&self, id: &ObjectId, deadline: &Deadline) -> Result<Option<Object>> {
        todo!()
    }
    /// Whole objects, less `managedFields`. `labels` is a selector, or empty. Empty when the kind does not exist.
    pub async fn list(
        &self,
        kind: &GroupKind,
        namespace: Option<&str>,
        labels: &str,
        deadline: &Deadline,
    ) -> Result<Vec<Object>> {
        todo!()
    }
    /// Forced server-side apply, with strict field validation. Waits for a kind that is not served yet.
    pub async fn apply(&self, object: &Value, deadline: &Deadline) -> Result<Written> {
        todo!()
    }
    /// A JSON merge patch.
    pub async fn patch(&self, id: &ObjectId, patch: &Value, deadline: &Deadline) -> Result<Written> {
        todo!()
    }
    /// Succeeds when the object is already gone.
    pub async fn delete(&self, id: &ObjectId, deadline: &Deadline) -> Result<()> {
        todo!()
    }
}
