//! Runs Shakedown and each peer in turn on the same work, and prints the ratios.

mod commands;
mod gate;
mod interfaces;
mod lanes;
mod measure;
mod push;
mod scripted_lane;
mod seed;
mod stack;
mod table;
mod waits;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;
use table::Row;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Work = fn(&Bench) -> Result<Vec<Row>>;

const WORK: &[(&str, Work)] = &[
    ("lane-argocd", |bench| lanes::compare(bench, "argocd")),
    ("lane-helmfile", |bench| lanes::compare(bench, "helmfile")),
    ("wait-1000", |bench| waits::when_ready(bench, 1000)),
    ("wait-5000", |bench| waits::when_ready(bench, 5000)),
    ("latency", waits::after_last_change),
    ("interfaces", interfaces::compare),
    ("gate", gate::compare),
    ("push-0.5mb", |bench| push::compare(bench, 500_000)),
    ("push-20mb", |bench| push::compare(bench, 20_000_000)),
    ("push-200mb", |bench| push::compare(bench, 200_000_000)),
    ("fleet-check", |bench| commands::fleet_check(bench, false)),
    ("fleet-schema", |bench| commands::fleet_check(bench, true)),
    ("growth", commands::growth),
];

/// Runs Shakedown and each peer in turn on the same work. SHAKEDOWN_BIN names another binary to measure
#[derive(Parser)]
struct Options {
    /// Run only the rows whose name holds one of these, such as lane, wait-1000, latency, gate, push-20mb, fleet or growth
    filters: Vec<String>,
    /// How many times to run each side. The median is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Run the slowest peers to their end, in place of extrapolating from their first seconds
    #[arg(long)]
    full: bool,
    /// A twentieth of each size, to try the benchmark itself
    #[arg(long)]
    small: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// What one row works with.
struct Bench<'a> {
    options: &'a Options,
    dir: tempfile::TempDir,
}

impl Bench<'_> {
    fn size(&self, full: usize) -> usize {
        if self.options.small { full.div_ceil(20) } else { full }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A program that runs in the row's folder, with none of the user's clusters, logins or Helm settings.
    fn command(&self, program: impl AsRef<OsStr>, args: &str) -> Command {
        let mut command = Command::new(program);
        command.args(args.split_whitespace()).current_dir(self.dir.path()).env("SHAKEDOWN_BIN", binary());
        let homes = [
            "KUBECONFIG",
            "KUBECACHEDIR",
            "DOCKER_CONFIG",
            "SHAKEDOWN_STATE",
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
        ];
        command.envs(homes.map(|name| (name, self.path(&name.to_lowercase()))));
        command.env_remove("SHAKEDOWN_REGISTRY").env_remove("GITHUB_ACTIONS").env_remove("GITHUB_STEP_SUMMARY");
        command
    }

    fn ours(&self, args: &str) -> Command {
        self.command(binary(), args)
    }

    /// One of the pinned programs, with the words of its command line.
    fn peer(&self, line: &str) -> Result<Command> {
        let (name, args) = line.split_once(' ').unwrap_or((line, ""));
        Ok(self.command(shakedown::testing::program_blocking(name)?, args))
    }
}

fn binary() -> PathBuf {
    std::env::var_os("SHAKEDOWN_BIN").map_or(env!("CARGO_BIN_EXE_shakedown").into(), PathBuf::from)
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    Ok(std::fs::write(path, content)?)
}

fn main() -> Result<ExitCode> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.split_first() {
        Some((role, rest)) if role == measure::ROLE => measure::serve(rest),
        Some((role, rest)) if role == scripted_lane::ROLE => scripted_lane::run(rest).map(|()| ExitCode::SUCCESS),
        Some((role, _)) if role == interfaces::ROLE => interfaces::wait().map(|()| ExitCode::SUCCESS),
        _ => compare(&Options::parse()),
    }
}

fn compare(options: &Options) -> Result<ExitCode> {
    let is_chosen =
        |name: &str| options.filters.is_empty() || options.filters.iter().any(|filter| name.contains(filter));
    let chosen: Vec<_> = WORK.iter().filter(|(name, _)| is_chosen(name)).collect();
    if chosen.is_empty() {
        return Err(format!(
            "no such row; there are: {}",
            WORK.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
        )
        .into());
    }
    let (mut rows, mut code) = (Vec::new(), ExitCode::SUCCESS);
    for (name, work) in chosen {
        eprintln!("{name} ...");
        match work(&Bench { options, dir: tempfile::Builder::new().prefix("peers-").tempdir()? }) {
            Ok(measured) => rows.extend(measured),
            Err(error) => {
                eprintln!("{name} failed: {error}");
                code = ExitCode::FAILURE;
            }
        }
    }
    println!("{}", table::render(&rows));
    println!(
        "{}, {} cores, the median of {} rounds.",
        binary().display(),
        std::thread::available_parallelism()?,
        options.rounds
    );
    Ok(code)
}
