//! kind clusters, each with a registry container and simulated GPU nodes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::kubeconfig::{self, Single};
use super::local::{self, Local};
use super::record::{Claim, Record, Stage};
use super::teardown::Removable;
use crate::config::cluster::{Cluster, NodePool};
use crate::config::registry::Registry;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Problem, Result};
use crate::log::Log;
use crate::process::Command;
use crate::tools::{Tool, Tools};
use crate::{files, sim, yaml};

const BASE: &str = include_str!("../../kind/cluster.yaml");
const REGISTRY: &str = include_str!("../../kind/registry.yaml");
const ENGINE_VARIABLE: &str = "KIND_EXPERIMENTAL_PROVIDER";
const MARK_LABEL: &str = "shakedown.dev/mark";
const NODE_LABEL: &str = "io.x-k8s.kind.cluster";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RegistryContainer {
    image: String,
    port: u16,
    env: BTreeMap<String, String>,
}

/// The container engine that kind is told to use. When it is empty, kind takes Docker if it can.
pub struct Engine(String);

impl Engine {
    pub fn chosen() -> Self {
        Self(variable(ENGINE_VARIABLE, ""))
    }

    /// Another engine would truthfully answer that there is no such cluster.
    fn of(record: &Record) -> Self {
        record.engine.clone().map_or_else(Self::chosen, Self)
    }

    fn command(&self) -> Command {
        Command::new(if self.0.is_empty() { "docker" } else { &self.0 })
    }

    fn kind(&self, tools: &Tools) -> Command {
        tools.command(Tool::Kind).env(ENGINE_VARIABLE, &self.0)
    }

    async fn containers(&self, label: &str, value: &str, deadline: &Deadline) -> Result<Vec<String>> {
        let list = self.command().args(["ps", "--all", "--format={{.Names}}"]);
        let names = list.flag("filter", format!("label={label}={value}")).run(deadline).await?;
        Ok(names.split_whitespace().map(String::from).collect())
    }
}

fn variable(name: &str, default: &str) -> String {
    std::env::var(name).ok().filter(|value| !value.is_empty()).unwrap_or_else(|| default.into())
}

pub async fn preflight(id: &str, spec: &Cluster, dir: &Path, engine: &Engine, deadline: &Deadline) -> Result<()> {
    base(spec, dir)?;
    let nodes = engine.containers(NODE_LABEL, id, deadline).await.map_err(|error| match error {
        Error::Environment(cause) => {
            Error::environment(format!("kind needs a running Docker engine, unlike `--cluster local`: {cause}"))
        }
        other => other,
    })?;
    if !nodes.is_empty() {
        return Err(Error::input(format!("a kind cluster named {id} already exists; choose another name")));
    }
    Ok(())
}

/// Returns the simulator, if any pool needs one.
pub async fn create(claim: &mut Claim, log: &Log, deadline: &Deadline) -> Result<Option<Local>> {
    let (record, folder) = (claim.record.clone(), claim.folder.clone());
    let tools = Tools::get(&[Tool::Kind], log, deadline).await?;
    let engine = Engine::chosen();
    preflight(&record.id, &record.spec, &record.dir, &engine, deadline).await?;
    let file = folder.join("kind.json");
    files::write(&file, files::to_json(&config(base(&record.spec, &record.dir)?, &record.spec)))?;

    claim.update(|record| (record.engine, record.stage) = (Some(engine.0.clone()), Stage::Creating))?;
    log.progress(format!("creating kind cluster {}", record.id));
    let created = engine
        .kind(&tools)
        .args(["create", "cluster"])
        .flag("name", &record.id)
        .flag("config", file)
        .flag("kubeconfig", folder.kubeconfig())
        .args(record.spec.on_kind.image.iter().map(|image| format!("--image={image}")))
        // kind resolves the mounts in a config against its working folder.
        .dir(&record.dir)
        .log(folder.join("create.log"))
        .output(deadline)
        .await?;
    if created.stderr.contains("already exist for a cluster with the name") {
        // Someone took the name since we looked, so the cluster is theirs.
        claim.advance(Stage::Absent)?;
    }
    created.checked()?;
    Single::written_by("kind", &folder.kubeconfig())?;
    let (registry, _) = tokio::try_join!(start_registry(&record.id, &record.mark, &engine, deadline), async {
        kubeconfig::reach(&folder.kubeconfig(), deadline).await
    })?;
    claim.record.registry = Some(registry);

    let pools = simulated_pools(&record.spec);
    if pools.is_empty() {
        return Ok(None);
    }
    let simulated =
        sim::Spec { pools, simulate: record.spec.simulate, control_plane_nodes: 0, beside_real_nodes: true };
    let host = local::Spec::simulator_only(folder.kubeconfig(), simulated);
    Local::start(&folder.host(), &host, record.keep, log, deadline).await.map(Some)
}

fn simulated_pools(spec: &Cluster) -> Vec<NodePool> {
    spec.nodes.iter().filter(|pool| !spec.on_kind.is_real(pool)).cloned().collect()
}

/// The user's kind config, or ours.
fn base(spec: &Cluster, dir: &Path) -> Result<Value> {
    let Some(file) = spec.on_kind.config.as_ref().map(|file| dir.join(file)) else {
        return Ok(yaml::parse(BASE, Path::new("kind/cluster.yaml"))?);
    };
    let config: Value = yaml::parse(&files::read_text(&file)?, &file)?;
    if config["kind"] != "Cluster" {
        return Err(Problem::new("this is not a kind config; it needs `kind: Cluster`").at(file, None).into());
    }
    Ok(config)
}

