//! The kubelet of one simulated node: each pass brings the Node and all its pods up to date.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::node::{self, Machine, Programs};
use super::pod::{self, Fault, Host, Place, Progress};
use super::resources::{EVENTS, LEASES, NODES, PODS, SLICES};
use super::runtime::{Failure, Next, Outcome, is_applied};
use super::software::{Program, command};
use super::world::{Key, World};
use super::{gpu_operator, operators};
use crate::config::simulate::{PodFault, selects};
use crate::model::{Field, Object, ObjectId, kinds};

/// Half as often as a real kubelet, to spare a large cluster's API server. The controller manager allows 50 s.
const HEARTBEAT: Duration = Duration::from_secs(20);
/// A crashing container restarts once a second until it has done so this often.
const MOST_RESTARTS: i64 = 10;
const WRITES_AT_ONCE: usize = 8;
/// The start of the range that pods' addresses come from.
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 0);
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

/// Whether the taint that every new node gets has been lifted.
pub fn takes_pods(node: &Object) -> bool {
    node.at("spec.taints").items().all(|taint| taint.key("key").text() != NOT_READY_TAINT)
}

pub async fn heartbeat(world: &World, name: &str) -> Next {
    let Some(node) = world.cache.get(&kinds::NODE.id("", name)) else { return Ok(None) };
    let id = LEASES.kind.id("kube-node-lease", name);
    world.client.apply(&LEASES, &id, "kubelet", &node::lease(&node, Timestamp::now())).await?;
    Ok(Some(HEARTBEAT.mul_f64(0.75 + fastrand::f64() / 4.0)))
}

pub async fn reconcile(world: &World, name: &str) -> Next {
    let (now, node) = (Timestamp::now(), world.cache.get(&kinds::NODE.id("", name)));
    let mut machine = world.machine(name);
    let next = match node {
        Some(node) => run(world, &mut machine, node, now).await,
        None if machine.life.is_registered => Ok(None),
        None => join(world, &mut machine, now).await,
    };
    world.memory().machines.insert(name.to_owned(), machine);
    Ok(next?.map(|time| Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default()))
}

async fn join(world: &World, machine: &mut Machine, now: Timestamp) -> Outcome<Option<Timestamp>> {
    if let Some(delay) = machine.joins_after {
        let time = world.memory().late_clock.map(|start| start + delay);
        if time.is_none_or(|time| now < time) {
            return Ok(time);
        }
    }
    let created = world
        .client
        .create(&NODES, machine.registration(&world.kubernetes_version, world.spec.beside_real_nodes, now))
        .await;
    if let Err(Failure { code: 422, message }) = &created {
        world.memory().refusal = Some(message.clone());
    }
    created?;
    machine.life.is_registered = true;
    Ok(None)
}

/// Returns when something is next due to change by itself.
async fn run(world: &World, machine: &mut Machine, node: Object, now: Timestamp) -> Outcome<Option<Timestamp>> {
    machine.life.is_registered = true;
    machine.advance(now);
    let pods = world.pods_on(node.name());
    let (leaving, staying): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|pod| pod.at("metadata.deletionTimestamp").exists());
    let staying: Vec<_> = staying.into_iter().filter(|pod| !pod::is_finished(pod)).collect();

    let mut pass = Pass { world, machine, node: &node, now, programs: Programs::new(), is_held: false, wake: None };
    let progress = if pass.machine.is_down() { Vec::new() } else { pass.settle(&staying) };
    let Pass { programs, wake, .. } = pass;

    // The node comes first, so that no pod reads ready before what it brings is there.
    update_node(world, machine, &node, &programs, now).await?;
    let mut writes = Vec::new();
    for (index, pod) in staying.into_iter().enumerate() {
        let progress = progress.get(index);
        let status = progress.map_or_else(
            || pod::unreachable_status(&pod, now),
            |progress| {
                let pod_ip = address_of(world, &pod, machine);
                progress
                    .status(&pod, &Place { host_ip: &machine.address, pod_ip: &pod_ip, boot: machine.life.boot, now })
            },
        );
        if !is_applied(&status, pod.at("status")) {
            let mount_failure = progress.and_then(|progress| progress.mount_failure.clone());
            writes.push(update_pod(world, pod, status, mount_failure));
        }
    }
    let removals: Vec<_> = leaving.into_iter().map(|pod| remove_pod(world, pod)).collect();
    let mut outcomes: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    outcomes.extend(stream::iter(removals).buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>().await);
    outcomes.into_iter().collect::<Outcome>()?;

    // Faults count from what the cluster has been told, so that none can begin before the state that it is to break.
    if machine.profile.gpus > 0 && [Program::GpuPlugin, Program::GpuDra].iter().any(|plugin| programs.contains(plugin))
    {
        machine.enter_service(Timestamp::now());
        world.start_late_clock(Timestamp::now());
    } else if machine.profile.gpus == 0 && progress.iter().any(Progress::is_ready) {
        machine.enter_service(Timestamp::now());
    }
    Ok(wake.into_iter().chain(machine.next_change()).min())
}

