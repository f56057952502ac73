use std::path::Path;

use super::Bundle;
use crate::config::Plan;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::model::Deployer;
use crate::oci::Address;

/// The deployer that a bundle's files are for.
pub fn detect(dir: &Path) -> Result<Deployer> {
    todo!()
}

/// Runs the config's bundle command if it has one, then reads and lints the bundle. `work` is an empty private folder.
/// `address_is_ours` says that the registry is the cluster's own, whose address a fixed bundle could not have known.
pub async fn obtain(
    plan: &Plan,
    deployer: Deployer,
    address: &Address,
    address_is_ours: bool,
    work: &Path,
    log: &Log,
    deadline: &Deadline,
) -> Result<Bundle> {
    todo!()
}
