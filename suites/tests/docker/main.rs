//! Runs against the real distribution registry, with TLS and htpasswd. They need Docker and Debian's `docker-registry`.

mod distribution;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use distribution::{Distribution, USER};
use rstest::rstest;
use serde_json::json;
use shakedown_suites::{Outcome, Sandbox};

const PASSWORD: &str = "correct-horse-battery";

/// A sandbox that is logged in, with a stack that is pushed to the registry.
fn stack() -> (Sandbox, Distribution) {
    let sandbox = Sandbox::default();
    let registry = Distribution::start(&sandbox, PASSWORD);
    log_in(&sandbox, &registry, PASSWORD);
    sandbox.write_chart("web", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}");
    let config = json!({
        "name": "stack",
        "registry": {"url": format!("oci://{}/uat", registry.host), "caFile": "ca.pem"},
        "components": [{"name": "web", "chart": "charts/web"}],
        "gate": {"hold": "0s", "confirm": "1s", "grace": {"Unauthorized": "3s"}},
        "budget": {"install": "2m"},
    });
    sandbox.write("shakedown.yaml", config.to_string());
    (sandbox, registry)
}

fn log_in(sandbox: &Sandbox, registry: &Distribution, password: &str) {
    let auth = BASE64_STANDARD.encode(format!("{USER}:{password}"));
    sandbox.write("docker/config.json", json!({"auths": {&registry.host: {"auth": auth}}}).to_string());
}

#[track_caller]
fn assert_no_password(place: &str, text: &str) {
    let forms =
        [PASSWORD.to_owned(), BASE64_STANDARD.encode(PASSWORD), BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))];
    assert!(!forms.iter().any(|form| text.contains(form)), "the password is in {place}");
}

fn assert_no_password_in_results(sandbox: &Sandbox, outcome: &Outcome) {
    assert_no_password("the output", &format!("{outcome:?}"));
    let entries = walkdir::WalkDir::new(sandbox.path("run")).into_iter().map(Result::unwrap);
    for file in entries.filter(|entry| entry.file_type().is_file()) {
        assert_no_password(
            &file.path().to_string_lossy(),
            &String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()),
        );
    }
}

#[test]
fn every_deployer_pulls_with_the_password_and_nothing_shows_it() {
    let (sandbox, registry) = stack();
    let push = format!("push charts oci://{}/uat/stack:run-other", registry.host);
    sandbox.run(&push).exits(4).says("--ca-file");
    sandbox.run(&format!("{push} --ca-file ca.pem")).exits(0);

    let is_over = AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                sandbox.processes().iter().for_each(|(_, line)| assert_no_password("a command line", line));
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let outcome = sandbox.run("run --deployer argocd,argocd-helm,flux --out run");
        is_over.store(true, Ordering::Relaxed);
        outcome
    });
    assert_no_password_in_results(&sandbox, &outcome.exits(0));
    assert_eq!(registry.tags(&sandbox, "uat/stack"), ["run-other"]);
    sandbox.assert_nothing_left();
}

#[test]
fn a_wrong_password_exits_4_before_any_cluster_is_made() {
    let (sandbox, registry) = stack();
    log_in(&sandbox, &registry, "wrong-horse-battery");
    let up = sandbox.write_script("up", "#!/bin/sh\ntouch made\n");
    let mut config = sandbox.json("shakedown.yaml");
    config["cluster"] = json!({"type": "command", "up": [up], "down": ["true"]});
    sandbox.write("shakedown.yaml", config.to_string());
    let outcome = sandbox.run("run --deployer argocd --out run").exits(4).says("401 Unauthorized").says(&registry.host);
    assert!(!sandbox.path("made").exists() && !format!("{outcome:?}").contains("-horse-"));
}

/// Pushes with the right password. From then on a credential helper answers, with an expired one if `expired` succeeds.
fn run_while_expiring(sandbox: &Sandbox, deployer: &str, expired: &str) -> Outcome {
    sandbox.run(&format!("run --deployer {deployer} --until push --out run")).exits(0);
    let answer = |password: &str| format!("echo '{}'", json!({"Username": USER, "Secret": password}));
    let script =
        format!("#!/bin/sh\nif {expired}; then {}; else {}; fi\n", answer("expired-horse-battery"), answer(PASSWORD));
    sandbox.write_script("bin/docker-credential-rotating", &script);
    sandbox.write("docker/config.json", r#"{"credsStore": "rotating"}"#);
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    let outcome = Outcome::of(sandbox.command("resume run").env("PATH", path));
    assert!(!format!("{outcome:?}").contains("-horse-"));
    assert_no_password_in_results(sandbox, &outcome);
    outcome
}

#[rstest]
fn a_deployer_recovers_when_the_credentials_are_renewed(#[values("argocd", "flux")] deployer: &str) {
    let (sandbox, registry) = stack();
    run_while_expiring(&sandbox, deployer, "mkdir asked-once").exits(0);
    log_in(&sandbox, &registry, PASSWORD);
    assert!(sandbox.path("asked-once").exists() && registry.tags(&sandbox, "uat/stack").is_empty());
}

#[rstest]
#[case::argocd("argocd")]
#[case::flux("flux")]
fn credentials_that_stay_expired_fail_the_lane_and_leave_the_artifact(#[case] deployer: &str) {
    let (sandbox, registry) = stack();
    run_while_expiring(&sandbox, deployer, "true").exits(5).says("oras manifest delete");
    let finding = &sandbox.json("run/report.json")["lanes"][0]["findings"][0];
    let message = finding["message"].as_str().unwrap();
    assert!(finding["state"] == "fail" && finding["reason"] == "Unauthorized", "{finding}");
    assert!(message.starts_with(&format!("{} refuses the login in Secret/shakedown-", registry.host)), "{message}");
}
