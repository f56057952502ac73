//! The simulator's state, and which work each change in the cluster calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use itertools::Itertools;
use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::node::{self, Machine};
use super::resources::*;
use super::runtime::{Cache, Client, Next, Queue, Resource, Watch};
use super::{SIMULATED_LABEL, Spec, gpu_operator, infrastructure, kubelet, operators, software, trainer};
use crate::config::cluster::NodePool;
use crate::model::{Object, ObjectId, kinds};

const WORK_AT_ONCE: usize = 24;
const PENDING: &str = "pending";

/// A piece of work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Node(String),
    Heartbeat(String),
    /// Something has appeared that a pod may be waiting for.
    PendingPods,
    GpuOperator,
    OtherOperators,
    Crd(String),
    Storage,
    Address(ObjectId),
}

pub struct World {
    pub client: Client,
    pub spec: Spec,
    pub kubernetes_version: String,
    pub cache: Cache,
    pub queue: Queue<Key>,
    /// The names of the operators that have a stand-in.
    operators: Vec<String>,
    has_punctual_gpu_node: bool,
    memory: Mutex<Memory>,
}

/// What cannot be read back from the cluster.
#[derive(Default)]
pub struct Memory {
    pub machines: BTreeMap<String, Machine>,
    /// The moment from which late nodes count.
    pub late_clock: Option<Timestamp>,
    /// When each pod fault first hit.
    pub first_hits: BTreeMap<(&'static str, usize), Timestamp>,
    pub pod_addresses: u32,
    /// Why the API server found a node invalid.
    pub refusal: Option<String>,
    /// The UIDs of the nodes whose heartbeat has begun.
    beating: BTreeSet<String>,
    /// The namespace and each word of every run-once pod that has succeeded.
    pub named_by_jobs: BTreeSet<(String, String)>,
    /// The custom resources that are watched, by their CRD's name.
    custom: BTreeMap<String, (Resource, AbortOnDropHandle<()>)>,
}

impl World {
    pub fn new(client: Client, spec: Spec, kubernetes_version: String) -> Self {
        let machines = node::machines(&spec);
        let operators: Vec<_> =
            operators::names(&spec).chain([gpu_operator::NAME]).map(str::to_owned).unique().collect();
        let indexed = operators.clone();
        Self {
            cache: Cache::new(move |object| tags(object, &indexed)),
            queue: Queue::default(),
            has_punctual_gpu_node: machines.iter().any(|machine| machine.gpus > 0 && machine.joins_after.is_none()),
            memory: Mutex::new(Memory {
                machines: machines.into_iter().map(|machine| (machine.name.clone(), machine)).collect(),
                ..Memory::default()
            }),
            client,
            spec,
            kubernetes_version,
            operators,
        }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A node that someone else registered with the simulator's label gets a plain machine.
    pub fn machine(&self, name: &str) -> Machine {
        let machines = &mut self.memory().machines;
        let index = machines.len();
        let plain = || Machine::new(name.to_owned(), &NodePool::default(), index, &self.spec);
        machines.entry(name.to_owned()).or_insert_with(plain).clone()
    }

    pub fn pods_on(&self, node: &str) -> Vec<Object> {
        self.cache.tagged(&format!("on {node}"))
    }

    /// A ready pod of an operator that has a stand-in.
    pub fn operator_pod(&self, name: &str) -> Option<Object> {
        self.cache.tagged(&format!("runs {name}")).into_iter().next()
    }

    /// The resource of a CRD that has a stand-in operator, once it is served.
    pub fn custom_resource(&self, crd: &str) -> Option<Resource> {
        self.memory().custom.get(crd).map(|(resource, _)| resource.clone())
    }

    pub fn start_late_clock(&self, now: Timestamp) {
        let mut memory = self.memory();
        if memory.late_clock.is_none() {
            memory.late_clock = Some(now);
            let late = memory.machines.values().filter(|machine| machine.joins_after.is_some());
            late.for_each(|machine| self.queue.add(Key::Node(machine.name.clone())));
        }
    }

    pub fn watches(&self) -> Vec<Watch> {
        let mut watches = vec![
            Watch::all(NODES).labels(&format!("{SIMULATED_LABEL}=true")),
            Watch::all(PODS),
            Watch::all(CONFIG_MAPS),
            Watch::all(SECRETS).fields("type!=helm.sh/release.v1"),
            Watch::all(DAEMON_SETS).labels("app"),
        ];
        if !self.spec.beside_real_nodes {
            watches.extend([CLAIMS, VOLUMES, STORAGE_CLASSES, RUNTIME_CLASSES, SERVICES, INGRESSES].map(Watch::all));
            watches.extend(WEBHOOKS.map(Watch::all));
            watches.push(Watch::all(CRDS).metadata_only());
        }
        watches
    }

    pub async fn follow(self: Arc<Self>, watch: Watch) {
        self.cache.follow(&self.client, watch, &|object| self.changed(object)).await;
    }

    pub async fn work(self: Arc<Self>) {
        self.memory().machines.keys().for_each(|name| self.queue.add(Key::Node(name.clone())));
        self.queue.work(WORK_AT_ONCE, |key| self.clone().reconcile(key)).await;
    }

    /// Ends the watches of custom resources, which would otherwise keep the world alive.
    pub fn stop(&self) {
        self.memory().custom.clear();
    }

    fn changed(&self, object: &Object) {
        let add = |key| self.queue.add(key);
        let name = object.name().to_owned();
        match object.kind().parts() {
            ("", "Pod") => self.pod_changed(object),
            ("", "Node") => {
                if self.memory().beating.insert(object.at("metadata.uid").text().to_owned()) {
                    add(Key::Heartbeat(name.clone()));
                }
                [Key::Node(name), Key::GpuOperator].into_iter().for_each(add);
            }
            ("", "ConfigMap" | "Secret") => [Key::PendingPods, Key::OtherOperators].into_iter().for_each(add),
            ("apps", "DaemonSet") | ("node.k8s.io", _) | ("nvidia.com", "ClusterPolicy") => add(Key::GpuOperator),
            ("", "PersistentVolumeClaim" | "PersistentVolume") | ("storage.k8s.io", _) => add(Key::Storage),
            ("", "Service") | ("networking.k8s.io", "Ingress") => add(Key::Address(object.id().clone())),
            ("apiextensions.k8s.io", _) => {
                if name == gpu_operator::CRD || operators::crds(&self.spec).any(|crd| crd == name) {
                    add(Key::Crd(name));
                }
            }
            _ => [Key::OtherOperators, Key::PendingPods].into_iter().for_each(add),
        }
        if *object.kind() == kinds::DAEMON_SET && self.cache.get(object.id()).is_none() {
            add(Key::PendingPods);
        }
    }

    fn pod_changed(&self, pod: &Object) {
        // Beside real nodes, the cluster's own pods say nothing about when the install began.
        if !self.has_punctual_gpu_node && !matches!(pod.namespace(), "kube-system" | "local-path-storage") {
            self.start_late_clock(Timestamp::now());
        }
        self.wake_node_of(pod);
        if pod.label(trainer::LABEL).is_some() || self.operators.iter().any(|name| software::is_operator(pod, name)) {
            [Key::GpuOperator, Key::OtherOperators].into_iter().for_each(|key| self.queue.add(key));
        }
    }

    fn wake_node_of(&self, pod: &Object) {
        if let Some(node) = self.cache.get(&kinds::NODE.id("", pod.at("spec.nodeName").text())) {
            self.queue.add(Key::Node(node.name().to_owned()));
        }
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Next {
        match key {
            Key::Node(name) => return kubelet::reconcile(&self, &name).await,
            Key::Heartbeat(name) => return kubelet::heartbeat(&self, &name).await,
            Key::PendingPods => self.cache.tagged(PENDING).iter().for_each(|pod| self.wake_node_of(pod)),
            Key::GpuOperator => gpu_operator::reconcile(&self).await?,
            Key::OtherOperators => operators::reconcile(&self).await?,
            Key::Storage => infrastructure::provision(&self).await?,
            Key::Address(id) => infrastructure::give_address(&self, &id).await?,
            Key::Crd(name) => {
                let crd = self.client.get(&CRDS, &kinds::CRD.id("", &name)).await?;
                let served = crd.filter(|crd| crd.condition("Established").key("status").text() == "True");
                self.follow_custom(name, served.as_ref().and_then(Resource::of_crd));
            }
        }
        Ok(None)
    }

    fn follow_custom(self: &Arc<Self>, crd: String, resource: Option<Resource>) {
        let custom = &mut self.memory().custom;
        match resource {
            None => drop(custom.remove(&crd)),
            Some(resource) if custom.get(&crd).is_some_and(|(known, _)| *known == resource) => {}
            Some(resource) => {
                let task = tokio::spawn(self.clone().follow(Watch::all(resource.clone())));
                custom.insert(crd, (resource, AbortOnDropHandle::new(task)));
            }
        }
    }
}

fn tags(object: &Object, operators: &[String]) -> Vec<String> {
    let Some(node) = object.at("spec.nodeName").str().filter(|_| *object.kind() == kinds::POD) else {
        return Vec::new();
    };
    let mut tags = vec![format!("on {node}")];
    if software::is_ready(object) {
        tags.extend(
            operators.iter().filter(|name| software::is_operator(object, name)).map(|name| format!("runs {name}")),
        );
    } else if object.at("status.phase").text() == "Pending" {
        tags.push(PENDING.into());
    }
    tags
}
