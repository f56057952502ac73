//! The config file: its strict grammar, and its expansion into a validated [`Plan`].

pub mod cluster;
pub mod component;
pub mod drill;
pub mod fleet;
pub mod gate;
pub mod matrix;
pub mod parity;
mod plan;
pub mod registry;
mod scalars;
pub mod simulate;
pub mod steps;
mod validate;
mod vars;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Deployer, Policy};
pub use plan::{Choice, Faults, Plan, Source};
pub use scalars::Span;

/// The config that commands read when they are given none.
pub const DEFAULT_FILE: &str = "shakedown.yaml";

/// A stack, where to install it, and what must hold afterwards.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Names the bundle, the root Application and the clusters that are made.
    pub name: String,
    /// Where the stack is installed.
    #[serde(default)]
    pub cluster: cluster::Cluster,
    /// Where bundles are pushed. `local` and `kind` have a registry of their own.
    #[serde(default)]
    pub registry: Option<registry::Registry>,
    /// One lane runs for each. The default is helmfile, argocd and flux.
    #[serde(default)]
    pub deployers: Option<Vec<Deployer>>,
    /// The stack's charts and manifests.
    #[serde(default)]
    pub components: Vec<component::Component>,
    /// A bundle made elsewhere, in place of `components`.
    #[serde(default)]
    pub bundle: Option<component::ForeignBundle>,
    /// Which Argo CD states count as installed.
    #[serde(default)]
    pub policy: Policy,
    /// What must hold once the deployer is done.
    #[serde(default)]
    pub gate: gate::Gate,
    /// Workloads and probes that run after the gate.
    #[serde(default)]
    pub steps: Vec<steps::Step>,
    /// How long each part of a lane may take.
    #[serde(default)]
    pub budget: Budget,
    /// Values for `${NAME}` that hold unless the chosen environment has its own.
    #[serde(default)]
    pub vars: BTreeMap<String, String>,
    /// Variants of the stack, chosen with `--env`.
    #[serde(default)]
    pub environments: BTreeMap<String, Environment>,
    /// How the lanes' end states are compared.
    #[serde(default)]
    pub parity: parity::Parity,
    /// The clusters of `fleet check` and `fleet rollout`.
    #[serde(default)]
    pub fleet: Option<fleet::Fleet>,
    /// The commands of `drill control-plane`.
    #[serde(default)]
    pub drill: drill::Drill,
    /// The cells that `matrix` emits for this config.
    #[serde(default)]
    pub matrix: matrix::Matrix,
}

impl Config {
    /// The name of the root Application, and of Flux's entry objects.
    pub fn root_name(&self) -> String {
        format!("{}-root", self.name)
    }
}

/// One variant of the stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Environment {
    /// Values for `${NAME}` in the config, in values files and in manifests.
    pub vars: BTreeMap<String, String>,
    /// Checks that join the gate's in this environment.
    pub checks: Vec<gate::Check>,
}

/// How long each part of a lane may take.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Budget {
    /// For fetching programs and charts, rendering and preflight.
    pub check: Span,
    /// For starting the cluster and the deployer's controllers. The default depends on the cluster type.
    pub cluster: Option<Span>,
    /// Shared by bundle, push, install and sync.
    pub install: Span,
    /// For the gate, its hold window included.
    pub gate: Span,
    /// Shared by all steps.
    pub steps: Span,
    /// Reserved for the inventory or the debug bundle.
    pub collect: Span,
    /// Reserved for teardown. The default depends on the cluster type.
    pub teardown: Option<Span>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            check: Span::minutes(15),
            cluster: None,
            install: Span::minutes(30),
            gate: Span::minutes(60),
            steps: Span::minutes(30),
            collect: Span::minutes(3),
            teardown: None,
        }
    }
}
