//! The same wait through each interface: the command, the library, and a test under nextest.

use std::process::Command;

use shakedown::{Target, Wait};

use crate::table::Row;
use crate::{Bench, Result, measure, waits};

pub const ROLE: &str = "--library-wait";
/// Builds as a user's suite does: with Cargo's `test` profile, which optimises nothing.
const NEXTEST: &str = "nextest run --profile timed --workspace --test timed";

/// What a program that uses the library does, on the kind of runtime that `#[tokio::test]` makes.
pub fn wait() -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(Wait::argocd().namespace("argocd").on(&Target::ambient()))?.assert_passed();
    Ok(())
}

pub fn compare(bench: &Bench) -> Result<Vec<Row>> {
    let mut nextest = bench.command(env!("CARGO"), NEXTEST);
    nextest.current_dir(env!("CARGO_MANIFEST_DIR"));
    measure::output(Command::new(env!("CARGO")).args(NEXTEST.split(' ')).arg("--no-run"))?;
    let library = bench.command(std::env::current_exe()?, ROLE);
    let (command, mut rows) = (bench.ours(waits::OUR_WAIT), Vec::new());
    for count in [300, 3000].map(|count| bench.size(count)) {
        let _cluster = waits::seeded(bench, count)?;
        let cost = |command| move || measure::cost(bench, command);
        let [command, library, nextest, poll] = measure::in_turn(
            bench.options.rounds,
            [&cost(&command), &cost(&library), &cost(&nextest), &|| waits::poll(bench)],
        )?;
        for (interface, cost) in [("command", command), ("library", library), ("cargo nextest run", nextest)] {
            rows.push(Row::versus(&format!("{interface}, {count} Applications"), cost, waits::POLL, poll, ""));
        }
    }
    Ok(rows)
}
