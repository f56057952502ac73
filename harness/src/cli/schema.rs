use super::shared;
use crate::config::Config;
use crate::error::Result;
use crate::files;

/// Print the config's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shakedown schema > shakedown.schema.json")]
pub struct Args {}

impl Args {
    pub async fn run(self) -> Result<u8> {
        shared::print(&text());
        Ok(0)
    }
}

/// Draft 7 is the newest that every editor reads.
pub fn text() -> String {
    files::to_json(&schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Config>())
}
