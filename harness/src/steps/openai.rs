//! A chat request to a model server, through a port-forward.

use std::convert::Infallible;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Proof, StepRun, Stop, is_simulated};
use crate::collect::redact;
use crate::config::steps::Openai;
use crate::deadline::Attempt;
use crate::error::{Context, Result, with_causes};
use crate::files;
use crate::model::{Field, Object, State, kinds};
use crate::secret::Secret;

const DEFAULT_PROMPT: &str = "Say hello in one short sentence.";
/// Enough for a model that reasons before it answers.
const MOST_TOKENS: u32 = 1024;
const REQUEST_LIMIT: Duration = Duration::from_secs(180);
const LONGEST_QUOTE: usize = 120;

/// How an exchange ended, when trying again would not change it.
enum Reply {
    Simulated,
    Answer { model: String, body: Value },
    Refusal(String),
}

impl StepRun<'_> {
    pub(super) async fn ask_model(&self, wanted: &Openai) -> Result<Proof, Stop> {
        let id = kinds::SERVICE.id(self.step.namespace(), &wanted.service);
        let fail = |reason, message: String| crate::model::Finding::new(&id, State::Fail, reason, message);
        let service = self.api.get(&id, &self.deadline).await?;
        let service =
            service.ok_or_else(|| fail("Missing", format!("there is no such Service in {}", id.namespace)))?;
        let is_wanted = |port: &Field| wanted.port.is_none_or(|number| port.key("port").int() == Some(number.into()));
        let port = service.at("spec.ports").items().find(is_wanted);
        let port = port.ok_or_else(|| fail("NoSuchPort", "it does not have the step's port".into()))?;
        let selector =
            service.at("spec.selector").entries().map(|(key, value)| format!("{key}={}", value.text())).join(",");
        if selector.is_empty() {
            return Err(fail("NoSelector", "it selects no pods, so there is nothing to forward to".into()).into());
        }
        // A server may be ready before its model is loaded.
        let attempt = || self.ask_a_pod(&selector, port, wanted);
        match self.deadline.retry(format!("asking {id}"), attempt).await? {
            Reply::Simulated => Ok(Proof {
                message: format!("{id} has a ready pod"),
                not_proven: Some("the model's answer is not proven, since simulated pods serve nothing".into()),
            }),
            Reply::Refusal(message) => Err(fail("RequestRefused", message).into()),
            Reply::Answer { model, body } => {
                files::write(&self.logs.join("response.json"), redact::text(&files::to_json(&body)))?;
                let text = answer(&body, wanted.expect.as_deref()).map_err(|message| fail("WrongAnswer", message))?;
                Ok(Proof { message: format!("{model} answered: {}", quote(text)), not_proven: None })
            }
        }
    }

    async fn ask_a_pod(&self, selector: &str, port: Field<'_>, wanted: &Openai) -> Result<Reply, Attempt> {
        let pods = self.api.list(&kinds::POD, Some(self.step.namespace()), selector, &self.deadline).await?;
        let is_ready = |pod: &&Object| {
            pod.condition("Ready").key("status").text() == "True" && !pod.at("metadata.deletionTimestamp").exists()
        };
        let pod = pods.iter().find(is_ready).ok_or(Attempt::again("it has no ready pod"))?;
        let Some(port) = container_port(port, pod) else {
            return Ok(Reply::Refusal(format!("{} has no port named {}", pod.id(), port.key("targetPort").text())));
        };
        let node = self.api.get(&kinds::NODE.id("", pod.at("spec.nodeName").text()), &self.deadline).await?;
        if node.as_ref().is_some_and(is_simulated) {
            return Ok(Reply::Simulated);
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.or_cannot("listen on loopback")?;
        let url = format!("http://{}/v1", listener.local_addr().or_cannot("listen on loopback")?);
        tokio::select! {
            Err(broken) = self.forward(&listener, pod, port) => Err(broken),
            reply = chat(&url, wanted) => reply,
        }
    }

    /// Joins each connection in turn to the pod's port.
    async fn forward(&self, listener: &TcpListener, pod: &Object, port: u16) -> Result<Infallible, Attempt> {
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(self.api.client(), pod.namespace());
        loop {
            let (mut near, _) = listener.accept().await.map_err(Attempt::again)?;
            let mut tunnel = pods
                .portforward(pod.name(), &[port])
                .await
                .map_err(|error| Attempt::again(format!("the port-forward failed: {error}")))?;
            if let Some(mut far) = tunnel.take_stream(port) {
                let ((mut near_in, mut near_out), (mut far_in, mut far_out)) =
                    (near.split(), tokio::io::split(&mut far));
                // Either side's end is the connection's end, and the request says what went wrong.
                tokio::select! {
                    _ = tokio::io::copy(&mut near_in, &mut far_out) => {}
                    _ = tokio::io::copy(&mut far_in, &mut near_out) => {}
                }
            }
            tunnel.abort();
        }
    }
}

