//! What the user asked of a run. It is saved in the run folder, so that `resume` asks for the same.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::check;
use super::folder::Folder;
use crate::config::{Choice, Plan, Span};
use crate::error::{Context, Result};
use crate::files;

const FILE: &str = "request.json";
const LONGEST_ID: usize = 64;
/// GKE allows a cluster's name 40 characters, the fewest of any provider.
const LONGEST_CLUSTER_ID: usize = 40;
const RUN_ID_IN_CLUSTER_ID: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub id: String,
    pub config: PathBuf,
    pub choice: Choice,
    pub keep: bool,
    pub unordered: bool,
    pub clear_pending: bool,
    /// Each lane's cluster, named before it is made.
    pub clusters: BTreeMap<String, String>,
    pub teardown: Span,
}

impl Request {
    pub(super) fn with_clusters(&self, plan: &Plan) -> Result<Self> {
        Ok(Self {
            config: std::path::absolute(&self.config).or_bad_file(&self.config)?,
            clusters: check::lanes(plan)
                .into_iter()
                .map(|lane| (lane.name, cluster_id(&plan.config.name, &self.id)))
                .collect(),
            teardown: Span(plan.cluster_budgets().1),
            ..self.clone()
        })
    }

    pub(super) fn save(&self, folder: &Folder) -> Result<()> {
        files::write(&folder.path().join(FILE), files::to_json(self))
    }

    pub(super) fn load(folder: &Folder) -> Result<Self> {
        let file = folder.path().join(FILE);
        serde_json::from_str(&files::read_text(&file)?).or_bad_file(file)
    }
}

fn random_suffix(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}

/// An id that sorts by time.
pub fn new_id() -> String {
    format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), random_suffix(4))
}

/// An id that can stand in a tag and in a folder's name.
pub fn parse_id(id: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if id.len() <= LONGEST_ID && id.starts_with(|c: char| c.is_ascii_alphanumeric()) && id.chars().all(is_allowed) {
        return Ok(id.into());
    }
    Err(format!("an id is at most {LONGEST_ID} letters, digits, `-`, `_` and `.`, and starts with a letter or a digit"))
}

/// A name for a new cluster, by which its run can be found. It is never reused, whatever the run's id.
pub fn cluster_id(name: &str, run_id: &str) -> String {
    let run: String = run_id.to_lowercase().replace(['.', '_'], "-").chars().take(RUN_ID_IN_CLUSTER_ID).collect();
    let ending = format!("{run}-{}", random_suffix(5));
    let start: String = format!("sd-{name}").chars().take(LONGEST_CLUSTER_ID - ending.len() - 1).collect();
    format!("{}-{ending}", start.trim_end_matches('-'))
}
