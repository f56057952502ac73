use std::path::PathBuf;

use crate::cluster::local;
use crate::error::Result;

/// Own a local cluster's processes. Only Shakedown itself runs this
#[derive(clap::Args)]
pub struct Args {
    /// The cluster's private folder
    dir: PathBuf,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        local::host::serve(&self.dir).await.map(|()| 0)
    }
}
