//! Shakedown proves that a GPU platform stack installs, becomes ready and ends up the same through helmfile,
//! Argo CD and Flux. This library is its waits and its gate, for use in your own test suites.

#![warn(missing_docs)]

// Pure: no I/O and no clock.
mod compare;
mod config;
mod judge;
mod model;
mod report;
mod yaml;

#[cfg(test)]
mod fuzz;

// Plumbing.
mod deadline;
mod error;
mod files;
mod filter;
mod helmignore;
mod log;
mod process;
mod secret;
mod tls;
mod tools;

// The outside world.
mod api;
mod bundle;
mod cluster;
mod collect;
mod deploy;
mod observe;
mod oci;
mod sim;
mod steps;
mod wait;

// Commands.
#[doc(hidden)]
pub mod cli;
mod drill;
mod fleet;
mod library;
mod run;
pub mod testing;

pub use library::*;
