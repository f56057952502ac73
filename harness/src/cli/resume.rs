use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub async fn run(self) -> Result<u8> {
        todo!()
    }
}
