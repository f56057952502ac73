pub mod redact;

use std::path::Path;

use crate::{api::Api, deadline::Deadline, judge::Rules, log::Log, model::Snapshot};

/// Writes the debug bundle into `to`. It never fails: what was missed is listed in it.
/// `judged` is the failed wait's rules and last snapshot; `controller_logs` are log files on this machine.
pub async fn debug_bundle(
    api: &Api,
    judged: Option<(&Rules, &Snapshot)>,
    controller_logs: &[std::path::PathBuf],
    to: &Path,
    log: &Log,
    deadline: &Deadline,
) {
    todo!()
}
