//! Stand-ins for what cannot run without containers. Nothing here may use `judge`.

mod backends;
mod cert_manager;
pub mod flux;
mod gpu_operator;
mod infrastructure;
mod kubelet;
mod node;
mod operators;
mod pod;
pub mod profile;
mod resources;
mod runtime;
mod software;
mod trainer;
mod world;

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::task::JoinSet;

use crate::config::cluster::NodePool;
use crate::config::simulate::Simulate;
use crate::deadline::{Attempt, Deadline};
use crate::error::Result;
use crate::model::kinds;
pub use backends::Backends;
use runtime::Client;
use world::World;

/// The label, with the value `true`, on every simulated node.
pub const SIMULATED_LABEL: &str = "shakedown.dev/simulated";

/// The longest that a stand-in tries to start. The lane's own budget for its cluster usually ends sooner.
const START_LIMIT: Duration = Duration::from_secs(600);
const START_POLL: Duration = Duration::from_millis(10);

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
        let pools = self.pools.iter().map(|pool| format!("{} {}", pool.count, pool.name)).join(", ");
        let mut lines = vec![format!(
            "Nodes are simulated ({pools}): no container runs on them, so images, probes, Jobs' work and networking are unproven."
        )];
        if self.pools.iter().any(|pool| pool.profile.is_some()) {
            let operator = if self.beside_real_nodes { "" } else { " and the GPU operator" };
            lines.push(format!("GPUs{operator} are simulated: drivers, CUDA, EFA and NCCL are unproven."));
        }
        if !self.beside_real_nodes {
            lines.extend([
                "Admission webhooks are not called, conversion webhooks only relabel, and aggregated APIs are empty."
                    .into(),
                "No operator runs: cert-manager's and Prometheus's objects get a simulated status, and Secrets that a \
                 Certificate or a finished Job names are assumed to exist."
                    .into(),
                "Volumes of any class and load balancer addresses are simulated.".into(),
            ]);
        }
        let settings = serde_json::to_value(&self.simulate).unwrap_or_default();
        let used = settings.as_object().into_iter().flatten().filter(|(_, list)| list.get(0).is_some());
        let used = used.map(|(key, _)| key).join(", ");
        lines.extend((!used.is_empty()).then(|| format!("cluster.simulate injects: {used}.")));
        lines
    }
}

/// Registers the nodes and starts the simulator's tasks. Returns once pods can be scheduled.
pub async fn start(client: kube::Client, spec: Spec) -> Result<Running> {
    const DOING: &str = "starting the simulated nodes";
    let (client, deadline) = (Client(client), Deadline::after(START_LIMIT));
    let version = deadline.retry(DOING, || async { client.read("/version").await.map_err(Attempt::again) }).await?;
    if !spec.beside_real_nodes {
        let create = async || client.create(&resources::STORAGE_CLASSES, infrastructure::default_storage_class()).await;
        deadline.retry(DOING, || async { create().await.map_err(Attempt::again) }).await?;
    }
    let world = Arc::new(World::new(client, spec, version["gitVersion"].as_str().unwrap_or_default().to_owned()));
    let mut running = Running { tasks: JoinSet::new(), world: Some(world.clone()) };
    for watch in world.watches() {
        running.tasks.spawn(world.clone().follow(watch));
    }
    while !world.watches().iter().all(|watch| world.cache.has_listed(&watch.resource.kind)) {
        deadline.sleep(DOING, START_POLL).await?;
    }
    let punctual: Vec<_> =
        node::machines(&world.spec).into_iter().filter(|machine| machine.joins_after.is_none()).collect();
    running.tasks.spawn(world.clone().work());
    for machine in punctual {
        while !world.cache.get(&kinds::NODE.id("", &machine.name)).as_ref().is_some_and(kubelet::takes_pods) {
            if let Some(refusal) = world.memory().refusal.take() {
                return Err(crate::error::Error::environment(format!("cannot register a simulated node: {refusal}")));
            }
            deadline.sleep(DOING, START_POLL).await?;
        }
    }
    Ok(running)
}

/// Stops its tasks when dropped.
#[derive(Default)]
pub struct Running {
    tasks: JoinSet<()>,
    world: Option<Arc<World>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.world.iter().for_each(|world| world.stop());
    }
}
