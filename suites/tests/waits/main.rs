//! `wait`, `gate`, `trace` and the library, on a real API server and through the faults of a live cluster.

mod cluster;
mod connection;
mod debug_bundle;
mod gate;
mod proxy;
mod trace;
mod verdicts;
