//! Argo CD Applications. They have no `observedGeneration`, so each part of the status is tied to the spec by the
//! source and revision that it names.

use itertools::Itertools;

use super::Outcome;
use crate::judge::Reason;
use crate::judge::complaint::{self, Meaning};
use crate::judge::revision::Pin;
use crate::judge::view::View;
use crate::model::{Field, Finding, GroupKind, Object, ObjectId, Policy, State};

const RETRYING: Meaning = Meaning::Passing(Reason::Retrying);
const MOST_NAMED: usize = 5;
/// How a SyncError begins when the API server kept a sync from starting. The next refresh tries again.
const NOT_STARTED: [&str; 2] = ["error getting application", "error updating application"];

pub fn judge(view: &View, app: &Object, policy: Policy) -> Outcome {
    let id = app.id();
    // With an invalid spec the controller compares nothing, so nothing else in the status is current.
    if let Some(message) = app.condition("InvalidSpecError").key("message").str() {
        return Finding::new(id, State::Fail, "InvalidSpecError", message).into();
    }
    let compared = app.at("status.sync.comparedTo");
    let error = app.at("status.conditions").items().find(|condition| {
        let name = condition.key("type").text();
        name.ends_with("Error") && name != "SyncError"
    });
    let has_compared = sources(compared).any(|source| !is_zero(source));
    if (has_compared || error.is_none()) && !describes_spec(app, compared) {
        return Reason::NotObserved.of(id, "Argo CD has not compared its current spec yet").into();
    }
    let behind = pins(app).find(|pin| view.revision.is_behind(pin) && (error.is_none() || pin.is_resolved()));
    if let Some(pin) = behind {
        return view.revision.finding(id, &pin).into();
    }
    if let Some(error) = error {
        let text = format!("{}: {}", error.key("type").text(), error.key("message").text());
        return complaint::finding(id, &text, RETRYING).into();
    }
    operation(app, policy).map(explain_generated_name).map_or_else(|| arms(app, policy), Outcome::from)
}

/// Argo CD puts the first seven characters of the revision into a hook's generated name.
fn explain_generated_name(mut finding: Finding) -> Finding {
    if finding.message.contains("sha256:-") {
        let cause = "Argo CD cannot make a valid name from `generateName` and an OCI digest, so give the hook a `name`";
        finding.message = format!("{cause}; {}", finding.message);
    }
    finding
}

/// `sources` if there are any, and otherwise `source`.
fn sources(holder: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    several_or_one(holder, "sources", "source")
}

fn revisions(holder: Field<'_>) -> impl Iterator<Item = &str> {
    several_or_one(holder, "revisions", "revision").map(Field::text)
}

fn several_or_one<'a>(holder: Field<'a>, several: &str, one: &str) -> impl Iterator<Item = Field<'a>> + use<'a> {
    let several = holder.key(several).items();
    let one = Some(holder.key(one)).filter(|one| one.exists() && several.clone().next().is_none());
    several.chain(one)
}

/// Each source with the revision that it was last compared at.
pub fn pins(app: &Object) -> impl Iterator<Item = Pin<'_>> {
    let hydrated = Some(app.at("spec.sourceHydrator.drySource")).filter(|source| source.exists());
    let observed = revisions(app.at("status.sync")).chain(std::iter::repeat(""));
    sources(app.at("spec")).chain(hydrated).zip(observed).map(|(source, observed)| Pin {
        url: source.key("repoURL").text(),
        chart: source.key("chart").text(),
        target: source.key("targetRevision").text(),
        observed,
    })
}

fn is_zero(field: Field) -> bool {
    field.text().is_empty()
        && !field.is_true()
        && field.int().unwrap_or(0) == 0
        && field.items().next().is_none()
        && field.entries().all(|(_, value)| is_zero(value))
}

/// Equality as Go sees it, where an absent field and an empty one are the same.
fn alike(a: Field, b: Field) -> bool {
    let covers = |a: Field, b: Field| a.entries().all(|(key, value)| alike(value, b.key(key)));
    match (a.entries().next(), a.items().next()) {
        _ if a == b => true,
        (Some(_), _) => covers(a, b) && b.entries().all(|(key, value)| a.key(key).exists() || is_zero(value)),
        (_, Some(_)) => all_alike(a.items(), b.items()),
        _ => is_zero(a) && is_zero(b),
    }
}

fn all_alike<'a, 'b>(a: impl Iterator<Item = Field<'a>>, b: impl Iterator<Item = Field<'b>>) -> bool {
    a.zip_longest(b).all(|pair| pair.both().is_some_and(|(a, b)| alike(a, b)))
}

fn has_sources_of_spec(app: &Object, holder: Field) -> bool {
    app.at("spec.sourceHydrator").exists() || all_alike(sources(app.at("spec")), sources(holder))
}

