//! A stand-in for Flux's controllers, which ship only as images. It acts on the real CRDs by running the real `flux`
//! and `helm`, and reports as source-controller 1.8, kustomize-controller 1.8 and helm-controller 1.5 do.

mod apply;
mod artifact;
mod charts;
mod copy;
mod generator;
mod health;
mod helm;
mod kstatus;
mod kustomization;
mod oci_repository;
mod release;
mod sourceignore;
mod status;
mod support;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use super::Running;
use super::resources::{CRDS, NAMESPACES};
use super::runtime::{Cache, Client, Next, Outcome, Queue, Resource, Watch};
use super::{START_LIMIT, START_POLL};
use crate::deadline::{Attempt, Deadline};
use crate::error::Result;
use crate::model::{Field, GroupKind, Object, ObjectId, kinds};
use crate::process::Command;
use crate::tools::{Tool, Tools};
use crate::yaml;
use status::Status;

/// The programs that the emulator runs.
pub const TOOLS: &[Tool] = &[Tool::Flux, Tool::Helm];

/// What the emulation leaves unproven.
pub const DISCLOSURE: &str = "Flux is emulated: a stand-in reconciles the real CRDs by running the real flux and helm, \
                              so Flux's own controllers, their timing and their permissions are unproven.";

const OCI_REPOSITORIES: Resource = Resource::v1(kinds::OCI_REPOSITORY, "ocirepositories");
const HELM_CHARTS: Resource = Resource::v1(kinds::HELM_CHART, "helmcharts");
const EXTERNAL_ARTIFACTS: Resource = Resource::v1(kinds::EXTERNAL_ARTIFACT, "externalartifacts");
const RESOURCES: [Resource; 9] = [
    OCI_REPOSITORIES,
    HELM_CHARTS,
    EXTERNAL_ARTIFACTS,
    Resource::v1(kinds::HELM_REPOSITORY, "helmrepositories"),
    Resource::v1(kinds::GIT_REPOSITORY, "gitrepositories"),
    Resource::v1(kinds::BUCKET, "buckets"),
    Resource::v1(kinds::KUSTOMIZATION, "kustomizations"),
    Resource::at("v2", kinds::HELM_RELEASE, "helmreleases"),
    Resource::at("v1beta1", kinds::ARTIFACT_GENERATOR, "artifactgenerators"),
];

const FINALIZER: &str = "finalizers.fluxcd.io";
const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
const FIRST_RETRY: Duration = Duration::from_millis(750);
/// How many objects may run `flux`, and how many `helm`, at once.
const PROGRAMS_AT_ONCE: usize = 8;

/// Installs Flux's real CRDs and the `flux-system` namespace, and starts the reconciler. It works in `dir`.
pub async fn start(
    client: kube::Client,
    kubeconfig: PathBuf,
    kube_cache: PathBuf,
    tools: Tools,
    dir: PathBuf,
) -> Result<Running> {
    const DOING: &str = "starting the Flux emulator";
    let deadline = Deadline::after(START_LIMIT);
    let flux = Arc::new(Flux {
        client: Client(client),
        cache: Cache::new(|object| needs(object).iter().map(tag).collect()),
        queue: Queue::default(),
        discovery: apply::Discovery::default(),
        passes: Mutex::default(),
        flux_slots: Semaphore::new(PROGRAMS_AT_ONCE),
        helm_slots: Semaphore::new(PROGRAMS_AT_ONCE),
        kubeconfig,
        kube_cache,
        tools,
        dir,
    });
    let export = flux.cli().args(["install", "--export", "--components-extra=source-watcher"]);
    let export =
        export.arg("--components=source-controller,kustomize-controller,helm-controller").run(&deadline).await?;
    let objects: Vec<Value> = yaml::printed(&export, Path::new("flux install --export"))?;
    let wanted = objects.iter().filter_map(|object| {
        let resource = [CRDS, NAMESPACES].into_iter().find(|resource| object["kind"] == *resource.kind.kind)?;
        let client = &flux.client;
        Some(deadline.retry(DOING, move || {
            let resource = resource.clone();
            async move { client.create(&resource, object.clone()).await.map_err(Attempt::again) }
        }))
    });
    try_join_all(wanted).await?;

    let mut running = Running::default();
    for resource in RESOURCES {
        let flux = flux.clone();
        running.tasks.spawn(async move {
            flux.cache.follow(&flux.client, Watch::all(resource), &|object| flux.changed(object)).await;
        });
    }
    while !RESOURCES.iter().all(|resource| flux.cache.has_listed(&resource.kind)) {
        deadline.sleep(DOING, START_POLL).await?;
    }
    // A Kustomization waits for the objects that it applied, so a limit on passes could leave none free for those.
    running.tasks.spawn(async move { flux.queue.work(usize::MAX, |id| flux.reconcile(id)).await });
    Ok(running)
}

