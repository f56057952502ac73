//! One attempt at one request, and what its failure means.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, Refused};
use crate::deadline::Attempt;
use crate::error::{Context, Error, with_causes};

const QUICK: Duration = Duration::from_secs(10);
/// The API server's own limit, which a large list or a chain of webhooks may use up.
const SLOW: Duration = Duration::from_secs(60);
/// The pause before each try with a fresh credential. An API server that is starting can refuse a good one.
const RENEWALS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(750)];
/// The cause of an attempt that got no answer at all.
pub const SILENT: &str = "the connection went silent";
const LONGEST_COMPLAINT: usize = 2000;

pub struct Request {
    method: Method,
    path: String,
    accept: &'static str,
    body: Option<(&'static str, String)>,
    patience: Duration,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), accept: "application/json", body: None, patience: QUICK }
    }

    pub fn write(method: Method, path: String, content_type: &'static str, body: &Value) -> Self {
        Self { method, body: Some((content_type, body.to_string())), ..Self::get(path).slow() }
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            let separator = if self.path.contains('?') { '&' } else { '?' };
            self.path = format!("{}{separator}{name}={}", self.path, escape(&value));
        }
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn slow(self) -> Self {
        Self { patience: SLOW, ..self }
    }

    fn build(&self) -> Result<http::Request<Body>, Error> {
        let request = http::Request::builder().method(&self.method).uri(&self.path).header(ACCEPT, self.accept);
        let request = request.header(USER_AGENT, concat!("shakedown/", env!("CARGO_PKG_VERSION")));
        let request = match &self.body {
            Some((content_type, body)) => {
                request.header(CONTENT_TYPE, *content_type).body(body.clone().into_bytes().into())
            }
            None => request.body(Body::empty()),
        };
        request.or_cannot(format_args!("ask for {}", self.path))
    }
}

/// Text as one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The body of a good answer, still arriving.
pub struct Incoming {
    api: Api,
    body: Body,
    patience: Duration,
}

impl Incoming {
    /// Sets how long the stream may stay silent.
    pub fn patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// The next bytes; `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Attempt> {
        match self.api.patiently(self.patience, self.body.frame()).await? {
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(error)) => Err(Attempt::again(format!("the connection broke: {}", root_cause(&error)))),
            None => Ok(None),
        }
    }

    pub async fn bytes(mut self) -> Result<Vec<u8>, Attempt> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T, Attempt> {
        serde_json::from_slice(&self.bytes().await?).map_err(unreadable)
    }
}

/// The error of an attempt that is not repeated.
pub fn given_up(failure: Attempt) -> Error {
    match failure {
        Attempt::Again { cause, .. } => Error::environment(cause),
        Attempt::Final(error) => error,
    }
}

pub fn unreadable(error: impl std::fmt::Display) -> Attempt {
    Attempt::again(format!("the answer was cut short or is not the API's: {error}"))
}

impl Api {
    /// Sends a request once, or again with fresh credentials. A 5xx, a 429 or no answer is worth another attempt.
    pub(crate) async fn attempt(&self, request: &Request) -> Result<Result<Incoming, Refused>, Attempt> {
        let response = self.authenticated(request).await?;
        let status = response.status();
        let wait = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let incoming = Incoming { api: self.clone(), body: response.into_body(), patience: request.patience };
        if status.is_success() {
            return Ok(Ok(incoming));
        }
        let message = complaint(status, &incoming.bytes().await?);
        if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) {
            let cause = format!("HTTP {}: {message}", status.as_u16());
            return Err(Attempt::Again { cause, not_before: Duration::from_secs(wait.unwrap_or(0)) });
        }
        Ok(Err(Refused { code: status.as_u16(), message }))
    }

    /// As [`Self::attempt`], where a 404 is `None` and any other refusal is an error.
    pub(crate) async fn attempt_read(&self, request: &Request) -> Result<Option<Incoming>, Attempt> {
        match self.attempt(request).await? {
            Ok(incoming) => Ok(Some(incoming)),
            Err(Refused { code: 404, .. }) => Ok(None),
            Err(refused) => Err(Error::from(refused).into()),
        }
    }

    async fn authenticated(&self, request: &Request) -> Result<Response<Body>, Attempt> {
        let mut renewals = RENEWALS.into_iter();
        loop {
            let lease = self.0.session.lease().await?;
            let sent = self.patiently(request.patience, lease.client.send(request.build()?)).await?;
            let response = sent.map_err(|error| self.unreachable(&error))?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            let Some(pause) = renewals.next() else {
                let server = self.server();
                let message =
                    format!("no access: {server} refused the credentials, and fresh ones too (401 Unauthorized)");
                return Err(Error::environment(message).into());
            };
            tokio::time::sleep(pause).await;
            self.0.session.refused(&lease).await;
        }
    }

    async fn patiently<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Result<T, Attempt> {
        let Ok(done) = tokio::time::timeout(patience, work).await else {
            self.0.session.drop_connections().await;
            return Err(Attempt::again(SILENT));
        };
        Ok(done)
    }

    fn unreachable(&self, error: &kube::Error) -> Attempt {
        if matches!(error, kube::Error::Auth(_)) || with_causes(error).contains("invalid peer certificate") {
            return Error::environment(format!("no access to {}: {}", self.server(), root_cause(error))).into();
        }
        Attempt::again(root_cause(error))
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// The message of a `Status`, or else whatever a proxy wrote.
fn complaint(status: StatusCode, body: &[u8]) -> String {
    let parsed: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = parsed["message"].as_str().map_or_else(|| String::from_utf8_lossy(body), Into::into);
    match text.trim() {
        "" => status.canonical_reason().unwrap_or_default().into(),
        text => text.chars().take(LONGEST_COMPLAINT).collect(),
    }
}
