//! Staged rollouts to many clusters.
