//! The objects of a cluster at one moment: all that a rule may look at.

use std::collections::BTreeMap;

use super::{GroupKind, Object, ObjectId};

/// A set of objects, in order of kind, namespace and name.
#[derive(Clone, Debug, Default)]
pub struct Snapshot(BTreeMap<ObjectId, Object>);

impl Snapshot {
    /// One object.
    pub fn get(&self, id: &ObjectId) -> Option<&Object> {
        self.0.get(id)
    }

    /// Every object.
    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.0.values()
    }

    /// The objects of one kind.
    pub fn of_kind<'a>(&'a self, kind: &GroupKind) -> impl Iterator<Item = &'a Object> + use<'a> {
        let kind = kind.clone();
        self.0.range(kind.id("", "")..).map(|(_, object)| object).take_while(move |object| *object.kind() == kind)
    }

    /// Adds an object, and returns the one that it replaces.
    pub fn insert(&mut self, object: Object) -> Option<Object> {
        self.0.insert(object.id().clone(), object)
    }

    /// Takes an object out.
    pub fn remove(&mut self, id: &ObjectId) -> Option<Object> {
        self.0.remove(id)
    }
}

impl FromIterator<Object> for Snapshot {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        Self(objects.into_iter().map(|object| (object.id().clone(), object)).collect())
    }
}
