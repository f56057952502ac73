use std::time::Duration;

use crate::error::{Context, Error, Result};
use crate::{files, filter};

const MOST_MEMORY: usize = 1 << 30;

/// Runs one check's jq filters on the objects on standard input
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let input = std::io::read_to_string(std::io::stdin()).or_cannot("read the request")?;
        let request = serde_json::from_str(&input).or_cannot("read the request")?;
        let limit = memory_in_use() + MOST_MEMORY;
        std::thread::spawn(move || exit_above(limit));
        super::shared::print(&files::to_json(&filter::answer(request).map_err(Error::input)?));
        Ok(0)
    }
}

fn memory_in_use() -> usize {
    memory_stats::memory_stats().map_or(0, |usage| usage.physical_mem)
}

/// A limit on address space would not do: the allocator reserves far more than it uses, and macOS ignores one.
fn exit_above(limit: usize) {
    while memory_in_use() < limit {
        std::thread::sleep(Duration::from_millis(10));
    }
    let error = Error::environment(format!("the filter used more than {} MiB", MOST_MEMORY >> 20));
    super::shared::complain(&error);
    std::process::exit(error.exit_code().into());
}
