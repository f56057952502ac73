//! A snapshot with the indexes that keep a judgement linear. Each is built only if a rule asks for it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::hash::Hash;

use itertools::Itertools;

use super::Rules;
use super::revision::Binding;
use crate::model::{Field, GroupKind, Object, Snapshot, kinds};

type Index<'a, K> = OnceCell<HashMap<K, Vec<&'a Object>>>;

/// All that a rule may consult.
pub struct View<'a> {
    pub rules: &'a Rules,
    pub snapshot: &'a Snapshot,
    pub revision: Binding<'a>,
    by_owner: Index<'a, &'a str>,
    by_service: Index<'a, (&'a str, &'a str)>,
    by_claim: Index<'a, (&'a str, &'a str)>,
    by_release: Index<'a, (&'a str, &'a str)>,
    by_subject: Index<'a, (&'a str, String)>,
    by_node: Index<'a, &'a str>,
    device_plugins: OnceCell<Vec<&'a Object>>,
}

fn look_up<'a, 'v, K: Eq + Hash, I: Iterator<Item = (K, &'a Object)>>(
    index: &'v Index<'a, K>,
    key: K,
    entries: impl FnOnce() -> I,
) -> &'v [&'a Object] {
    index.get_or_init(|| entries().into_group_map()).get(&key).map_or(&[], Vec::as_slice)
}

impl<'a> View<'a> {
    pub fn new(rules: &'a Rules, snapshot: &'a Snapshot) -> Self {
        Self {
            rules,
            snapshot,
            revision: Binding::default(),
            by_owner: OnceCell::new(),
            by_service: OnceCell::new(),
            by_claim: OnceCell::new(),
            by_release: OnceCell::new(),
            by_subject: OnceCell::new(),
            by_node: OnceCell::new(),
            device_plugins: OnceCell::new(),
        }
    }

    pub fn get(&self, kind: &GroupKind, namespace: &str, name: &str) -> Option<&'a Object> {
        self.snapshot.get(&kind.id(namespace, name))
    }

    /// The object's controller, if the snapshot has it.
    pub fn controller(&self, object: &Object) -> Option<&'a Object> {
        let reference = controller_reference(object);
        let kind = GroupKind::of(reference.key("apiVersion").str()?, reference.key("kind").text());
        let owner = self.get(&kind, object.namespace(), reference.key("name").text())?;
        (owner.at("metadata.uid") == reference.key("uid")).then_some(owner)
    }

    /// The objects that name this one as an owner.
    pub fn owned(&self, owner: &'a Object) -> &[&'a Object] {
        let Some(uid) = owner.at("metadata.uid").str() else { return &[] };
        look_up(&self.by_owner, uid, || {
            self.snapshot.iter().flat_map(|object| {
                let owners = object.at("metadata.ownerReferences").items();
                owners.filter_map(move |owner| Some((owner.key("uid").str()?, object)))
            })
        })
    }

    /// A Service's EndpointSlices.
    pub fn endpoint_slices(&self, namespace: &'a str, service: &'a str) -> &[&'a Object] {
        look_up(&self.by_service, (namespace, service), || {
            let slices = self.snapshot.of_kind(&kinds::ENDPOINT_SLICE);
            slices.filter_map(|slice| Some(((slice.namespace(), slice.label("kubernetes.io/service-name")?), slice)))
        })
    }

    /// The pods that mount a claim.
    pub fn consumers(&self, claim: &'a Object) -> &[&'a Object] {
        look_up(&self.by_claim, (claim.namespace(), claim.name()), || {
            let pods = self.snapshot.of_kind(&kinds::POD);
            pods.flat_map(|pod| claims(pod).map(move |name| ((pod.namespace(), name), pod)))
        })
    }

    /// The objects that carry a HelmRelease's labels.
    pub fn released_by(&self, release: &'a Object) -> &[&'a Object] {
        look_up(&self.by_release, (release.namespace(), release.name()), || {
            self.snapshot.iter().filter_map(|object| {
                let name = object.label("helm.toolkit.fluxcd.io/name")?;
                Some(((object.label("helm.toolkit.fluxcd.io/namespace")?, name), object))
            })
        })
    }

    /// The warning Events about an object.
    pub fn warnings(&self, object: &'a Object) -> &[&'a Object] {
        look_up(&self.by_subject, (object.namespace(), object.id().to_string()), || {
            let events = self.snapshot.of_kind(&kinds::EVENT).filter(|event| event.at("type").text() == "Warning");
            events.map(|event| {
                let about = |key| event.at("involvedObject").key(key).text();
                ((about("namespace"), format!("{}/{}", about("kind"), about("name"))), event)
            })
        })
    }

    /// The pods and ResourceSlices on a node.
    pub fn on_node(&self, node: &'a Object) -> &[&'a Object] {
        look_up(&self.by_node, node.name(), || {
            let placed = self.snapshot.of_kind(&kinds::POD).chain(self.snapshot.of_kind(&kinds::RESOURCE_SLICE));
            placed.filter_map(|object| Some((object.at("spec.nodeName").str()?, object)))
        })
    }

    /// The DaemonSets that offer GPUs to the kubelet.
    pub fn device_plugins(&self) -> &[&'a Object] {
        self.device_plugins.get_or_init(|| {
            self.snapshot.of_kind(&kinds::DAEMON_SET).filter(|set| super::kind::gpu::is_device_plugin(set)).collect()
        })
    }
}

/// The entry of `ownerReferences` that names the object's controller.
pub fn controller_reference(object: &Object) -> Field<'_> {
    object.at("metadata.ownerReferences").items().find(|owner| owner.key("controller").is_true()).unwrap_or_default()
}

/// The names of the claims that a pod mounts.
pub fn claims(pod: &Object) -> impl Iterator<Item = &str> {
    pod.at("spec.volumes").items().filter_map(|volume| volume.at("persistentVolumeClaim.claimName").str())
}
