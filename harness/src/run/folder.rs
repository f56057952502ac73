use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::log::Log;
use crate::model::Event;

/// A run folder.
pub struct Folder {
    path: PathBuf,
}

impl Folder {
    /// Makes the folder (by default `shakedown-runs/<id>`), with a log that goes to `events.jsonl` and the console.
    pub fn create(out: Option<&Path>, id: &str) -> Result<(Self, Log)> {
        todo!()
    }
    /// Opens a saved run to go on with it.
    pub fn reopen(path: &Path) -> Result<(Self, Log)> {
        todo!()
    }
    /// A saved run's events.
    pub fn read_events(path: &Path) -> Result<Vec<Event>> {
        todo!()
    }
    pub fn path(&self) -> &Path {
        &self.path
    }
    /// Writes every report, and the CI's step summary. Returns the closing summary, for standard output.
    pub fn finish(&self, log: &Log) -> Result<String> {
        todo!()
    }
}
