//! The debug bundle: what a person needs once the cluster is gone.

pub mod redact;
mod secrets;

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::api::{Api, helm};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::judge::Rules;
use crate::log::Log;
use crate::model::{GroupKind, Happened, Object, Snapshot, kinds};
use crate::wait::{event_line, event_time, pod_logs};
use crate::{files, secret};
pub use secrets::Secrets;

const COLLECTOR_LIMIT: Duration = Duration::from_secs(20);
const SECRETS_LIMIT: Duration = Duration::from_secs(10);
const LOG_LINES: usize = 500;
const LOG_FILE_BYTES: u64 = 512 << 10;
const MOST_PODS: usize = 40;
const LOGS_AT_ONCE: usize = 8;

/// Each file under `cluster/`, and the kinds in it.
const DUMPS: [(&str, &[GroupKind]); 6] = [
    ("argocd", &[kinds::APPLICATION, kinds::APP_PROJECT]),
    (
        "flux",
        &[
            kinds::KUSTOMIZATION,
            kinds::HELM_RELEASE,
            kinds::OCI_REPOSITORY,
            kinds::GIT_REPOSITORY,
            kinds::HELM_REPOSITORY,
            kinds::HELM_CHART,
            kinds::BUCKET,
            kinds::EXTERNAL_ARTIFACT,
        ],
    ),
    ("nodes", &[kinds::NODE]),
    ("gpus", &[kinds::CLUSTER_POLICY, kinds::RESOURCE_SLICE]),
    ("workloads", &[kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET, kinds::JOB, kinds::PVC]),
    ("namespaces", &[kinds::NAMESPACE]),
];

/// The beginnings of the names of the pods whose logs explain an install, even when they are ready.
const CONTROLLERS: [&str; 6] = [
    "argocd-application-controller",
    "argocd-repo-server",
    "source-controller",
    "kustomize-controller",
    "helm-controller",
    "gpu-operator",
];

/// Writes the debug bundle into `to`. It never fails: what was missed is listed in it.
/// `judged` is the failed wait's rules and last snapshot; `controller_logs` are log files on this machine.
pub async fn debug_bundle(
    api: &Api,
    judged: Option<(&Rules, &Snapshot)>,
    declared: &Secrets,
    controller_logs: &[PathBuf],
    to: &Path,
    log: &Log,
    deadline: &Deadline,
) {
    let reading = deadline.within(SECRETS_LIMIT.min(deadline.remaining() / 3));
    let (secrets, mut missing) = match Secrets::read(api, None, &reading).await {
        Ok(secrets) => (secrets, Vec::new()),
        Err(error) => (Secrets::default(), missed("the Secrets, so a value quoted here may show", Err(error))),
    };
    let bundle = &Bundle { api, to, deadline, secrets: secrets.and(declared) };
    let mut collectors: Vec<BoxFuture<'_, Missed>> = vec![
        bundle.events().map(|done| missed("events", done)).boxed(),
        bundle.helm_releases().map(|done| missed("Helm releases", done)).boxed(),
        bundle.pods().boxed(),
    ];
    collectors.extend(DUMPS.iter().map(|(name, kinds)| bundle.dump(name, kinds).boxed()));
    if let Some((rules, snapshot)) = judged {
        missing.extend(missed("the judged objects", bundle.judged(rules, snapshot, log)));
    }
    missing.extend(join_all(collectors).await.concat());
    missing.extend(controller_logs.iter().flat_map(|file| missed(file.display(), bundle.log_file(file))));

    let list = if missing.is_empty() { "Nothing was missed.".into() } else { missing.join("\n") };
    if let Err(error) = bundle.write("missed.txt", &format!("{list}\n")) {
        log.note(format!("the debug bundle is incomplete: {error}"));
    }
}

/// One line for each thing that could not be collected.
type Missed = Vec<String>;

fn missed(what: impl std::fmt::Display, outcome: Result<()>) -> Missed {
    outcome.err().map(|error| format!("{what}: {error}")).into_iter().collect()
}

struct Bundle<'a> {
    api: &'a Api,
    to: &'a Path,
    deadline: &'a Deadline,
    secrets: Secrets,
}

