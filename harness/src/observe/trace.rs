//! From a live object up through its owners to the deployer object, source and revision that it came from.

use serde::Serialize;

use crate::api::{Api, helm};
use crate::collect::redact;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::model::{Field, GroupKind, Object, ObjectId, kinds};

const LONGEST_CHAIN: usize = 32;
const INSTANCE_LABELS: [&str; 2] = ["argocd.argoproj.io/instance", "app.kubernetes.io/instance"];

/// One step of the way up.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Link {
    /// `Kind/name`; a Helm release is `Release/name`.
    pub object: String,
    pub namespace: String,
    #[serde(flatten)]
    pub origin: Origin,
}

/// What a deployer object installs. It is empty for a mere owner.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Origin {
    /// `helm`, `helmfile`, `argocd` or `flux`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployer: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Link {
    fn to(id: &ObjectId, origin: Origin) -> Self {
        let origin = Origin { source: origin.source.map(|url| redact::text(&url)), ..origin };
        Self { object: id.to_string(), namespace: id.namespace.clone(), origin }
    }
}

/// What made an object.
enum Maker {
    Object(Object),
    /// The chain ends here: at a Helm release, or at a deployer object that is gone.
    Last(Box<Link>),
}

pub struct Tracer<'a> {
    pub api: &'a Api,
    pub deadline: &'a Deadline,
}

