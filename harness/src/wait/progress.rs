//! Says what a wait is waiting on, when that changes.

use std::time::Duration;

use tokio::time::Instant;

use crate::log::Log;
use crate::model::Judgement;

/// A thousand objects that turn ready one by one should not make a thousand lines.
const SPACING: Duration = Duration::from_millis(500);

pub struct Progress {
    log: Log,
    topic: String,
    unsaid: Option<String>,
    quiet_until: Instant,
}

impl Progress {
    pub fn new(log: Log) -> Self {
        Self { log, topic: String::new(), unsaid: None, quiet_until: Instant::now() }
    }

    pub fn follow(&mut self, judgement: &Judgement) {
        let Some((first, others)) = judgement.findings.split_first() else {
            self.unsaid = None;
            return;
        };
        self.say(&format!("{}/{} {}", first.namespace, first.object, first.reason), || {
            let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
            format!("{}: {}{more}", first.object, first.message.lines().next().unwrap_or_default())
        });
    }

    /// Queues a message, unless the last one was on the same topic.
    pub fn say(&mut self, topic: &str, message: impl FnOnce() -> String) {
        if self.topic != topic {
            (self.topic, self.unsaid) = (topic.into(), Some(message()));
        }
    }

    /// Logs the queued message, or returns the time at which it may be.
    pub fn flush(&mut self) -> Option<Instant> {
        if let Some(message) = self.unsaid.take_if(|_| self.quiet_until <= Instant::now()) {
            self.log.progress(message);
            self.quiet_until = Instant::now() + SPACING;
        }
        self.unsaid.as_ref().map(|_| self.quiet_until)
    }
}
