//! Flux's sources, Kustomizations and HelmReleases.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::{generation, is_false, is_true, not_observed, reason_or, said};
use crate::judge::Reason;
use crate::judge::complaint::{self, Meaning};
use crate::judge::revision::{Pin, old_revision, same};
use crate::judge::view::View;
use crate::model::{Field, Finding, GroupKind, Object, ObjectId, State, kinds, pattern, sha256};

static DIGEST_IN_A_VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"Invalid value: "[^"]*\+[0-9a-f]{12}""#));

const SOURCES: &str = "source.toolkit.fluxcd.io";

pub fn is_flux(kind: &GroupKind) -> bool {
    kind.group == SOURCES || is_installer(kind)
}

/// Whether objects of this kind apply something, as sources do not.
pub fn is_installer(kind: &GroupKind) -> bool {
    *kind == kinds::KUSTOMIZATION || *kind == kinds::HELM_RELEASE
}

pub fn judge(view: &View, object: &Object) -> Option<Finding> {
    // No controller reconciles these: they only hold a URL.
    if *object.kind() == kinds::HELM_REPOSITORY && object.at("spec.type").text() == "oci" {
        return None;
    }
    let mut finding = unready(view, object)?;
    if finding.reason == "Rejected" && DIGEST_IN_A_VALUE.is_match(&finding.message) {
        finding.message += "; Flux adds `+` and a digest to the version of a chart that it takes from an OCIRepository, \
            so a template that puts `.Chart.Version` in a label must replace the `+`";
    }
    if !object.at("spec.suspend").is_true() {
        return Some(finding);
    }
    let message = format!("is suspended, so this will not change: {}; resume it with `flux resume`", finding.message);
    Some(Finding { state: State::Fail, reason: "Suspended".into(), message, ..finding })
}

/// The generation that a condition is about. The status's own lags during failures, and runs ahead when suspended.
fn seen_generation(object: &Object, condition: Field) -> Option<i64> {
    condition.key("observedGeneration").int().or(object.at("status.observedGeneration").int())
}

fn is_current(object: &Object, condition: Field) -> bool {
    condition.exists() && seen_generation(object, condition).is_some_and(|seen| seen >= generation(object))
}

fn unready(view: &View, object: &Object) -> Option<Finding> {
    let id = object.id();
    let current = |name| Some(object.condition(name)).filter(|condition| is_current(object, *condition));
    let stalled = current("Stalled").filter(|stalled| is_true(*stalled));
    let reconciling = current("Reconciling").filter(|reconciling| is_true(*reconciling));
    let Some(ready) = current("Ready").or(stalled) else {
        let seen = seen_generation(object, object.condition("Ready"));
        return Some(
            reconciling.map_or_else(|| not_observed(object, seen), |work| Reason::Progressing.of(id, said(work))),
        );
    };
    let is_ready = is_true(ready) && stalled.is_none();
    if let Some(finding) = behind_source(view, object, is_ready) {
        return Some(finding);
    }
    let behind = pin(view, object).filter(|pin| view.revision.is_behind(pin));
    if let Some(pin) = behind.filter(|pin| is_ready || (is_installer(object.kind()) && !pin.observed.is_empty())) {
        return Some(view.revision.finding(id, &pin));
    }
    // A new chart or new values clear the count of failures, but Released keeps the old error until the attempt ends.
    let is_first_attempt = ready.key("status").text() == "Unknown" && object.at("status.failures").int() < Some(1);
    // After a rollback or uninstall, Ready tells of that, and only Released of the error.
    let release_error = current("Released").filter(|released| is_false(*released) && !is_ready && !is_first_attempt);
    let fetch_error = current("FetchFailed").filter(|failed| is_true(*failed));
    let error = release_error.or(fetch_error).or(Some(ready).filter(|ready| is_false(*ready)));
    if let Some(stalled) = stalled {
        let detail = error.filter(|error| error.key("message") != stalled.key("message"));
        let text = said(stalled) + &detail.map(|error| format!("; {}", said(error))).unwrap_or_default();
        let read = complaint::finding(id, &text, Meaning::Passing(Reason::Retrying));
        let reason = if read.state == State::Fail { &read.reason } else { reason_or(stalled, "Stalled") }.to_owned();
        return Some(Finding { state: State::Fail, reason, ..read });
    }
    if let Some(error) = error {
        return Some(retried_error(view, object, error));
    }
    if !is_ready || is_true(object.condition("Reconciling")) {
        return Some(Reason::Progressing.of(id, said(reconciling.unwrap_or(ready))));
    }
    let seen = object.at("status.observedGeneration").int();
    if seen.is_some_and(|seen| seen < generation(object)) {
        return Some(not_observed(object, seen));
    }
    not_as_specified(object).or_else(|| behind_generator(view, object))
}

/// An error that the controller keeps retrying, whether or not that can help.
fn retried_error(view: &View, object: &Object, error: Field) -> Finding {
    let (id, text) = (object.id(), said(error));
    let otherwise = match error.key("reason").text() {
        "DependencyNotReady" | "SourceNotReady" => return Reason::Waiting.of(id, text),
        "HealthCheckFailed" if names_a_lasting_failure(view, object, &text) => {
            return Finding::new(id, State::Fail, "HealthCheckFailed", text);
        }
        "HealthCheckFailed" => return Reason::NotReady.of(id, text),
        // The ConfigMap or Secret with the variables may be on its way.
        "BuildFailed" if text.contains("substitute from") => return Reason::Retrying.of(id, text),
        "BuildFailed" => Meaning::Final("RenderFailed"),
        "ChartMutateError" => Meaning::Final("ChartMutateError"),
        "OCIArtifactLayerOperationFailed" => Meaning::Final("BadArtifact"),
        "AuthenticationFailed" if !text.contains("not found") => Meaning::Passing(Reason::Unauthorized),
        // These use up no retry, so they never stall.
        _ if text.contains("error while running post render") => Meaning::Final("RenderFailed"),
        _ if text.contains("is SOPS encrypted") => Meaning::Final("Rejected"),
        _ => Meaning::Passing(Reason::Retrying),
    };
    complaint::finding(id, &text, otherwise)
}

/// Whether a health check ended early on something that is not judged better by its own rule.
fn names_a_lasting_failure(view: &View, object: &Object, text: &str) -> bool {
    let Some((_, list)) = text.split_once("stalled resources") else { return false };
    let speaks_for_itself = |subject: &str| match subject.split('/').collect_vec()[..] {
        // Flux gives up on a pod that crashes, or is unscheduled for 15 s. On GPU nodes both are common for a while.
        ["Pod" | "StatefulSet" | "ReplicaSet", ..] => true,
        // It may have stalled on the artifact before this one.
        [kind, namespace, name] => inventory(object).any(|id| {
            (&*id.kind.kind, &*id.namespace, &*id.name) == (kind, namespace, name)
                && is_flux(&id.kind)
                && view.snapshot.get(&id).is_some()
        }),
        _ => false,
    };
    let mut entries = list.trim_start_matches([':', ' ', '[']).split(", ");
    !entries.all(|entry| entry.split_once(" status: ").is_some_and(|(subject, _)| speaks_for_itself(subject)))
}

fn newest_release(release: &Object) -> Field<'_> {
    release.at("status.history").items().next().unwrap_or_default()
}

