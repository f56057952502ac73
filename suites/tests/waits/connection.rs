//! Whatever happens between the harness and the API server, a wait neither passes falsely nor gives up early.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use shakedown_suites::{Outcome, Sandbox, eventually};

use crate::cluster::{ARGO, Cluster, Running, application, health};
use crate::proxy::{Answer, Blow, Proxy, kubeconfig};

const APPS: &str = "applications";

fn wait(sandbox: &Sandbox, namespace: &str, flags: &str) -> Running {
    Running::start(sandbox, &format!("wait argocd -n {namespace} --output json {flags}"))
}

fn cause(outcome: &Outcome) -> Value {
    outcome.json()["findings"][0].clone()
}

#[test]
fn a_wait_survives_a_bad_connection_and_never_passes_on_one() {
    let cluster = Cluster::bare();
    cluster.define(ARGO, "Application");
    cluster.scenarios(&[
        ("expired", an_expired_watch_is_relisted_and_a_missed_deletion_noticed),
        ("silent", a_silent_connection_is_replaced_while_pending),
        ("quiet", |cluster, namespace| a_dead_watch_gives_no_pass(cluster, namespace, 1)),
        ("quiet-large", |cluster, namespace| a_dead_watch_gives_no_pass(cluster, namespace, 260)),
        ("stale", a_stale_cache_gives_no_pass),
        ("gap", a_gap_restarts_the_hold),
        ("errors", passing_errors_are_retried),
        ("partial", a_partial_list_is_unknown),
        ("token", a_refused_token_is_renewed_once),
        ("expiry", a_token_is_renewed_before_it_expires),
        ("forbidden", forbidden_is_an_access_error),
    ]);
}

fn an_expired_watch_is_relisted_and_a_missed_deletion_noticed(cluster: &Cluster, namespace: &str) {
    cluster.create(application(namespace, "ready", "Healthy"));
    let doomed = cluster.create(application(namespace, "doomed", "Progressing"));
    let (proxy, sandbox) = Proxy::start(cluster);
    let running = wait(&sandbox, namespace, "--timeout 2m");
    proxy.until_watching(APPS);
    proxy.strike(Blow::Mute);
    cluster.delete(&doomed);
    proxy.strike(Blow::Expire);
    assert_eq!(running.end().exits(0).json()["judged"], 1);
    let requests = proxy.seen(|seen| seen.path.contains(APPS));
    assert!(requests[2].is_list_of(APPS), "it must not resume from the expired version: {requests:#?}");
}

fn a_silent_connection_is_replaced_while_pending(cluster: &Cluster, namespace: &str) {
    let app = cluster.create(application(namespace, "app", "Progressing"));
    let (proxy, sandbox) = Proxy::start(cluster);
    let running = wait(&sandbox, namespace, "--timeout 90s");
    proxy.until_watching(APPS);
    proxy.strike(Blow::Mute);
    cluster.patch(&app, health("Healthy"));
    running.end().exits(0);
    // The wait was idle for over 20 seconds: a list, two watches and the fresh read, with room for a slow machine.
    let requests = proxy.seen(|seen| seen.path.contains(APPS));
    assert!(requests.len() <= 6, "{requests:#?}");
}

fn a_dead_watch_gives_no_pass(cluster: &Cluster, namespace: &str, count: usize) {
    let create = |index| cluster.create(application(namespace, &format!("app-{index:03}"), "Healthy"));
    let last = (0..count).map(create).collect::<Vec<_>>().pop().unwrap();
    let (proxy, sandbox) = Proxy::start(cluster);
    let mut running = wait(&sandbox, namespace, "--hold 5s --timeout 2m");
    proxy.until_watching(APPS);
    proxy.strike(Blow::Mute);
    cluster.patch(&last, health("Progressing"));
    running.until_it_says(&sandbox, &format!("Application/app-{:03}", count - 1), 1);
    cluster.patch(&last, health("Healthy"));
    assert_ne!(running.end().exits(0).json()["restarts"], Value::Null);
}

