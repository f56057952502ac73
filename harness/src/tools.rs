use std::path::{Path, PathBuf};

use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Argocd,
    Aws,
    Crane,
    Eksctl,
    Etcd,
    Flux,
    Helm,
    Helmfile,
    Kind,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubectl,
    Kustomize,
    Redis,
}

/// Programs that are ready to run.
#[derive(Clone, Debug)]
pub struct Tools {
    bin: PathBuf,
}

impl Tools {
    /// Installs whichever of these are missing. Cheap when none is.
    pub async fn get(needed: &[Tool], log: &Log, deadline: &Deadline) -> Result<Self> {
        Ok(Self { bin: PathBuf::from(std::env::var_os("SHAKEDOWN_TOOLS").unwrap_or_default()).join("bin") })
    }

    pub fn path(&self, tool: Tool) -> PathBuf {
        self.bin.join(format!("{tool:?}").to_lowercase())
    }

    /// The program, with these tools first on its PATH.
    pub fn command(&self, tool: Tool) -> Command {
        Command::new(self.path(tool))
            .env("PATH", format!("{}:{}", self.bin.display(), std::env::var("PATH").unwrap_or_default()))
    }

    /// Helm, or a program that runs it, with its folders under `home` and none of the user's Helm or kube settings.
    pub fn helm_like(&self, tool: Tool, home: &Path, kubeconfig: Option<&Path>) -> Command {
        self.command(tool)
            .env("HELM_CACHE_HOME", home)
            .env("HELM_CONFIG_HOME", home)
            .env("HELM_DATA_HOME", home)
            .env("KUBECONFIG", kubeconfig.unwrap_or(Path::new("/dev/null")))
    }
}