fn container_port(service_port: Field, pod: &Object) -> Option<u16> {
    let target = service_port.key("targetPort");
    let named = |name| {
        let mut ports = pod.at("spec.containers").items().flat_map(|container| container.key("ports").items());
        ports.find(|port| port.key("name").text() == name)?.key("containerPort").int()
    };
    target.str().map_or(target.int().or(service_port.key("port").int()), named)?.try_into().ok()
}

async fn chat(url: &str, wanted: &Openai) -> Result<Reply, Attempt> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    let client = client.timeout(REQUEST_LIMIT).pool_max_idle_per_host(0).build().or_cannot("set up an HTTP client")?;
    let key = wanted.api_key_env.as_ref().and_then(|name| std::env::var(name).ok()).map(Secret::new);
    let model = match &wanted.model {
        Some(model) => model.clone(),
        None => match send(client.get(format!("{url}/models")), key.as_ref()).await? {
            Ok(list) => list["data"][0]["id"].as_str().ok_or(Attempt::again("it lists no model"))?.to_owned(),
            Err(refusal) => return Ok(Reply::Refusal(refusal)),
        },
    };
    let messages = json!([{"role": "user", "content": wanted.prompt.as_deref().unwrap_or(DEFAULT_PROMPT)}]);
    let request = json!({"model": model, "messages": messages, "max_tokens": MOST_TOKENS, "temperature": 0});
    let sent = send(client.post(format!("{url}/chat/completions")).json(&request), key.as_ref()).await?;
    Ok(sent.map_or_else(Reply::Refusal, |body| Reply::Answer { model, body }))
}

/// The JSON answer, or a refusal that no retry can cure.
async fn send(request: reqwest::RequestBuilder, key: Option<&Secret>) -> Result<Result<Value, String>, Attempt> {
    let broken = |error: reqwest::Error| Attempt::again(with_causes(&error.without_url()));
    let request = key.into_iter().fold(request, |request, key| request.bearer_auth(key.expose()));
    let response = request.send().await.map_err(broken)?;
    let (status, path) = (response.status(), response.url().path().to_owned());
    let text = response.text().await.map_err(broken)?;
    let said = format!("{path} answered {status}: {}", quote(&text));
    match status.as_u16() {
        200 => Ok(serde_json::from_str(&text).map_err(|_| said)),
        429 | 502..=504 => Err(Attempt::again(said)),
        _ => Ok(Err(said)),
    }
}

fn answer<'a>(body: &'a Value, expected: Option<&str>) -> Result<&'a str, String> {
    let text = body["choices"][0]["message"]["content"].as_str().filter(|text| !text.trim().is_empty());
    let text = text.ok_or_else(|| format!("the reply holds no answer: {}", quote(&body.to_string())))?;
    match expected {
        Some(expected) if !text.to_lowercase().contains(&expected.to_lowercase()) => {
            Err(format!("the answer lacks `{expected}`: {}", quote(text)))
        }
        _ => Ok(text),
    }
}

fn quote(text: &str) -> String {
    redact::text(text).split_whitespace().join(" ").chars().take(LONGEST_QUOTE).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(json!("It is PARIS."), true)]
    #[case(json!("London"), false)]
    #[case(json!(" "), false)]
    #[case(json!(null), false)]
    fn only_an_answer_with_the_expected_text_passes(#[case] content: Value, #[case] passes: bool) {
        assert_eq!(answer(&json!({"choices": [{"message": {"content": content}}]}), Some("Paris")).is_ok(), passes);
    }
}
