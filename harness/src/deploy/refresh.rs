//! Asking Argo CD or Flux to look again. Its own next look may be minutes away.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Deployment, controllers};
use crate::deadline::Deadline;
use crate::judge::argocd;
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
    /// It has nothing to sync but hooks, and would never run them.
    Hooks,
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
                    match lag {
                        Lag::Hooks => start_sync(deployment, id, deadline).await,
                        _ => refresh(deployment, id, *lag, deadline).await,
                    }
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

/// As `argocd app sync` does. If it fails, the Application lags on and is asked again.
async fn start_sync(deployment: &Deployment<'_>, id: &ObjectId, deadline: &Deadline) {
    let Ok(Some(application)) = deployment.api.get(id, deadline).await else { return };
    if application.at("operation").exists() || argocd::has_synced_its_revision(&application) {
        return;
    }
    let policy = |key| application.at("spec.syncPolicy").key(key).to_json();
    let request = json!({
        "metadata": {"resourceVersion": application.at("metadata.resourceVersion").text()},
        "operation": {"initiatedBy": {"username": "shakedown"}, "retry": policy("retry"), "sync": {"syncOptions": policy("syncOptions")}},
    });
    if let Ok(Ok(_)) = deployment.api.patch(id, &request, deadline).await {
        deployment.log.note(format!("{id} was told to sync: Argo CD starts no sync by itself when only hooks are new"));
    }
}
