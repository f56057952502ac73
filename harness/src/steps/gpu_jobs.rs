//! The steps that put a Job on each GPU node and read what it printed.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::offer::Offer;
use super::pods::Pod;
use super::workload::{Ran, counted};
use super::{Proof, StepRun, Stop, nccl, nvidia_smi};
use crate::config::steps::{GpuProbe, Nccl};
use crate::error::Error;
use crate::judge::devices::{DRA_DRIVER, GPU, should_offer_gpus};
use crate::model::{Finding, Judgement, Object, State, kinds};

/// The GPUs that each node offers.
type Offers = BTreeMap<String, Offer>;

impl StepRun<'_> {
    pub(super) async fn probe_gpus(&mut self, probe: &GpuProbe) -> Result<Proof, Stop> {
        let (offers, ran) = self.on_each_gpu_node(&probe.node_selector, &probe.image, nvidia_smi::SCRIPT).await?;
        let census = self.plan.config.gate.gpus.as_ref();
        let (mut findings, mut readings) = (Vec::new(), Vec::new());
        for pod in &ran.pods {
            let Some(offer) = offers.get(pod.node()) else { continue };
            let (offered, count) = (offer.gpus, probe.count.map_or(offer.expected(census), |count| count as usize));
            if !pod.is_simulated {
                let reading = nvidia_smi::read(&printed(pod)?, count, probe);
                findings.extend(reading.faults.iter().map(|fault| node_fault(pod.node(), "GpuUnhealthy", fault)));
                readings.push(reading);
            } else if offered < count {
                findings.push(node_fault(pod.node(), "GpusShort", &format!("it offers {offered} of {count} GPUs")));
            }
        }
        refuse(findings)?;
        let seen = readings.iter().map(|reading| &reading.summary).sorted().dedup_with_count();
        let seen = seen.map(|(nodes, summary)| format!("{} with {summary}", counted(nodes, "node")));
        let not_proven = if ran.is_simulated {
            Some("model, driver, ECC and remapped rows are not proven, since simulated nodes have no GPUs")
        } else {
            readings
                .iter()
                .any(|reading| !reading.has_remapped_rows)
                .then_some("remapped rows are not proven, since the driver does not report them")
        };
        Ok(Proof { message: seen.chain(scheduled(&ran)).join("; "), not_proven: not_proven.map(str::to_owned) })
    }

    /// `own` is the step's own workload, if it has one.
    pub(super) async fn measure_nccl(&mut self, wanted: &Nccl, own: Option<Ran>) -> Result<Proof, Stop> {
        let (ran, each_must_report) = match own {
            Some(ran) => (ran, false),
            None => {
                let image = wanted.image.as_deref().unwrap_or_default();
                (self.on_each_gpu_node(&wanted.node_selector, image, nccl::SCRIPT).await?.1, true)
            }
        };
        let floor = wanted.min_bus_bandwidth;
        let (mut findings, mut results) = (Vec::new(), Vec::new());
        for pod in ran.pods.iter().filter(|pod| !pod.is_simulated && !pod.has_failed()) {
            let fault = |reason, message| {
                Finding::new(pod.object.id(), State::Fail, reason, format!("{message}, on {}", pod.node()))
            };
            // Of a launcher and its workers only one reports, and the others may be gone.
            let log = if each_must_report { printed(pod)? } else { pod.logs.iter().flatten().join("\n") };
            match nccl::read(&log) {
                Some(Ok(measured)) if measured.bus_bandwidth >= floor => results.push(measured),
                Some(Ok(measured)) => {
                    let message = format!("{}, under the floor of {floor} GB/s", describe(&measured));
                    findings.push(
                        fault("BandwidthTooLow", message).values(floor, measured.bus_bandwidth).blame_environment(),
                    );
                }
                Some(Err(message)) => findings.push(fault("NcclFailed", message)),
                None if each_must_report => findings.push(fault("NcclFailed", "the test printed no results".into())),
                None => {}
            }
        }
        refuse(findings)?;
        let slowest = results.iter().min_by(|a, b| a.bus_bandwidth.total_cmp(&b.bus_bandwidth));
        if slowest.is_none() && !ran.pods.iter().any(|pod| pod.is_simulated) {
            ran.pods.iter().try_for_each(|pod| printed(pod).map(drop))?;
            return Err(self.finding(State::Fail, "NcclFailed", "no pod's log holds nccl-tests results").into());
        }
        let not_proven = ran
            .is_simulated
            .then(|| format!("a bus bandwidth of {floor} GB/s is not proven, since simulated nodes move no data"));
        Ok(Proof { message: slowest.map(describe).into_iter().chain(scheduled(&ran)).join("; "), not_proven })
    }

    /// Runs a script on each GPU node, with all the GPUs that it offers.
    async fn on_each_gpu_node(
        &mut self,
        selector: &BTreeMap<String, String>,
        image: &str,
        script: &str,
    ) -> Result<(Offers, Ran), Stop> {
        let slices = self.api.list(&kinds::RESOURCE_SLICE, None, "", &self.deadline).await;
        let mut selected = self.nodes().await?;
        selected.retain(|node| selector.iter().all(|(key, value)| node.label(key) == Some(value)));
        let (census, published) = (self.plan.config.gate.gpus.as_ref(), slices.as_deref().unwrap_or_default());
        let (mut nodes, mut idle) = (Vec::new(), Vec::new());
        for node in selected {
            match Offer::of(&node, published, census) {
                Some(offer) => nodes.push((node, offer)),
                None if should_offer_gpus(&node) => idle.push(node),
                None => {}
            }
        }
        // Slices that cannot be read matter only where the device plugin does not account for every GPU node.
        if nodes.is_empty() || !idle.is_empty() {
            slices?;
        }
        let wanted = format!("{GPU} or a whole GPU of the DRA driver {DRA_DRIVER}");
        let message = format!("it has GPUs, but does not offer {wanted}");
        refuse(idle.iter().map(|node| node_fault(node.name(), "GpusNotOffered", &message)).collect())?;
        if nodes.is_empty() {
            let among = if selector.is_empty() { "" } else { " with the labels of `nodeSelector`" };
            return Err(self.finding(State::Fail, "NoGpuNodes", format!("no node{among} offers {wanted}")).into());
        }
        let jobs = nodes.iter().enumerate().flat_map(|(index, (node, offer))| {
            job(&format!("shakedown-{}-{index}", self.step.name), self.step.namespace(), node, offer, image, script)
        });
        let ran = self.run_workload(jobs.collect()).await?;
        let missed =
            nodes.iter().map(|(node, _)| node).filter(|node| !ran.pods.iter().any(|pod| pod.node() == node.name()));
        refuse(
            missed
                .map(|node| {
                    Finding::new(node.id(), State::Error, "PodGone", "the step's pod there is gone, with its log")
                })
                .collect(),
        )?;
        Ok((nodes.into_iter().map(|(node, offer)| (node.name().to_owned(), offer)).collect(), ran))
    }
}

