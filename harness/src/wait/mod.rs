//! The one wait loop.

use std::path::{Path, PathBuf};

use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::judge::Rules;
use crate::log::Log;
use crate::model::{Finding, GroupKind, Judgement, Snapshot};

/// Watches on one cluster. They, and what is remembered of finished Jobs, last from one wait to the next.
pub struct Waiter {}

/// What a caller adds to the loop. It is shown every snapshot that is judged.
pub trait Onlooker: Send {
    /// Kinds to watch beyond those that the rules need.
    fn kinds(&self) -> Vec<GroupKind> {
        Vec::new()
    }
    /// Returns findings of its own, which count like any other: a pending one holds back a pass.
    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        Vec::new()
    }
    /// Completes when `look` has something new to say although the cluster has not changed. It must be cancel-safe.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

impl Onlooker for () {}

impl Waiter {
    /// Command checks run in `dir`, with `kubeconfig` as their `KUBECONFIG`.
    pub fn new(api: Api, kubeconfig: Option<PathBuf>, dir: PathBuf, log: Log) -> Self {
        todo!()
    }

    /// Waits for a confirmed pass or fail, or for the deadline (`pending`, or `error` if the cluster did not answer).
    /// `Err` is only for a signal or bad input.
    pub async fn until(
        &mut self,
        rules: &Rules,
        onlooker: &mut impl Onlooker,
        deadline: &Deadline,
    ) -> Result<Judgement> {
        todo!()
    }

    /// What was judged last. Secrets and ConfigMaps hold only their metadata.
    pub fn snapshot(&self) -> &Snapshot {
        todo!()
    }
}
