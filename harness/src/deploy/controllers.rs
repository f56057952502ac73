use std::path::Path;

use crate::{api::Api, deadline::Deadline, error::Result, log::Log, model::Deployer, oci::Address};

/// Makes sure that the deployer's controllers run, and returns their namespace. What is already there is used as it is.
pub async fn ensure(
    deployer: Deployer,
    needs_source_watcher: bool,
    api: &Api,
    kubeconfig: &Path,
    log: &Log,
    deadline: &Deadline,
) -> Result<String> {
    todo!()
}

/// The name of the Secret that [`grant_pull`] writes for Flux.
pub const FLUX_PULL_SECRET: &str = "shakedown-pull";

/// Lets the deployer pull from the bundle's repository, and returns the fields to merge into each Flux OCIRepository's spec.
pub async fn grant_pull(
    deployer: Deployer,
    namespace: &str,
    address: &Address,
    api: &Api,
    deadline: &Deadline,
) -> Result<serde_json::Value> {
    todo!()
}
