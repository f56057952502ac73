//! Watches to snapshots.

mod audit;
mod feed;
pub mod trace;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::judge;
use crate::model::{GroupKind, Object, Snapshot, kinds};
use audit::{Audit, EXACT_LIMIT, Mark};
use feed::{Change, Feed, Link, Source, Update, View};

const BACKLOG: usize = 4096;
/// How long a watch that is behind a fresh read may stay quiet before it counts as dead.
const CATCH_UP: Duration = Duration::from_secs(2);
/// These kinds' watches are renewed often, so that a dead connection shows soon. All others then reconnect too.
const CANARIES: [GroupKind; 5] =
    [kinds::APPLICATION, kinds::KUSTOMIZATION, kinds::HELM_RELEASE, kinds::DEPLOYMENT, kinds::JOB];

/// Why and how a wait wants a kind.
#[derive(Clone, Debug, Default)]
pub struct Interest {
    /// Whether a verdict depends on it. Otherwise it only explains one, and may fail unnoticed.
    pub required: bool,
    /// Whether even a Secret or ConfigMap is wanted with its data.
    pub whole: bool,
    /// The only namespace that matters.
    pub namespace: Option<String>,
    /// The namespace to settle for if reading all of them is forbidden.
    pub fallback: Option<String>,
}

/// Why the snapshot cannot be judged now.
#[derive(Clone, Debug)]
pub enum Blind {
    /// A first list is on its way.
    Listing,
    Broken(String),
    Denied(Error),
}

/// Where each audited watch must get to.
pub struct Marks {
    marks: Vec<(u64, Mark)>,
    taken: Instant,
}

/// The watches on one cluster, and what they have shown.
pub struct Observer {
    api: Api,
    watches: BTreeMap<GroupKind, Watch>,
    /// Follows the names of CRDs while a kind is awaited, and stays out of the snapshot.
    herald: Option<Watch>,
    started: u64,
    sender: mpsc::Sender<Update>,
    updates: mpsc::Receiver<Update>,
    held_back: Option<Update>,
    alarm: Arc<Notify>,
    snapshot: Snapshot,
}

struct Watch {
    id: u64,
    view: View,
    required: bool,
    link: Arc<Link>,
    source: Option<Source>,
    blind: Option<Blind>,
    dead_service: Option<Object>,
    revision: u64,
    changes: u64,
    last_update: Instant,
    _task: AbortOnDropHandle<()>,
}

