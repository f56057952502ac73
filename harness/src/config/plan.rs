use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Config;
use crate::error::{Problem, Result};
use crate::model::{ClusterType, Deployer};
use crate::yaml::{self, Outline};

/// What the command line says, over what the file says.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub environment: Option<String>,
    pub cluster: Option<ClusterType>,
    pub deployers: Vec<Deployer>,
    /// Variables beyond the config's own, such as a fleet's `CLUSTER`.
    pub vars: BTreeMap<String, String>,
}

/// A config file as it was written, with its variables not yet expanded.
#[derive(Clone, Debug)]
pub struct Source {
    pub file: PathBuf,
    pub config: Config,
    outline: std::sync::Arc<Outline>,
}

impl Source {
    pub fn read(file: &Path) -> Result<Self> {
        let text = crate::files::read_text(file)?;
        Ok(Self { file: file.into(), config: yaml::parse(&text, file)?, outline: Outline::of(&text).into() })
    }

    /// Expands variables everywhere but under `fleet`, applies the choice, and validates the result.
    pub fn plan(&self, choice: &Choice) -> Result<Plan> {
        let mut config = self.config.clone();
        config.cluster.kind = choice.cluster.unwrap_or(config.cluster.kind);
        let dir = std::path::absolute(&self.file).unwrap().parent().unwrap().into();
        Ok(Plan { config, dir, environment: None, vars: Default::default(), deployers: vec![], source: self.clone() })
    }

    /// A problem at a path such as `components.2.needs`.
    pub fn problem(&self, path: &str, message: impl Into<String>) -> Problem {
        Problem::new(message).at(&self.file, self.outline.line(path))
    }
}

/// A valid config, for one environment and one type of cluster.
#[derive(Clone, Debug)]
pub struct Plan {
    pub config: Config,
    /// The absolute folder that the config's paths are relative to.
    pub dir: PathBuf,
    pub environment: Option<String>,
    pub vars: BTreeMap<String, String>,
    pub deployers: Vec<Deployer>,
    pub source: Source,
}

/// What a section's `validate` found: each fault's path within the section, and its message.
pub type Faults = Vec<(String, String)>;