fn describes_spec(app: &Object, compared: Field) -> bool {
    // Argo CD may fill in the server of a destination that is given by name, so only what the spec sets is compared.
    let mut destination = app.at("spec.destination").entries();
    // Only a rule that has gone can hide a difference, and older controllers record none.
    let ignored = compared.key("ignoreDifferences");
    compared.exists()
        && has_sources_of_spec(app, compared)
        && (is_zero(ignored) || alike(ignored, app.at("spec.ignoreDifferences")))
        && destination.all(|(key, value)| alike(value, compared.key("destination").key(key)))
}

/// Whether the last operation was for the spec and revision that are wanted now.
fn is_current(app: &Object, state: Field) -> bool {
    let result = Some(state.key("syncResult")).filter(|result| result.exists()).unwrap_or(state.at("operation.sync"));
    let unresolved = revisions(result).all(str::is_empty);
    (sources(result).all(is_zero) || has_sources_of_spec(app, result))
        && (unresolved || revisions(result).eq(revisions(app.at("status.sync"))))
}

pub fn has_synced_its_revision(app: &Object) -> bool {
    let state = app.at("status.operationState");
    state.exists() && is_current(app, state)
}

/// The worst of the errors in an operation, with the resource that it came from.
fn sync_error(app: &Object, state: Field) -> Option<Finding> {
    let failed = state.at("syncResult.resources").items().filter(|resource| {
        resource.key("status").text() == "SyncFailed" || matches!(resource.key("hookPhase").text(), "Failed" | "Error")
    });
    let texts = failed.map(|resource| {
        let hook = resource.key("hookType").str().map(|hook| format!("the {hook} hook ")).unwrap_or_default();
        format!("{hook}{} failed: {}", ObjectId::listed_as(resource), resource.key("message").text())
    });
    let has_erred = state.key("retryCount").int().unwrap_or(0) > 0
        || matches!(state.key("phase").text(), "Failed" | "Error")
        || state.key("message").text().contains("Retrying attempt");
    let summary = has_erred.then(|| state.key("message").text().to_owned());
    let findings = texts.chain(summary).map(|text| complaint::finding(app.id(), &text, RETRYING));
    findings.rev().max_by_key(|finding| (finding.state, finding.reason != Reason::Retrying.name()))
}

/// What the last operation, or the one that is asked for, has against a pass.
fn operation(app: &Object, policy: Policy) -> Option<Finding> {
    let (id, state) = (app.id(), app.at("status.operationState"));
    let (phase, message) = (state.key("phase").text(), state.key("message").text());
    let is_running = matches!(phase, "Running" | "Terminating");
    let has_failed = matches!(phase, "Failed" | "Error");
    if !is_running && app.at("operation").exists() {
        return Some(Reason::Progressing.of(id, "a sync is about to start"));
    }
    if !is_running && !has_failed {
        let refusal = app.condition("SyncError").key("message").str()?;
        // A new operation has ended well, and the next refresh clears this condition.
        let is_stale = refusal.starts_with("Failed") && phase == "Succeeded";
        let meaning = if is_stale {
            Reason::NotObserved.of(id, refusal)
        } else if NOT_STARTED.iter().any(|start| refusal.starts_with(start)) {
            Reason::Retrying.of(id, refusal)
        } else {
            Finding::new(id, State::Fail, "SyncError", refusal)
        };
        return Some(meaning);
    }
    if !is_current(app, state) {
        return Some(
            Reason::NotObserved.of(id, format!("its last sync ({phase}) is of an earlier spec or revision: {message}")),
        );
    }
    match sync_error(app, state) {
        // Automated sync never tries a failed revision again.
        Some(error) if has_failed && error.state != State::Fail => {
            let message = format!("the sync failed and will not be retried: {}", error.message);
            Some(Finding { state: State::Fail, reason: "SyncFailed".into(), message, ..error })
        }
        Some(error) => Some(error),
        None => {
            let is_excused = policy == Policy::Tolerant
                && phase == "Running"
                && running_hooks(app).next().is_none()
                && !app.condition("SyncError").exists();
            (!is_excused).then(|| Reason::Progressing.of(id, format!("a sync is running: {message}")))
        }
    }
}