/// The revision of its source that the object last worked on or, if it is ready, that it installed.
fn consumed(object: &Object, is_ready: bool) -> &str {
    let status = object.at("status");
    let newest = newest_release(object);
    let candidates = match object.kind().kind.as_ref() {
        "Kustomization" if is_ready => [status.key("lastAppliedRevision"), Field::default()],
        "Kustomization" => [status.key("lastAttemptedRevision"), Field::default()],
        "HelmRelease" if object.at("spec.chartRef.kind").text() == "OCIRepository" => {
            [status.key("lastAttemptedRevisionDigest"), newest.key("ociDigest")]
        }
        // Without a digest in the artifact's revision, the release records nothing that could be compared with it.
        "HelmRelease" if object.at("spec.chartRef.kind").text() == "ExternalArtifact" => {
            let version = Some(status.key("lastAttemptedRevision")).filter(|version| version.text().contains('+'));
            [status.key("lastAttemptedRevisionDigest"), version.unwrap_or_default()]
        }
        "HelmRelease" if is_ready => [newest.key("chartVersion"), status.key("lastAttemptedRevision")],
        "HelmRelease" => [status.key("lastAttemptedRevision"), Field::default()],
        _ => [status.key("observedSourceArtifactRevision"), Field::default()],
    };
    candidates.into_iter().find_map(Field::str).unwrap_or_default()
}

