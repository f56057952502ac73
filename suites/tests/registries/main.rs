//! Pushing and deleting artifacts. The `docker` suite does the same on the distribution registry.

mod deletion;
#[path = "../support/http.rs"]
mod http;
mod push;
mod stand_in;
