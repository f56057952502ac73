//! The end of a wait: telling a cluster that is not ready from one that no longer answers.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Api, Request};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::model::{Finding, Judgement, State};
use crate::observe::Observer;

/// How long before the deadline the probe starts, so that a slow cluster is not taken for a frozen one.
const HEAD_START: Duration = Duration::from_millis(1500);
/// How far the probe and the evidence may go past the deadline.
const OVERTIME: Duration = Duration::from_millis(500);
const EVIDENCE_LIMIT: Duration = Duration::from_secs(2);

/// The time for what follows a wait.
pub fn allowance(deadline: &Deadline) -> Deadline {
    Deadline::after(EVIDENCE_LIMIT.min(deadline.remaining() + OVERTIME))
}

/// The judgement of a wait that an error kept from telling.
pub fn could_not_tell(error: &Error) -> Judgement {
    let message = error.to_string();
    let reason = if message.starts_with("no access") { "NoAccess" } else { "CannotTell" };
    Judgement::of(vec![Finding::about("Cluster", State::Error, reason, message).blame_environment()])
}

pub fn unanswered(api: &Api, cause: &str) -> Judgement {
    let message = format!("the cluster did not answer at {}: {cause}", api.server());
    Judgement::of(vec![Finding::about("Cluster", State::Error, "NoAnswer", message).blame_environment()])
}

/// One small read through to etcd as time runs out. Watches are as quiet on a frozen server as on an idle one.
pub struct Probe {
    due: Instant,
    deadline: Deadline,
    task: Option<AbortOnDropHandle<Result<()>>>,
}

impl Probe {
    pub fn new(deadline: &Deadline) -> Self {
        let left = deadline.remaining();
        let due = Instant::now() + left - HEAD_START.min(left / 3);
        Self { due, deadline: Deadline::after(left + OVERTIME), task: None }
    }

    /// When it should start, unless it has.
    pub fn due(&self) -> Option<Instant> {
        self.task.is_none().then_some(self.due)
    }

    pub fn start_if_due(&mut self, api: &Api, observer: &Observer) {
        if self.task.is_none() && self.due <= Instant::now() {
            self.task = Some(start(api, observer, self.deadline.clone()));
        }
    }

    /// The judgement to give instead, if the cluster did not answer.
    pub async fn answer(&mut self, api: &Api, observer: &Observer, allowance: &Deadline) -> Result<(), Box<Judgement>> {
        let task = self.task.take().unwrap_or_else(|| start(api, observer, allowance.clone()));
        match task.await {
            Ok(Err(Error::TimedOut(doing))) => {
                let cause = doing.split_once(": ").map_or("a last request got no reply", |(_, cause)| cause);
                Err(unanswered(api, cause).into())
            }
            Ok(Err(error)) => Err(could_not_tell(&error).into()),
            _ => Ok(()),
        }
    }
}

fn start(api: &Api, observer: &Observer, deadline: Deadline) -> AbortOnDropHandle<Result<()>> {
    let (api, path) = (api.clone(), observer.readable_path().unwrap_or_else(|| "/version".into()));
    let read = async move { api.text(Request::get(path).query("limit", 1), &deadline).await.map(drop) };
    AbortOnDropHandle::new(tokio::spawn(read))
}