/// The finding for an object whose state, good or bad, comes from an artifact that is not the wanted one.
fn behind_source(view: &View, object: &Object, is_ready: bool) -> Option<Finding> {
    let source = view.snapshot.get(&source(object)?)?;
    let (offered, have) = (source.at("status.artifact.revision").str()?, consumed(object, is_ready));
    if is_ready {
        let must_tell = *object.kind() == kinds::KUSTOMIZATION;
        return ((must_tell || !have.is_empty()) && !same(have, offered))
            .then(|| old_revision(object.id(), offered, have));
    }
    let will_change = !is_current(source, source.condition("Ready"))
        || pin(view, source).is_some_and(|pin| view.revision.is_behind(&pin))
        || behind_generator(view, source).is_some();
    if will_change {
        return Some(Reason::Waiting.of(object.id(), format!("its source {} is not up to date", source.id())));
    }
    // A path that is missing is reported before the attempt is recorded, but Reconciling names the revision.
    let has_tried = same(have, offered) || object.condition("Reconciling").key("message").text().contains(offered);
    let is_queued = object.condition("Ready").key("reason").text() == "DependencyNotReady";
    (!have.is_empty() && !has_tried && !is_queued).then(|| old_revision(object.id(), offered, have))
}

/// The finding for an ExternalArtifact that was cut from earlier sources. It stays Ready, and only its generator tells.
fn behind_generator(view: &View, artifact: &Object) -> Option<Finding> {
    let maker = Some(artifact.at("spec.sourceRef")).filter(|maker| maker.key("kind").text() == "ArtifactGenerator")?;
    let generator = view.snapshot.get(&referent(artifact, &kinds::ARTIFACT_GENERATOR, maker)?)?;
    let ready = generator.condition("Ready");
    let problem = if !is_true(ready) {
        format!("is not ready: {}", said(ready))
    } else if !is_current(generator, ready)
        || generator.at("status.observedSourcesDigest").text() != sources_digest(view, generator)?
    {
        "has not built it from the current sources yet".into()
    } else {
        return None;
    };
    Some(Reason::OldRevision.of(artifact.id(), format!("{} {problem}", generator.id())))
}

/// What source-watcher records once it has built from the sources as they are now, if all are at hand.
fn sources_digest(view: &View, generator: &Object) -> Option<String> {
    let describe = |reference: Field| {
        let source = view.snapshot.get(&source_named(generator, reference)?)?;
        let [digest, revision, url] =
            ["digest", "revision", "url"].map(|key| source.at("status.artifact").key(key).text());
        Some(format!("{}=[digest={digest},revision={revision},url={url}]", reference.key("alias").text()))
    };
    let parts: Vec<_> = generator.at("spec.sources").items().map(describe).collect::<Option<_>>()?;
    Some(format!("sha256:{}", sha256(parts.iter().sorted().join("|"))))
}

/// The finding for a Ready object whose record contradicts its spec.
fn not_as_specified(object: &Object) -> Option<Finding> {
    let newest = newest_release(object);
    if let Some(status) = newest.key("status").str().filter(|status| *status != "deployed") {
        let message = format!("its newest Helm revision is {status}");
        return Some(Reason::NotReady.of(object.id(), message).values("deployed", status));
    }
    let chart = object.at("spec.chart.spec");
    let exact_version = chart.key("version").str().filter(|version| {
        chart.at("sourceRef.kind").text() == "HelmRepository" && semver::Version::parse(version).is_ok()
    });
    let digest = object.at("spec.ref.digest").str().zip(object.at("status.artifact.revision").str());
    let (wanted, have) = digest.or(exact_version.zip(newest.key("chartVersion").str()))?;
    (!same(have, wanted)).then(|| old_revision(object.id(), wanted, have))
}

