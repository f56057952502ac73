use nix::sys::signal::Signal;
use serde_json::json;
use shakedown::testing::LocalCluster;
use shakedown_suites::{Outcome, Sandbox, eventually};

use crate::world::{kubectl, write_config};
use crate::{NONE, awaiting, listed, stop};

const MAKE: &str = r#"touch "made-$SHAKEDOWN_CLUSTER""#;
const REMOVE: &str = r#"rm -f "made-$SHAKEDOWN_CLUSTER""#;

fn sandbox(up: &str, down: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write_script("up", &format!("#!/bin/sh\n{up}\n"));
    sandbox.write_script("down", &format!("#!/bin/sh\n{down}\n"));
    sandbox.write_script("exists", "#!/bin/sh\ntest -e \"made-$SHAKEDOWN_CLUSTER\"\n");
    write_config(&sandbox, &format!("type: command, up: [./up], down: [./down], {more}"), "deployers: [helmfile]");
    sandbox
}

#[test]
fn an_up_that_fails_halfway_is_taken_down() {
    let sandbox = sandbox(&format!("{MAKE}; echo out of quota >&2; exit 1"), REMOVE, "");
    sandbox.run("cluster up --name c").exits(4).says("out of quota");
    assert!(!sandbox.path("made-c").exists());
    assert_eq!(listed(sandbox.run("cluster list -o json")), NONE);
}

#[test]
fn nothing_is_made_that_could_not_be_deleted_and_nothing_is_deleted_that_was_not_made() {
    let sandbox = sandbox(MAKE, REMOVE, "exists: [./exists]");
    sandbox.write("made-theirs", "");
    sandbox.run("cluster up --name theirs").exits(2).says("already exists");
    assert!(sandbox.path("made-theirs").exists());

    sandbox.write("not-executable", "");
    std::fs::rename(sandbox.path("not-executable"), sandbox.path("down")).unwrap();
    sandbox.run("cluster up --name c").exits(2).says("`cluster.down` runs `./down`");
    assert!(!sandbox.path("made-c").exists());
}

#[test]
fn sigterm_tears_down_and_a_sweep_makes_up_for_sigkill() {
    let sandbox = sandbox(&format!("{MAKE}; exec sleep 600"), REMOVE, "");
    let start = |name: &str| {
        let mut child = sandbox.command(&format!("cluster up --name {name} --expires-after 0s")).spawn().unwrap();
        awaiting(&mut child, "`up` to start", || sandbox.path(&format!("made-{name}")).exists().then_some(()));
        child
    };
    let (live, killed) = (start("live"), start("killed"));
    stop(killed, Signal::SIGKILL);
    assert_eq!(listed(sandbox.run("cluster sweep -o json")), ["killed abandoned"]);
    assert!(sandbox.path("made-killed").exists());

    sandbox.run("cluster sweep --delete").exits(0);
    sandbox.run("cluster down live").exits(4).says("in use");
    assert!(!sandbox.path("made-killed").exists() && sandbox.path("made-live").exists());

    stop(live, Signal::SIGTERM).exits(143);
    assert!(!sandbox.path("made-live").exists());
    sandbox.assert_nothing_left();
}

#[test]
fn a_down_that_only_claims_success_leaves_exit_5_and_the_record() {
    let backing = LocalCluster::builder().start_blocking().unwrap();
    let up = format!("cp '{}' \"$KUBECONFIG\"", backing.kubeconfig().display());
    let sandbox = sandbox(&up, "echo down >>calls", "refresh: [sh, -c, 'echo refresh >>calls']");
    sandbox.run("cluster up --name c").exits(0).says("kubeconfig: ");
    sandbox.write("calls", "");

    sandbox.run("cluster down c --timeout 50s").exits(5).says("still answers").says("shakedown cluster down c");
    assert_eq!(sandbox.read("calls"), "refresh\ndown\n".repeat(3));
    assert_eq!(listed(sandbox.run("cluster list -o json")), ["c abandoned"]);

    drop(backing);
    eventually("the sweep to succeed", || (sandbox.run("cluster sweep --delete").code == Some(0)).then_some(()));
    assert_eq!(listed(sandbox.run("cluster list -o json")), NONE);
}

#[test]
fn a_kubeconfig_s_plugin_gets_the_hook_s_keys_for_as_long_as_the_command_runs() {
    let backing = LocalCluster::builder().start_blocking().unwrap();
    let view = ["config", "view", "--raw", "--flatten", "-o", "json"];
    let mut kubeconfig = Outcome::of(kubectl(&backing.kubeconfig()).args(view)).json();
    let sandbox = sandbox(r#"cp theirs "$KUBECONFIG""#, "", "refresh: [cat, keys.json]");
    sandbox.write("keys.json", r#"{"Credentials": {"AccessKeyId": "id", "SecretAccessKey": "renewed-key"}}"#);
    let (version, token) = ("client.authentication.k8s.io/v1beta1", &kubeconfig["users"][0]["user"]["token"]);
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    // It finds its key as an AWS client does.
    let key = r#"${AWS_SECRET_ACCESS_KEY:-$(eval "$(sed -n 's/^credential_process = //p' "$AWS_CONFIG_FILE")")}"#;
    let used = sandbox.path("used");
    let plugin = sandbox
        .write_script("plugin", &format!("#!/bin/sh\necho \"{key}\" >'{}'\necho '{credential}'\n", used.display()));
    kubeconfig["users"][0]["user"] = json!({"exec": {"apiVersion": version, "command": plugin}});
    sandbox.write("theirs", kubeconfig.to_string());

    let up = Outcome::of(sandbox.command("cluster up -o json").env("AWS_SECRET_ACCESS_KEY", "own-key")).exits(0).json();
    assert!(sandbox.read("used").contains("renewed-key"));
    sandbox.assert_nothing_left();
    let mut later = kubectl(up["kubeconfig"].as_str().unwrap().as_ref());
    Outcome::of(later.args(["get", "namespaces"]).env("AWS_SECRET_ACCESS_KEY", "own-key")).exits(0);
    assert_eq!(sandbox.read("used"), "own-key\n");
}

#[test]
fn a_record_that_cannot_be_read_is_reported_and_left_alone() {
    let sandbox = Sandbox::default();
    let record = sandbox.write("state/clusters/newer/record.json", r#"{"formatVersion": 2}"#);
    sandbox.run("cluster sweep --delete").exits(4).says("a later release");
    assert!(record.exists());
}