struct Flux {
    client: Client,
    cache: Cache,
    queue: Queue<ObjectId>,
    discovery: apply::Discovery,
    passes: Mutex<BTreeMap<ObjectId, Pass>>,
    flux_slots: Semaphore,
    helm_slots: Semaphore,
    kubeconfig: PathBuf,
    /// The `KUBECACHEDIR` that every Helm shares.
    kube_cache: PathBuf,
    tools: Tools,
    dir: PathBuf,
}

/// An object's last pass. No other follows until its inputs change or its time comes.
#[derive(Clone)]
struct Pass {
    inputs: String,
    next: Option<Instant>,
    failures: u32,
}

/// How a pass ended.
enum Ended {
    /// Look again after this long.
    After(Duration),
    /// Look again with backoff.
    Failed,
    /// Look again when a source or a dependency changes.
    Waiting,
    /// Only a change of inputs can help.
    Stalled,
}

impl Flux {
    fn changed(&self, object: &Object) {
        self.queue.add(object.id().clone());
        self.cache.tagged(&tag(object.id())).iter().for_each(|dependant| self.queue.add(dependant.id().clone()));
    }

    /// The `flux` program, with none of the user's credentials.
    fn cli(&self) -> Command {
        self.tools.command(Tool::Flux).env("KUBECONFIG", &self.kubeconfig).env("DOCKER_CONFIG", &self.dir)
    }

    async fn reconcile(&self, id: ObjectId) -> Next {
        let passes = || self.passes.lock().unwrap_or_else(PoisonError::into_inner);
        let (Some(object), Some(resource)) = (self.cache.get(&id), resource_of(&id.kind)) else {
            passes().remove(&id);
            return Ok(None);
        };
        if object.at("metadata.deletionTimestamp").exists() {
            return self.finalize(&resource, &object).await.map(|()| None);
        }
        if object.at("spec.suspend").is_true() || id.kind == kinds::EXTERNAL_ARTIFACT {
            return Ok(None);
        }
        let inputs = self.inputs(&object);
        let last = passes().get(&id).filter(|last| last.inputs == inputs).cloned();
        if let Some(Pass { next, .. }) = &last
            && next.is_none_or(|time| time > Instant::now())
        {
            return Ok(next.map(|time| time.duration_since(Instant::now())));
        }
        if [kinds::KUSTOMIZATION, kinds::HELM_RELEASE].contains(&id.kind) {
            self.set_finalizer(&resource, &object, true).await?;
        }
        let mut status = Status::of(self, resource, object);
        let ended = self.pass(&mut status).await?;
        status.finish().await?;

        let failures = last.map_or(0, |last| last.failures);
        let (pause, failures) = match ended {
            Ended::Waiting => return Ok(None),
            Ended::After(pause) => (Some(pause), 0),
            Ended::Failed => (Some(FIRST_RETRY * (1 << failures.min(10))), failures + 1),
            Ended::Stalled => (None, 0),
        };
        passes().insert(id, Pass { inputs, next: pause.map(|pause| Instant::now() + pause), failures });
        Ok(pause)
    }

