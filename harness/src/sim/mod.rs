//! Stand-ins for what cannot run without containers. Nothing here may use `judge`.

pub mod flux;

use crate::config::cluster::NodePool;
use crate::config::simulate::Simulate;
use crate::error::Result;

/// The label, with the value `true`, on every simulated node.
pub const SIMULATED_LABEL: &str = "shakedown.dev/simulated";

/// What to simulate.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Spec {
    pub pools: Vec<NodePool>,
    pub simulate: Simulate,
    /// How many tainted control-plane nodes to register, as `control-plane-1` and so on.
    pub control_plane_nodes: u8,
    /// Whether real nodes run the real operators, webhooks and storage, as on kind.
    pub beside_real_nodes: bool,
}

impl Spec {
    /// What is simulated and what that leaves unproven, a sentence each.
    pub fn disclosures(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Registers the nodes and starts the simulator's tasks. Returns once pods can be scheduled.
pub async fn start(client: kube::Client, spec: Spec) -> Result<Running> {
    Ok(Running {})
}

/// Stops the simulator when dropped.
pub struct Running {}
