//! One kind's list and watch, as a task that reports what it hears and never gives up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use crate::api::{Api, Refused, Request, Resource, SILENT, Trimmed, Values, unreadable};
use crate::deadline::{Attempt, Deadline};
use crate::error::Error;
use crate::model::{GroupKind, Object, kinds};

pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How often a kind that is absent or forbidden is asked for when nothing hints at a change.
const SLOW_POLL: Duration = Duration::from_secs(15);
/// How long after the server should have closed a watch it counts as dead.
const OVERDUE: Duration = Duration::from_secs(4);
/// After this many failures to resume, the revision itself may be the trouble.
const RESUME_TRIES: u32 = 4;
/// How often, and how soon, to ask again for a kind that the server has only begun to serve.
const WARM_UP_TRIES: u32 = 100;
const WARM_UP_PAUSE: Duration = Duration::from_millis(50);

/// How a kind is read.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// `None` for every namespace.
    pub namespace: Option<String>,
    /// The namespace to settle for if reading all of them is forbidden.
    pub fallback: Option<String>,
    pub metadata_only: bool,
    /// The server closes each watch after this long, which is how a dead connection comes to light.
    pub lifetime: Duration,
}

/// A collection on the server.
#[derive(Clone, Debug)]
pub struct Source {
    pub resource: Resource,
    pub path: String,
}

pub enum Change {
    Listed(Source, Vec<Object>),
    Put(Object),
    Deleted(Object),
    /// The watch is open, and nothing has changed up to the update's revision.
    Current,
    Unserved,
    /// The aggregated API behind the kind is down. It holds the APIService.
    Unavailable(Object),
    Broken(String),
    Denied(Error),
}

pub struct Update {
    pub feed: u64,
    pub revision: u64,
    pub change: Change,
}

/// What a feed's task shares with its owner.
#[derive(Default)]
pub struct Link {
    /// The newest revision that has arrived, whether or not it has been applied.
    pub heard: AtomicU64,
    /// Says that the kind may be served by now.
    pub hint: Notify,
}

pub struct Feed {
    pub id: u64,
    pub api: Api,
    pub kind: GroupKind,
    pub view: View,
    pub link: Arc<Link>,
    pub updates: mpsc::Sender<Update>,
    /// Rung by any feed whose connection has died silently.
    pub alarm: Arc<Notify>,
    /// Whether the next list may come from the server's cache, which is several times cheaper.
    pub cached: bool,
}

/// Where a watch goes on from.
struct Position {
    source: Source,
    revision: String,
}

enum Halt {
    Unserved,
    Unavailable(Object),
    /// The watch cannot go on from its position.
    Expired(String),
    /// The kind can be listed but not watched.
    Unwatchable,
    Failed(Attempt),
}

impl From<Attempt> for Halt {
    fn from(failure: Attempt) -> Self {
        Self::Failed(failure)
    }
}

