//! Handing a bundle to its deployer.

pub mod controllers;
