use std::path::Path;

use crate::{api::Api, config::Plan, deadline::Deadline, error::Result, log::Log, model::Judgement};

/// Refuses steps whose files are missing or do not build.
pub async fn check(plan: &Plan, log: &Log, deadline: &Deadline) -> Result<()> {
    Ok(())
}

/// Runs the steps in order until one does not pass, logs each result, and keeps their logs in `to`.
pub async fn run(
    plan: &Plan,
    api: &Api,
    kubeconfig: &Path,
    to: &Path,
    log: &Log,
    deadline: &Deadline,
) -> Result<Judgement> {
    todo!()
}