    async fn pass(&self, status: &mut Status<'_>) -> Outcome<Ended> {
        let object = &status.object.clone();
        if let Some(refusal) = support::refusal(object) {
            status.fail("NotEmulated", &refusal);
            return Ok(status.stall("NotEmulated", &refusal));
        }
        match object.kind().parts().1 {
            "OCIRepository" => oci_repository::reconcile(self, object, status).await,
            "HelmRepository" => charts::reconcile_repository(self, object, status).await,
            "HelmChart" => charts::reconcile_chart(self, object, status).await,
            "ArtifactGenerator" => generator::reconcile(self, object, status).await,
            "Kustomization" => kustomization::reconcile(self, object, status).await,
            _ => release::reconcile(self, object, status).await,
        }
    }

    /// What, when it changes, calls for a pass at once.
    fn inputs(&self, object: &Object) -> String {
        let sources = sources(object).into_iter().filter_map(|id| self.cache.get(&id));
        let artifacts: Vec<_> = sources.map(|source| source.at("status.artifact").to_json()).collect();
        let own = ["metadata.uid", "metadata.generation"].map(|path| object.at(path).to_json());
        json!([own, object.annotation(REQUESTED_AT), artifacts]).to_string()
    }

    async fn finalize(&self, resource: &Resource, object: &Object) -> Outcome {
        if object.at("metadata.finalizers").items().all(|name| name.text() != FINALIZER) {
            return Ok(());
        }
        match object.kind().parts().1 {
            _ if object.at("spec.suspend").is_true() => {}
            "Kustomization" => kustomization::finalize(self, object).await?,
            "HelmRelease" => release::finalize(self, object).await?,
            _ => {}
        }
        self.set_finalizer(resource, object, false).await
    }

    async fn set_finalizer(&self, resource: &Resource, object: &Object, is_wanted: bool) -> Outcome {
        let others = object.at("metadata.finalizers").items().map(Field::text).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(is_wanted.then_some(FINALIZER)).collect();
        self.cache.refresh(self.client.patch(resource, object, json!({"metadata": {"finalizers": finalizers}})).await?);
        Ok(())
    }
}

fn resource_of(kind: &GroupKind) -> Option<Resource> {
    RESOURCES.into_iter().find(|resource| resource.kind == *kind)
}

fn tag(id: &ObjectId) -> String {
    format!("{} {id}", id.namespace)
}

/// The object that a reference names. Its namespace defaults to that of the object that holds it.
fn referent(kind: GroupKind, reference: Field, holder: &Object) -> ObjectId {
    let namespace = reference.key("namespace").str().filter(|namespace| !namespace.is_empty());
    kind.id(namespace.unwrap_or(holder.namespace()), reference.key("name").text())
}

fn source_named(reference: Field, holder: &Object) -> ObjectId {
    referent(GroupKind::new(&kinds::OCI_REPOSITORY.group, reference.key("kind").text()), reference, holder)
}

fn sources(object: &Object) -> Vec<ObjectId> {
    let references = object.at("spec.sources").items().chain([object.at("spec.sourceRef"), object.at("spec.chartRef")]);
    let named = references.filter(|reference| reference.exists()).map(|reference| source_named(reference, object));
    named.chain(charts::generated_for(object)).collect()
}

fn dependencies(object: &Object) -> impl Iterator<Item = ObjectId> {
    object.at("spec.dependsOn").items().map(|reference| referent(object.kind().clone(), reference, object))
}

fn needs(object: &Object) -> Vec<ObjectId> {
    sources(object).into_iter().chain(dependencies(object)).collect()
}

/// An object as Flux's messages name it.
fn namespaced(id: &ObjectId) -> String {
    format!("{}/{}", id.namespace, id.name)
}

/// The API server's words for an object that does not exist.
fn not_found(id: &ObjectId) -> String {
    format!("{}.{} {:?} not found", id.kind.kind, id.kind.group, id.name)
}

fn duration(field: Field) -> Option<Duration> {
    humantime::parse_duration(field.str()?).ok().filter(|duration| !duration.is_zero())
}

fn interval(object: &Object) -> Duration {
    duration(object.at("spec.interval")).unwrap_or(Duration::from_secs(3600))
}

/// A duration as Go prints it, to the second.
fn go_duration(duration: Duration) -> String {
    match (duration.as_secs() / 3600, duration.as_secs() / 60 % 60, duration.as_secs() % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}
