//! `judge`, jq checks, parity and `diff`, through the binary.

mod offline;
