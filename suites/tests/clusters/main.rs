//! The life of a cluster of each type. Scripted programs stand in for eksctl, aws, kind and docker.

mod command;
mod controllers;
mod eks;
mod existing;
mod kind;
mod local;
mod world;

use std::process::Child;

use nix::sys::signal::{Signal, kill};
use shakedown_suites::{Outcome, eventually};

/// Each listed cluster as `id state`.
fn listed(listing: Outcome) -> Vec<String> {
    let clusters = listing.exits(0).json()["clusters"].take();
    let line = |it: &serde_json::Value| format!("{} {}", it["id"].as_str().unwrap(), it["state"].as_str().unwrap());
    clusters.as_array().unwrap().iter().map(line).collect()
}

/// As `eventually`, but fails at once if the command that should bring it about has ended.
fn awaiting<T>(child: &mut Child, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        if let Some(status) = child.try_wait().unwrap() {
            panic!("{status} before {what}:\n{}", std::io::read_to_string(child.stderr.take().unwrap()).unwrap());
        }
        probe()
    })
}

fn stop(child: Child, signal: Signal) -> Outcome {
    kill(nix::unistd::Pid::from_raw(child.id().cast_signed()), signal).unwrap();
    Outcome::wait(child)
}

const NONE: [&str; 0] = [];
