//! Recent events and log lines for the leading findings.

use futures::future::join_all;
use itertools::Itertools;

use crate::api::{Api, Request};
use crate::collect::Secrets;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::judge::Reason;
use crate::model::{Finding, Judgement, Object, Snapshot, kinds};

const FINDINGS: usize = 3;
const EVENTS: usize = 3;
const LOG_LINES: usize = 5;
const LONGEST_LINE: usize = 300;
const LOG_BYTES: usize = 16 << 20;

/// Adds what can be had in time, and hides the Secrets that a finding quotes. A failure here changes no verdict.
pub async fn add(judgement: &mut Judgement, api: &Api, snapshot: &Snapshot, deadline: &Deadline) {
    let Some(namespace) = judgement.findings.first().map(|finding| finding.namespace.clone()) else { return };
    let causes = judgement.findings.iter_mut().filter(|finding| finding.reason != Reason::Waiting.name());
    let fetches = causes.take(FINDINGS).map(|finding| async {
        let object = snapshot.iter().find(|object| is_about(finding, object))?;
        let (events, log) = tokio::join!(events(api, object, deadline), last_words(api, object, deadline));
        Some((finding, [events, log].concat()))
    });
    let read = |namespace| Secrets::read(api, namespace, deadline);
    let (fetched, all, own) = tokio::join!(join_all(fetches), read(None), read(Some(&namespace)));
    let secrets = all.or(own);
    // Someone who may not read the Secrets still gets the lines, with likely credentials hidden.
    if !matches!(secrets, Err(Error::TimedOut(_))) {
        fetched.into_iter().flatten().for_each(|(finding, lines)| finding.evidence.extend(lines));
    }
    let secrets = secrets.unwrap_or_default();
    for Finding { message, evidence, .. } in &mut judgement.findings {
        secrets.hide(message);
        *evidence = evidence.iter().map(|line| format!("{:.LONGEST_LINE$}", secrets.text(line))).unique().collect();
    }
}

fn is_about(finding: &Finding, object: &Object) -> bool {
    object.namespace() == finding.namespace
        && finding.object.split_once('/') == Some((&object.kind().kind, object.name()))
}

async fn events(api: &Api, object: &Object, deadline: &Deadline) -> Vec<String> {
    let fields = format!("involvedObject.kind={},involvedObject.name={}", object.kind().kind, object.name());
    let namespace = Some(object.namespace()).filter(|namespace| !namespace.is_empty());
    let events = api.list_by_fields(&kinds::EVENT, namespace, &fields, deadline).await.unwrap_or_default();
    let is_warning = |event: &Object| event.at("type").text() == "Warning";
    // An earlier object of this name has events of its own. A kubelet gives a node's name as its uid.
    let uids = [object.at("metadata.uid").text(), object.name(), ""];
    let events = events.iter().filter(|event| uids.contains(&event.at("involvedObject.uid").text()));
    let by_weight = events.sorted_by_key(|event| (is_warning(event), event_time(event)));
    by_weight.tail(EVENTS).map(|event| format!("event: {}", event_line(event))).collect()
}

/// When an event last happened, in a form that sorts.
pub fn event_time(event: &Object) -> &str {
    let times = ["series.lastObservedTime", "lastTimestamp", "eventTime", "metadata.creationTimestamp"];
    times.into_iter().find_map(|path| event.at(path).str()).unwrap_or_default()
}

pub fn event_line(event: &Object) -> String {
    let [kind, reason, message] = ["type", "reason", "message"].map(|key| event.at(key).text().trim());
    format!("{kind} {reason}: {message}")
}

/// The end of the log of a pod's first unready container that has run.
async fn last_words(api: &Api, pod: &Object, deadline: &Deadline) -> Vec<String> {
    let statuses = pod.at("status.initContainerStatuses").items().chain(pod.at("status.containerStatuses").items());
    let mut unready = statuses.filter(|status| !status.key("ready").is_true() && *pod.kind() == kinds::POD);
    let found = unready.find_map(|status| {
        let is_waiting = status.at("state.waiting").exists();
        let has_run = !is_waiting || status.at("lastState.terminated").exists();
        let succeeded = status.at("state.terminated.exitCode").int() == Some(0);
        (has_run && !succeeded).then(|| (status.key("name").text(), is_waiting))
    });
    let Some((container, previous)) = found else { return Vec::new() };
    let log = pod_logs(api, pod, container, previous, LOG_LINES, deadline).await.unwrap_or_default();
    log.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("log of {container}: {line}")).collect()
}

/// The last lines of a container's log. It is asked for once, since a node that does not answer seldom starts to.
pub async fn pod_logs(
    api: &Api,
    pod: &Object,
    container: &str,
    previous: bool,
    lines: usize,
    deadline: &Deadline,
) -> Result<String> {
    let request = Request::get(format!("/api/v1/namespaces/{}/pods/{}/log", pod.namespace(), pod.name())).accept("*/*");
    let request = request.query("container", container).query("previous", previous);
    let request = request.query("tailLines", lines).query("limitBytes", LOG_BYTES);
    let read = async {
        let bytes = api.attempt(&request).await?.map_err(Error::from)?.bytes().await?;
        Ok::<_, Attempt>(String::from_utf8_lossy(&bytes).into_owned())
    };
    deadline.run("reading a log", async { read.await.map_err(crate::api::given_up) }).await
}
