//! micromamba from its makers' releases, for a machine with no conda client.

use std::env::consts::{ARCH, OS};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::files;
use crate::log::Log;
use crate::model::sha256;

const RELEASES: &str = "https://github.com/mamba-org/micromamba-releases/releases/download";
const MIRROR: &str = "SHAKEDOWN_MICROMAMBA_MIRROR";
const VERSION: &str = "2.9.0-0";
const STALLED_AFTER: Duration = Duration::from_secs(30);

/// This platform's file in the release, and its SHA-256.
fn asset() -> Option<(&'static str, &'static str)> {
    match (OS, ARCH) {
        ("linux", "x86_64") => {
            Some(("micromamba-linux-64", "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3"))
        }
        ("linux", "aarch64") => {
            Some(("micromamba-linux-aarch64", "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7"))
        }
        _ => None,
    }
}

/// The program's path under `root`, where it is put if need be.
pub(super) async fn get(root: &Path, log: &Log, deadline: &Deadline) -> Result<PathBuf> {
    let program = root.join(format!("micromamba-{VERSION}")).join("micromamba");
    if which::which(&program).is_ok() {
        return Ok(program);
    }
    let (name, checksum) = asset().ok_or_else(|| {
        Error::environment("no conda client is on PATH; install micromamba, for example with `brew install micromamba`")
    })?;
    let releases = std::env::var(MIRROR).unwrap_or_else(|_| RELEASES.into());
    log.note(format!("no conda client is on PATH, so micromamba {VERSION} is downloaded"));
    let url = format!("{}/{VERSION}/{name}", releases.trim_end_matches('/'));
    deadline.run("downloading micromamba", download(&url, checksum, &program)).await?;
    Ok(program)
}

async fn download(url: &str, checksum: &str, program: &Path) -> Result<()> {
    crate::tls::choose_provider();
    let fetch = async {
        let client = reqwest::Client::builder().connect_timeout(STALLED_AFTER).read_timeout(STALLED_AFTER).build()?;
        client.get(url).send().await?.error_for_status()?.bytes().await
    };
    let bytes = fetch.await.or_cannot("download micromamba (a micromamba, mamba or conda on PATH would do instead)")?;
    let found = sha256(&bytes);
    if found != checksum {
        return Err(Error::environment(format!("the downloaded micromamba has the SHA-256 {found}, not {checksum}")));
    }
    files::write(program, &bytes)?;
    fs::set_permissions(program, Permissions::from_mode(0o755)).or_cannot("make micromamba executable")
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    const SCRIPT: &str = "#!/bin/sh\necho 2.9.0\n";

    fn serve_once(status: &'static str, body: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/micromamba", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        });
        url
    }

    async fn download_from(url: &str) -> (Result<()>, Option<String>) {
        let dir = tempfile::tempdir().unwrap();
        let program = dir.path().join("micromamba");
        let result = download(url, &sha256(SCRIPT), &program).await;
        assert_eq!(program.exists(), which::which(&program).is_ok());
        (result, fs::read_to_string(program).ok())
    }

    #[tokio::test]
    async fn a_download_with_the_pinned_checksum_becomes_a_program() {
        let (result, saved) = download_from(&serve_once("200 OK", SCRIPT)).await;
        result.unwrap();
        assert_eq!(saved.as_deref(), Some(SCRIPT));
    }

    #[rstest::rstest]
    #[case("200 OK", "has the SHA-256")]
    #[case("404 Not Found", "404")]
    #[tokio::test]
    async fn anything_else_is_refused_and_not_saved(#[case] status: &'static str, #[case] cause: &str) {
        let (result, saved) = download_from(&serve_once(status, "something else")).await;
        assert!(result.unwrap_err().to_string().contains(cause));
        assert_eq!(saved, None);
    }
}
