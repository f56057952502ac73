//! When each component was applied, and when it was first ready.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::bundle::render::Declared;
use crate::judge::{Expected, Rules, Scope};
use crate::model::{GroupKind, Happened, Object, ObjectId, Snapshot, kinds};

/// The kinds that every deployer waits for. A custom resource's readiness is the gate's to judge, since Helm cannot see it.
const AWAITED_KINDS: [GroupKind; 6] =
    [kinds::CRD, kinds::DAEMON_SET, kinds::DEPLOYMENT, kinds::JOB, kinds::POD, kinds::STATEFUL_SET];

/// Turns snapshots into events. It does no I/O.
pub struct Timeline {
    components: Vec<Progress>,
    /// The uid and generation of what was there before the install.
    before: Option<HashMap<ObjectId, (String, Option<i64>)>>,
}

struct Progress {
    name: String,
    /// The objects whose arrival shows that this component, and no other, is being applied.
    own: Vec<ObjectId>,
    workloads: Vec<ObjectId>,
    is_applied: bool,
    is_ready: bool,
}

impl Timeline {
    /// With `from_start`, the first snapshot is taken to come before the install.
    pub fn new(declared: &[Declared], from_start: bool) -> Self {
        let ids = || declared.iter().flat_map(|declared| &declared.objects).map(Object::id);
        let shared: HashSet<_> = ids().duplicates().collect();
        let progress = |declared: &Declared| {
            let ids = declared.objects.iter().map(Object::id);
            Progress {
                name: declared.component.clone(),
                own: ids.clone().filter(|id| id.kind != kinds::NAMESPACE && !shared.contains(id)).cloned().collect(),
                workloads: ids.filter(|id| AWAITED_KINDS.contains(&id.kind)).cloned().collect(),
                is_applied: false,
                is_ready: false,
            }
        };
        Self { components: declared.iter().map(progress).collect(), before: (!from_start).then(HashMap::new) }
    }

    /// Whether this install made or changed the object.
    pub fn is_touched(&self, object: &Object) -> bool {
        self.before.as_ref().is_some_and(|before| before.get(object.id()) != Some(&version(object)))
    }

    /// Whether the component's workloads have been seen ready.
    pub fn is_ready(&self, component: &str) -> bool {
        self.components.iter().any(|progress| progress.name == component && progress.is_ready)
    }

    pub fn advance(&mut self, snapshot: &Snapshot) -> Vec<Happened> {
        self.before
            .get_or_insert_with(|| snapshot.iter().map(|object| (object.id().clone(), version(object))).collect());
        let mut events = Vec::new();
        for index in 0..self.components.len() {
            let progress = &self.components[index];
            let is_touched = |id| snapshot.get(id).is_some_and(|object| self.is_touched(object));
            let is_applied = !progress.is_applied && progress.own.iter().any(is_touched);
            // The watch on a custom kind starts only after its CRD, and so may show an object late.
            let mut built_in =
                progress.own.iter().filter(|id| !id.kind.group.contains('.') || id.kind.group.ends_with(".k8s.io"));
            let has_arrived = built_in.all(|id| snapshot.get(id).is_some())
                && (progress.own.is_empty() || progress.own.iter().any(|id| snapshot.get(id).is_some()));
            let is_ready = !progress.is_ready && has_arrived && all_ready(&progress.workloads, snapshot);
            let progress = &mut self.components[index];
            progress.is_applied |= is_applied;
            progress.is_ready |= is_ready;
            events.extend(is_applied.then(|| Happened::ComponentApplied { component: progress.name.clone() }));
            events.extend(is_ready.then(|| Happened::ComponentReady { component: progress.name.clone() }));
        }
        events
    }
}

fn version(object: &Object) -> (String, Option<i64>) {
    (object.at("metadata.uid").text().to_owned(), object.at("metadata.generation").int())
}

/// Each workload is judged by its own status alone, as a deployer judges it.
fn all_ready(workloads: &[ObjectId], snapshot: &Snapshot) -> bool {
    let Some(own) = workloads.iter().map(|id| snapshot.get(id).cloned()).collect::<Option<Snapshot>>() else {
        return false;
    };
    let expected = workloads.iter().map(|id| Expected { id: id.clone(), component: None, policy: None }).collect();
    workloads.is_empty() || Rules::new(Scope::Expected(expected)).judge(&own, Vec::new()).passed()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(name: &str, uid: &str, ready: i64) -> Object {
        let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready});
        let metadata = json!({"name": name, "namespace": "n", "uid": uid, "generation": 1});
        Object::from_json(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 1}, "status": status})).unwrap()
    }

    #[test]
    fn only_what_the_install_touches_counts_as_applied() {
        let declared = ["old", "new"].map(|name| Declared {
            component: name.into(),
            objects: vec![deployment(name, "", 0)],
            ..Declared::default()
        });
        let mut timeline = Timeline::new(&declared, true);
        let mut advance = |new: Option<i64>| {
            timeline.advance(
                &[Some(deployment("old", "1", 1)), new.map(|ready| deployment("new", "2", ready))]
                    .into_iter()
                    .flatten()
                    .collect(),
            )
        };
        assert_eq!(advance(None), [Happened::ComponentReady { component: "old".into() }]);
        assert_eq!(advance(Some(0)), [Happened::ComponentApplied { component: "new".into() }]);
        assert_eq!(advance(Some(1)), [Happened::ComponentReady { component: "new".into() }]);
        assert_eq!(advance(Some(1)), []);
    }
}
