//! Runs the binary again and again on `local`, each time with a seeded fault, and checks what must hold whatever happens.

mod fault;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use fault::Fault;
use trial::Trial;

const AT_ONCE: usize = 4;

/// Soak Shakedown with seeded faults. The binary is SHAKEDOWN_BIN, or else the one that Cargo built.
#[derive(Parser)]
#[command(after_help = "Example:\n  cargo run -p shakedown-suites --example soak -- --runs 100 --seed 1")]
struct Args {
    /// How many trials to make
    #[arg(long, default_value_t = 100)]
    runs: u64,
    /// The first trial's seed; each next one has the next number
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Inject nothing, to look for flakes
    #[arg(long)]
    no_faults: bool,
    /// Where the run folders of broken trials are kept
    #[arg(long, default_value = "target/soak")]
    keep_in: PathBuf,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let mut broken = 0;
    for seed in (args.seed..).take(args.runs as usize) {
        let mut trial = Trial::of_seed(seed);
        if args.no_faults {
            trial.fault = Fault::None;
        }
        let copies = if trial.fault == Fault::Crowd { AT_ONCE } else { 1 };
        let results: Vec<_> = std::thread::scope(|scope| {
            let (trial, keep_in) = (&trial, &args.keep_in);
            let start = |copy| scope.spawn(move || trial.run(&keep_in.join(format!("{seed}-{copy}"))));
            let runs: Vec<_> = (0..copies).map(start).collect();
            runs.into_iter().map(|run| run.join().expect("the soak itself is sound")).collect()
        });
        for result in &results {
            println!("seed {seed}: {trial}: {}", result.summary);
            result.violations.iter().for_each(|violation| println!("  BROKEN: {violation}"));
        }
        broken += u64::from(results.iter().any(|result| !result.violations.is_empty()));
    }
    println!("{} trials, {broken} broken", args.runs);
    if broken == 0 {
        return ExitCode::SUCCESS;
    }
    println!("repeat one with `--runs 1 --seed N`; their folders are in {}", args.keep_in.display());
    ExitCode::FAILURE
}
