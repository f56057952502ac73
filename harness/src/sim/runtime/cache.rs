//! Objects as the watches last saw them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::json;

use super::{Client, Resource};
use crate::model::{GroupKind, Object, ObjectId};

/// What to watch.
#[derive(Clone, Debug)]
pub struct Watch {
    pub resource: Resource,
    pub config: watcher::Config,
    pub metadata_only: bool,
}

impl Watch {
    pub fn all(resource: Resource) -> Self {
        Self { resource, config: watcher::Config::default(), metadata_only: false }
    }

    pub fn labels(self, selector: &str) -> Self {
        Self { config: self.config.labels(selector), ..self }
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { config: self.config.fields(selector), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }
}

type Tagger = Box<dyn Fn(&Object) -> Vec<String> + Send + Sync>;

pub struct Cache {
    tags_of: Tagger,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    objects: BTreeMap<ObjectId, Object>,
    tagged: HashMap<String, BTreeSet<ObjectId>>,
    listed: BTreeSet<GroupKind>,
}

impl Cache {
    /// `tags_of` names the indexes that an object belongs to.
    pub fn new(tags_of: impl Fn(&Object) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { tags_of: Box::new(tags_of), held: Mutex::default() }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, id: &ObjectId) -> Option<Object> {
        self.held().objects.get(id).cloned()
    }

    pub fn all(&self, kind: &GroupKind) -> Vec<Object> {
        let held = self.held();
        let from_first = held.objects.range(kind.id("", "")..);
        from_first.take_while(|(id, _)| id.kind == *kind).map(|(_, object)| object.clone()).collect()
    }

    pub fn tagged(&self, tag: &str) -> Vec<Object> {
        let held = self.held();
        held.tagged.get(tag).into_iter().flatten().filter_map(|id| held.objects.get(id).cloned()).collect()
    }

    /// Whether the kind's first list is complete.
    pub fn has_listed(&self, kind: &GroupKind) -> bool {
        self.held().listed.contains(kind)
    }

    /// Takes in the answer to a write, so that the next decision need not wait for the watch to echo it.
    pub fn refresh(&self, object: Object) {
        let mut held = self.held();
        if held.objects.get(object.id()).is_some_and(|known| version(known) < version(&object)) {
            self.replace(&mut held, &object.id().clone(), Some(object));
        }
    }

    fn replace(&self, held: &mut Held, id: &ObjectId, object: Option<Object>) {
        for tag in held.objects.remove(id).iter().flat_map(&self.tags_of) {
            held.tagged.entry(tag).or_default().remove(id);
        }
        if let Some(object) = object {
            for tag in (self.tags_of)(&object) {
                held.tagged.entry(tag).or_default().insert(id.clone());
            }
            held.objects.insert(id.clone(), object);
        }
    }

    /// Keeps one kind current for ever, and calls `changed` with each object that came, changed or went.
    pub async fn follow(&self, client: &Client, watch: Watch, changed: &(dyn Fn(&Object) + Sync)) {
        let Resource { kind, version, plural } = &watch.resource;
        let resource = ApiResource {
            group: kind.group.to_string(),
            version: version.to_string(),
            api_version: watch.resource.api_version(),
            kind: kind.kind.to_string(),
            plural: plural.to_string(),
        };
        let client = client.0.clone();
        if watch.metadata_only {
            self.stream(Api::<PartialObjectMeta<DynamicObject>>::all_with(client, &resource), watch, changed).await;
        } else {
            self.stream(Api::<DynamicObject>::all_with(client, &resource), watch, changed).await;
        }
    }

    async fn stream<K>(&self, api: Api<K>, watch: Watch, changed: &(dyn Fn(&Object) + Sync))
    where
        K: kube::Resource + serde::Serialize + serde::de::DeserializeOwned + Clone + Debug + Send + 'static,
    {
        let (kind, api_version) = (&watch.resource.kind, watch.resource.api_version());
        let read = |mut item: K| {
            item.meta_mut().managed_fields = None;
            let mut body = serde_json::to_value(item).ok()?;
            // The items of a list carry no kind.
            (body["apiVersion"], body["kind"]) = (json!(api_version), json!(kind.kind));
            Object::from_json(body).ok()
        };
        let put = |object: Object| {
            let mut held = self.held();
            if held.objects.get(object.id()).is_none_or(|known| version(known) < version(&object)) {
                self.replace(&mut held, object.id(), Some(object.clone()));
            }
            drop(held);
            changed(&object);
        };
        let remove = |object: Object| {
            self.replace(&mut self.held(), object.id(), None);
            changed(&object);
        };
        let (mut listed, mut failures) = (BTreeSet::new(), 0);
        let mut events = watcher(api, watch.config).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => {
                    listed.clear();
                    continue;
                }
                Ok(Event::InitApply(item)) => read(item).into_iter().for_each(|object| {
                    listed.insert(object.id().clone());
                    put(object);
                }),
                Ok(Event::InitDone) => {
                    self.all(kind).into_iter().filter(|object| !listed.contains(object.id())).for_each(remove);
                    self.held().listed.insert(kind.clone());
                }
                Ok(Event::Apply(item)) => read(item).into_iter().for_each(put),
                Ok(Event::Delete(item)) => read(item).into_iter().for_each(remove),
                Err(_) => {
                    failures += 1;
                    tokio::time::sleep(Duration::from_millis(25 << failures.min(6))).await;
                    continue;
                }
            }
            failures = 0;
        }
    }
}

fn version(object: &Object) -> u64 {
    object.at("metadata.resourceVersion").text().parse().unwrap_or_default()
}