impl Tracer<'_> {
    /// The object itself, then each thing above it.
    pub async fn chain(&self, start: Object) -> Result<Vec<Link>> {
        let (mut objects, mut last) = (vec![start], None);
        // Controllers copy marks down to what they own, so the marks of the topmost owner count first.
        let mut unasked = 0;
        while let Some(top) = objects.last().filter(|_| objects.len() < LONGEST_CHAIN && last.is_none()) {
            let mut maker = self.owner(top).await?.map(Maker::Object);
            if maker.is_none() {
                for object in objects[unasked..].iter().rev() {
                    maker = self.installer(object).await?;
                    if maker.is_some() {
                        break;
                    }
                }
                unasked = objects.len();
            }
            match maker {
                Some(Maker::Object(next)) if objects.iter().all(|seen| seen.id() != next.id()) => objects.push(next),
                Some(Maker::Last(link)) => last = Some(*link),
                _ => break,
            }
        }
        let mut chain = Vec::new();
        for object in &objects {
            chain.push(Link::to(object.id(), self.origin(object).await?));
        }
        chain.extend(last);
        Ok(chain)
    }

    async fn owner(&self, object: &Object) -> Result<Option<Object>> {
        let owners = object.at("metadata.ownerReferences").items();
        let Some(owner) = owners.rev().max_by_key(|owner| owner.key("controller").is_true()) else { return Ok(None) };
        let kind = GroupKind::of(owner.key("apiVersion").text(), owner.key("kind").text());
        let found = self.api.get(&kind.id(object.namespace(), owner.key("name").text()), self.deadline).await?;
        Ok(found.filter(|found| found.at("metadata.uid") == owner.key("uid")))
    }

    async fn installer(&self, object: &Object) -> Result<Option<Maker>> {
        for kind in [kinds::HELM_RELEASE, kinds::KUSTOMIZATION] {
            let [name, namespace] = ["name", "namespace"].map(|key| object.label(&format!("{}/{key}", kind.group)));
            if let Some(id) = name.zip(namespace).map(|(name, namespace)| kind.id(namespace, name)) {
                let found = self.api.get(&id, self.deadline).await?;
                return Ok(Some(found.map_or_else(|| gone(&id, "flux"), Maker::Object)));
            }
        }
        if let Some(id) = tracked_by(object) {
            let found = self.applications(&format!("metadata.name={}", id.name)).await?.into_iter();
            let found = found.filter(|found| id.namespace.is_empty() || found.namespace() == id.namespace);
            let found = found.max_by_key(|application| lists(application, object));
            return Ok(Some(found.map_or_else(|| gone(&id, "argocd"), Maker::Object)));
        }
        if let Some(name) = object.annotation("meta.helm.sh/release-name") {
            let namespace = object.annotation("meta.helm.sh/release-namespace").unwrap_or(object.namespace());
            return self.release(namespace, name).await.map(Some);
        }
        self.unmarked_installer(object).await
    }

    /// Argo CD marks no CRD, and its older label is one that charts set too. Helm marks neither hooks nor `crds`.
    async fn unmarked_installer(&self, object: &Object) -> Result<Option<Maker>> {
        let is_named = |application: &Object| {
            let names = [application.name().into(), format!("{}_{}", application.namespace(), application.name())];
            INSTANCE_LABELS
                .iter()
                .filter_map(|key| object.label(key))
                .any(|label| names.iter().any(|name| name == label))
        };
        let installs = |application: &Object| {
            lists(application, object) || (is_named(application) && !application.at("status.resources").exists())
        };
        if let Some(application) = unless_forbidden(self.applications("").await)?.into_iter().find(installs) {
            return Ok(Some(Maker::Object(application)));
        }
        if object.annotation("helm.sh/hook").is_none() && *object.kind() != kinds::CRD {
            return Ok(None);
        }
        let releases = unless_forbidden(helm::releases(self.api, None, "status!=superseded", self.deadline).await)?;
        let makers = releases.iter().filter(|release| release.made_unmarked(object));
        Ok(makers.max_by_key(|release| release.namespace == object.namespace()).map(helm_link))
    }

    async fn applications(&self, fields: &str) -> Result<Vec<Object>> {
        self.api.list_by_fields(&kinds::APPLICATION, None, fields, self.deadline).await
    }

    async fn release(&self, namespace: &str, name: &str) -> Result<Maker> {
        let releases =
            unless_forbidden(helm::releases(self.api, Some(namespace), &format!("name={name}"), self.deadline).await)?;
        Ok(releases.last().map_or_else(|| gone(&release_id(namespace, name), "helm"), helm_link))
    }

    async fn origin(&self, object: &Object) -> Result<Origin> {
        let flux = Origin { deployer: Some("flux"), ..Origin::default() };
        if *object.kind() == kinds::KUSTOMIZATION {
            let source = self.source(object, object.at("spec.sourceRef")).await?;
            let applied = text(object.at("status.lastAppliedRevision"));
            let attempted = text(object.at("status.lastAttemptedRevision")).filter(|it| Some(it) != applied.as_ref());
            return Ok(Origin {
                path: text(object.at("spec.path")).or_else(|| Some("./".into())),
                source: source.as_ref().map(address),
                revision: applied,
                note: attempted.map(|revision| format!("{revision} is not fully applied")),
                ..flux
            });
        }
        if *object.kind() == kinds::HELM_RELEASE {
            let references = [object.at("spec.chartRef"), object.at("spec.chart.spec.sourceRef")];
            let reference = references.into_iter().find(|reference| reference.exists()).unwrap_or_default();
            let source = self.source(object, reference).await?;
            let latest = object.at("status.history").items().next().unwrap_or_default();
            let (name, version) = (text(latest.key("chartName")), text(latest.key("chartVersion")));
            let fetched = source.as_ref().filter(|source| *source.kind() != kinds::HELM_REPOSITORY);
            let fetched = fetched.and_then(|source| text(source.at("status.artifact.revision")));
            return Ok(Origin {
                release: text(latest.key("name")).or_else(|| text(object.at("spec.releaseName"))),
                chart: name.zip(version.as_ref()).map(|(name, version)| format!("{name}-{version}")),
                path: text(object.at("spec.chart.spec.chart")),
                source: source.as_ref().map(address),
                revision: text(latest.key("ociDigest")).or(fetched).or(version),
                ..flux
            });
        }
        Ok(if *object.kind() == kinds::APPLICATION { application_origin(object) } else { Origin::default() })
    }

    async fn source(&self, user: &Object, reference: Field<'_>) -> Result<Option<Object>> {
        let kind = GroupKind::new(&kinds::OCI_REPOSITORY.group, reference.key("kind").text());
        let namespace = reference.key("namespace").str().unwrap_or(user.namespace());
        self.api.get(&kind.id(namespace, reference.key("name").text()), self.deadline).await
    }
}

