//! The rules.

mod reason;
mod remains;
mod selector;
mod tracker;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::config;
use crate::model::{Finding, GroupKind, Judgement, ObjectId, Policy, Snapshot};
pub use reason::Reason;
pub use remains::{is_remains, remains};
pub use selector::Selector;
pub use tracker::{Next, Tracker};

/// An object that must exist and be ready.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Expected {
    /// The namespace of a cluster-scoped object is empty.
    pub id: ObjectId,
    pub component: Option<String>,
    /// Replaces [`Rules::policy`] for this object.
    pub policy: Option<Policy>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Scope {
    /// These objects, and whatever they own or list as their children.
    Expected(Vec<Expected>),
    /// Every Application, or the tree under `root`.
    Argocd { namespace: Option<String>, root: Option<String> },
    /// Every Flux object, or the tree under the Kustomization `root`.
    Flux { namespace: Option<String>, root: Option<String> },
    /// Every object in the snapshot or, on a live cluster, every object of a kind that has a rule (deployers' own aside).
    Everything { namespace: Option<String> },
}

/// What a pass requires. Terminal-pass and the gate are two values of this type.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Rules {
    pub scope: Scope,
    pub policy: Policy,
    /// The commit, digest or version that must be installed.
    pub revision: Option<String>,
    /// If set, `revision` binds only the sources whose URL is this one. The others install what their own spec names.
    pub revision_of: Option<String>,
    /// Hold, GPU census, start-up taints, grace periods and checks.
    pub gate: config::gate::Gate,
}

impl Rules {
    /// Strict, at any revision, with no hold, census or checks, and the default grace periods.
    pub fn new(scope: Scope) -> Self {
        let gate = config::gate::Gate { hold: config::Span::seconds(0), ..Default::default() };
        Self { scope, policy: Policy::Strict, revision: None, revision_of: None, gate }
    }

    /// The kinds to watch. The answer may grow with what the snapshot shows.
    pub fn kinds(&self, snapshot: &Snapshot) -> BTreeSet<GroupKind> {
        todo!()
    }

    pub fn explaining_kinds(&self, snapshot: &Snapshot) -> BTreeSet<GroupKind> {
        todo!()
    }

    /// Judges one moment. `extra` holds findings from outside the snapshot, such as the users' checks.
    pub fn judge(&self, snapshot: &Snapshot, extra: Vec<Finding>) -> Judgement {
        todo!()
    }
}