impl Observer {
    pub fn new(api: Api) -> Self {
        let (sender, updates) = mpsc::channel(BACKLOG);
        Self {
            api,
            watches: BTreeMap::new(),
            herald: None,
            started: 0,
            sender,
            updates,
            held_back: None,
            alarm: Arc::default(),
            snapshot: Snapshot::default(),
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Starts or widens the watches that these interests need. Others go on, but hold nothing up.
    pub fn want(&mut self, interests: BTreeMap<GroupKind, Interest>) {
        self.watches.values_mut().for_each(|watch| watch.required = false);
        for (kind, interest) in interests {
            let lifetime = match interest.required {
                true if CANARIES.contains(&kind) => 20,
                true => fastrand::u64(45..55),
                false => fastrand::u64(200..280),
            };
            let mut view = View {
                namespace: interest.namespace,
                fallback: interest.fallback,
                metadata_only: !interest.whole && [kinds::SECRET, kinds::CONFIG_MAP].contains(&kind),
                lifetime: Duration::from_secs(lifetime),
            };
            if let Some(watch) = self.watches.get_mut(&kind) {
                view.metadata_only &= watch.view.metadata_only;
                view.namespace = view.namespace.filter(|wanted| watch.view.namespace.as_ref() == Some(wanted));
                let may_be_partial = watch.view.fallback.is_some() && view.fallback.is_none();
                if view.namespace == watch.view.namespace
                    && view.metadata_only == watch.view.metadata_only
                    && !may_be_partial
                {
                    watch.required = interest.required;
                    continue;
                }
            }
            let watch = Watch { required: interest.required, ..self.start(&kind, view, true) };
            self.watches.insert(kind, watch);
        }
    }

    /// The worst trouble among the required watches.
    pub fn blind(&self) -> Option<&Blind> {
        self.required().filter_map(|watch| watch.blind.as_ref()).max_by_key(|blind| match blind {
            Blind::Listing => 0,
            Blind::Broken(_) => 1,
            Blind::Denied(_) => 2,
        })
    }

    /// The required kinds whose aggregated API is down, each with its APIService.
    pub fn unavailable(&self) -> impl Iterator<Item = (&GroupKind, &Object)> {
        let required = self.watches.iter().filter(|(_, watch)| watch.required);
        required.filter_map(|(kind, watch)| Some((kind, watch.dead_service.as_ref()?)))
    }

    /// A value that differs whenever the kind's objects do.
    pub fn version(&self, kind: &GroupKind) -> Option<(u64, u64)> {
        self.watches.get(kind).map(|watch| (watch.id, watch.changes))
    }

    /// Completes when [`Self::absorb`] has something to do. It is cancel-safe.
    pub async fn updated(&mut self) {
        if self.held_back.is_none() {
            self.held_back = self.updates.recv().await;
        }
    }

    /// Whether [`Self::absorb`] stopped with work left.
    pub fn is_behind(&self) -> bool {
        self.held_back.is_some()
    }

    /// Applies what has arrived. With `each_state`, it stops before an object's second change could hide its first.
    pub fn absorb(&mut self, each_state: bool) {
        let mut touched = HashSet::new();
        for _ in 0..BACKLOG {
            let Some(update) = self.held_back.take().or_else(|| self.updates.try_recv().ok()) else { return };
            if let (true, Change::Put(object) | Change::Deleted(object)) = (each_state, &update.change)
                && !touched.insert(object.id().clone())
            {
                self.held_back = Some(update);
                return;
            }
            // A break must be seen by the caller, even if the repair has arrived too.
            let is_break = matches!(update.change, Change::Broken(_) | Change::Denied(_));
            self.apply(update);
            if is_break {
                return;
            }
        }
    }

    /// Reads afresh how far the required watches should be, or with `everything` all that work.
    pub fn audit(&self, everything: bool, deadline: &Deadline) -> BoxFuture<'static, Result<Marks>> {
        let is_working = |watch: &Watch| watch.blind.is_none() && watch.dead_service.is_none();
        let audited = self.watches.iter().filter(|(_, watch)| is_working(watch) && (watch.required || everything));
        let audits = audited.map(|(kind, watch)| {
            let (id, deadline) = (watch.id, deadline.clone());
            let audit = Audit {
                api: self.api.clone(),
                kind: kind.clone(),
                source: watch.source.clone(),
                link: watch.link.clone(),
                is_large: self.snapshot.of_kind(kind).nth(EXACT_LIMIT).is_some(),
            };
            async move { Ok::<_, Error>((id, deadline.retry("confirming the verdict", || audit.mark()).await?)) }
        });
        try_join_all(audits.collect::<Vec<_>>()).map(|marks| Ok(Marks { marks: marks?, taken: Instant::now() })).boxed()
    }

    /// `None` once every watch has reached its mark, and until then the time to look again.
    /// A watch that stays behind is replaced by a new list, which makes the observer blind for a moment.
    pub fn catch_up(&mut self, marks: &Marks) -> Option<Instant> {
        let (mut dead, mut again) = (Vec::new(), None::<Instant>);
        for (kind, watch) in &self.watches {
            let Some((_, mark)) = marks.marks.iter().find(|(id, _)| *id == watch.id) else { continue };
            let held = || self.snapshot.of_kind(kind).filter(|object| !judge::is_remains(object)).count();
            if mark.is_reached(watch.revision, held) {
                continue;
            }
            let is_on_its_way = watch.link.heard.load(Ordering::Relaxed) > watch.revision;
            let limit = if is_on_its_way { Instant::now() } else { watch.last_update.max(marks.taken) } + CATCH_UP;
            if *mark == Mark::Unreachable || limit <= Instant::now() {
                dead.push((kind.clone(), watch.view.clone(), watch.required));
            }
            again = Some(again.map_or(limit, |again| again.min(limit)));
        }
        for (kind, view, required) in dead {
            let watch = Watch { required, ..self.start(&kind, view, false) };
            self.watches.insert(kind, watch);
            again = Some(Instant::now());
        }
        again
    }

    /// The path of a collection that this user may read.
    pub fn readable_path(&self) -> Option<String> {
        self.required().find_map(|watch| Some(watch.source.as_ref()?.path.clone()))
    }

    fn required(&self) -> impl Iterator<Item = &Watch> {
        self.watches.values().filter(|watch| watch.required)
    }

    fn start(&mut self, kind: &GroupKind, view: View, cached: bool) -> Watch {
        self.started += 1;
        let (id, link) = (self.started, Arc::<Link>::default());
        let feed = Feed {
            id,
            api: self.api.clone(),
            kind: kind.clone(),
            view: view.clone(),
            link: link.clone(),
            updates: self.sender.clone(),
            alarm: self.alarm.clone(),
            cached,
        };
        Watch {
            id,
            view,
            required: false,
            link,
            source: None,
            blind: Some(Blind::Listing),
            dead_service: None,
            revision: 0,
            changes: 0,
            last_update: Instant::now(),
            _task: AbortOnDropHandle::new(tokio::spawn(feed.run())),
        }
    }

    fn apply(&mut self, Update { feed, revision, change }: Update) {
        match &change {
            Change::Put(object) => self.announce(std::slice::from_ref(object)),
            Change::Listed(_, objects) => self.announce(objects),
            Change::Unserved if self.herald.is_none() && !self.watches.contains_key(&kinds::CRD) => {
                let lifetime = Duration::from_secs(240);
                let view = View { namespace: None, fallback: None, metadata_only: true, lifetime };
                self.herald = Some(self.start(&kinds::CRD, view, true));
            }
            _ => {}
        }
        let Some((kind, watch)) = self.watches.iter_mut().find(|(_, watch)| watch.id == feed) else { return };
        watch.changes += u64::from(!matches!(change, Change::Current));
        (watch.revision, watch.last_update, watch.dead_service) = (revision, Instant::now(), None);
        watch.blind = None;
        match change {
            Change::Current => {}
            Change::Put(object) => drop(self.snapshot.insert(object)),
            Change::Deleted(object) => bury(&mut self.snapshot, &object),
            Change::Listed(source, objects) => {
                watch.source = Some(source);
                replace(&mut self.snapshot, kind, objects);
            }
            Change::Unserved => {
                watch.source = None;
                replace(&mut self.snapshot, kind, Vec::new());
            }
            Change::Unavailable(service) => watch.dead_service = Some(service),
            Change::Broken(cause) => watch.blind = Some(Blind::Broken(cause)),
            Change::Denied(error) => watch.blind = Some(Blind::Denied(error)),
        }
    }

    /// Tells the feeds that wait for a kind that a CRD of its group has changed.
    fn announce(&self, objects: &[Object]) {
        let definitions = objects.iter().take_while(|object| *object.kind() == kinds::CRD);
        for (_, group) in definitions.filter_map(|definition| definition.name().split_once('.')) {
            let waiting = self.watches.iter().filter(|(kind, watch)| kind.group == group && watch.source.is_none());
            waiting.for_each(|(_, watch)| watch.link.hint.notify_one());
        }
    }
}

fn replace(snapshot: &mut Snapshot, kind: &GroupKind, objects: Vec<Object>) {
    let before: Vec<_> = snapshot.of_kind(kind).cloned().collect();
    before.iter().for_each(|object| bury(snapshot, object));
    objects.into_iter().for_each(|object| drop(snapshot.insert(object)));
}

fn bury(snapshot: &mut Snapshot, last_known: &Object) {
    match judge::remains(last_known) {
        Some(remains) => snapshot.insert(remains),
        None => snapshot.remove(last_known.id()),
    };
}
