//! Arguments and exit codes. Each command has its own file, whose `Args::run` returns the exit code.

mod bundle;
mod check;
mod cluster;
mod diff;
mod drill;
mod filter_worker;
mod fleet;
mod gate;
mod host;
mod init;
mod judge;
mod matrix;
mod push;
mod report;
mod resume;
mod run;
mod schema;
mod shared;
mod trace;
mod wait;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{Context, Result};

static IS_MAIN: AtomicBool = AtomicBool::new(false);

const EXAMPLES: &str = "\
Examples:
  shakedown init && shakedown run          Try the sample stack on a local cluster
  shakedown run stack.yaml --cluster eks   The same config on H100 nodes
  shakedown wait argocd --root stack       Wait for an app-of-apps on the current cluster

Exit codes:
  0 pass   1 fail   2 bad input   3 still pending   4 error   5 teardown left something   130, 143 interrupted";

/// Proves that a GPU platform stack installs, becomes ready and ends up the same through helmfile, Argo CD and Flux
#[derive(Parser)]
#[command(name = "shakedown", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Run(run::Args),
    Resume(resume::Args),
    Check(check::Args),
    Bundle(bundle::Args),
    Push(push::Args),
    Wait(wait::Args),
    Gate(gate::Args),
    Judge(judge::Args),
    Diff(diff::Args),
    Report(report::Args),
    Trace(trace::Args),
    Cluster(cluster::Args),
    Fleet(fleet::Args),
    Drill(drill::Args),
    Matrix(matrix::Args),
    Schema(schema::Args),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Host(host::Args),
    #[command(hide = true)]
    FilterWorker(filter_worker::Args),
}

impl Command {
    async fn run(self) -> Result<u8> {
        match self {
            Self::Init(args) => args.run().await,
            Self::Run(args) => args.run().await,
            Self::Resume(args) => args.run().await,
            Self::Check(args) => args.run().await,
            Self::Bundle(args) => args.run().await,
            Self::Push(args) => args.run().await,
            Self::Wait(args) => args.run().await,
            Self::Gate(args) => args.run().await,
            Self::Judge(args) => args.run().await,
            Self::Diff(args) => args.run().await,
            Self::Report(args) => args.run().await,
            Self::Trace(args) => args.run().await,
            Self::Cluster(args) => args.run().await,
            Self::Fleet(args) => args.run().await,
            Self::Drill(args) => args.run().await,
            Self::Matrix(args) => args.run().await,
            Self::Schema(args) => args.run().await,
            Self::Host(args) => args.run().await,
            Self::FilterWorker(args) => args.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "shakedown", &mut script);
                shared::print(&String::from_utf8_lossy(&script));
                Ok(0)
            }
        }
    }
}

/// The `shakedown` binary.
pub fn main() -> ExitCode {
    IS_MAIN.store(true, Ordering::Relaxed);
    let command = Cli::parse().command;
    crate::tls::choose_provider();
    let result = tokio::runtime::Runtime::new().or_cannot("start the runtime").and_then(|runtime| {
        let result = runtime.block_on(Box::pin(command.run()));
        // A credential plugin may hang on a blocking thread, and must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    ExitCode::from(result.unwrap_or_else(|error| {
        shared::complain(&error);
        error.exit_code()
    }))
}

/// Whether this process is the binary, and not a program that uses the library.
pub(crate) fn is_main() -> bool {
    IS_MAIN.load(Ordering::Relaxed)
}
