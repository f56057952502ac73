//! Parity of end states, and the order of an install.