impl Bundle<'_> {
    /// The objects with the rules and the live verdict, from which `judge` gives the same answer offline.
    fn judged(&self, rules: &Rules, snapshot: &Snapshot, log: &Log) -> Result<()> {
        let judgement = log.events().into_iter().rev().find_map(|event| match event.what {
            Happened::Judged { judgement, .. } => Some(judgement),
            _ => None,
        });
        let mut rules = rules.clone();
        for check in &mut rules.gate.checks {
            check.command.truncate(1);
        }
        let (mut saved, mut judgement) = (self.as_list(snapshot.iter()), json!(judgement));
        self.secrets.hide_in(&mut judgement);
        saved["shakedown"] = json!({"rules": rules, "judgement": judgement});
        self.write("objects.json", &files::to_json(&saved))
    }

    async fn dump(&self, name: &str, kinds: &[GroupKind]) -> Missed {
        let lists = join_all(kinds.iter().map(|kind| self.list(kind))).await;
        let label = |(kind, list): (&GroupKind, Result<_>)| list.map_err(|error| format!("{}: {error}", kind.kind));
        let (lists, mut missing): (Vec<Vec<Object>>, Missed) = kinds.iter().zip(lists).map(label).partition_result();
        missing.extend(missed(name, self.save(name, &lists.concat())));
        missing
    }

    async fn events(&self) -> Result<()> {
        let events = self.list(&kinds::EVENT).await?;
        let line = |event: &Object| {
            let [kind, name] = ["kind", "name"].map(|key| event.at("involvedObject").key(key).text());
            format!(
                "{} {} {kind}/{name} {}\n",
                event_time(event),
                event.namespace(),
                self.secrets.text(&event_line(event))
            )
        };
        self.write("events.txt", &events.iter().map(line).sorted().collect::<String>())
    }

    /// Each revision's outcome. Values and manifests stay out, since they hold the chart's Secrets.
    async fn helm_releases(&self) -> Result<()> {
        let releases = helm::releases(self.api, None, "", &self.deadline.within(COLLECTOR_LIMIT)).await?;
        let line = |release: &helm::Release| {
            let helm::Release { namespace, name, version, info, .. } = release;
            format!(
                "{namespace}/{name} revision {version}, {}, {}: {}\n",
                release.chart(),
                info.status,
                self.secrets.text(&info.description)
            )
        };
        self.write("helm-releases.txt", &releases.iter().map(line).collect::<String>())
    }

    async fn pods(&self) -> Missed {
        let pods = match self.list(&kinds::POD).await {
            Ok(pods) => pods,
            Err(error) => return missed("pods and their logs", Err(error)),
        };
        let is_fine = |pod: &Object| {
            pod.at("status.phase").text() == "Succeeded" || pod.condition("Ready").key("status").text() == "True"
        };
        let (fine, unready): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_fine);
        let mut missing = missed("unready pods", self.save("unready-pods", &unready));
        if unready.len() > MOST_PODS {
            missing
                .push(format!("the logs of {} more unready pods: the limit is {MOST_PODS}", unready.len() - MOST_PODS));
        }
        let controllers = fine.iter().filter(|pod| CONTROLLERS.iter().any(|name| pod.name().starts_with(name)));
        // One pod of each owner comes first, so that a large DaemonSet does not crowd out the rest.
        let firsts = unready.iter().unique_by(|pod| pod.at("metadata.generateName").str().unwrap_or(pod.name()));
        let chosen = firsts.chain(&unready).unique_by(|pod| pod.id()).take(MOST_PODS);
        let deadline = self.deadline.within(COLLECTOR_LIMIT);
        let logs: Vec<_> =
            chosen.chain(controllers.take(MOST_PODS)).map(|pod| self.logs(pod, &deadline).boxed()).collect();
        missing.extend(stream::iter(logs).buffered(LOGS_AT_ONCE).concat().await);
        missing
    }

    async fn logs(&self, pod: &Object, deadline: &Deadline) -> Missed {
        let statuses = pod.at("status.initContainerStatuses").items().chain(pod.at("status.containerStatuses").items());
        let runs = statuses.flat_map(|status| {
            let has_run = [!status.at("state.waiting").exists(), status.at("lastState.terminated").exists()];
            let runs = [false, true].into_iter().zip(has_run).filter(|(_, has_run)| *has_run);
            runs.map(move |(previous, _)| (status.key("name").text().to_owned(), previous))
        });
        let (runs, mut missing) = (runs.collect_vec(), Vec::new());
        for (container, previous) in runs {
            let name = [pod.namespace(), pod.name(), &container].join("_").replace('/', "_");
            let file = format!("logs/{name}{}.log", if previous { ".previous" } else { "" });
            let text = pod_logs(self.api, pod, &container, previous, LOG_LINES, deadline).await;
            missing.extend(missed(&file, text.and_then(|text| self.write(&file, &self.secrets.text(&text)))));
        }
        missing
    }

    fn log_file(&self, path: &Path) -> Result<()> {
        if self.deadline.remaining().is_zero() {
            return Err(Error::TimedOut("copying logs".into()));
        }
        let read_tail = || {
            let (mut file, mut tail) = (std::fs::File::open(path)?, Vec::new());
            let skipped = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_FILE_BYTES)))?;
            file.take(LOG_FILE_BYTES).read_to_end(&mut tail)?;
            // Half a line could hold half a secret, which no mask would know.
            let start = tail.iter().position(|byte| *byte == b'\n').filter(|_| skipped > 0).map_or(0, |end| end + 1);
            Ok::<_, std::io::Error>(String::from_utf8_lossy(&tail[start..]).into_owned())
        };
        let name = path.file_name().unwrap_or_default().display();
        self.write(&format!("controllers/{name}"), &self.secrets.text(&read_tail().or_cannot("read it")?))
    }

    async fn list(&self, kind: &GroupKind) -> Result<Vec<Object>> {
        self.api.list(kind, None, "", &self.deadline.within(COLLECTOR_LIMIT)).await
    }

    fn save(&self, name: &str, objects: &[Object]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        self.write(&format!("cluster/{name}.json"), &files::to_json(&self.as_list(objects.iter())))
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        files::write(&self.to.join(name), secret::mask(text).as_bytes())
    }

    fn as_list<'a>(&self, objects: impl Iterator<Item = &'a Object>) -> Value {
        json!({"apiVersion": "v1", "kind": "List", "items": objects.map(|object| self.secrets.object(object)).collect_vec()})
    }
}
