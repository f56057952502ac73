//! A rolling update of the control plane.
