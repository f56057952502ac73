use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};

use super::{schema, shared};
use crate::config::DEFAULT_FILE;
use crate::error::{Problem, Result};
use crate::files;

const CONFIG: &str = include_str!("../../sample/h100-sample.yaml");
static STACK: Dir = include_dir!("$CARGO_MANIFEST_DIR/sample/sample");
const STACK_FOLDER: &str = "sample";
const SCHEMA_FILE: &str = "shakedown.schema.json";

/// Write the sample stack and its shakedown.yaml
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shakedown init && shakedown run\n  shakedown init demo")]
pub struct Args {
    /// Where to write them
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let schema = schema::text();
        let mut wanted =
            vec![(PathBuf::from(DEFAULT_FILE), CONFIG.as_bytes()), (SCHEMA_FILE.into(), schema.as_bytes())];
        add_files(&STACK, &mut wanted);
        let taken = wanted.iter().map(|(path, _)| self.dir.join(path)).find(|path| path.symlink_metadata().is_ok());
        if let Some(path) = taken {
            return Err(Problem::new("this is already there, so nothing was written; name another folder")
                .at(path, None)
                .into());
        }
        for (path, content) in wanted {
            files::write(&self.dir.join(path), content)?;
        }
        let enter = if self.dir == Path::new(".") {
            String::new()
        } else {
            format!("cd {} && ", shell_words::quote(&self.dir.to_string_lossy()))
        };
        shared::print(&format!("wrote {DEFAULT_FILE}, its schema and the sample stack\nnext: {enter}shakedown run\n"));
        Ok(0)
    }
}

fn add_files<'a>(dir: &'a Dir, wanted: &mut Vec<(PathBuf, &'a [u8])>) {
    for entry in dir.entries() {
        match entry {
            DirEntry::Dir(dir) => add_files(dir, wanted),
            DirEntry::File(file) => wanted.push((Path::new(STACK_FOLDER).join(file.path()), file.contents())),
        }
    }
}
