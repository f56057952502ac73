//! A stack as one deployer's files.

pub mod foreign;
mod types;

pub use types::*;
