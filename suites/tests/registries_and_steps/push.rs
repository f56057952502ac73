//! `shakedown push`

use std::fs::File;
use std::process::Child;
use std::time::SystemTime;

use serde_json::json;
use shakedown_suites::{Outcome, Sandbox, eventually, program};

use crate::hosted_registry::{Hosted, PASSWORD};
use crate::http;

/// A real registry, which the sandbox stops.
fn crane(sandbox: &Sandbox) -> (String, Child) {
    let mut serve = sandbox.program(program("crane"));
    let log = File::create(sandbox.path("crane.log")).unwrap();
    let child = serve.args(["registry", "serve", "--address=127.0.0.1:0"]).stderr(log).spawn().unwrap();
    let port = eventually("the registry", || {
        Some(sandbox.read("crane.log").split_once("port ")?.1.split_once('\n')?.0.to_owned())
    });
    (format!("127.0.0.1:{port}"), child)
}

fn tool(sandbox: &Sandbox, name: &str, args: &str) -> Outcome {
    let mut command = sandbox.program(program(name));
    Outcome::of(command.args(args.split_whitespace()).env("HOME", sandbox.path("home"))).exits(0)
}

#[test]
fn flux_and_helm_read_what_was_pushed_and_the_digest_depends_only_on_content() {
    let sandbox = Sandbox::default();
    let (host, _registry) = crane(&sandbox);
    let large: String = (0..50_000).map(|n| format!("key-{n}: {}\n", n * 7919)).collect();
    for folder in ["first", "second"] {
        sandbox.write(&format!("{folder}/a b/large.yaml"), &large);
        sandbox.write(&format!("{folder}/oci-layers/web.tgz"), "packed");
    }
    File::open(sandbox.path("second/a b/large.yaml")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let push = |folder: &str| {
        let mut command = sandbox.command(&format!("push {folder} oci://{host}/bundle:{folder} --plain-http"));
        let proxy = format!("http://{}", http::listen(drop));
        Outcome::of(command.env("HTTP_PROXY", proxy).env_remove("NO_PROXY").env_remove("no_proxy")).exits(0).stdout
    };
    let digest = push("first");
    assert_eq!(digest, push("second"));
    assert_eq!(digest, tool(&sandbox, "crane", &format!("digest {host}/bundle:first")).stdout);
    let layers = &tool(&sandbox, "crane", &format!("manifest {host}/bundle:first")).json()["layers"];
    assert_eq!(layers[0]["mediaType"], "application/vnd.oci.image.layer.v1.tar+gzip");
    assert_eq!(
        (&layers[1]["mediaType"], &layers[1]["size"]),
        (&json!("application/vnd.shakedown.chart.web.v1.tar+gzip"), &json!(6))
    );
    std::fs::create_dir(sandbox.path("pulled")).unwrap();
    tool(&sandbox, "flux", &format!("pull artifact oci://{host}/bundle:first --output pulled"));
    assert!(sandbox.read("pulled/a b/large.yaml") == large && !sandbox.path("pulled/oci-layers/web.tgz").exists());

    sandbox.write_chart(
        "web",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {version: '{{ .Chart.Version }}'}}",
    );
    sandbox.run(&format!("push charts/web oci://{host}/web:0.0.0-run-abc --plain-http")).exits(0);
    tool(&sandbox, "helm", &format!("template oci://{host}/web --version 0.0.0-run-abc --plain-http"))
        .says("version: '0.0.0-run-abc'");
    sandbox
        .run(&format!("push charts/web oci://{host}/web:latest --plain-http --as chart"))
        .exits(2)
        .says("must be a version");
    sandbox.run(&format!("push first oci://{host}/bundle:tls")).exits(4).says("--plain-http");
}

#[test]
fn bad_input_is_refused_and_nothing_is_uploaded() {
    let (sandbox, hosted) = (Sandbox::default(), Hosted::start());
    sandbox.write("docker/config.json", hosted.docker_config(PASSWORD));
    sandbox.write("bundle/a.yaml", "a: 1");
    std::os::unix::fs::symlink(sandbox.write("private-key", "secret"), sandbox.path("bundle/key")).unwrap();
    let push = |folder| sandbox.run(&format!("push {folder} oci://{}/me/stack:v1 --plain-http", hosted.host)).exits(2);
    push("bundle").says("bundle/key: this symbolic link leads outside the folder");
    push("absent").says("absent");
    push("tmp").says("holds no files");
    assert!(hosted.state().requests.iter().all(|request| request.starts_with("GET")));
}

#[test]
fn outages_are_waited_out_and_a_blob_is_sent_once() {
    let (sandbox, hosted) = (Sandbox::default(), Hosted::start());
    sandbox.write("docker/config.json", hosted.docker_config(PASSWORD));
    sandbox.write("bundle/a.yaml", "a: 1");
    hosted.state().outages = vec![
        ("GET /v2/", 503),
        ("GET /token", 502),
        ("POST", 429),
        ("PUT /v2/me/stack/blobs", 500),
        ("PUT /v2/me/stack/manifests", 504),
    ];
    for tag in ["v1", "v2"] {
        sandbox.run(&format!("push bundle oci://{}/me/stack:{tag} --plain-http", hosted.host)).exits(0);
    }
    let state = hosted.state();
    assert!(state.outages.is_empty() && state.tags["v1"] == state.tags["v2"]);
    assert_eq!(state.requests.iter().filter(|request| request.starts_with("PUT /v2/me/stack/blobs")).count(), 2);
}

#[test]
fn credentials_come_from_the_docker_config_or_its_helper_and_are_never_shown() {
    let (sandbox, hosted) = (Sandbox::default(), Hosted::start());
    sandbox.write("bundle/a.yaml", "a: 1");
    let push = |flags: &str| {
        let mut command =
            sandbox.command(&format!("push bundle oci://{}/me/stack:v1 --plain-http {flags}", hosted.host));
        let outcome = Outcome::of(command.env("PATH", format!("{}:/usr/bin:/bin", sandbox.path("bin").display())));
        assert!(!format!("{outcome:?}").contains("-horse-"), "{outcome:?}");
        outcome
    };
    push("").exits(4).says("docker login");
    sandbox.write("docker/config.json", hosted.docker_config("wrong-horse-battery"));
    push("").exits(4).says("refused the credentials of `me`");

    sandbox.write("docker/config.json", r#"{"credsStore": "vault"}"#);
    let helper = |body: &str| sandbox.write_script("bin/docker-credential-vault", &format!("#!/bin/sh\n{body}\n"));
    helper(&format!(
        r#"[ "$1 $(cat)" = "get {}" ] && echo '{{"Username": "me", "Secret": "{PASSWORD}"}}'"#,
        hosted.host
    ));
    push("").exits(0);
    helper("echo credentials not found in native keychain; exit 1");
    push("").exits(4).says("docker login");
    helper(&format!("echo {PASSWORD}"));
    push("").exits(4).says("no Username and Secret");
    helper("sleep 600");
    push("--timeout 3s").exits(4).says("time ran out");
    sandbox.assert_nothing_left();
}