/// Adds the real nodes, unless the base has its own. With no pools, the control plane runs the workloads.
fn config(mut base: Value, spec: &Cluster) -> Value {
    if base["nodes"].as_array().is_some_and(|nodes| !nodes.is_empty()) {
        return base;
    }
    let control_planes = (0..spec.control_planes.unwrap_or(1)).map(|_| json!({"role": "control-plane"}));
    let real = spec.nodes.iter().filter(|pool| spec.on_kind.is_real(pool));
    let mut workers: Vec<_> = real.flat_map(|pool| (0..pool.count).map(|_| worker(pool))).collect();
    // kind lifts the control plane's taint only in a cluster of one node.
    if workers.is_empty() && control_planes.len() > 1 {
        workers.push(json!({"role": "worker"}));
    }
    base["nodes"] = control_planes.chain(workers).collect();
    base
}

fn worker(pool: &NodePool) -> Value {
    let mut node = json!({"role": "worker", "labels": pool.labels});
    node["labels"][super::POOL_LABEL] = json!(pool.name);
    let taints = pool.all_taints();
    if !taints.is_empty() {
        let patch = json!({"kind": "JoinConfiguration", "nodeRegistration": {"taints": taints}});
        node["kubeadmConfigPatches"] = json!([yaml::to_string(&patch)]);
    }
    node
}

async fn start_registry(id: &str, mark: &str, engine: &Engine, deadline: &Deadline) -> Result<Registry> {
    let container: RegistryContainer = yaml::parse(REGISTRY, Path::new("kind/registry.yaml"))?;
    let (name, network) = (format!("{id}-registry"), variable("KIND_EXPERIMENTAL_DOCKER_NETWORK", "kind"));
    engine
        .command()
        .args(["run", "--detach"])
        .flag("name", &name)
        .flag("label", format!("{MARK_LABEL}={mark}"))
        .flag("network", &network)
        .flag("publish", format!("127.0.0.1::{}", container.port))
        .args(container.env.iter().map(|(key, value)| format!("--env={key}={value}")))
        .arg(variable("SHAKEDOWN_REGISTRY_IMAGE", &container.image))
        .run(deadline)
        .await?;
    let inspected = engine.command().args(["container", "inspect", &name]).run(deadline).await?;
    let inspected: Value = serde_json::from_str(&inspected).or_cannot("read the registry container's addresses")?;
    let (push, pull) = addresses(&inspected[0]["NetworkSettings"], &network)
        .ok_or_else(|| Error::environment(format!("the container {name} has no address; it may have exited")))?;
    Ok(super::own_registry(&push, Some(&pull)))
}

/// A container's address for this machine, and for its network.
fn addresses(settings: &Value, network: &str) -> Option<(String, String)> {
    let mut ports = settings["Ports"].as_object()?.iter();
    let (inner, outer) =
        ports.find_map(|(inner, bound)| Some((inner.split('/').next()?, bound[0]["HostPort"].as_str()?)))?;
    let ip = settings["Networks"][network]["IPAddress"].as_str().filter(|ip| !ip.is_empty())?;
    Some((format!("127.0.0.1:{outer}"), format!("{ip}:{inner}")))
}

pub struct Target<'a>(pub &'a Claim, pub &'a Log);

impl Removable for Target<'_> {
    async fn remove(&mut self, deadline: &Deadline) -> Result<()> {
        let Claim { record, folder, .. } = self.0;
        let engine = Engine::of(record);
        let registry = async {
            for name in engine.containers(MARK_LABEL, &record.mark, deadline).await? {
                engine.command().args(["rm", "--force", "--volumes", &name]).run(deadline).await?;
            }
            Ok(())
        };
        let nodes = async {
            let kind = engine.kind(&Tools::get(&[Tool::Kind], self.1, deadline).await?);
            let delete = kind.args(["delete", "cluster"]).flag("name", &record.id);
            delete.flag("kubeconfig", folder.kubeconfig()).run(deadline).await.map(drop)
        };
        let host = folder.host();
        let (simulator, registry, nodes) = tokio::join!(local::stop(&host, deadline), registry, nodes);
        simulator.and(registry).and(nodes)
    }

    async fn remains(&self, deadline: &Deadline) -> Result<Option<String>> {
        let Claim { record, folder, .. } = self.0;
        let engine = Engine::of(record);
        let mut left = engine.containers(NODE_LABEL, &record.id, deadline).await?;
        left.extend(engine.containers(MARK_LABEL, &record.mark, deadline).await?);
        left.extend(local::is_running(&folder.host()).then(|| "the simulator".into()));
        Ok((!left.is_empty()).then(|| format!("still there: {}", left.join(", "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(section: &str) -> (Vec<Value>, usize) {
        let spec: Cluster = yaml::parse(section, Path::new("cluster.yaml")).unwrap();
        let config = config(base(&spec, Path::new(".")).unwrap(), &spec);
        (config["nodes"].as_array().unwrap().clone(), simulated_pools(&spec).len())
    }

    #[test]
    fn a_gpu_pool_is_either_simulated_or_real() {
        let pools = "nodes: [{name: system, count: 2}, {name: gpu, profile: h100}]";
        let (real, simulated) = nodes(pools);
        assert_eq!((real.len(), simulated), (3, 1));
        let (real, simulated) = nodes(&format!("{pools}\nkind: {{realGpus: true}}"));
        assert_eq!((real.len(), simulated), (4, 0));
        assert!(real[3]["kubeadmConfigPatches"][0].as_str().unwrap().contains("nvidia.com/gpu"));
    }

    #[test]
    fn there_is_always_a_real_node_that_takes_pods() {
        assert_eq!(nodes("{}").0, [json!({"role": "control-plane"})]);
        assert_eq!(nodes("controlPlanes: 3").0[3], json!({"role": "worker"}));
    }
}
