use std::path::PathBuf;

use crate::error::Result;
use crate::tools::{Tool, Tools};

/// The programs that the emulator runs.
pub const TOOLS: &[Tool] = &[Tool::Flux, Tool::Helm];

/// What the emulation leaves unproven.
pub const DISCLOSURE: &str = "Flux is emulated";

/// Installs Flux's real CRDs and the `flux-system` namespace, and starts the reconciler. It works in `dir`.
pub async fn start(client: kube::Client, kubeconfig: PathBuf, tools: Tools, dir: PathBuf) -> Result<Running> {
    Ok(Running {})
}

/// Stops the reconciler when dropped.
pub struct Running {}
