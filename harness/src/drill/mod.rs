//! A rolling update of the control plane.

mod access;
mod drain;
mod monitor;
mod node;
mod quorum;
mod route;
mod walk;