fn a_stale_cache_gives_no_pass(cluster: &Cluster, namespace: &str) {
    let app = cluster.create(application(namespace, "app", "Healthy"));
    let old = cluster.get(&format!("/apis/{ARGO}/namespaces/{namespace}/{APPS}")).unwrap().to_string();
    cluster.patch(&app, health("Progressing"));
    let (proxy, sandbox) = Proxy::start(cluster);
    proxy.rule(move |seen| match seen {
        _ if seen.is_watch_of(APPS) => Answer::Canned("{\"type\":\"BOOKMARK\",\"object\":{}}\n".into()),
        _ if seen.is_list_of(APPS) && seen.path.contains("resourceVersion=0") => Answer::Canned(old.clone()),
        _ => Answer::Forward,
    });
    let mut running = wait(&sandbox, namespace, "--timeout 2m");
    running.until_it_says(&sandbox, "Application/app", 1);
    running.signal(Signal::SIGTERM);
    assert_eq!(running.end().exits(143).json()["verdict"], "interrupted");
}

fn a_gap_restarts_the_hold(cluster: &Cluster, namespace: &str) {
    cluster.create(application(namespace, "app", "Healthy"));
    let (proxy, sandbox) = Proxy::start(cluster);
    let running = wait(&sandbox, namespace, "--hold 6s --timeout 2m");
    proxy.until_watching(APPS);
    let broken = eventually("a gap inside the hold", || {
        let now = Instant::now();
        proxy.strike(Blow::Reset);
        std::thread::sleep(Duration::from_millis(500));
        sandbox.read("stderr").contains("a gap in the watch").then_some(now)
    });
    running.end().exits(0).says("a gap in the watch");
    assert!(broken.elapsed() >= Duration::from_secs(5));
}

fn passing_errors_are_retried(cluster: &Cluster, namespace: &str) {
    cluster.create(application(namespace, "app", "Healthy"));
    let (proxy, sandbox) = Proxy::start(cluster);
    let mut lists =
        [Answer::Status(429), Answer::Status(500), Answer::Reset, Answer::Forward, Answer::Status(503)].into_iter();
    let mut others = [Answer::Status(502), Answer::Reset].into_iter();
    proxy.rule(move |seen| if seen.is_list_of(APPS) { lists.next() } else { others.next() }.unwrap_or(Answer::Forward));
    wait(&sandbox, namespace, "--timeout 2m").end().exits(0);
    let lists = proxy.seen(|seen| seen.is_list_of(APPS));
    assert!(lists[1].at - lists[0].at >= Duration::from_secs(1), "Retry-After was not honoured");
    assert!(lists.len() >= 6, "a failed fresh read confirms nothing");
}

fn a_partial_list_is_unknown(cluster: &Cluster, namespace: &str) {
    cluster.create(application(namespace, "app", "Healthy"));
    let (proxy, sandbox) = Proxy::start(cluster);
    proxy.rule(
        |seen| if seen.is_list_of(APPS) { Answer::CutBefore("],\"kind\":\"ApplicationList") } else { Answer::Forward },
    );
    wait(&sandbox, namespace, "--timeout 6s").end().exits(4).says("cut short");
}

/// A plugin that gives a new token on each run.
fn plugin(sandbox: &Sandbox, expiry: &str) -> Value {
    let script = format!(
        r#"#!/bin/sh
echo run >>runs
printf '{{"kind":"ExecCredential","status":{{"token":"token-%s"%s}}}}' $(($(wc -l <runs))) "{expiry}"
"#
    );
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sandbox.write_script("plugin", &script)}})
}

fn a_refused_token_is_renewed_once(cluster: &Cluster, namespace: &str) {
    let app = cluster.create(application(namespace, "app", "Progressing"));
    let (proxy, sandbox) = Proxy::start(cluster);
    proxy.log_in_as(&sandbox, plugin(&sandbox, ""));
    let running = wait(&sandbox, namespace, "--timeout 2m");
    proxy.until_watching(APPS);
    proxy.rule(|seen| if seen.token == "token-1" { Answer::Status(401) } else { Answer::Forward });
    proxy.strike(Blow::Reset);
    cluster.patch(&app, health("Healthy"));
    running.end().exits(0);
    assert_eq!(sandbox.read("runs").lines().count(), 2);

    proxy.rule(|_| Answer::Status(401));
    let refused = wait(&sandbox, namespace, "--timeout 30m").end().exits(4);
    assert_eq!(cause(&refused)["reason"], "NoAccess");
    assert!(!refused.stdout.contains("token-"));
}

