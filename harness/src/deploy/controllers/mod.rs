//! The deployers' controllers: found or installed, and allowed to pull the bundle.

mod argocd;
mod flux;
mod placement;
mod pull;

use std::path::Path;

use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::model::{Deployer, kinds};
use crate::tools::Tool;
pub use pull::{grant_pull, name_pull_secret, revoke_pull};

/// The annotation on a controller that we installed, and whose settings we may therefore change.
const INSTALLED: &str = "shakedown.dev/installed";

/// Makes sure that the deployer's controllers run, and returns their namespace. What is already there is used as it is.
pub async fn ensure(
    deployer: Deployer,
    needs_source_watcher: bool,
    api: &Api,
    kubeconfig: &Path,
    log: &Log,
    deadline: &Deadline,
) -> Result<String> {
    match deployer {
        Deployer::Helmfile => Ok(String::new()),
        Deployer::Argocd | Deployer::ArgocdHelm => argocd::ensure(api, kubeconfig, log, deadline).await,
        Deployer::Flux => flux::ensure(needs_source_watcher, api, log, deadline).await,
    }
}

/// The program that installs the deployer's controllers.
pub fn installer(deployer: Deployer) -> Option<Tool> {
    match deployer {
        Deployer::Helmfile => None,
        Deployer::Argocd | Deployer::ArgocdHelm => Some(Tool::Helm),
        Deployer::Flux => Some(Tool::Flux),
    }
}

async fn has_crd(name: &str, api: &Api, deadline: &Deadline) -> Result<bool> {
    Ok(api.get(&kinds::CRD.id("", name), deadline).await?.is_some())
}

/// A setting from the environment, for sites that mirror what we install.
fn mirror(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}
