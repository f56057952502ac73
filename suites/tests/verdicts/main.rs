//! `judge`, jq checks, parity and `diff`, through the binary.

mod filters;
mod offline;
mod parity;
