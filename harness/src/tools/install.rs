//! Installing programs through a conda client.
//!
//! Each install gets a new environment under `envs`. Programs are linked into `bin` only once it has succeeded,
//! so an interrupted install never looks complete and a running program is never changed.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Tool, catalog, micromamba};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::log::Log;
use crate::process::Command;

const CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn install(root: &Path, wanted: &[Tool], log: &Log, deadline: &Deadline) -> Result<()> {
    let (bin, envs) = (root.join("bin"), root.join("envs"));
    for dir in [&bin, &envs] {
        fs::create_dir_all(dir).or_cannot(format_args!("make {}", dir.display()))?;
    }
    let _lock = lock(&root.join("lock"), log, deadline).await?;
    let missing: Vec<_> = wanted.iter().copied().filter(|tool| !bin.join(tool.program()).is_file()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    remove_unlinked(&envs, &bin);

    let packages = catalog::packages(&missing.into_iter().flat_map(Tool::with_companions).collect::<Vec<_>>());
    let env = envs.join(format!("{:08x}", fastrand::u32(..)));
    let create = client(root, log, deadline).await?.args(["create", "--yes", "--quiet", "--prefix"]).arg(&env);
    let create = create.args(["--override-channels", "-c", "conda-forge"]).args(&packages);
    log.note(format!("installing {} from conda-forge into {}, once", packages.join(" "), root.display()));
    tokio::select! {
        created = create.env("CONDA_REGISTER_ENVS", "false").run(deadline) => created.map_err(with_way_out)?,
        never = show_progress(log) => never,
    };

    for tool in Tool::ALL.iter().filter(|tool| tool.package().is_some_and(|package| packages.contains(&package))) {
        let (program, link) = (env.join("bin").join(tool.program()), bin.join(tool.program()));
        if !program.is_file() {
            return Err(Error::environment(format!("the install succeeded, but {} is missing", program.display())));
        }
        if !link.is_file() {
            // It may dangle, if someone has cleaned the cache by hand.
            let _ = fs::remove_file(&link);
            std::os::unix::fs::symlink(program, &link).or_cannot(format_args!("make {}", link.display()))?;
        }
    }
    Ok(())
}

async fn client(root: &Path, log: &Log, deadline: &Deadline) -> Result<Command> {
    if let Some(found) = CLIENTS.iter().find_map(|name| which::which(name).ok()) {
        return Ok(Command::new(found));
    }
    let program = micromamba::get(root, log, deadline).await?;
    Ok(Command::new(program).env("MAMBA_ROOT_PREFIX", root.join("mamba")).env("MAMBA_REGISTER_ENVS", "false"))
}

async fn lock(path: &Path, log: &Log, deadline: &Deadline) -> Result<File> {
    const WAITING: &str = "waiting for another run to finish installing programs";
    let file = File::create(path).or_cannot(format_args!("write {}", path.display()))?;
    let mut has_said = false;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                if !std::mem::replace(&mut has_said, true) {
                    log.progress(WAITING);
                }
                deadline.sleep(WAITING, Duration::from_millis(100)).await?;
            }
            locked => return locked.map(|()| file).or_cannot(format_args!("lock {}", path.display())),
        }
    }
}

/// Removes what interrupted installs have left.
fn remove_unlinked(envs: &Path, bin: &Path) {
    let linked: Vec<_> = Tool::ALL.iter().filter_map(|tool| fs::read_link(bin.join(tool.program())).ok()).collect();
    for env in fs::read_dir(envs).into_iter().flatten().flatten() {
        if !linked.iter().any(|program| program.iter().any(|part| part == env.file_name())) {
            let _ = fs::remove_dir_all(env.path());
        }
    }
}

async fn show_progress<T>(log: &Log) -> T {
    let start = Instant::now();
    loop {
        log.progress(format!("installing programs ({} s so far)", start.elapsed().as_secs()));
        tokio::time::sleep(PROGRESS_EVERY).await;
    }
}

fn with_way_out(error: Error) -> Error {
    match error {
        Error::Environment(cause) => Error::environment(format!(
            "{cause}\nWith no way to reach conda-forge, set SHAKEDOWN_TOOLS to a folder whose `bin` holds the programs."
        )),
        other => other,
    }
}
