//! Deleting a cluster that another program makes: try, confirm, and try again.

use std::time::Duration;

use super::credentials::Credentials;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;

const TRIES: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Something that can be deleted, and looked for afterwards.
pub trait Removable {
    async fn remove(&mut self, deadline: &Deadline) -> Result<()>;

    /// What is still there. An error means that we cannot tell, which never counts as gone.
    async fn remains(&self, deadline: &Deadline) -> Result<Option<String>>;

    /// Whether `remains` is proof enough to overrule a `remove` that failed.
    fn can_prove_absence(&self) -> bool {
        true
    }
}

/// Succeeds once the target is confirmed gone, and otherwise says what is left.
pub async fn until_gone(
    mut target: impl Removable,
    credentials: &Credentials,
    log: &Log,
    deadline: &Deadline,
) -> Result<(), String> {
    let mut left = String::from("there was no time to delete it");
    for attempt in 1..=TRIES {
        if attempt > 1 {
            log.note(format!("teardown try {} of {TRIES} did not finish: {left}", attempt - 1));
            if deadline.sleep("pausing", (deadline.remaining() / 100).min(LONGEST_PAUSE)).await.is_err() {
                break;
            }
            renew(credentials, log, deadline).await;
        }
        // A try that hangs must leave time to look, and to try again.
        let removed = target.remove(&deadline.within(deadline.remaining().mul_f64(0.75))).await;
        left = match (target.remains(deadline).await, removed) {
            (Ok(None), Ok(())) => return Ok(()),
            (Ok(None), Err(_)) if target.can_prove_absence() => return Ok(()),
            (Ok(Some(what)), Ok(())) => what,
            (Ok(Some(what)), Err(cause)) => format!("{what}; {cause}"),
            (Err(cause), Ok(())) | (_, Err(cause)) => format!("it is not confirmed gone: {cause}"),
        };
    }
    Err(left)
}

/// The old credentials may still work, so a hook that fails stops nothing.
pub async fn renew(credentials: &Credentials, log: &Log, deadline: &Deadline) {
    if let Err(error) = credentials.renew(&deadline.within(deadline.remaining() / 4)).await {
        log.note(error.to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    /// A target whose first deletions hang, and that may be impossible to look at.
    struct Stubborn {
        hangs: u32,
        gone: bool,
        visible: bool,
    }

    impl Removable for Stubborn {
        async fn remove(&mut self, deadline: &Deadline) -> Result<()> {
            if self.hangs > 0 {
                self.hangs -= 1;
                return Err(deadline.ended("deleting").await);
            }
            self.gone = true;
            Ok(())
        }

        async fn remains(&self, _: &Deadline) -> Result<Option<String>> {
            if !self.visible {
                return Err(Error::environment("access denied"));
            }
            Ok((!self.gone).then(|| "one stack".into()))
        }
    }

    async fn delete(hangs: u32, visible: bool) -> Result<(), String> {
        let target = Stubborn { hangs, gone: false, visible };
        until_gone(target, &Credentials::default(), &Log::silent(), &Deadline::after(Duration::from_secs(3600))).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_confirmed_absence_counts_as_gone() {
        assert_eq!(delete(2, true).await, Ok(()));
        assert_eq!(delete(3, true).await.unwrap_err(), "one stack; time ran out while deleting");
        assert_eq!(delete(0, false).await.unwrap_err(), "it is not confirmed gone: access denied");
    }
}
