//! `shakedown push`

use std::path::PathBuf;

use super::shared;
use crate::config::Span;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::oci::{self, Address, Packaging};

const EXAMPLES: &str = "\
Examples:
  shakedown push bundle oci://registry.example/uat/stack:run-1
  shakedown push charts/web oci://localhost:5000/charts/web:1.2.0 --plain-http

Credentials come from the Docker config and its helpers, as set up by `docker login`.";

/// Push a folder to an OCI registry, and print its digest
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder. The same files always give the same digest
    dir: PathBuf,
    /// Where to push it
    #[arg(value_name = "oci://HOST/PATH:TAG")]
    reference: String,
    /// Speak HTTP, not HTTPS
    #[arg(long)]
    plain_http: bool,
    /// Also trust this private CA's certificate (PEM)
    #[arg(long, value_name = "FILE", conflicts_with = "plain_http")]
    ca_file: Option<PathBuf>,
    /// What to push it as [default: chart if it has a Chart.yaml and the tag is a version, else folder]
    #[arg(long = "as", value_name = "KIND")]
    packaging: Option<Packaging>,
    /// Give up after this long
    #[arg(long, default_value = "30m", value_name = "DURATION")]
    timeout: Span,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let address = Address::parse(&self.reference).map_err(Error::input)?;
        let address = Address { plain_http: self.plain_http, ca_file: self.ca_file, ..address };
        let packaging = self.packaging.unwrap_or_else(|| Packaging::detect(&self.dir, &address.tag));
        let deadline = Deadline::on_signal()?.within(self.timeout.0);
        let digest = oci::push(&self.dir, packaging, &address, None, &deadline).await?;
        shared::print(&format!("{digest}\n"));
        Ok(0)
    }
}
