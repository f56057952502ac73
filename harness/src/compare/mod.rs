//! Whether deployers, or runs, leave the same objects, and whether they installed them in order.

mod fields;
mod inventory;
mod key;
mod noise;
mod order;
mod parity;
mod path;
mod runs;
#[cfg(test)]
mod tests;

pub use inventory::{INVENTORY_FILE, Installed, Inventory};
pub use key::Key;
pub use order::order;
pub use parity::parity;
pub use path::Pattern;
pub use runs::{SavedRun, between_runs};