async fn update_node(
    world: &World,
    machine: &mut Machine,
    node: &Object,
    programs: &Programs,
    now: Timestamp,
) -> Outcome {
    let node = world.client.patch_status(&NODES, node, machine.status(node, programs, now)).await?;
    let mut patch = json!({"metadata": {"labels": machine.discovered_labels(programs)}});
    if !machine.is_down() {
        // The node controller would take seconds to lift it.
        let taints = node.at("spec.taints").items().filter(|taint| taint.key("key").text() != NOT_READY_TAINT);
        patch["spec"]["taints"] = taints.map(Field::to_json).collect();
    }
    let node = world.client.patch(&NODES, &node, patch).await?;
    world.cache.refresh(node.clone());
    for plugin in [Program::GpuDra, Program::ComputeDomainDra] {
        let is_wanted = programs.contains(&plugin) && machine.gpus > 0;
        if is_wanted && !machine.life.published.contains(&plugin) {
            world.client.create(&SLICES, machine.slice(&node, plugin)).await?;
            machine.life.published.insert(plugin);
        } else if !is_wanted && machine.life.published.contains(&plugin) {
            let id = SLICES.kind.id("", machine.slice(&node, plugin)["metadata"]["name"].as_str().unwrap_or_default());
            world.client.delete(&SLICES, &id, json!({})).await?;
            machine.life.published.remove(&plugin);
        }
    }
    Ok(())
}

async fn update_pod(world: &World, pod: Object, status: Value, mount_failure: Option<String>) -> Outcome {
    if let Some(message) = mount_failure {
        // As on a real node, an Event that cannot be written holds nothing up.
        let _ = world.client.create(&EVENTS, node::mount_event(&pod, &message, Timestamp::now())).await;
    }
    if status["phase"] == "Succeeded" {
        world.memory().named_by_jobs.extend(names_in(&pod).map(|name| (pod.namespace().to_owned(), name.to_owned())));
        world.queue.add(Key::PendingPods);
    }
    world.cache.refresh(world.client.patch_status(&PODS, &pod, status).await?);
    Ok(())
}

/// The words of a run-once pod's commands and variables, among which is the name of any Secret that it would make.
fn names_in(pod: &Object) -> impl Iterator<Item = &str> {
    let containers = pod.at("spec.initContainers").items().chain(pod.at("spec.containers").items());
    let texts =
        containers.flat_map(|spec| command(spec).chain(spec.key("env").items().map(|var| var.key("value").text())));
    texts.flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.')))
}

async fn remove_pod(world: &World, pod: Object) -> Outcome {
    // The Job controller keeps its finalizer on a pod that has not ended.
    if pod.at("metadata.finalizers").exists() && !pod::is_finished(&pod) {
        world.cache.refresh(world.client.patch_status(&PODS, &pod, json!({"phase": "Failed"})).await?);
    }
    if pod.at("metadata.deletionGracePeriodSeconds").int() == Some(0) {
        return Ok(());
    }
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.at("metadata.uid").text()}});
    world.client.delete(&PODS, pod.id(), options).await
}

fn address_of(world: &World, pod: &Object, machine: &Machine) -> String {
    if pod.at("spec.hostNetwork").is_true() {
        return machine.address.clone();
    }
    pod.at("status.podIP").str().map(str::to_owned).unwrap_or_else(|| {
        let mut memory = world.memory();
        memory.pod_addresses += 1;
        Ipv4Addr::from_bits(FIRST_POD_ADDRESS.to_bits() + memory.pod_addresses).to_string()
    })
}