/// A Job for one node, after the claim template that it needs, if any.
fn job(name: &str, namespace: &str, node: &Object, offer: &Offer, image: &str, script: &str) -> Vec<Value> {
    // A pool's own taints are tolerated. Those by which Kubernetes marks a node as unfit are not.
    let taints = node.at("spec.taints").items().map(|taint| taint.key("key").text());
    let tolerations: Vec<_> = taints
        .filter(|key| !key.starts_with("node.kubernetes.io/"))
        .map(|key| json!({"key": key, "operator": "Exists"}))
        .collect();
    // Unlike `nodeName`, an affinity goes through the scheduler.
    let this_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name()]}]});
    let mut pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [this_node]}}},
        "tolerations": tolerations,
        "containers": [{
            "name": "step",
            "image": image,
            // Kubernetes expands `$(NAME)` in a command, so the scripts use none.
            "command": ["sh", "-c", script, "sh", offer.gpus.to_string()],
            "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
            "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        }],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
    });
    let template = offer.request(&mut pod, name, namespace);
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": namespace},
        "spec": {"backoffLimit": 0, "template": {"spec": pod}},
    });
    template.into_iter().chain([job]).collect()
}

fn printed(pod: &Pod) -> Result<String, Error> {
    let unreadable = |error| Error::environment(format!("cannot read the log of {}: {error}", pod.object.id()));
    pod.logs.iter().map(|log| log.clone().map_err(unreadable)).collect()
}

fn scheduled(ran: &Ran) -> Option<String> {
    let nodes = ran.pods.iter().filter(|pod| pod.is_simulated).map(Pod::node).unique().count();
    (nodes > 0).then(|| format!("scheduled on {}", counted(nodes, "simulated node")))
}

fn describe(measured: &nccl::Measured) -> String {
    format!("a bus bandwidth of {} GB/s at {}", measured.bus_bandwidth, indicatif::BinaryBytes(measured.bytes))
}

fn node_fault(node: &str, reason: &str, message: &str) -> Finding {
    Finding::new(&kinds::NODE.id("", node), State::Fail, reason, message).blame_environment()
}

fn refuse(findings: Vec<Finding>) -> Result<(), Stop> {
    if findings.is_empty() { Ok(()) } else { Err(Stop::Judged(Judgement::of(findings))) }
}
