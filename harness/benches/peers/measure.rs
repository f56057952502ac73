//! What a command costs.
//!
//! The kernel keeps one total for all of a process's children, and a child's peak memory starts at its parent's. So
//! each command runs under a fresh copy of this program, which also adopts and counts whatever the command orphans.

use std::io::Write;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use serde::{Deserialize, Serialize};

use crate::{Bench, Result};

pub const ROLE: &str = "--measure";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    /// Of all its processes together.
    pub cpu_seconds: f64,
    /// Of its largest process.
    pub peak_mib: f64,
}

impl Cost {
    /// The cost of the whole, when this is the cost of one part in `factor`.
    pub fn times(self, factor: f64) -> Self {
        Self { seconds: self.seconds * factor, cpu_seconds: self.cpu_seconds * factor, ..self }
    }

    pub fn median(costs: &[Self]) -> Self {
        let of = |field: fn(&Self) -> f64| median(costs.iter().map(field).collect());
        Self {
            seconds: of(|cost| cost.seconds),
            cpu_seconds: of(|cost| cost.cpu_seconds),
            peak_mib: of(|cost| cost.peak_mib),
        }
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    let last_words: Vec<_> = stderr.lines().rev().take(15).chain(stdout.lines().rev().take(15)).collect();
    let args: Vec<_> = command.get_args().collect();
    Err(format!("{args:?} failed:\n{}", last_words.into_iter().rev().collect::<Vec<_>>().join("\n")).into())
}

/// Its output goes to a file, so that this program does not compete with it for a core.
pub fn cost(bench: &Bench, command: &Command) -> Result<Cost> {
    let mut wrapper = Command::new(std::env::current_exe()?);
    wrapper.arg(ROLE).arg(bench.path("stdout")).arg(command.get_program()).args(command.get_args());
    wrapper.current_dir(command.get_current_dir().unwrap_or(bench.dir.path()));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }
    Ok(serde_json::from_str(&output(&mut wrapper)?)?)
}

/// What the command that was measured last printed.
pub fn printed(bench: &Bench) -> Result<String> {
    Ok(std::fs::read_to_string(bench.path("stdout"))?)
}

/// The median cost of each side. They take turns, so that a change in the machine's load falls on all of them.
pub fn in_turn<const N: usize>(rounds: u8, sides: [&dyn Fn() -> Result<Cost>; N]) -> Result<[Cost; N]> {
    let mut costs = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (side, costs) in sides.iter().zip(&mut costs) {
            costs.push(side()?);
        }
    }
    Ok(costs.map(|costs| Cost::median(&costs)))
}

/// The wrapper's side.
pub fn serve(words: &[String]) -> Result<ExitCode> {
    let [stdout, program, args @ ..] = words else { return Err("expected a file and a command".into()) };
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let (file, start) = (std::fs::File::create(stdout)?, Instant::now());
    let status = Command::new(program).args(args).stdin(Stdio::null()).stdout(file).status()?;
    let seconds = start.elapsed().as_secs_f64();
    while nix::sys::wait::wait().is_ok() {}
    if !status.success() {
        std::io::stdout().write_all(&std::fs::read(stdout)?)?;
        return Ok(ExitCode::FAILURE);
    }
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu = usage.user_time() + usage.system_time();
    let cpu_seconds = cpu.tv_sec() as f64 + cpu.tv_usec() as f64 / 1e6;
    println!("{}", serde_json::to_string(&Cost { seconds, cpu_seconds, peak_mib: usage.max_rss() as f64 / 1024.0 })?);
    Ok(ExitCode::SUCCESS)
}

/// A program that is killed when this is dropped.
pub struct Server(pub Child);

impl Server {
    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