/// One look at a node's pods.
struct Pass<'a> {
    world: &'a World,
    machine: &'a mut Machine,
    node: &'a Object,
    now: Timestamp,
    programs: Programs,
    /// Whether some container waits for another program.
    is_held: bool,
    wake: Option<Timestamp>,
}

impl Pass<'_> {
    /// Starts pods until no more programs turn ready, since one may be what another waits for.
    fn settle(&mut self, pods: &[Object]) -> Vec<Progress> {
        loop {
            self.is_held = false;
            let (boot, known) = (self.machine.life.boot, self.programs.len());
            let progress: Vec<_> = pods.iter().map(|pod| Progress::of(pod, boot, self)).collect();
            for (pod, _) in pods.iter().zip(&progress).filter(|(_, progress)| progress.is_ready()) {
                self.programs.extend(pod.at("spec.containers").items().filter_map(|spec| Program::of(pod, spec)));
            }
            if !self.is_held || self.programs.len() == known {
                return progress;
            }
        }
    }

    /// Whether `time` is still to come. If so, the node is looked at again then.
    fn awaits(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time > self.now
    }

    /// Since when one of these faults has held, if it hits the container now.
    fn hit(&mut self, list: &'static str, faults: &[PodFault], pod: &Object, container: Field) -> Option<Timestamp> {
        faults.iter().enumerate().find_map(|(index, fault)| {
            let matches = fault.image.as_ref().is_none_or(|text| container.key("image").text().contains(text))
                && fault.pod.as_ref().is_none_or(|text| pod.name().starts_with(text))
                && fault.nodes.as_ref().is_none_or(|nodes| selects(nodes, &self.machine.pool.name, &self.machine.name));
            let since = matches.then(|| *self.world.memory().first_hits.entry((list, index)).or_insert(self.now))?;
            fault.lasts.is_none_or(|span| self.awaits(since + span.0)).then_some(since)
        })
    }

    /// Whether the GPU operator has put this layer of its stack on the node, or leaves it to the host.
    fn has_layer(&self, pod: &Object, program: Program) -> bool {
        self.programs.contains(&program) || !gpu_operator::manages(self.world, program, pod.namespace(), self.node)
    }
}

impl Host for Pass<'_> {
    fn lacks(&self, source: &ObjectId, key: Option<&str>) -> Option<String> {
        let ObjectId { kind, namespace, name } = source;
        let problem = match (self.world.cache.get(source), key) {
            (None, _) => format!("{} {name:?} not found", kind.kind.to_lowercase()),
            (Some(found), Some(key)) if ["data", "binaryData"].iter().all(|map| !found.at(map).key(key).exists()) => {
                format!("couldn't find key {key} in {} {namespace}/{name}", kind.kind)
            }
            (Some(_), _) => return None,
        };
        (!operators::would_have_made(self.world, source)).then_some(problem)
    }

    fn fault(&mut self, pod: &Object, container: Field) -> Option<Fault> {
        let [(pull, pulls), crashes, failures] = self.world.spec.simulate.pod_faults();
        if self.hit(pull, pulls, pod, container).is_some() {
            return Some(Fault::ImagePull);
        }
        let (list, faults) = if pod::runs_once(pod) { failures } else { crashes };
        let since = self.hit(list, faults, pod, container)?;
        let restarts = (self.now.duration_since(since).as_secs() + 1).min(MOST_RESTARTS);
        if restarts < MOST_RESTARTS {
            self.awaits(since + Duration::from_secs(restarts.unsigned_abs()));
        }
        Some(Fault::Exits { restarts })
    }

    fn holds_back(&mut self, pod: &Object, init_container: Option<&str>, program: Option<Program>) -> bool {
        if program.is_some_and(Program::needs_driver) {
            let started = *self.machine.life.driver_started.get_or_insert(self.now);
            return self.awaits(started + self.machine.driver_takes);
        }
        let is_met = match init_container {
            Some("driver-validation") => self.has_layer(pod, Program::Driver),
            Some("toolkit-validation") => self.has_layer(pod, Program::Driver) && self.has_layer(pod, Program::Toolkit),
            Some("plugin-validation") => self.programs.contains(&Program::GpuPlugin) && self.machine.gpus > 0,
            _ => true,
        };
        self.is_held |= !is_met;
        !is_met
    }
}