fn a_token_is_renewed_before_it_expires(cluster: &Cluster, namespace: &str) {
    cluster.create(application(namespace, "app", "Healthy"));
    let (proxy, sandbox) = Proxy::start(cluster);
    let soon = k8s_openapi::jiff::Timestamp::now() + Duration::from_secs(12);
    proxy.log_in_as(&sandbox, plugin(&sandbox, &format!(r#",\"expirationTimestamp\":\"{soon}\""#)));
    wait(&sandbox, namespace, "--hold 12s --timeout 2m").end().exits(0);
    assert_ne!(proxy.seen(|seen| seen.is_list_of(APPS)).pop().unwrap().token, "token-1");
}

/// Also shows that rights in one namespace are enough for a wait in it.
fn forbidden_is_an_access_error(cluster: &Cluster, namespace: &str) {
    cluster.create(application(namespace, "app", "Healthy"));
    let sandbox = Sandbox::default();
    let mut config = kube::config::Kubeconfig::read_from(cluster.local.kubeconfig()).unwrap();
    config.auth_infos[0].auth_info.as_mut().unwrap().impersonate = Some("tenant".into());
    sandbox.write("kubeconfig", serde_json::to_string(&config).unwrap());
    let forbidden = wait(&sandbox, namespace, "--timeout 30m").end().exits(4).says("forbidden");
    assert_eq!(cause(&forbidden)["reason"], "NoAccess");

    cluster.create(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "a", "namespace": namespace},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "User", "name": "tenant"}],
    }));
    wait(&sandbox, namespace, "--timeout 2m").end().exits(0);
}

/// Runs a wait with a timeout of five seconds, which must say within six that the cluster did not answer.
fn assert_unanswered(sandbox: &Sandbox, command: &str, meanwhile: impl FnOnce()) {
    let running = Running::start(sandbox, &format!("{command} --timeout 5s --output json"));
    let started = Instant::now();
    meanwhile();
    let outcome = running.end().exits(4);
    assert!(started.elapsed() < Duration::from_secs(6), "it took {:?}", started.elapsed());
    assert!(cause(&outcome)["message"].as_str().unwrap().contains("did not answer"), "{}", outcome.stdout);
}

#[test]
fn a_frozen_api_server_ends_a_wait_on_time() {
    let cluster = Cluster::bare();
    cluster.define(ARGO, "Application");
    cluster.create(application("default", "app", "Progressing"));
    let folder = cluster.local.kubeconfig().parent().unwrap().canonicalize().unwrap();
    let is_our_server = |process: &std::path::Path| {
        std::fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(&folder))
            && std::fs::read_to_string(process.join("comm")).is_ok_and(|name| name.trim() == "kube-apiserver")
    };
    let process = std::fs::read_dir("/proc").unwrap().flatten().find(|entry| is_our_server(&entry.path())).unwrap();
    let server = Pid::from_raw(process.file_name().to_str().unwrap().parse().unwrap());

    let (proxy, sandbox) = Proxy::start(&cluster);
    assert_unanswered(&sandbox, "wait argocd", || {
        proxy.until_watching(APPS);
        kill(server, Signal::SIGSTOP).unwrap();
    });
    std::thread::scope(|scope| {
        for command in ["wait argocd", "wait flux", "gate"] {
            scope.spawn(|| assert_unanswered(&cluster.sandbox(), command, || ()));
        }
    });
    kill(server, Signal::SIGCONT).unwrap();
}

#[test]
fn a_hanging_credential_plugin_is_killed_at_the_deadline() {
    let sandbox = Sandbox::default();
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let user = json!({"exec": {"command": sandbox.write_script("plugin", "#!/bin/sh\ntouch ran; sleep 600\n")}});
    sandbox.write("kubeconfig", kubeconfig(&format!("http://{}", unused.local_addr().unwrap()), user));
    assert_unanswered(&sandbox, "wait argocd", || {
        eventually("the plugin", || sandbox.path("ran").exists().then_some(()))
    });
    sandbox.assert_nothing_left();
}

#[test]
fn bad_usage_is_refused_and_a_missing_cluster_is_an_error() {
    let sandbox = Sandbox::default();
    assert_eq!(sandbox.run("wait flux --output json").exits(4).says("no kubeconfig").json()["verdict"], "error");
    sandbox.run("wait argocd --kubeconfig absent").exits(2).says("absent");
    sandbox.run("wait argocd --revision=").exits(2).says("the revision is empty");
    sandbox.run("gate --gpu-nodes 2").exits(2).says("--gpus-per-node");
    sandbox.run("gate --grace CrashLoopBackof=1m").exits(2).says("did you mean `CrashLoopBackOff`");
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.write("kubeconfig", kubeconfig(&format!("http://{}", unused.local_addr().unwrap()), json!({})));
    sandbox.run("gate --context tset").exits(2).says("did you mean `test`");
}
