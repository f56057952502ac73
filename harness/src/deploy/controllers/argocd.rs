//! Argo CD, from its Helm chart.

use std::path::Path;

use serde_json::{Value, json};

use super::placement::Placement;
use super::{INSTALLED, has_crd, mirror};
use crate::api::Api;
use crate::cluster::local::APPLICATION_HEALTH;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{Object, kinds};
use crate::process::Scratch;
use crate::secret::Secret;
use crate::tools::{Tool, Tools};
use crate::{files, yaml};

const NAMESPACE: &str = "argocd";
pub(super) const SETTINGS: &str = "argocd-cm";
const CHART: &str = "oci://ghcr.io/argoproj/argo-helm/argo-cd";
/// It carries Argo CD 3.4.3, which `local` runs too.
const CHART_VERSION: &str = "9.5.21";
const HEALTH_KEY: &str = "resource.customizations.health.argoproj.io_Application";

pub async fn ensure(api: &Api, kubeconfig: &Path, log: &Log, deadline: &Deadline) -> Result<String> {
    let Some(settings) = find(api, deadline).await? else {
        install(api, kubeconfig, log, deadline).await?;
        return Ok(NAMESPACE.into());
    };
    let data = settings.at("data");
    if !data.key(HEALTH_KEY).exists() && !data.key("resource.customizations").text().contains("argoproj.io/Application")
    {
        log.note(format!(
            "this Argo CD has no `{HEALTH_KEY}` in {SETTINGS}, so its sync waves do not wait for Applications"
        ));
    }
    Ok(settings.namespace().into())
}

/// The settings of the Argo CD that is already there.
async fn find(api: &Api, deadline: &Deadline) -> Result<Option<Object>> {
    if !has_crd("applications.argoproj.io", api, deadline).await? {
        return Ok(None);
    }
    if let Some(usual) = api.get(&kinds::CONFIG_MAP.id(NAMESPACE, SETTINGS), deadline).await? {
        return Ok(Some(usual));
    }
    let mut found =
        api.list_by_fields(&kinds::CONFIG_MAP, None, &format!("metadata.name={SETTINGS}"), deadline).await?;
    if found.len() > 1 {
        let namespaces: Vec<_> = found.iter().map(Object::namespace).collect();
        found
            .iter()
            .position(|settings| settings.namespace() == api.default_namespace())
            .map(|chosen| Some(found[chosen].clone()))
            .ok_or_else(|| {
                Error::environment(format!(
                    "there is an Argo CD in each of {}; set the context's namespace to the one to use",
                    namespaces.join(", ")
                ))
            })
    } else {
        Ok(found.pop())
    }
}

async fn install(api: &Api, kubeconfig: &Path, log: &Log, deadline: &Deadline) -> Result<()> {
    let placement = Placement::find("Argo CD", api, deadline).await?;
    log.progress(format!("installing Argo CD from chart {CHART_VERSION}"));
    let tools = Tools::get(&[Tool::Helm], log, deadline).await?;
    let scratch = Scratch::new()?;
    let (fixed, particular) = (scratch.path().join("fixed.yaml"), scratch.path().join("particular.yaml"));
    files::write(&fixed, include_str!("argocd-values.yaml"))?;
    files::write_private(&particular, yaml::to_string(&values(&placement, &Secret::random())))?;
    tools
        .helm_like(Tool::Helm, scratch.path(), Some(kubeconfig))
        .args(["upgrade", "--install", "argocd", "--create-namespace", "--wait"])
        .flag("namespace", NAMESPACE)
        .flag("version", CHART_VERSION)
        .flag("values", fixed)
        .flag("values", particular)
        // Helm gives up just before we would, so that it can say what was not ready.
        .flag("timeout", format!("{}ms", deadline.remaining().mul_f64(0.95).as_millis()))
        .args(["--", &mirror("SHAKEDOWN_ARGOCD_CHART").unwrap_or_else(|| CHART.into())])
        .run(deadline)
        .await?;
    // The API server would make this project, and it does not run.
    let project = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject",
        "metadata": {"name": "default", "namespace": NAMESPACE},
        "spec": {
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        },
    });
    api.apply(&project, deadline).await??;
    log.setting_changed("Argo CD has a health check for Applications, so that sync waves wait");
    log.setting_changed("Argo CD runs without its API server, Dex, notifications and ApplicationSet controller");
    Ok(())
}

fn values(placement: &Placement, session_key: &Secret) -> Value {
    json!({
        "global": {
            "tolerations": placement.tolerations,
            "affinity": {"nodeAffinity": {"type": "hard", "matchExpressions": Placement::real_nodes()}},
        },
        "configs": {
            "cm": {HEALTH_KEY: APPLICATION_HEALTH, "annotations": {INSTALLED: "true"}},
            // Without this key, which the API server would make, the controller misses changes to its settings.
            "secret": {"extra": {"server.secretkey": session_key.expose()}},
        },
    })
}
