//! One lane on `local`, from nothing to torn down.

use std::cell::RefCell;
use std::net::TcpListener;

use serde_json::json;

use crate::measure::{self, Cost};
use crate::table::{Row, time};
use crate::{Bench, Result, scripted_lane, stack, write};

pub fn compare(bench: &Bench, deployer: &str) -> Result<Vec<Row>> {
    let charts = bench.size(12).max(4);
    let mut config = stack::generate(bench.dir.path(), charts, 1)?;
    write(&bench.path("shakedown.yaml"), config.to_string())?;

    // The script is given its bundle ready made.
    let registry = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    config["registry"] = json!({"url": format!("oci://{registry}"), "plainHttp": true});
    write(&bench.path("scripted.yaml"), config.to_string())?;
    measure::output(&mut bench.ours(&format!("bundle scripted.yaml --deployer {deployer} --run-id peer --to bundle")))?;

    let ours = || {
        let cost = measure::cost(bench, &bench.ours(&format!("run --deployer {deployer} --out run")))?;
        std::fs::remove_dir_all(bench.path("run"))?;
        Ok(cost)
    };
    let installs = RefCell::new(Vec::new());
    let theirs = || -> Result<Cost> {
        let args = format!("{} {deployer} {registry} {charts}", scripted_lane::ROLE);
        let cost = measure::cost(bench, &bench.command(std::env::current_exe()?, &args))?;
        installs.borrow_mut().push(measure::printed(bench)?.trim().parse()?);
        Ok(cost)
    };
    // The first run installs programs, and fills the caches that every later run finds.
    let first = ours()?;
    let [ours, theirs] = measure::in_turn(bench.options.rounds, [&ours, &theirs])?;
    let work = format!("{deployer} lane, {charts} charts");
    let install = time(measure::median(installs.take()));
    Ok(vec![
        Row::versus(&work, ours, "a script", theirs, if deployer == "argocd" { "2x" } else { "1.5x" }),
        Row::Note(format!(
            "{work}: {deployer} alone took {install} of the script's time. Our uncounted first run took {}.",
            time(first.seconds)
        )),
    ])
}
