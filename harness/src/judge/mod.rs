//! The rules: from a snapshot of objects to a verdict, with its root cause first.
//!
//! `walk` finds the objects in scope, `kind` has the rule for each, `causes` and `fold` put causes before what waits
//! on them, and `tracker` turns a series of judgements into the end of a wait.

mod causes;
pub mod complaint;
pub mod devices;
mod fold;
mod kind;
mod reason;
mod remains;
mod revision;
mod saved;
mod selector;
#[cfg(test)]
mod tests;
mod tracker;
mod view;
mod walk;
mod watched;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::config::Span;
use crate::config::gate::Gate;
use crate::model::{Finding, GroupKind, Judgement, ObjectId, Policy, Snapshot};
pub use kind::{argocd, flux, is_failed_run};
pub use reason::Reason;
pub use remains::{is_remains, remains};
pub use saved::Saved;
pub use selector::Selector;
pub use tracker::{Next, Tracker};

/// An object that must exist and be ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    /// The namespace of a cluster-scoped object is empty.
    pub id: ObjectId,
    /// The component that declares it.
    pub component: Option<String>,
    /// Replaces [`Rules::policy`] for this object.
    pub policy: Option<Policy>,
}

/// Which objects count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    /// Which objects count.
    pub scope: Scope,
    /// Which Argo CD states count as installed.
    pub policy: Policy,
    /// The commit, digest or version that must be installed.
    pub revision: Option<String>,
    /// If set, `revision` binds only the sources whose URL is this one. The others install what their own spec names.
    pub revision_of: Option<String>,
    /// Hold, GPU census, start-up taints, grace periods and checks.
    pub gate: Gate,
}

impl Rules {
    /// Strict, at any revision, with no hold, census or checks, and the default grace periods.
    pub fn new(scope: Scope) -> Self {
        let gate = Gate { hold: Span::seconds(0), ..Gate::default() };
        Self { scope, policy: Policy::Strict, revision: None, revision_of: None, gate }
    }

    /// The kinds that must be listed before judging. The answer may grow with what the snapshot shows.
    /// A kind that the cluster does not serve counts as having no objects.
    pub fn kinds(&self, snapshot: &Snapshot) -> BTreeSet<GroupKind> {
        watched::needed(self, snapshot)
    }

    /// Further kinds that no pass depends on, but that may show why something is not ready.
    pub fn explaining_kinds(&self, snapshot: &Snapshot) -> BTreeSet<GroupKind> {
        watched::explaining(self, snapshot)
    }

    /// Judges one moment. `extra` holds findings from outside the snapshot, such as the users' checks.
    pub fn judge(&self, snapshot: &Snapshot, extra: Vec<Finding>) -> Judgement {
        walk::judge(self, snapshot, extra)
    }

    /// Whether every node must be fit for work.
    fn counts_nodes(&self) -> bool {
        self.gate.gpus.is_some() || !self.gate.hold.0.is_zero() || !self.gate.startup_taints.is_empty()
    }
}
