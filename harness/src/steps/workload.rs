//! Applying a step's objects, and waiting for them.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::completion::{Completion, must_end};
use super::pods::Pod;
use super::{Proof, StepRun, Stop, is_simulated};
use crate::bundle::catalog::kind_of;
use crate::config::Span;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::judge::{Expected, Rules, Scope};
use crate::model::{Finding, Judgement, Leftover, Object, ObjectId, State, kinds};
use crate::wait::Waiter;

/// On every object that a step makes. Only such objects are ever replaced or deleted.
const STEP_LABEL: &str = "shakedown.dev/step";
/// The stack is ready by now, so a kind that is still missing will not come.
const KIND_PATIENCE: Duration = Duration::from_secs(10);

/// Objects that have completed or become ready.
pub struct Ran {
    objects: Vec<Object>,
    pub pods: Vec<Pod>,
    /// Whether any of the work fell to simulated nodes.
    pub is_simulated: bool,
    /// Whether any of the objects says that it is ready, as an operator's custom resource may.
    reports_readiness: bool,
}

impl StepRun<'_> {
    pub(super) async fn run_workload(&mut self, mut manifests: Vec<Value>) -> Result<Ran, Stop> {
        let namespaces = manifests.iter().filter_map(|object| object["metadata"]["namespace"].as_str());
        let namespaces: Vec<_> = namespaces
            .unique()
            .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .collect();
        // What others depend on goes first: namespaces, then all that starts no pods.
        manifests.extend(namespaces);
        manifests.sort_by_key(|object| {
            let kind = kind_of(object);
            (kind != kinds::NAMESPACE, kind != kinds::CRD, kind == kinds::POD || kind.kind.ends_with("Job"))
        });
        let mut objects = Vec::new();
        for manifest in manifests {
            objects.extend(self.apply(manifest).await?);
        }
        let (judgement, reports_readiness) = self.wait_for(&objects).await?;
        let wrapping_up = Deadline::after(self.reserve);
        let pods = self.gather_pods(&objects, &wrapping_up).await;
        if !judgement.passed() {
            return Err(Stop::Judged(judgement));
        }
        let pods = pods?;
        // With no pod left to say where the work ran, it may have run on any node.
        let is_simulated = pods.iter().any(|pod| pod.is_simulated)
            || (pods.is_empty() && self.nodes().await?.iter().any(is_simulated));
        Ok(Ran { objects, pods, is_simulated, reports_readiness })
    }

    /// `None` for a namespace that was already there.
    async fn apply(&mut self, mut manifest: Value) -> Result<Option<Object>, Stop> {
        let (kind, metadata) = (kind_of(&manifest), &manifest["metadata"]);
        let is_served =
            || async { self.api.is_namespaced(&kind, &self.deadline).await?.ok_or(Attempt::again("absent")) };
        let text = |key: &str| metadata[key].as_str().unwrap_or_default();
        let id = match self.deadline.within(KIND_PATIENCE).retry("looking for a kind", is_served).await {
            Ok(is_namespaced) => kind.id(if is_namespaced { text("namespace") } else { "" }, text("name")),
            Err(Error::TimedOut(cause)) if cause.ends_with("absent") => {
                let message = "the cluster does not serve this kind; add the component that defines it to the stack";
                return Err(Finding::new(
                    &kind.id(text("namespace"), text("name")),
                    State::Fail,
                    "KindNotServed",
                    message,
                )
                .into());
            }
            Err(error) => return Err(error.into()),
        };
        match self.api.get(&id, &self.deadline).await? {
            // As the namespace of the run before may be.
            Some(old) if old.at("metadata.deletionTimestamp").exists() => self.until_gone(&id).await?,
            Some(_) if kind == kinds::NAMESPACE => return Ok(None),
            Some(old) if old.label(STEP_LABEL).is_none() => {
                let message =
                    "it is already there and no step made it, so it is left alone; give the step's object another name";
                return Err(Finding::new(&id, State::Error, "AlreadyExists", message).into());
            }
            // Its success was an earlier run's or an earlier step's.
            Some(old) if must_end(&old) => {
                self.api.delete(&id, &self.deadline).await?;
                self.until_gone(&id).await?;
            }
            _ => {}
        }
        if let Some(metadata) = manifest["metadata"].as_object_mut() {
            let labels = metadata.entry("labels").or_insert(Value::Null);
            if labels.is_null() || labels.is_object() {
                labels[STEP_LABEL] = self.step.name.as_str().into();
            }
        }
        keep_after_finishing(&mut manifest);
        self.made.push(id.clone());
        match self.api.apply(&manifest, &self.deadline).await? {
            Ok(object) => Ok(Some(object)),
            Err(refused) => Err(Finding::new(&id, State::Fail, "Rejected", refused.message).into()),
        }
    }

    async fn until_gone(&self, id: &ObjectId) -> Result<()> {
        let is_gone = || async {
            self.api.get(id, &self.deadline).await?.map_or(Ok(()), |_| Err(Attempt::again("it is still there")))
        };
        self.deadline.retry(format!("replacing {id}"), is_gone).await
    }

    /// Also says whether any of the objects reports that it is ready.
    async fn wait_for(&self, objects: &[Object]) -> Result<(Judgement, bool)> {
        let expected = objects.iter().map(|object| Expected { id: object.id().clone(), component: None, policy: None });
        let mut rules = Rules::new(Scope::Expected(expected.collect()));
        let gate = &self.plan.config.gate;
        (rules.gate.confirm, rules.gate.grace) = (gate.confirm, gate.grace.clone());
        // No driver is being installed any more, and simulated nodes never grow.
        let patience = if self.nodes().await?.iter().all(is_simulated) { Span::seconds(20) } else { Span::minutes(10) };
        rules.gate.grace.entry(crate::judge::Reason::Unschedulable.name().into()).or_insert(patience);
        let mut waiter = Waiter::new(self.api.clone(), None, self.plan.dir.clone(), self.log.clone());
        let judgement = waiter.until(&rules, &mut Completion(objects), &self.deadline).await?;
        let mut live = objects.iter().filter_map(|object| waiter.snapshot().get(object.id()));
        let reports_readiness = live.any(|object| object.condition("Ready").key("status").text() == "True");
        Ok((judgement, reports_readiness))
    }

    /// The result of a step that has nothing but manifests.
    pub(super) fn prove_workload(&self, ran: &Ran) -> Result<Proof, Stop> {
        let ended = ran.objects.iter().filter(|object| must_end(object)).map(Object::id).join(", ");
        if ended.is_empty() && ran.pods.is_empty() && !ran.reports_readiness {
            return Err(self.finding(State::Error, "NothingRan", "its manifests start no pod and report no state, so they prove nothing; put them in the step that uses them").into());
        }
        let nodes = ran.pods.iter().map(Pod::node).filter(|node| !node.is_empty()).unique().count();
        let placed = format!("{} on {}", counted(ran.pods.len(), "pod"), counted(nodes, "node"));
        let message = match (ran.is_simulated, ended.is_empty()) {
            (true, _) => format!("scheduled {placed}"),
            (false, true) => format!("ready, with {placed}"),
            (false, false) => format!("{ended} completed, with {placed}"),
        };
        Ok(Proof {
            message,
            not_proven: ran
                .is_simulated
                .then(|| "the work itself is not proven, since simulated nodes run no containers".into()),
        })
    }
}

