//! The pinned programs, installed on first use.

mod catalog;
mod install;
mod micromamba;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::files;
use crate::log::Log;
use crate::process::Command;
use catalog::Origin;
pub use catalog::Tool;

const OVERRIDE: &str = "SHAKEDOWN_TOOLS";

/// Programs that are ready to run.
#[derive(Clone, Debug)]
pub struct Tools {
    bin: PathBuf,
}

impl Tools {
    /// Installs whichever of these are missing. Cheap when none is.
    pub async fn get(needed: &[Tool], log: &Log, deadline: &Deadline) -> Result<Self> {
        let given = std::env::var_os(OVERRIDE).filter(|dir| !dir.is_empty());
        let root = match &given {
            Some(dir) => std::path::absolute(dir).or_cannot(format_args!("resolve {OVERRIDE}"))?,
            None => files::cache_dir()?.join("tools").join(catalog::fingerprint()),
        };
        let tools = Self { bin: root.join("bin") };
        let needed = needed.iter().flat_map(|tool| tool.with_companions()).sorted().dedup();
        let missing: Vec<_> = needed.filter(|tool| !tools.path(*tool).is_file()).collect();
        for tool in &missing {
            if let Origin::Path { instructions } = tool.origin() {
                return Err(Error::environment(format!("`{tool}` is not on PATH; install it as {instructions} says")));
            }
        }
        if missing.is_empty() {
            return Ok(tools);
        }
        if given.is_some() {
            return Err(Error::environment(format!(
                "{} lacks {}; add the conda-forge packages {} there, or unset {OVERRIDE} to have them installed",
                tools.bin.display(),
                missing.iter().join(", "),
                catalog::packages(&missing).join(" "),
            )));
        }
        install::install(&root, &missing, log, deadline).await?;
        Ok(tools)
    }

    pub fn path(&self, tool: Tool) -> PathBuf {
        let ours = self.bin.join(tool.program());
        if matches!(tool.origin(), Origin::Conda(_)) {
            return ours;
        }
        which::which(tool.program()).ok().and_then(|found| std::path::absolute(found).ok()).unwrap_or(ours)
    }

    /// The program, with these tools first on its PATH.
    pub fn command(&self, tool: Tool) -> Command {
        let mut path = self.bin.clone().into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()));
        Command::new(self.path(tool)).env("PATH", path)
    }

    /// Helm, or a program that runs it, with its folders under `home` and none of the user's Helm or kube settings.
    pub fn helm_like(&self, tool: Tool, home: &Path, kubeconfig: Option<&Path>) -> Command {
        // Helm makes its other folders itself, and says so if this one could not be made.
        let _ = std::fs::create_dir_all(home);
        let settings = std::env::vars_os().map(|(name, _)| name).filter(|name| {
            name.to_str().is_some_and(|name| name.starts_with("HELM_") || name.starts_with("HELMFILE_"))
        });
        settings
            .fold(self.command(tool), Command::env_remove)
            .env("HELM_CACHE_HOME", home)
            .env("HELM_CONFIG_HOME", home)
            .env("HELM_DATA_HOME", home)
            .env("HELMFILE_CACHE_HOME", home.join("helmfile"))
            .env("HELMFILE_UPGRADE_NOTICE_DISABLED", "true")
            .env("KUBECACHEDIR", home.join("kube"))
            // Most Helm processes end before garbage collection would pay.
            .envs([("GOGC", "off"), ("GOMEMLIMIT", "1GiB")])
            // helmfile copies every values file there, and would leave them if it were killed.
            .env("TMPDIR", home)
            .env("KUBECONFIG", kubeconfig.unwrap_or(Path::new("/dev/null")))
    }
}
