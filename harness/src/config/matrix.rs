//! The cells that a CI fans a config out into.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;
use crate::model::{ClusterType, Deployer};

/// A cell is one deployer, on one type of cluster, in one environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Matrix {
    /// The types of cluster to run on. The default is `cluster.type`.
    pub clusters: Vec<ClusterType>,
    /// The environments to run in; `""` stands for none. The default is all that the config declares.
    pub environments: Vec<String>,
    /// Cells to leave out.
    pub exclude: Vec<Exclusion>,
}

/// Leaves out each cell that has all of these values.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Exclusion {
    /// The cell's deployer.
    pub deployer: Option<Deployer>,
    /// The cell's type of cluster.
    pub cluster: Option<ClusterType>,
    /// The cell's environment; `""` stands for none.
    pub environment: Option<String>,
    /// Why. `matrix` prints it for each cell that is left out.
    pub reason: Option<String>,
}

impl Matrix {
    pub fn validate(&self) -> Faults {
        let is_blank = |it: &Exclusion| it.deployer.is_none() && it.cluster.is_none() && it.environment.is_none();
        let blank = self.exclude.iter().enumerate().filter(|(_, exclusion)| is_blank(exclusion));
        let message = "this would exclude every cell; name a `deployer`, `cluster` or `environment`";
        blank.map(|(index, _)| (format!("exclude.{index}"), message.into())).collect()
    }
}

impl Exclusion {
    pub fn matches(&self, deployer: Deployer, cluster: ClusterType, environment: &str) -> bool {
        self.deployer.is_none_or(|it| it == deployer)
            && self.cluster.is_none_or(|it| it == cluster)
            && self.environment.as_deref().is_none_or(|it| it == environment)
    }
}
