//! One deadline, passed down to every request, child process, retry and sleep.

use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::error::{Context, Error, Result};
use crate::model::Signal;

/// Longer than any budget, and short enough to add to an instant.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The moment by which work must end, and the signal that ends it sooner.
#[derive(Clone, Debug)]
pub struct Deadline {
    at: Instant,
    interrupt: Option<watch::Receiver<Option<Signal>>>,
}

impl Deadline {
    /// A deadline that no signal shortens. Diagnostics and teardown take theirs from here.
    pub fn after(budget: Duration) -> Self {
        Self { at: Instant::now() + budget.min(FOREVER), interrupt: None }
    }

    /// A deadline that only SIGINT, SIGTERM or SIGHUP ends. From now on they do not end the process by themselves.
    pub fn on_signal() -> Result<Self> {
        let listen = |kind| signal(kind).or_cannot("listen for signals");
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut terminate = listen(SignalKind::terminate())?;
        let mut hangup = listen(SignalKind::hangup())?;
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            sender.send_replace(Some(tokio::select! {
                _ = interrupt.recv() => Signal::Interrupt,
                _ = terminate.recv() => Signal::Terminate,
                _ = hangup.recv() => Signal::Hangup,
            }));
        });
        Ok(Self { interrupt: Some(receiver), ..Self::after(FOREVER) })
    }

    /// A deadline at most `budget` away, and never later than this one.
    pub fn within(&self, budget: Duration) -> Self {
        Self { at: self.at.min(Self::after(budget).at), interrupt: self.interrupt.clone() }
    }

    /// What is left.
    pub fn remaining(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// The signal that has arrived, if any has.
    pub fn signal(&self) -> Option<Signal> {
        *self.interrupt.as_ref()?.borrow()
    }

    /// Completes when the work must end, with the error that says why. `doing` reads like "pushing the bundle".
    pub async fn ended(&self, doing: impl Display) -> Error {
        let interrupted = async { *self.interrupt.clone()?.wait_for(Option::is_some).await.ok()? };
        tokio::select! {
            biased;
            Some(signal) = interrupted => Error::Interrupted(signal),
            () = tokio::time::sleep_until(self.at) => Error::TimedOut(doing.to_string()),
        }
    }

    /// Runs `work`, and drops it when the deadline comes.
    pub async fn run<T>(&self, doing: impl Display, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.ended(doing) => Err(error),
            result = work => result,
        }
    }

    /// Sleeps, unless the deadline comes first.
    pub async fn sleep(&self, doing: impl Display, duration: Duration) -> Result<()> {
        let sleep = async {
            tokio::time::sleep(duration).await;
            Ok(())
        };
        self.run(doing, sleep).await
    }

    /// Repeats `attempt` with backoff while it fails transiently. At the deadline, the error keeps the last cause.
    pub(crate) async fn retry<T, F>(&self, doing: impl Display, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Attempt>>,
    {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).with_factor(1.5);
        let mut last_cause = None;
        let attempts = async {
            for pause in backoff.with_max_delay(Duration::from_secs(3)).without_max_times().build() {
                match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(Attempt::Final(error)) => return Err(error),
                    Err(Attempt::Again { cause, not_before }) => {
                        last_cause = Some(cause);
                        tokio::time::sleep(pause.max(not_before).min(FOREVER)).await;
                    }
                }
            }
            std::future::pending().await
        };
        match (self.run(doing, attempts).await, last_cause) {
            (Err(Error::TimedOut(doing)), Some(cause)) => Err(Error::TimedOut(format!("{doing}: {cause}"))),
            (result, _) => result,
        }
    }
}

/// How one attempt of a retried operation failed.
#[derive(Debug)]
pub(crate) enum Attempt {
    /// Another try may work.
    Again { cause: String, not_before: Duration },
    /// No retry can cure it.
    Final(Error),
}

impl Attempt {
    pub fn again(cause: impl Display) -> Self {
        Self::Again { cause: cause.to_string(), not_before: Duration::ZERO }
    }
}

impl From<Error> for Attempt {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_mix_of_retries_and_sleeps_outlasts_the_deadline(
            budget in 1..60_000_u64,
            work in prop::collection::vec((0..3_u8, 0..90_000_u64, 0..90_000_u64), 1..12),
        ) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
            let took = runtime.block_on(async {
                let (start, deadline) = (Instant::now(), Deadline::after(Duration::from_millis(budget)));
                for (kind, inner, pause) in work {
                    let (inner, pause) = (deadline.within(Duration::from_millis(inner)), Duration::from_millis(pause));
                    let failing = || async move {
                        tokio::time::sleep(pause / 7).await;
                        Err(Attempt::Again { cause: "busy".into(), not_before: pause })
                    };
                    let _ = match kind {
                        0 => inner.sleep("resting", pause).await,
                        1 => inner.retry("trying", failing).await,
                        _ => inner.run("hanging", std::future::pending()).await,
                    };
                }
                start.elapsed()
            });
            prop_assert!(took <= Duration::from_millis(budget + 1), "{took:?} against {budget} ms");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_that_runs_out_of_time_names_its_last_cause() {
        let deadline = Deadline::after(Duration::from_secs(5));
        let result: Result<()> =
            deadline.retry("listing pods", || async { Err(Attempt::again("connection refused")) }).await;
        assert_eq!(result.unwrap_err().to_string(), "time ran out while listing pods: connection refused");
    }
}
