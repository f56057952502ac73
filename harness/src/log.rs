//! The one event log. Everything that happens is masked, stamped and handed to its listeners.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use jiff::Timestamp;

use crate::model::{Event, Happened};
use crate::secret;

/// Something that follows the log: the console, or the run folder's `events.jsonl`.
pub type Listener = Box<dyn FnMut(&Event) + Send>;

type Censor = dyn Fn(&mut String) + Send + Sync;

/// A handle on the log, for the run as a whole or for one lane.
#[derive(Clone)]
pub struct Log {
    shared: Arc<Mutex<Shared>>,
    lane: Option<String>,
    censor: Option<Arc<Censor>>,
}

struct Shared {
    opened: Instant,
    /// The run's age when this process opened the log.
    age: f64,
    events: Vec<Event>,
    listeners: Vec<Listener>,
}

impl Log {
    /// A log that goes on from `earlier`, which is empty for a new run.
    pub fn new(earlier: Vec<Event>, listeners: Vec<Listener>) -> Self {
        let age = earlier
            .last()
            .map_or(0.0, |last| last.seconds + Timestamp::now().duration_since(last.time).as_secs_f64().max(0.0));
        Self {
            shared: Arc::new(Mutex::new(Shared { opened: Instant::now(), age, events: earlier, listeners })),
            lane: None,
            censor: None,
        }
    }

    /// A log that nobody follows.
    pub fn silent() -> Self {
        Self::new(Vec::new(), Vec::new())
    }

    /// The same log, for one lane's events.
    pub fn lane(&self, name: &str) -> Self {
        Self { lane: Some(name.to_owned()), ..self.clone() }
    }

    /// The same log, with what events quote passed through `censor` first.
    pub fn censored(self, censor: impl Fn(&mut String) + Send + Sync + 'static) -> Self {
        Self { censor: Some(Arc::new(censor)), ..self }
    }

    pub fn record(&self, mut what: Happened) {
        if let Some(censor) = &self.censor {
            what.quotations().into_iter().for_each(&**censor);
        }
        let what = masked(what);
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let seconds = ((shared.age + shared.opened.elapsed().as_secs_f64()) * 1e3).round() / 1e3;
        let event = Event { time: Timestamp::now(), seconds, lane: self.lane.clone(), what };
        shared.listeners.iter_mut().for_each(|listener| listener(&event));
        shared.events.push(event);
    }

    pub fn progress(&self, message: impl Into<String>) {
        self.record(Happened::Progress { message: message.into() });
    }

    pub fn note(&self, message: impl Into<String>) {
        self.record(Happened::Note { message: message.into() });
    }

    pub fn simulated(&self, message: impl Into<String>) {
        self.record(Happened::Simulated { message: message.into() });
    }

    pub fn setting_changed(&self, message: impl Into<String>) {
        self.record(Happened::SettingChanged { message: message.into() });
    }

    /// This handle's events so far: one lane's, or the whole run's.
    pub fn events(&self) -> Vec<Event> {
        let shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        shared.events.iter().filter(|event| self.lane.is_none() || event.lane == self.lane).cloned().collect()
    }
}

fn masked(what: Happened) -> Happened {
    let Ok(mut json) = serde_json::to_value(&what) else { return what };
    // The tag and the names of phases and verdicts are ours, and must survive a password that matches one.
    let fields = json.as_object_mut().into_iter().flatten();
    fields
        .filter(|(name, _)| !["event", "phase", "verdict"].contains(&name.as_str()))
        .for_each(|(_, value)| secret::mask_json(value));
    serde_json::from_value(json).unwrap_or(what)
}
