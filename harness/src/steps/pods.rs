//! The pods behind a step's objects: where they ran, and what they printed.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::{StepRun, is_simulated};
use crate::collect::Secrets;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::files;
use crate::model::{GroupKind, Object, ObjectId, kinds};
use crate::wait::pod_logs;

/// A TrainJob's pods are three owners down.
const DEEPEST_OWNER: usize = 6;
/// The end of a log holds its result, and this much of it fits within the size limit of a read.
const LOG_LINES: usize = 4000;
const LOGS_AT_ONCE: usize = 8;

pub struct Pod {
    pub object: Object,
    pub is_simulated: bool,
    /// The end of each container's log, or why it could not be read. Simulated pods have none.
    pub logs: Vec<Result<String>>,
}

impl Pod {
    pub fn node(&self) -> &str {
        self.object.at("spec.nodeName").text()
    }

    pub fn has_failed(&self) -> bool {
        self.object.at("status.phase").text() == "Failed"
    }
}

impl StepRun<'_> {
    /// Finds the pods that these objects own, however indirectly, and saves their logs.
    pub(super) async fn gather_pods(&self, owners: &[Object], deadline: &Deadline) -> Result<Vec<Pod>> {
        let roots: BTreeSet<_> = owners.iter().map(uid).collect();
        let nodes = self.api.list(&kinds::NODE, None, "", deadline).await?;
        let simulated: BTreeSet<_> = nodes.iter().filter(|node| is_simulated(node)).map(Object::name).collect();
        let (mut known, mut pods) = (BTreeMap::new(), Vec::new());
        for namespace in owners.iter().map(Object::namespace).filter(|name| !name.is_empty()).unique().collect_vec() {
            let mut own = Vec::new();
            for pod in self.api.list(&kinds::POD, Some(namespace), "", deadline).await? {
                if self.descends_from(&pod, &roots, &mut known, deadline).await? {
                    own.push(pod);
                }
            }
            // Someone who may not read the Secrets still gets the logs, with likely credentials hidden.
            let secrets = Secrets::read(self.api, Some(namespace), deadline).await.unwrap_or_default();
            let reads = own.into_iter().map(|pod| {
                let is_simulated = simulated.contains(pod.at("spec.nodeName").text());
                self.with_logs(pod, is_simulated, &secrets, deadline)
            });
            let reads = futures::stream::iter(reads.collect_vec()).buffered(LOGS_AT_ONCE);
            pods.extend(reads.try_collect::<Vec<_>>().await?);
        }
        Ok(pods)
    }

    async fn descends_from(
        &self,
        pod: &Object,
        roots: &BTreeSet<&str>,
        known: &mut BTreeMap<ObjectId, Option<Object>>,
        deadline: &Deadline,
    ) -> Result<bool> {
        let mut object = pod.clone();
        for _ in 0..DEEPEST_OWNER {
            if roots.contains(uid(&object)) {
                return Ok(true);
            }
            let Some((id, wanted)) = owner(&object) else { break };
            if !known.contains_key(&id) {
                known.insert(id.clone(), self.api.get(&id, deadline).await?);
            }
            // A namesake of the owner is not the owner.
            let Some(next) = known[&id].clone().filter(|owner| uid(owner) == wanted) else { break };
            object = next;
        }
        Ok(false)
    }

    async fn with_logs(
        &self,
        object: Object,
        is_simulated: bool,
        secrets: &Secrets,
        deadline: &Deadline,
    ) -> Result<Pod> {
        let containers = object.at("spec.initContainers").items().chain(object.at("spec.containers").items());
        let names = containers.map(|container| container.key("name").text()).filter(|_| !is_simulated).collect_vec();
        let mut logs = Vec::new();
        for container in names {
            let log = pod_logs(self.api, &object, container, false, LOG_LINES, deadline).await;
            let text = log
                .as_ref()
                .map_or_else(|error| format!("The log could not be read: {error}\n"), |text| secrets.text(text));
            files::write(&self.logs.join(format!("{}.{container}.log", object.name())), text)?;
            logs.push(log);
        }
        Ok(Pod { object, is_simulated, logs })
    }
}

fn uid(object: &Object) -> &str {
    object.at("metadata.uid").text()
}

/// The object's owner, and that owner's uid.
fn owner(object: &Object) -> Option<(ObjectId, String)> {
    let references = object.at("metadata.ownerReferences").items();
    let reference = references.max_by_key(|reference| reference.key("controller").is_true())?;
    let kind = GroupKind::of(reference.key("apiVersion").text(), reference.key("kind").text());
    Some((kind.id(object.namespace(), reference.key("name").text()), reference.key("uid").text().to_owned()))
}
