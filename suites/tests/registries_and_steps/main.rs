//! What a lane does before and after the install: pushing and deleting its artifact, and running its steps.
//! The `docker` suite pushes to the distribution registry.

mod deletion;
mod hosted_registry;
mod http;
mod kubelet;
mod push;
mod steps;
