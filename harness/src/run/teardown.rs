//! The `teardown` phase.

use std::time::Duration;

use crate::cluster::inventory::Entry;
use crate::cluster::{self, Cluster};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::model::{Happened, Leftover, Phase, Verdict};

/// Destroys a cluster that this process holds. Tells whether anything is left.
pub async fn held(cluster: Cluster, budget: Duration, log: &Log) -> bool {
    let id = cluster.id().to_owned();
    phase(&id, budget, log, async |deadline| Ok(cluster.destroy(log, deadline).await)).await
}

/// Destroys a cluster that an earlier process made, if it still has a record. Tells whether anything is left.
pub async fn recorded(id: &str, budget: Duration, log: &Log) -> bool {
    match Entry::recorded(id).transpose() {
        Some(entry) => phase(id, budget, log, async |deadline| entry?.delete(log, deadline).await).await,
        None => false,
    }
}

async fn phase(
    id: &str,
    budget: Duration,
    log: &Log,
    destroy: impl AsyncFnOnce(&Deadline) -> Result<Vec<Leftover>>,
) -> bool {
    log.record(Happened::PhaseStarted { phase: Phase::Teardown });
    let leftovers = destroy(&Deadline::after(budget)).await.unwrap_or_else(|error| {
        vec![Leftover { what: format!("cluster {id}: {error}"), remove_with: cluster::down_command(id, None) }]
    });
    let is_clean = leftovers.is_empty();
    leftovers.into_iter().for_each(|leftover| log.record(Happened::LeftBehind(leftover)));
    log.record(Happened::PhaseFinished {
        phase: Phase::Teardown,
        verdict: if is_clean { Verdict::Pass } else { Verdict::Error },
    });
    !is_clean
}
