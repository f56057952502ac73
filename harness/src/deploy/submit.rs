//! Giving a GitOps controller its entry objects.

use serde_json::{Value, json};

use super::Deployment;
use crate::bundle::catalog::kind_of;
use crate::bundle::helm::{merge_values, registry_flags, to_inert_json};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::model::{Finding, Judgement, State, kinds};
use crate::process::Scratch;
use crate::tools::{Tool, Tools};

pub async fn objects(deployment: &Deployment<'_>, objects: &[Value], deadline: &Deadline) -> Result<Judgement> {
    let mut findings = Vec::new();
    for object in objects {
        match deployment.api.apply(object, deadline).await? {
            Ok(_) => {}
            Err(refused) if [401, 403].contains(&refused.code) => return Err(refused.into()),
            Err(refused) => {
                let text = |key| object["metadata"][key].as_str().unwrap_or_default();
                findings.push(Finding::new(
                    &kind_of(object).id(text("namespace"), text("name")),
                    State::Fail,
                    "Rejected",
                    refused.message,
                ));
            }
        }
    }
    Ok(Judgement::of(findings))
}

/// Flux's entry objects, with each source tied to the digest that was pushed.
pub fn pinned(deployment: &Deployment<'_>, objects: &[Value]) -> Vec<Value> {
    let pin = |object: &Value| {
        let mut object = object.clone();
        if let Some((_, digest)) = deployment.pushed.as_ref().filter(|_| kind_of(&object) == kinds::OCI_REPOSITORY) {
            object["spec"] = merge_values(&[object["spec"].take(), deployment.flux_access.clone()]);
            object["spec"]["ref"] = json!({"digest": digest});
        }
        object
    };
    objects.iter().map(pin).collect()
}

/// Installs the pushed chart from the registry, as its users would.
pub async fn chart(
    deployment: &Deployment<'_>,
    release: &str,
    namespace: &str,
    values: &Value,
    deadline: &Deadline,
) -> Result<Judgement> {
    let (address, _) = deployment.pushed.as_ref().ok_or_else(|| Error::input("argocd-helm needs a registry"))?;
    let (tools, home) = (Tools::get(&[Tool::Helm], deployment.log, deadline).await?, Scratch::new()?);
    let helm = (tools.helm_like(Tool::Helm, home.path(), Some(&deployment.kubeconfig)))
        .args(["upgrade", "--install", "--take-ownership", "--force-conflicts", "--values=-"])
        .flag("namespace", namespace)
        .flag("version", &address.tag)
        .args(registry_flags(address.plain_http, address.ca_file.as_deref()))
        .args(["--", release, &format!("oci://{}", address.push)])
        .stdin(to_inert_json(values))
        .log(deployment.folder.join("helm.log"));
    let attempt = || async {
        let output = helm.clone().output(deadline).await?;
        if output.status.success() {
            return Ok(Judgement::of(Vec::new()));
        }
        let finding = super::helm_failure::failure(&format!("Release/{release}"), namespace, &output.complaint());
        match finding.state {
            State::Pending => Err(crate::deadline::Attempt::again(finding.message)),
            _ => Ok(Judgement::of(vec![finding])),
        }
    };
    deadline.retry("installing the app-of-apps chart", attempt).await
}