/// A workload that deleted itself would take its logs with it. The specs are those of a Job or JobSet, of Kubeflow's
/// jobs, and of a training runtime's JobSet.
fn keep_after_finishing(manifest: &mut Value) {
    for spec in ["/spec", "/spec/runPolicy", "/spec/template/spec"] {
        manifest.pointer_mut(spec).and_then(Value::as_object_mut).map(|spec| spec.remove("ttlSecondsAfterFinished"));
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn leftover(id: &ObjectId, error: &Error) -> Leftover {
    let kind = [&*id.kind.kind, &id.kind.group].iter().filter(|part| !part.is_empty()).join(".").to_lowercase();
    let namespace = if id.namespace.is_empty() { vec![] } else { vec!["-n", &id.namespace] };
    let words = ["kubectl", "delete", &kind, &id.name].into_iter().chain(namespace);
    Leftover { what: format!("{id}, which a step made: {error}"), remove_with: shell_words::join(words) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_workload_keeps_a_time_to_live() {
        let manifest = |spec: Value| json!({"spec": {"runPolicy": spec, "template": {"spec": spec}}});
        let mut given = manifest(json!({"ttlSecondsAfterFinished": 0, "suspend": false}));
        keep_after_finishing(&mut given);
        assert_eq!(given, manifest(json!({"suspend": false})));
    }
}