/// The sync and health states that the policy accepts.
fn arms(app: &Object, policy: Policy) -> Outcome {
    let [sync, health] = ["status.sync.status", "status.health.status"].map(|at| app.at(at).str().unwrap_or("Unknown"));
    let state = app.at("status.operationState");
    let is_lenient = match (sync, health) {
        ("Synced", "Healthy") if state.key("phase").text() != "Running" => return Outcome::Ready,
        ("Synced", "Healthy" | "Progressing" | "Degraded") => true,
        ("OutOfSync", "Healthy") => state.key("phase").text() == "Succeeded" && is_current(app, state),
        _ => false,
    };
    let observed = format!("{sync} and {health}");
    if is_lenient && policy == Policy::Tolerant {
        let running = if state.key("phase").text() == "Running" { ", with a sync still running" } else { "" };
        return Outcome::Lenient(format!("{}: {observed}{running}", app.id()));
    }
    let reason = match (sync, health) {
        (_, "Degraded") => Reason::Degraded,
        (_, "Suspended") => Reason::Suspended,
        ("OutOfSync", _) => Reason::OutOfSync,
        _ => Reason::Progressing,
    };
    let troubled = app.at("status.resources").items().filter_map(|resource| {
        let health = resource.at("health.status").str().filter(|health| *health != "Healthy");
        let state = health.or(resource.key("status").str().filter(|sync| *sync != "Synced"))?;
        let words = resource.at("health.message").str().map(|words| format!(" ({words})")).unwrap_or_default();
        Some(format!("; {} is {state}{words}", ObjectId::listed_as(resource)))
    });
    let automated = app.at("spec.syncPolicy.automated");
    let is_manual = sync == "OutOfSync" && (!automated.exists() || automated.key("enabled").bool() == Some(false));
    let hint = if is_manual { "; automated sync is off" } else { "" };
    let message = format!("is {observed}{}{hint}", troubled.take(MOST_NAMED).collect::<String>());
    reason.of(app.id(), message).values("Synced and Healthy", observed).into()
}

impl ObjectId {
    /// The object that an entry of an Application's `status.resources` or sync result names.
    pub fn listed_as(entry: Field) -> Self {
        let text = |key| entry.key(key).text();
        GroupKind::new(text("group"), text("kind")).id(text("namespace"), text("name"))
    }
}

fn hooks<'a>(app: &'a Object, phase: &'static str) -> impl Iterator<Item = Field<'a>> {
    let resources = app.at("status.operationState.syncResult.resources").items();
    resources.filter(move |resource| resource.key("hookType").exists() && resource.key("hookPhase").text() == phase)
}

fn running_hooks(app: &Object) -> impl Iterator<Item = Field<'_>> {
    hooks(app, "Running")
}

/// The Applications that an app-of-apps lists.
pub fn children(app: &Object) -> impl Iterator<Item = ObjectId> {
    let listed = app.at("status.resources").items().filter(|resource| {
        resource.key("kind").text() == "Application"
            && resource.key("group").text() == "argoproj.io"
            && !resource.key("hook").is_true()
            && !resource.key("requiresPruning").is_true()
    });
    listed
        .map(ObjectId::listed_as)
        .map(|id| if id.namespace.is_empty() { id.kind.id(app.namespace(), &id.name) } else { id })
}

/// Whether the Application's destination is the cluster that it is in.
pub fn is_local(app: &Object) -> bool {
    app.at("spec.destination.server").text().contains("kubernetes.default.svc")
        || app.at("spec.destination.name").text() == "in-cluster"
}

/// The objects that the Application has put in this cluster, with the hooks that hold up its sync.
pub fn resources(app: &Object) -> Vec<ObjectId> {
    if !is_local(app) {
        return children(app).collect();
    }
    // A failed hook is no cause while a retry is still to replace it.
    let has_given_up = app.at("status.operationState.phase").text() == "Failed";
    let hooks = running_hooks(app).chain(hooks(app, "Failed").filter(|_| has_given_up));
    app.at("status.resources")
        .items()
        .filter(|resource| !resource.key("hook").is_true())
        .chain(hooks)
        .map(ObjectId::listed_as)
        .collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use crate::bundle::helm::merge_values;
    use crate::judge::{Rules, Scope};
    use crate::model::{Object, Verdict};

    fn verdict(change: Value) -> Verdict {
        let spec = json!({"source": {"repoURL": "git", "path": "a"}, "destination": {"name": "in-cluster"}});
        let app = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "a"}, "spec": spec,
            "status": {"health": {"status": "Healthy"}, "sync": {"status": "Synced", "comparedTo": spec}},
        });
        let snapshot = [Object::from_json(merge_values(&[app, change])).unwrap()].into_iter().collect();
        Rules::new(Scope::Argocd { namespace: None, root: None }).judge(&snapshot, Vec::new()).verdict
    }

    #[rstest]
    #[case::kept(true, true, Verdict::Pass)]
    #[case::added(true, false, Verdict::Pass)]
    #[case::removed(false, true, Verdict::Pending)]
    fn synced_under_a_rule_that_has_gone_is_stale(#[case] now: bool, #[case] then: bool, #[case] expected: Verdict) {
        let rules = |has: bool| json!({"ignoreDifferences": has.then(|| json!([{"kind": "Deployment"}]))});
        assert_eq!(verdict(json!({"spec": rules(now), "status": {"sync": {"comparedTo": rules(then)}}})), expected);
    }

    #[rstest]
    #[case(r#"error updating application "a": etcdserver: leader changed"#, Verdict::Pending)]
    #[case("Skipping sync attempt to [abc]: auto-sync will wipe out all resources", Verdict::Fail)]
    fn a_sync_that_could_not_start_fails_only_if_it_is_refused(#[case] message: &str, #[case] expected: Verdict) {
        assert_eq!(verdict(json!({"status": {"conditions": [{"type": "SyncError", "message": message}]}})), expected);
    }
}