/// Revisions of one kind rise with time. One that is no number reads as the oldest.
pub fn revision(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

impl Feed {
    pub async fn run(mut self) {
        let (mut position, mut failures, mut pause) = (None, 0, FIRST_PAUSE);
        loop {
            let started = tokio::time::Instant::now();
            let outcome = self.follow(&mut position).await;
            if position.is_some() && started.elapsed() > LONGEST_RETRY {
                (failures, pause) = (0, FIRST_PAUSE);
            }
            failures += 1;
            let (change, least, most) = match outcome {
                Ok(()) => (None, Duration::ZERO, LONGEST_RETRY),
                // A new kind's cache is still filling. The watch goes on from the same place, so nothing is missed.
                Err(Halt::Failed(Attempt::Again { cause, .. }))
                    if cause.contains("storage is (re)initializing") && failures <= WARM_UP_TRIES =>
                {
                    (None, Duration::ZERO, WARM_UP_PAUSE)
                }
                Err(Halt::Failed(Attempt::Again { cause, not_before })) => {
                    if cause == SILENT {
                        self.alarm.notify_waiters();
                    }
                    position = position.filter(|_| failures < RESUME_TRIES);
                    (Some(Change::Broken(cause)), not_before, LONGEST_RETRY)
                }
                Err(halt) => {
                    position = None;
                    self.after_losing_position(halt)
                }
            };
            if let Some(change) = change {
                self.send(change).await;
            }
            pause = pause.min(most);
            tokio::select! {
                () = sleep(pause.max(least)) => pause *= 2,
                () = self.link.hint.notified(), if least.is_zero() => pause = FIRST_PAUSE,
            }
        }
    }

    /// What to report, and the shortest and the longest pause before listing again.
    fn after_losing_position(&self, halt: Halt) -> (Option<Change>, Duration, Duration) {
        match halt {
            Halt::Unserved => (Some(Change::Unserved), Duration::ZERO, SLOW_POLL),
            Halt::Unavailable(service) => (Some(Change::Unavailable(service)), Duration::ZERO, LONGEST_RETRY),
            Halt::Unwatchable => (None, LONGEST_RETRY, LONGEST_RETRY),
            Halt::Failed(Attempt::Final(error)) => (Some(Change::Denied(error)), Duration::from_secs(1), SLOW_POLL * 4),
            Halt::Expired(cause) | Halt::Failed(Attempt::Again { cause, .. }) => {
                (Some(Change::Broken(cause)), Duration::ZERO, LONGEST_RETRY)
            }
        }
    }

    /// Lists if need be, then watches until the server closes the watch.
    async fn follow(&mut self, position: &mut Option<Position>) -> Result<(), Halt> {
        let position = match position {
            Some(position) => position,
            None => match self.list().await {
                Err(Halt::Failed(failure)) => {
                    return Err(self.dead_service(&failure).await.map_or(failure.into(), Halt::Unavailable));
                }
                listed => position.insert(listed?),
            },
        };
        tokio::select! {
            outcome = self.watch(position) => outcome,
            () = self.alarm.notified() => Err(Attempt::again("another watch's connection went silent").into()),
        }
    }

    async fn list(&mut self) -> Result<Position, Halt> {
        let resource = self.api.attempt_resource(&self.kind).await?.ok_or(Halt::Unserved)?;
        let (path, answer) = loop {
            let path = resource.collection(self.view.namespace.as_deref());
            let request = Request::get(&path).slow().query("resourceVersion", if self.cached { "0" } else { "" });
            let request = if self.view.metadata_only { request.accept(METADATA_LIST) } else { request };
            match self.api.attempt(&request).await? {
                Ok(answer) => break (path, answer),
                Err(Refused { code: 403, .. }) if self.view.namespace.is_none() && self.view.fallback.is_some() => {
                    self.view.namespace = self.view.fallback.take();
                }
                Err(refused) => return Err(self.refusal(refused)),
            }
        };
        let mut objects = Vec::new();
        let keep = |item: Trimmed<true>| item.into_object(&resource).map(|object| objects.push(object));
        let listed = Values::new(answer).list(keep).await?;
        self.cached = false;
        let source = Source { resource, path };
        self.link.heard.store(revision(&listed.resource_version), Ordering::Relaxed);
        self.send(Change::Listed(source.clone(), objects)).await;
        Ok(Position { source, revision: listed.resource_version })
    }

    async fn watch(&self, position: &mut Position) -> Result<(), Halt> {
        #[derive(Deserialize)]
        struct Event {
            r#type: String,
            object: Trimmed<true>,
        }

        let request = Request::get(&position.source.path)
            .query("watch", true)
            .query("allowWatchBookmarks", true)
            .query("resourceVersion", &position.revision)
            .query("timeoutSeconds", self.view.lifetime.as_secs());
        let request = if self.view.metadata_only { request.accept(METADATA) } else { request };
        let mut answer = match self.api.attempt(&request).await? {
            Ok(answer) => answer,
            Err(Refused { code: 405, .. }) => return Err(Halt::Unwatchable),
            Err(refused) => return Err(self.refusal(refused)),
        };
        answer.patience(self.view.lifetime + OVERDUE);
        self.send(Change::Current).await;
        let mut lines = Values::new(answer);
        while let Some(line) = lines.line().await? {
            let Event { r#type, object } = serde_json::from_slice(&line).map_err(unreadable)?;
            if r#type == "ERROR" {
                return Err(Halt::Expired(format!("the watch ended: {}", object.text(&["message"]))));
            }
            let reached = object.text(&["metadata", "resourceVersion"]).to_owned();
            let change = match r#type.as_str() {
                "BOOKMARK" => Change::Current,
                "DELETED" => Change::Deleted(object.into_object(&position.source.resource)?),
                _ => Change::Put(object.into_object(&position.source.resource)?),
            };
            self.link.heard.store(revision(&reached), Ordering::Relaxed);
            position.revision = reached;
            self.send(change).await;
        }
        Ok(())
    }

    fn refusal(&self, refused: Refused) -> Halt {
        match refused.code {
            // Discovery knew the kind, so it may only have moved to another version: no proof of an empty list.
            404 => {
                self.api.forget(&self.kind);
                Halt::Expired(format!("{} is no longer served at this version", self.kind.kind))
            }
            410 => Halt::Expired(refused.message),
            _ => Halt::Failed(Error::from(refused).into()),
        }
    }

    /// The APIService to blame when the kind's group answers 503.
    async fn dead_service(&self, failure: &Attempt) -> Option<Object> {
        let is_unavailable = matches!(failure, Attempt::Again { cause, .. } if cause.starts_with("HTTP 503"));
        if !is_unavailable || !self.kind.group.contains('.') {
            return None;
        }
        let services = self.api.list(&kinds::API_SERVICE, None, "", &Deadline::after(LONGEST_RETRY)).await.ok()?;
        services.into_iter().find(|service| {
            service.at("spec.group").text() == self.kind.group
                && service.condition("Available").key("status").text() != "True"
        })
    }

    async fn send(&self, change: Change) {
        let revision = self.link.heard.load(Ordering::Relaxed);
        // The owner aborts this task when it goes away.
        let _ = self.updates.send(Update { feed: self.id, revision, change }).await;
    }
}
