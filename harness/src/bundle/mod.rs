//! A stack as one deployer's files: read from `components` or from a bundle made elsewhere, rendered, and written.

pub mod catalog;
pub mod charts;
pub mod components;
mod fingerprint;
pub mod foreign;
pub mod generate;
pub mod helm;
pub mod manifests;
pub mod render;
mod stack;
pub mod tree;
mod types;

pub use fingerprint::fingerprint;
pub use stack::{Stack, address};
pub use types::{Bundle, Content, Entry, Release};
