//! The `local` cluster, its programs, and the control-plane drill.

mod cluster;
