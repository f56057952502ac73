//! A run: its lanes, their phases, and its folder.

pub mod console;
pub mod folder;
