//! What the API's clients and the stack go through while a node is updated.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};

use crate::api::Api;
use crate::cluster::local;
use crate::judge::Rules;
use crate::model::{Availability, Finding, Snapshot, State};
use crate::wait::Onlooker;

const PROBE_EVERY: Duration = Duration::from_millis(100);
const PROBE_PATIENCE: Duration = Duration::from_secs(5);
/// Reading one object is never served from a cache, so it takes etcd's quorum.
const PROBED: &str = "/api/v1/namespaces/kube-system";

/// One request, which is not retried.
pub struct Sample {
    sent: Instant,
    took: Duration,
    is_good: bool,
}

/// Adds samples until it is dropped.
pub async fn probe<T>(api: &Api, samples: &mut Vec<Sample>) -> T {
    let (client, mut ticks) = (api.client(), tokio::time::interval(PROBE_EVERY));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let sent = Instant::now();
        let is_good = matches!(tokio::time::timeout(PROBE_PATIENCE, local::get(&client, PROBED)).await, Ok(Ok(())));
        samples.push(Sample { sent, took: sent.elapsed(), is_good });
    }
}

pub fn availability(during: &str, samples: &[Sample]) -> Availability {
    let milliseconds = |time: Duration| (time.as_secs_f64() * 1e4).round() / 10.0;
    let mut latencies: Vec<_> = samples.iter().filter(|sample| sample.is_good).map(|sample| sample.took).collect();
    latencies.sort();
    let percentile = |percent: usize| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
    let outages = samples.split_inclusive(|sample| sample.is_good).filter(|run| !run[0].is_good);
    let lengths = outages.filter_map(|run| run.last().map(|last| last.sent + last.took - run[0].sent));
    Availability {
        during: during.into(),
        requests: samples.len(),
        failed: samples.len() - latencies.len(),
        median_ms: milliseconds(percentile(50)),
        p99_ms: milliseconds(percentile(99)),
        longest_outage_ms: milliseconds(lengths.max().unwrap_or_default()),
    }
}

/// Remembers each object of the stack that stops being ready, however briefly. It never lets its wait pass.
pub struct Regressions<'a> {
    pub rules: &'a Rules,
    /// The first complaint about each object, by namespace and name.
    pub seen: BTreeMap<(String, String), String>,
}

impl Onlooker for Regressions<'_> {
    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        for finding in self.rules.judge(snapshot, Vec::new()).findings {
            self.seen.entry((finding.namespace, finding.object)).or_insert(finding.message);
        }
        vec![Finding::about("Drill/control-plane", State::Pending, "Updating", "a node is being updated")]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_lasts_from_the_first_failure_to_the_next_good_answer() {
        let start = Instant::now();
        let samples =
            [(0, 2, true), (100, 1, false), (200, 1, false), (300, 40, true), (400, 4, true), (500, 9, false)].map(
                |(sent, took, is_good)| Sample {
                    sent: start + Duration::from_millis(sent),
                    took: Duration::from_millis(took),
                    is_good,
                },
            );
        let Availability { requests, failed, median_ms, p99_ms, longest_outage_ms, .. } = availability("n", &samples);
        assert_eq!((requests, failed, median_ms, p99_ms, longest_outage_ms), (6, 3, 4.0, 40.0, 240.0));
    }
}
