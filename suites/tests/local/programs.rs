//! Installing programs. A script stands in for the conda client, so that an install can fail or be counted.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use shakedown_suites::{Outcome, Sandbox, program};

use crate::{CONFIG_MAP, stack};

const CLIENT: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
echo "$*" >>calls
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin"
ln -s "$REAL_HELM" "$2/bin/helm"
sleep 0.3
[ ! -e offline ] || { echo 'connection reset' >&2; exit 1; }
"#;

/// `shakedown check`, with an empty cache and nothing on PATH but the sandbox's `bin`.
fn check(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command("check");
    command.env_remove("SHAKEDOWN_TOOLS").env("SHAKEDOWN_CACHE", sandbox.path("cache"));
    command.env("PATH", sandbox.path("bin")).env("REAL_HELM", program("helm"));
    command
}

#[test]
fn runs_side_by_side_install_what_they_need_once() {
    let sandbox = stack(CONFIG_MAP, "");
    sandbox.write_script("bin/mamba", CLIENT);
    let runs: Vec<_> = (0..3).map(|_| check(&sandbox).spawn().unwrap()).collect();
    runs.into_iter().for_each(|run| drop(Outcome::wait(run).exits(0)));
    let calls = sandbox.read("calls");
    assert!(calls.lines().count() == 1 && calls.ends_with("-c conda-forge kubernetes-helm=4.2.0\n"), "{calls}");
}

#[test]
fn an_install_that_broke_off_is_done_again() {
    let sandbox = stack(CONFIG_MAP, "");
    sandbox.write_script("bin/micromamba", CLIENT);
    let offline = sandbox.write("offline", "");
    Outcome::of(&mut check(&sandbox)).exits(4).says("connection reset").says("SHAKEDOWN_TOOLS");
    std::fs::remove_file(offline).unwrap();
    Outcome::of(&mut check(&sandbox)).exits(0);
    assert_eq!(sandbox.read("calls").lines().count(), 2);
    let files = walkdir::WalkDir::new(sandbox.path("cache")).into_iter().flatten();
    assert_eq!(files.filter(|file| file.path().parent().unwrap().ends_with("envs")).count(), 1);
}

#[test]
fn a_given_folder_that_lacks_a_program_names_its_package() {
    let sandbox = stack(CONFIG_MAP, "");
    Outcome::of(check(&sandbox).env("SHAKEDOWN_TOOLS", sandbox.path("empty"))).exits(4).says("kubernetes-helm=4.2.0");
}

#[test]
fn with_no_conda_client_a_micromamba_that_is_not_the_pinned_one_is_never_run() {
    let (sandbox, server) = (stack(CONFIG_MAP, ""), TcpListener::bind("127.0.0.1:0").unwrap());
    let mirror = format!("http://{}", server.local_addr().unwrap());
    let run = check(&sandbox).env("SHAKEDOWN_MICROMAMBA_MIRROR", mirror).spawn().unwrap();
    let (mut stream, _) = server.accept().unwrap();
    let head: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(head[0].starts_with("GET /2.9.0-0/micromamba-linux-"), "{head:?}");
    write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{CLIENT}", CLIENT.len()).unwrap();
    Outcome::wait(run).exits(4).says("SHA-256");
    assert!(!sandbox.path("calls").exists());
}
