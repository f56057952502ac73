//! Which of a registry's failures are worth another try, and for how long.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use http::StatusCode;
use itertools::Itertools;
use oci_client::errors::{OciDistributionError, OciEnvelope};
use tokio::time::Instant;

use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result, with_causes};

/// How long one small request may take.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(20);
/// How long failures may go on. A registry that is down should not use up the install budget.
const PATIENCE: Duration = Duration::from_secs(15);
/// The same where nothing answers at all, which is most often a mistyped address.
const PATIENCE_UNREACHABLE: Duration = Duration::from_secs(3);
const LONGEST_QUOTE: usize = 300;

/// Why one request failed.
#[derive(Debug)]
pub enum Failure {
    Answered { status: StatusCode, detail: String, retry_after: Duration },
    Unreachable(String),
    Broken(String),
    Final(String),
}

impl Failure {
    pub fn answered(status: StatusCode, body: &str) -> Self {
        let retry_after = Duration::from_secs((status == StatusCode::TOO_MANY_REQUESTS).into());
        Self::Answered { status, detail: quote(body), retry_after }
    }

    pub async fn of_response(response: reqwest::Response) -> Self {
        let asked =
            response.headers().get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let mut failure = Self::answered(response.status(), &response.text().await.unwrap_or_default());
        if let (Self::Answered { retry_after, .. }, Some(seconds)) = (&mut failure, asked) {
            *retry_after = Duration::from_secs(seconds);
        }
        failure
    }

    fn patience(&self) -> Option<Duration> {
        match self {
            Self::Answered { status, .. } => matches!(status.as_u16(), 408 | 429 | 500 | 502..=504).then_some(PATIENCE),
            Self::Unreachable(_) => Some(PATIENCE_UNREACHABLE),
            Self::Broken(_) => Some(PATIENCE),
            Self::Final(_) => None,
        }
    }

    fn explain(&self, denied_hint: &str) -> String {
        match self {
            Self::Answered { status, detail, .. } => {
                let hint = if matches!(status.as_u16(), 401 | 403) { denied_hint } else { "" };
                [&status.to_string(), detail, hint].iter().filter(|part| !part.is_empty()).join(": ")
            }
            Self::Unreachable(cause) | Self::Broken(cause) | Self::Final(cause) => cause.clone(),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        // The URL of an upload may hold a signature.
        let error = error.without_url();
        let cause = with_causes(&error);
        match error.status() {
            Some(status) => Self::answered(status, ""),
            None if cause.contains("invalid peer certificate") => {
                Self::Final(format!("{cause}; for a private CA, set `registry.caFile` or --ca-file"))
            }
            None if cause.contains("corrupt message") => {
                Self::Final(format!("{cause}; if it speaks HTTP, set `registry.plainHttp` or --plain-http"))
            }
            None if error.is_connect() => Self::Unreachable(cause),
            None if error.is_builder() || error.is_redirect() => Self::Final(cause),
            None => Self::Broken(cause),
        }
    }
}

impl From<OciDistributionError> for Failure {
    fn from(error: OciDistributionError) -> Self {
        match error {
            OciDistributionError::RequestError(error) => error.into(),
            OciDistributionError::ServerError { code, message, .. } => {
                Self::answered(StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY), &message)
            }
            other => Self::Final(with_causes(&other)),
        }
    }
}

/// The gist of an error's body, on one line.
pub fn quote(body: &str) -> String {
    let detail = match serde_json::from_str::<OciEnvelope>(body) {
        Ok(envelope) => envelope.errors.iter().map(|error| &error.message).join("; "),
        Err(_) => body.split_whitespace().join(" "),
    };
    crate::secret::mask(&detail).chars().take(LONGEST_QUOTE).collect()
}

/// A good answer, or `None` when the thing does not exist.
pub async fn found(response: reqwest::Response) -> Result<Option<reqwest::Response>, Failure> {
    match response.status() {
        status if status.is_success() => Ok(Some(response)),
        StatusCode::NOT_FOUND => Ok(None),
        _ => Err(Failure::of_response(response).await),
    }
}

/// One operation on a registry.
pub struct Operation<'a> {
    /// Reads like "push to host/name".
    pub action: String,
    /// What to say when access is denied.
    pub denied_hint: &'a str,
    /// How long one attempt may take.
    pub limit: Duration,
}

impl Operation<'_> {
    /// Repeats `attempt` while it fails in a way that may pass.
    pub async fn run<T, F>(&self, deadline: &Deadline, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (start, tries) = (Instant::now(), AtomicU32::new(0));
        let once = || async {
            let failure = match tokio::time::timeout(self.limit, attempt()).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(failure)) => failure,
                Err(_) => Failure::Broken(format!("no answer within {} s", self.limit.as_secs())),
            };
            // A long upload that breaks has outlasted any patience, and still deserves a second try.
            let is_first = tries.fetch_add(1, Ordering::Relaxed) == 0;
            let cause = failure.explain(self.denied_hint);
            match failure {
                _ if failure.patience().is_none_or(|patience| !is_first && start.elapsed() > patience) => {
                    Err(Error::environment(format!("cannot {}: {cause}", self.action)).into())
                }
                Failure::Answered { retry_after, .. } => Err(Attempt::Again { cause, not_before: retry_after }),
                _ => Err(Attempt::again(cause)),
            }
        };
        deadline.retry(format!("trying to {}", self.action), once).await
    }
}
