//! A work queue: a key is worked on once at a time, however often it is added, and again after a failure.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;

use super::Outcome;

/// When to look at a key again, if nothing changes before then.
pub type Next = Outcome<Option<Duration>>;

pub struct Queue<K> {
    sender: mpsc::UnboundedSender<K>,
    receiver: Mutex<mpsc::UnboundedReceiver<K>>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl<K: Clone + Ord + Debug> Queue<K> {
    pub fn add(&self, key: K) {
        // The receiver lives as long as the sender does.
        let _ = self.sender.send(key);
    }

    /// Works for ever, on at most `width` keys at a time.
    pub async fn work<F: Future<Output = Next>>(&self, width: usize, reconcile: impl Fn(K) -> F) {
        let mut added = self.receiver.lock().await;
        let mut schedule = Schedule::new();
        let mut running = FuturesUnordered::new();
        loop {
            while let Ok(key) = added.try_recv() {
                schedule.want(key);
            }
            while running.len() < width
                && let Some(key) = schedule.take(Instant::now())
            {
                let work = reconcile(key.clone());
                running.push(async { (key, work.await) });
            }
            let alarm = schedule.alarms.first().map(|(time, _)| *time).filter(|_| running.len() < width);
            tokio::select! {
                Some(key) = added.recv() => schedule.want(key),
                Some((key, next)) = running.next() => schedule.finish(key, next, Instant::now()),
                () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        }
    }
}

struct Schedule<K> {
    line: VecDeque<K>,
    wanted: BTreeSet<K>,
    busy: BTreeSet<K>,
    failures: BTreeMap<K, u32>,
    alarms: BTreeSet<(Instant, K)>,
    alarm_of: BTreeMap<K, Instant>,
}

impl<K: Clone + Ord + Debug> Schedule<K> {
    fn new() -> Self {
        Self {
            line: VecDeque::new(),
            wanted: BTreeSet::new(),
            busy: BTreeSet::new(),
            failures: BTreeMap::new(),
            alarms: BTreeSet::new(),
            alarm_of: BTreeMap::new(),
        }
    }

    fn want(&mut self, key: K) {
        if self.wanted.insert(key.clone()) && !self.busy.contains(&key) {
            self.line.push_back(key);
        }
    }

    fn take(&mut self, now: Instant) -> Option<K> {
        while self.alarms.first().is_some_and(|(time, _)| *time <= now) {
            let (_, key) = self.alarms.pop_first()?;
            self.want(key);
        }
        let key = self.line.pop_front()?;
        if let Some(time) = self.alarm_of.remove(&key) {
            self.alarms.remove(&(time, key.clone()));
        }
        self.wanted.remove(&key);
        self.busy.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: K, next: Next, now: Instant) {
        self.busy.remove(&key);
        let failures = self.failures.remove(&key).unwrap_or_default();
        let pause = next.unwrap_or_else(|failure| {
            if !failure.is_race() {
                eprintln!("simulator: {key:?}: {failure}");
            }
            self.failures.insert(key.clone(), failures + 1);
            Some(Duration::from_millis(20 << failures.min(7)))
        });
        if self.wanted.contains(&key) {
            self.line.push_back(key);
        } else if let Some(pause) = pause {
            self.alarms.insert((now + pause, key.clone()));
            self.alarm_of.insert(key, now + pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Failure;
    use super::*;

    #[test]
    fn a_key_added_while_busy_runs_once_more_afterwards() {
        let (mut schedule, now) = (Schedule::new(), Instant::now());
        schedule.want("a");
        assert_eq!(schedule.take(now), Some("a"));
        schedule.want("a");
        schedule.want("a");
        assert_eq!(schedule.take(now), None);
        schedule.finish("a", Ok(None), now);
        assert_eq!(schedule.take(now), Some("a"));
        schedule.finish("a", Ok(None), now);
        assert_eq!(schedule.take(now), None);
    }

    #[test]
    fn a_failed_key_comes_back_after_a_pause() {
        let (mut schedule, now) = (Schedule::new(), Instant::now());
        schedule.want("a");
        schedule.take(now);
        schedule.finish("a", Err(Failure { code: 409, message: "conflict".into() }), now);
        assert_eq!(schedule.take(now), None);
        assert_eq!(schedule.take(now + Duration::from_secs(1)), Some("a"));
    }
}
