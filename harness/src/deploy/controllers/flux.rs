//! Flux, from the manifests that its CLI carries.

use std::path::Path;

use serde_json::{Value, json};

use super::placement::Placement;
use super::{INSTALLED, mirror};
use crate::api::Api;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{Object, kinds};
use crate::process::Scratch;
use crate::tools::{Tool, Tools};
use crate::yaml;

const NAMESPACE: &str = "flux-system";
/// Each CRD, with the version that bundles use.
const CRDS: [(&str, &str); 3] = [
    ("ocirepositories.source.toolkit.fluxcd.io", "v1"),
    ("kustomizations.kustomize.toolkit.fluxcd.io", "v1"),
    ("helmreleases.helm.toolkit.fluxcd.io", "v2"),
];
const WATCHER_CRD: (&str, &str) = ("artifactgenerators.source.extensions.fluxcd.io", "v1beta1");
const TUNING: [&str; 2] = [
    // The default of 30s would be paid once for each level of `dependsOn`.
    "--requeue-dependency=2s",
    // An object keeps its worker while it waits. By default, four that wait for a fifth keep it from ever starting.
    "--concurrent=32",
];

pub async fn ensure(needs_watcher: bool, api: &Api, log: &Log, deadline: &Deadline) -> Result<String> {
    let (mut has_flux, mut missing) = (false, Vec::new());
    for (name, version) in CRDS.into_iter().chain(needs_watcher.then_some(WATCHER_CRD)) {
        let crd = api.get(&kinds::CRD.id("", name), deadline).await?;
        has_flux |= crd.is_some();
        if !crd.is_some_and(|crd| serves(&crd, version)) {
            missing.push(format!("{name} {version}"));
        }
    }
    if missing.is_empty() {
        return namespace(api, deadline).await;
    }
    if has_flux {
        let home = api.get(&kinds::NAMESPACE.id("", NAMESPACE), deadline).await?;
        if home.is_none_or(|home| home.annotation(INSTALLED).is_none()) {
            return Err(Error::environment(format!(
                "the cluster's Flux is used as it is, and lacks {}; add or upgrade the controller with `flux install`{}",
                missing.join(" and "),
                if needs_watcher { " and `--components-extra=source-watcher`" } else { "" },
            )));
        }
    }
    install(needs_watcher, api, log, deadline).await?;
    Ok(NAMESPACE.into())
}

fn serves(crd: &Object, version: &str) -> bool {
    crd.at("spec.versions").items().any(|entry| entry.key("name").text() == version && entry.key("served").is_true())
}

/// Where the Flux that is already there runs.
async fn namespace(api: &Api, deadline: &Deadline) -> Result<String> {
    let found = api.list_by_fields(&kinds::DEPLOYMENT, None, "metadata.name=source-controller", deadline).await?;
    match found.iter().map(Object::namespace).min_by_key(|namespace| *namespace != NAMESPACE) {
        Some(namespace) => Ok(namespace.into()),
        // Its controllers run outside the cluster.
        None if api.get(&kinds::NAMESPACE.id("", NAMESPACE), deadline).await?.is_some() => Ok(NAMESPACE.into()),
        None => Err(Error::environment(format!(
            "the cluster has Flux's CRDs, but no source-controller and no namespace {NAMESPACE}; run `flux install`"
        ))),
    }
}

async fn install(with_watcher: bool, api: &Api, log: &Log, deadline: &Deadline) -> Result<()> {
    let placement = Placement::find("Flux", api, deadline).await?;
    log.progress("installing Flux");
    let scratch = Scratch::new()?;
    let exported = Tools::get(&[Tool::Flux], log, deadline)
        .await?
        .command(Tool::Flux)
        .env("TMPDIR", scratch.path())
        .args(["install", "--export", "--components=source-controller,kustomize-controller,helm-controller"])
        .flag("namespace", NAMESPACE)
        .args(with_watcher.then_some("--components-extra=source-watcher"))
        .args(mirror("SHAKEDOWN_FLUX_IMAGES").map(|registry| format!("--registry={registry}")))
        .run(deadline)
        .await?;
    let objects = yaml::printed(&exported, Path::new("the output of `flux install`"))
        .map_err(|problem| Error::environment(problem.to_string()))?;
    for object in objects {
        api.apply(&adapted(object, &placement), deadline).await??;
    }
    log.setting_changed(format!(
        "Flux's controllers run with {}, and without notification-controller",
        TUNING.join(" ")
    ));
    deadline.retry("waiting for Flux's controllers", || are_available(api, deadline)).await
}

fn adapted(mut object: Value, placement: &Placement) -> Value {
    if object["kind"] == "Namespace" {
        object["metadata"]["annotations"][INSTALLED] = json!("true");
    }
    if object["kind"] == "Deployment" {
        let has_dependents =
            matches!(object["metadata"]["name"].as_str(), Some("kustomize-controller" | "helm-controller"));
        let pod = &mut object["spec"]["template"]["spec"];
        pod["tolerations"] = json!(placement.tolerations);
        pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [{"matchExpressions": Placement::real_nodes()}]});
        if has_dependents && let Some(args) = pod.pointer_mut("/containers/0/args").and_then(Value::as_array_mut) {
            args.extend(TUNING.map(Value::from));
        }
    }
    object
}

async fn are_available(api: &Api, deadline: &Deadline) -> Result<(), Attempt> {
    let controllers = api.list(&kinds::DEPLOYMENT, Some(NAMESPACE), "app.kubernetes.io/part-of=flux", deadline).await?;
    let is_available = |controller: &&Object| {
        controller.at("status.observedGeneration").int() >= controller.at("metadata.generation").int()
            && controller.at("status.availableReplicas").int() > Some(0)
            && controller.at("status.updatedReplicas").int() == controller.at("status.replicas").int()
    };
    let Some(late) = controllers.iter().find(|controller| !is_available(controller)) else { return Ok(()) };
    let pods = api.list(&kinds::POD, Some(NAMESPACE), &format!("app={}", late.name()), deadline).await?;
    let cause = pods.iter().find_map(|pod| {
        let waiting =
            pod.at("status.containerStatuses").items().find_map(|status| status.at("state.waiting.message").str());
        waiting.or(pod.condition("PodScheduled").key("message").str())
    });
    Err(Attempt::again(format!("{}: {}", late.id(), cause.unwrap_or("it is not available"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_flux_has_the_crd_but_not_the_version() {
        let versions = json!([{"name": "v1beta1", "served": false}, {"name": "v1beta2", "served": true}]);
        let crd = json!({"apiVersion": "x/v1", "kind": "X", "metadata": {"name": "a"}, "spec": {"versions": versions}});
        let crd = Object::from_json(crd).unwrap();
        assert_eq!(["v1", "v1beta1", "v1beta2"].map(|version| serves(&crd, version)), [false, false, true]);
    }
}
