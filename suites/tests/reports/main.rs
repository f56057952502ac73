//! Reports, the CI's scripts and workflows, and fleets.

mod ci;
mod fleet;
mod saved;
