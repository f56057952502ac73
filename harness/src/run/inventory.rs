//! What a lane left in its cluster, saved for parity and for `diff`.

use std::path::Path;

use futures::{StreamExt, TryStreamExt};

use super::check;
use crate::api::Api;
use crate::bundle::Stack;
use crate::compare::{self, Inventory, Key};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::files;
use crate::judge::Expected;
use crate::model::Deployer;
use crate::secret::Secret;

const KEY_VARIABLE: &str = "SHAKEDOWN_PARITY_KEY";
const READS_AT_ONCE: usize = 16;

/// Reads the expected objects whole, and writes their inventory into the lane's folder.
pub async fn take(
    stack: &Stack,
    deployer: Deployer,
    expected: &[Expected],
    hooks: Vec<String>,
    api: &Api,
    folder: &Path,
    deadline: &Deadline,
) -> Result<Inventory> {
    let reads = futures::stream::iter(expected).map(|expected| api.get(&expected.id, deadline)).buffered(READS_AT_ONCE);
    let (live, (first, second)) =
        tokio::try_join!(reads.try_collect::<Vec<_>>(), stack.two_renders(deployer, deadline))?;
    let live: Vec<_> = live.into_iter().flatten().collect();
    let digest = stack.plan.is_fixed().then(|| check::fingerprint(stack, deployer)).transpose()?;
    let installed = compare::Installed { deployer, live: &live, hooks, renders: [&first, second], stack: digest };
    let inventory = Inventory::new(installed, &stack.plan.config.parity, &key()?);
    files::write(&folder.join(compare::INVENTORY_FILE), files::to_json(&inventory))?;
    Ok(inventory)
}

pub fn load(folder: &Path) -> Result<Inventory> {
    let file = folder.join(compare::INVENTORY_FILE);
    serde_json::from_slice(&std::fs::read(&file).or_bad_file(&file)?).or_bad_file(file)
}

/// The key of the hashes that stand in for Secrets. It stays out of the run folder, so that nobody who gets the folder can guess them.
pub fn key() -> Result<Key> {
    if let Some(given) = std::env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty()) {
        return Key::new(Secret::new(given).expose())
            .map_err(|message| Error::input(format!("{KEY_VARIABLE}: {message}")));
    }
    let file = files::state_dir()?.join("parity.key");
    files::create_private_once(&file, Secret::random().expose())?;
    Key::new(files::read_text(&file)?.trim())
        .map_err(|message| Error::environment(format!("{}: {message}", file.display())))
}
