//! Asking Argo CD or Flux to look again. Its own next look may be minutes away.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Deployment, controllers};
use crate::deadline::Deadline;
use crate::model::{ObjectId, Policy, kinds};

/// How long the deployer gets to notice by itself. The pause doubles with each request for the same object.
const FIRST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Why an Application or a source should be refreshed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    /// What it installs is ready, and its status does not say so.
    Status,
    /// It could not reach its source. Argo CD caches that error, and the credentials may have been renewed since.
    Source,
    /// It passes by the `tolerant` policy, but lacks the annotation that lets its parent's next wave start.
    Policy,
}

pub type Lagging = BTreeMap<ObjectId, Lag>;

/// Where to say which objects lag, and the endless work of refreshing them.
pub fn refresher<T>(
    deployment: &Deployment<'_>,
    deadline: &Deadline,
) -> (watch::Sender<Lagging>, impl Future<Output = T>) {
    let (sender, mut lagging) = watch::channel(Lagging::new());
    let work = async move {
        let mut due: BTreeMap<ObjectId, (Instant, Duration)> = BTreeMap::new();
        loop {
            let now = lagging.borrow_and_update().clone();
            due.retain(|id, _| now.contains_key(id));
            for (id, lag) in &now {
                let (at, pause) = due.entry(id.clone()).or_insert((Instant::now() + FIRST_PAUSE, FIRST_PAUSE));
                if *at <= Instant::now() {
                    refresh(deployment, id, *lag, deadline).await;
                    *pause = (*pause * 2).min(LONGEST_PAUSE);
                    *at = Instant::now() + *pause;
                }
            }
            let next = due.values().map(|(at, _)| *at).min().unwrap_or_else(|| Instant::now() + LONGEST_PAUSE);
            tokio::select! {
                Ok(()) = lagging.changed() => {}
                () = tokio::time::sleep_until(next) => {}
            }
        }
    };
    (sender, work)
}

/// A refresh that fails only costs time, and the wait reports a cluster that does not answer.
async fn refresh(deployment: &Deployment<'_>, id: &ObjectId, lag: Lag, deadline: &Deadline) {
    if let Some((address, _)) = deployment.pushed.as_ref().filter(|_| lag == Lag::Source) {
        let _ =
            controllers::grant_pull(deployment.bundle.deployer, &id.namespace, address, deployment.api, deadline).await;
    }
    let depth = if lag == Lag::Source { "hard" } else { "normal" };
    let mut annotations = match id.kind == kinds::APPLICATION {
        true => json!({"argocd.argoproj.io/refresh": depth}),
        false => json!({"reconcile.fluxcd.io/requestedAt": jiff::Timestamp::now()}),
    };
    if lag == Lag::Policy {
        annotations[Policy::ANNOTATION] = Policy::Tolerant.name().into();
    }
    let patched = deployment.api.patch(id, &json!({"metadata": {"annotations": annotations}}), deadline).await;
    if lag == Lag::Policy && matches!(patched, Ok(Ok(_))) {
        let change =
            format!("{id} got the annotation `{}: tolerant`, so that no sync wave waits for it", Policy::ANNOTATION);
        deployment.log.setting_changed(change);
    }
}