/// The Application in `<application>:<group>/<kind>:<namespace>/<name>`, unless the mark was copied from elsewhere.
fn tracked_by(object: &Object) -> Option<ObjectId> {
    let (application, tracked) = object.annotation("argocd.argoproj.io/tracking-id")?.split_once(':')?;
    let (group, kind) = object.kind().parts();
    let (place, name) = tracked.strip_prefix(&format!("{group}/{kind}:"))?.split_once('/')?;
    let (namespace, application) = application.split_once('_').unwrap_or(("", application));
    // Argo CD writes the destination's namespace into the mark of a cluster-scoped object too.
    (name == object.name() && ["", place].contains(&object.namespace()))
        .then(|| kinds::APPLICATION.id(namespace, application))
}

fn lists(application: &Object, object: &Object) -> bool {
    let hooks = application.at("status.operationState.syncResult.resources").items();
    let mut listed = application.at("status.resources").items().chain(hooks).map(ObjectId::listed_as);
    listed.any(|id| {
        id.kind == *object.kind() && id.name == object.name() && ["", &*id.namespace].contains(&object.namespace())
    })
}

/// A multi-source Application's sources, paths and revisions are listed in step.
fn application_origin(application: &Object) -> Origin {
    let either = |many: &str, one: &str| {
        let many: Vec<_> = application.at(many).items().collect();
        if many.is_empty() { vec![application.at(one)] } else { many }
    };
    let sources = either("spec.sources", "spec.source");
    let joined = |texts: Vec<String>| Some(texts.join(", ")).filter(|joined| !joined.is_empty());
    let each = |path: &str| joined(sources.iter().filter_map(|source| text(source.at(path))).collect());
    let status = application.at("status.sync.status").str().unwrap_or("not synced yet");
    Origin {
        deployer: Some("argocd"),
        release: each("helm.releaseName"),
        chart: each("chart"),
        path: each("path"),
        source: each("repoURL"),
        revision: joined(
            either("status.sync.revisions", "status.sync.revision").into_iter().filter_map(text).collect(),
        ),
        note: (status != "Synced").then(|| format!("it is {status}, so what runs may be of another revision")),
    }
}

fn helm_link(release: &helm::Release) -> Maker {
    let helm::Info { status, description } = &release.info;
    let origin = Origin {
        deployer: Some("helm"),
        release: Some(release.name.clone()),
        chart: Some(release.chart()),
        revision: Some(release.version.to_string()),
        note: Some(redact::text(&format!("{status}: {description}"))),
        ..Origin::default()
    };
    let origin = match pushed_bundle(description) {
        Some((path, source, digest)) => Origin {
            deployer: Some("helmfile"),
            path: Some(path.replace('*', &release.name)),
            source: Some(source.into()),
            revision: Some(digest.into()),
            note: Some(format!("revision {} of the release is {status}", release.version)),
            ..origin
        },
        None => origin,
    };
    Maker::Last(Link::to(&release_id(&release.namespace, &release.name), origin).into())
}

/// Helm keeps no record of where a chart came from, so a lane says it in the release's description.
fn pushed_bundle(description: &str) -> Option<(&str, &str, &str)> {
    let (path, reference) = description.strip_prefix("helmfile: ")?.split_once(" from ")?;
    let (source, digest) = reference.rsplit_once('@')?;
    Some((path, source, digest))
}

fn release_id(namespace: &str, name: &str) -> ObjectId {
    GroupKind::known("helm.sh", "Release").id(namespace, name)
}

fn gone(id: &ObjectId, deployer: &'static str) -> Maker {
    let note = Some("the object names it, but it is gone, on another cluster or not readable".into());
    Maker::Last(Link::to(id, Origin { deployer: Some(deployer), note, ..Origin::default() }).into())
}

/// Where a Flux source fetches from, or else its name.
fn address(source: &Object) -> String {
    text(source.at("spec.url")).or_else(|| text(source.at("spec.endpoint"))).unwrap_or_else(|| source.id().to_string())
}

fn text(field: Field<'_>) -> Option<String> {
    field.str().filter(|text| !text.is_empty()).map(Into::into)
}

/// Many who may read a workload may not read Secrets or Applications, and can still be told the rest.
fn unless_forbidden<T>(listed: Result<Vec<T>>) -> Result<Vec<T>> {
    match listed {
        Err(Error::Environment(message)) if message.starts_with("no access (HTTP 403)") => Ok(Vec::new()),
        other => other,
    }
}
