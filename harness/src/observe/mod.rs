//! Watches to snapshots.
