//! Flux's health checks: a wait until kstatus calls every object current.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use itertools::Itertools;
use jiff::Timestamp;
use tokio::sync::Notify;

use super::Flux;
use super::apply::Target;
use super::kstatus::{self, Health};
use crate::model::Object;
use crate::sim::runtime::{Cache, Failure, Outcome, Watch};

const WATCHES_AT_ONCE: usize = 32;
/// A watch says nothing of an object that was gone before it began, nor of the passing of time.
const ABSENCE_CHECK: Duration = Duration::from_millis(500);

fn health(object: &Object) -> Health {
    kstatus::health(object, Timestamp::now())
}

/// Waits until every object is current or one has failed. Each comes with its last known state, if there is one.
pub async fn wait(flux: &Flux, objects: Vec<(Target, Option<Object>)>, timeout: Duration) -> Outcome {
    let start_of = |known: &Option<Object>| known.as_ref().map_or(Health::NotFound, health);
    let objects: Vec<_> = objects.into_iter().filter(|(_, known)| start_of(known) != Health::Current).collect();
    let mut unready: BTreeMap<_, _> =
        objects.iter().map(|(target, known)| (target.describe(), start_of(known))).collect();
    let watches: Vec<_> = objects.iter().map(|(target, known)| settle(flux, target, known.as_ref())).collect();
    let mut settled = stream::iter(watches).buffer_unordered(WATCHES_AT_ONCE);
    let end = tokio::time::Instant::now() + timeout;
    loop {
        match tokio::time::timeout_at(end, settled.next()).await {
            Ok(None) => return Ok(()),
            Ok(Some((name, Health::Current))) => drop(unready.remove(&name)),
            Ok(Some((name, _))) => {
                return Err(Failure::new(format!("failed early due to stalled resources: [{name} status: 'Failed']")));
            }
            Err(_) => {
                let list = unready.iter().map(|(name, health)| format!("{name} status: '{health:?}'")).join(", ");
                return Err(Failure::new(format!("timeout waiting for: [{list}]")));
            }
        }
    }
}

/// Follows one object until it is current or has failed.
async fn settle(flux: &Flux, target: &Target, known: Option<&Object>) -> (String, Health) {
    let Target { resource, id } = target;
    let (cache, changed) = (Cache::new(|_| Vec::new()), Notify::new());
    let scope = if id.namespace.is_empty() { String::new() } else { format!(",metadata.namespace={}", id.namespace) };
    let watch = Watch::all(resource.clone()).fields(&format!("metadata.name={}{scope}", id.name));
    let may_vanish = known.is_some_and(|job| job.at("spec.ttlSecondsAfterFinished").exists());
    let verdict = async {
        loop {
            match cache.get(id).as_ref().map(health) {
                Some(health @ (Health::Current | Health::Failed)) => return health,
                None if may_vanish && cache.has_listed(&id.kind) => return Health::Current,
                _ => drop(tokio::time::timeout(ABSENCE_CHECK, changed.notified()).await),
            }
        }
    };
    let notify = |_: &Object| changed.notify_one();
    tokio::select! {
        health = verdict => (target.describe(), health),
        () = cache.follow(&flux.client, watch, &notify) => (target.describe(), Health::NotFound),
    }
}