/// What the object says of its own revision. One whose source is at hand is compared with that instead.
pub fn pin<'a>(view: &View, object: &'a Object) -> Option<Pin<'a>> {
    let (url, chart) = (object.at("spec.url").text(), object.at("spec.chart").text());
    if !is_installer(object.kind()) {
        let observed = object.at("status.artifact.revision").text();
        return (*object.kind() != kinds::HELM_REPOSITORY).then_some(Pin { url, chart, target: "", observed });
    }
    if source(object).is_some_and(|source| view.snapshot.get(&source).is_some()) {
        return None;
    }
    let names = ["spec.sourceRef.name", "spec.chartRef.name", "spec.chart.spec.chart"];
    let url = names.iter().find_map(|path| object.at(path).str()).unwrap_or_default();
    Some(Pin { url, chart, target: "", observed: consumed(object, is_true(object.condition("Ready"))) })
}

fn referent(object: &Object, kind: &GroupKind, reference: Field) -> Option<ObjectId> {
    let namespace = reference.key("namespace").str().filter(|namespace| !namespace.is_empty());
    Some(kind.id(namespace.unwrap_or(object.namespace()), reference.key("name").str()?))
}

fn source_named(object: &Object, reference: Field) -> Option<ObjectId> {
    referent(object, &GroupKind::new(SOURCES, reference.key("kind").text()), reference)
}

/// The source whose artifact the object consumes.
pub fn source(object: &Object) -> Option<ObjectId> {
    let reference = ["spec.sourceRef", "spec.chartRef"].map(|path| object.at(path)).into_iter().find(|at| at.exists());
    match reference {
        // An ExternalArtifact's reference is to whatever made it.
        _ if *object.kind() == kinds::EXTERNAL_ARTIFACT => None,
        Some(reference) => source_named(object, reference),
        None => {
            object.at("status.helmChart").text().split_once('/').map(|(space, name)| kinds::HELM_CHART.id(space, name))
        }
    }
}

/// The objects in `dependsOn`.
pub fn dependencies(object: &Object) -> impl Iterator<Item = ObjectId> {
    object.at("spec.dependsOn").items().filter_map(|dependency| referent(object, object.kind(), dependency))
}

