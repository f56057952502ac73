//! The API for `cargo nextest` suites.

pub use crate::error::{Error, Problem, Result};
pub use crate::model::{Blame, Finding, Judgement, Policy, Signal, State, Verdict};
