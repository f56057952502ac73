//! When `wait` passes, fails and stays pending.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shakedown::{Target, Verdict, Wait};

use crate::cluster::{ARGO, Cluster, Running, application, health};
use crate::proxy::Proxy;

#[test]
fn a_wait_passes_only_on_what_has_appeared_and_stayed() {
    let cluster = Cluster::bare();
    // No request to this group is ever answered, for the rest of the test.
    cluster.create(json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.dead.example"},
        "spec": {
            "group": "dead.example", "version": "v1", "groupPriorityMinimum": 5000, "versionPriority": 1,
            "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"},
        },
    }));

    let (proxy, sandbox) = Proxy::start(&cluster);
    let early = Running::start(&sandbox, "wait argocd -n default --timeout 2m");
    proxy.until_watching("customresourcedefinitions");
    cluster.define(ARGO, "Application");
    cluster.create(application("default", "late", "Healthy"));
    early.end().exits(0);

    cluster.scenarios(&[
        ("nothing", nothing_and_a_root_alone_never_pass),
        ("many", the_timeout_does_not_grow_with_the_objects),
        ("clears", a_failure_must_last_to_count),
        ("blink", the_briefest_regression_restarts_the_hold),
        ("abroad", a_child_in_another_namespace_is_followed),
        ("dead-api", a_dead_aggregated_api_is_named_and_breaks_nothing_else),
        ("library", the_library_gives_the_same_verdicts),
    ]);
}

fn with_child(mut root: Value, namespace: &str, child: &str) -> Value {
    root["status"]["resources"] = json!([{
        "group": "argoproj.io", "version": "v1alpha1", "kind": "Application", "namespace": namespace, "name": child,
        "status": "Synced",
    }]);
    root
}

fn nothing_and_a_root_alone_never_pass(cluster: &Cluster, namespace: &str) {
    let sandbox = cluster.sandbox();
    sandbox.run(&format!("wait argocd -n {namespace} --timeout 4s")).exits(3).says("Application");
    cluster.create(with_child(application(namespace, "root", "Healthy"), namespace, "child"));
    let alone = sandbox.run(&format!("wait argocd -n {namespace} --root root --timeout 4s --output json")).exits(3);
    assert_eq!(alone.json()["findings"][0]["object"], "Application/child");
}

fn the_timeout_does_not_grow_with_the_objects(cluster: &Cluster, namespace: &str) {
    (0..40).for_each(|index| drop(cluster.create(application(namespace, &format!("app-{index}"), "Progressing"))));
    let (sandbox, started) = (cluster.sandbox(), Instant::now());
    let outcome = sandbox.run(&format!("wait argocd -n {namespace} --timeout 5s --output json")).exits(3);
    assert!(started.elapsed() < Duration::from_secs(10));
    assert_eq!(outcome.json()["findings"].as_array().unwrap().len(), 40);
}

fn a_failure_must_last_to_count(cluster: &Cluster, namespace: &str) {
    let mut app = application(namespace, "app", "Healthy");
    app["status"]["conditions"] = json!([{"type": "InvalidSpecError", "message": "spec.source.path is required"}]);
    let (app, sandbox) = (cluster.create(app), cluster.sandbox());
    cluster.create(json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "why", "namespace": namespace},
        "involvedObject": {"apiVersion": ARGO, "kind": "Application", "name": "app", "namespace": namespace},
        "type": "Warning", "reason": "Rejected", "message": "tried https://ci:hunter2@git.example",
    }));
    let lasting = sandbox.run(&format!("wait argocd -n {namespace} --output json")).exits(1).json();
    assert_eq!(
        lasting["findings"][0]["evidence"],
        json!(["event: Warning Rejected: tried https://ci:***@git.example"])
    );

    let mut running = Running::start(&sandbox, &format!("wait argocd -n {namespace} --confirm 30s"));
    running.until_it_says(&sandbox, "Application/app", 1);
    cluster.patch(&app, json!({"status": {"conditions": null}}));
    running.end().exits(0);
}

fn the_briefest_regression_restarts_the_hold(cluster: &Cluster, namespace: &str) {
    let (app, sandbox) = (cluster.create(application(namespace, "app", "Healthy")), cluster.sandbox());
    let mut running = Running::start(&sandbox, &format!("wait argocd -n {namespace} --hold 10m"));
    running.until_it_says(&sandbox, "hold", 1);
    // Stopped, it gets both changes in one burst.
    running.signal(nix::sys::signal::SIGSTOP);
    cluster.patch(&app, health("Degraded"));
    cluster.patch(&app, health("Healthy"));
    running.signal(nix::sys::signal::SIGCONT);
    running.until_it_says(&sandbox, "the hold restarts: Application/app", 1);
    running.signal(nix::sys::signal::SIGINT);
    running.end().exits(130);
}

fn a_child_in_another_namespace_is_followed(cluster: &Cluster, namespace: &str) {
    cluster.create(with_child(application(namespace, "root", "Healthy"), "default", "late"));
    cluster.sandbox().run(&format!("wait argocd -n {namespace} --root root --timeout 1m")).exits(0);
}

fn a_dead_aggregated_api_is_named_and_breaks_nothing_else(cluster: &Cluster, namespace: &str) {
    let sandbox = cluster.sandbox();
    sandbox.run("gate --hold 0s --timeout 8s").exits(3).says("APIService/v1.dead.example");
    cluster.create(application(namespace, "app", "Healthy"));
    // A bare name is looked for in every group, the dead one first.
    sandbox.run(&format!("trace application/app -n {namespace}")).exits(0).says("apps/app");
}

fn the_library_gives_the_same_verdicts(cluster: &Cluster, namespace: &str) {
    cluster.create(application(namespace, "app", "Healthy"));
    let (target, wait) = (Target::kubeconfig(cluster.local.kubeconfig()), Wait::argocd().namespace(namespace));
    let on = |wait: Wait| cluster.runtime.block_on(wait.on(&target)).unwrap();
    on(wait.clone().revision("c0ffee1").check("paths", "applications.argoproj.io", ".spec.project == \"default\""))
        .assert_passed();
    let old = on(wait.revision("deadbee").timeout(Duration::from_secs(5)));
    assert_eq!((old.verdict, old.findings[0].object.as_str()), (Verdict::Pending, "Application/app"));
}