/// What the object has applied to this cluster.
pub fn inventory(object: &Object) -> impl Iterator<Item = ObjectId> {
    let is_local = !object.at("spec.kubeConfig").exists();
    object.at("status.inventory.entries").items().filter(move |_| is_local).filter_map(|entry| {
        let (namespace, rest) = entry.key("id").text().split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_')?;
        Some(GroupKind::new(group, kind).id(namespace, &name.replace("__", ":")))
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::judge::{Rules, Scope};

    fn object(kind: &GroupKind, spec: Value, status: Value) -> Object {
        let metadata = json!({"name": "a", "namespace": "flux", "generation": 1});
        let api_version = format!("{}/v1", kind.group);
        let json =
            json!({"apiVersion": api_version, "kind": kind.kind, "metadata": metadata, "spec": spec, "status": status});
        Object::from_json(json).unwrap()
    }

    fn condition(name: &str, status: &str, reason: &str, message: &str) -> Value {
        json!({"type": name, "status": status, "reason": reason, "message": message, "observedGeneration": 1})
    }

    /// The verdict, and the first finding.
    fn judged(objects: impl IntoIterator<Item = Object>) -> String {
        let rules = Rules::new(Scope::Everything { namespace: None });
        let judgement = rules.judge(&objects.into_iter().collect(), Vec::new());
        let first = judgement.findings.first().map(|finding| format!(" {} {}", finding.object, finding.reason));
        format!("{}{}", judgement.verdict, first.unwrap_or_default())
    }

    #[rstest]
    #[case("run@sha256:aaaaaaa1", "pass")]
    #[case("run@sha256:bbbbbbb2", "pending ExternalArtifact/a OldRevision")]
    fn a_generated_artifact_must_come_from_the_current_sources(#[case] revision: &str, #[case] expected: &str) {
        let ready = json!([condition("Ready", "True", "Succeeded", "")]);
        let stored = json!({"digest": "sha256:d1", "revision": revision, "url": "http://s/a"});
        let sources = ["more", "all"].map(|alias| json!({"alias": alias, "kind": "OCIRepository", "name": "a"}));
        let built_from = "sha256:3a255ae684b4e4dac7f0dcabab780d98b6942d6dcc783d09e0711dcd52c31b95";
        let objects = [
            (kinds::OCI_REPOSITORY, json!({}), json!({"conditions": ready, "artifact": stored})),
            (
                kinds::ARTIFACT_GENERATOR,
                json!({"sources": sources}),
                json!({"conditions": ready, "observedSourcesDigest": built_from}),
            ),
            (
                kinds::EXTERNAL_ARTIFACT,
                json!({"sourceRef": {"kind": "ArtifactGenerator", "name": "a"}}),
                json!({"conditions": ready}),
            ),
        ];
        assert_eq!(judged(objects.map(|(kind, spec, status)| object(&kind, spec, status))), expected);
    }

    #[rstest]
    #[case(None, "pending HelmRelease/a Progressing")]
    #[case(Some(1), "fail HelmRelease/a Rejected")]
    fn an_old_error_does_not_fail_the_attempt_at_a_new_chart(#[case] failures: Option<i64>, #[case] expected: &str) {
        let conditions = [
            condition("Ready", "Unknown", "Progressing", "Running 'upgrade' action with timeout of 5m0s"),
            condition("Released", "False", "InstallFailed", r#"Service "x" is invalid: port"#),
        ];
        let status = json!({"conditions": conditions, "failures": failures});
        assert_eq!(judged([object(&kinds::HELM_RELEASE, json!({}), status)]), expected);
    }

    #[rstest]
    #[case("Pod/gpu/a status: 'Failed', StatefulSet/gpu/b status: 'Failed'", "pending HelmRelease/a NotObserved")]
    #[case("HelmRelease/flux/a status: 'Failed'", "pending HelmRelease/a NotObserved")]
    #[case("HelmRelease/flux/unseen status: 'Failed'", "fail Kustomization/a HealthCheckFailed")]
    #[case("Pod/gpu/a status: 'Failed', Job/gpu/b status: 'Failed'", "fail Kustomization/a HealthCheckFailed")]
    fn a_health_check_fails_only_for_what_cannot_recover(#[case] list: &str, #[case] expected: &str) {
        let message = format!("health check failed after 15s: failed early due to stalled resources: [{list}]");
        let status = json!({
            "conditions": [condition("Ready", "False", "HealthCheckFailed", &message)],
            "inventory": {"entries": [{"id": "flux_a_helm.toolkit.fluxcd.io_HelmRelease"}]},
        });
        let objects = [(kinds::KUSTOMIZATION, status), (kinds::HELM_RELEASE, json!({}))];
        assert_eq!(judged(objects.map(|(kind, status)| object(&kind, json!({}), status))), expected);
    }

    #[rstest]
    #[case(kinds::HELM_RELEASE, "error while running post render on manifests: x", "fail HelmRelease/a RenderFailed")]
    #[case(kinds::KUSTOMIZATION, "Secret/a/b is SOPS encrypted", "fail Kustomization/a Rejected")]
    fn what_is_retried_in_vain_fails(#[case] kind: GroupKind, #[case] message: &str, #[case] expected: &str) {
        let status = json!({"conditions": [condition("Ready", "False", "Failed", message)]});
        assert_eq!(judged([object(&kind, json!({}), status)]), expected);
    }
}
