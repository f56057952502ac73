//! Hooks that a deployer's own verdict does not vouch for.

use super::installed::argocd_hooks;
use crate::judge::argocd;
use crate::model::{Object, kinds};

const ARGOCD_PHASES: [&str; 3] = ["PreSync", "Sync", "PostSync"];
const HELM_PHASES: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];

/// Why an Application that passes by its status has not been through its hooks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unfinished {
    /// The `tolerant` policy accepts a running sync, whose last hooks may not have started.
    Running,
    /// Argo CD starts no sync when only hooks are new.
    NeverRun,
}

pub fn unfinished(application: &Object, declared: &[Object]) -> Option<Unfinished> {
    let mut hooks = declared.iter().filter(|hook| runs_in_a_sync(hook));
    if application.at("status.operationState.phase").text() == "Running" {
        return hooks.next().map(|_| Unfinished::Running);
    }
    let is_new = |hook: &Object| argocd_hooks(application).all(|ran| !is_run_of(hook, &ran));
    (!argocd::has_synced_its_revision(application) && hooks.any(is_new)).then_some(Unfinished::NeverRun)
}

fn is_run_of(hook: &Object, ran: &str) -> bool {
    let is_prefix = hook.at("metadata.generateName").text() == hook.name();
    ran.strip_prefix(&hook.id().to_string()).is_some_and(|rest| rest.is_empty() || is_prefix)
}

fn runs_in_a_sync(hook: &Object) -> bool {
    let names =
        |key, phases: &[&str]| Some(hook.annotation(key)?.split(',').any(|phase| phases.contains(&phase.trim())));
    names("argocd.argoproj.io/hook", &ARGOCD_PHASES).or(names("helm.sh/hook", &HELM_PHASES)) == Some(true)
}

/// Helm takes such a hook for done as soon as it exists.
pub fn keeps_running(hook: &Object) -> bool {
    [kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET].contains(hook.kind())
        && !hook.at("metadata.deletionTimestamp").exists()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn synced(revision: &str, hook: &str) -> Value {
        let resources = json!([{"kind": "Job", "name": hook, "hookType": "PostSync"}]);
        json!({"phase": "Succeeded", "syncResult": {"revision": revision, "resources": resources}})
    }

    #[rstest]
    #[case(json!({"name": "migrate"}), false)]
    #[case(json!({"name": "migrate", "generateName": "migrate"}), true)]
    fn only_a_generated_name_is_a_prefix(#[case] metadata: Value, #[case] expected: bool) {
        let hook = Object::from_json(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata})).unwrap();
        assert_eq!(is_run_of(&hook, "Job/migrate-4f2a"), expected);
    }

    #[rstest]
    #[case::no_sync("post-install", Value::Null, Some(Unfinished::NeverRun))]
    #[case::new_in_this_revision("post-upgrade", synced("old", "other"), Some(Unfinished::NeverRun))]
    #[case::ran_before("post-upgrade", synced("old", "migrate"), None)]
    #[case::named_otherwise_on_the_cluster("post-install", synced("new", "other"), None)]
    #[case::under_way("pre-delete, post-install", json!({"phase": "Running"}), Some(Unfinished::Running))]
    #[case::not_for_an_install("pre-delete", Value::Null, None)]
    fn a_hook_must_have_had_its_sync(#[case] phases: &str, #[case] last: Value, #[case] expected: Option<Unfinished>) {
        let metadata = json!({"name": "migrate", "annotations": {"helm.sh/hook": phases}});
        let hook = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata});
        let application = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "a"},
            "status": {"sync": {"revision": "new"}, "operationState": last},
        });
        let [hook, application] = [hook, application].map(|object| Object::from_json(object).unwrap());
        assert_eq!(unfinished(&application, &[hook]), expected);
    }
}
