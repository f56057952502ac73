use serde_json::json;
use shakedown::testing::LocalCluster;
use shakedown_suites::Outcome;

use crate::NONE;
use crate::world::{H100_POOLS, World, kubectl, write_config};

#[test]
fn argo_cd_pulls_by_another_address_than_the_push_and_gpu_pools_are_simulated() {
    let backing = LocalCluster::builder().controllers().registry().argocd().start_blocking().unwrap();
    let world = World::new(backing.kubeconfig(), backing.registry());
    write_config(&world.sandbox, H100_POOLS, "gate: {hold: 1s}");

    world.run("run --cluster kind --deployer argocd --out out").exits(0);

    assert_eq!(world.things(), NONE);
    world.sandbox.assert_nothing_left();
    let get = |words: &[&str]| Outcome::of(kubectl(&backing.kubeconfig()).arg("get").args(words)).exits(0);
    get(&["applications", "-n", "argocd", "-o", "jsonpath={..repoURL}"]).says("oci://localhost:");
    let events = world.sandbox.read("out/events.jsonl");
    assert!(events.lines().any(|event| event.contains("\"pushed\"") && event.contains("127.0.0.1:")), "{events}");
    let simulated = get(&["nodes", "-l", "shakedown.dev/simulated", "-o", "name"]).stdout;
    assert!(simulated.lines().count() == 2 && simulated.lines().all(|node| node.contains("gpu")), "{simulated}");
    let nodes = world.json("kind.json")["nodes"].take();
    let roles: Vec<_> = nodes.as_array().unwrap().iter().map(|node| &node["role"]).collect();
    assert_eq!(json!(roles), json!(["control-plane", "worker", "worker"]));
    assert_ne!(world.sandbox.json("out/report.json")["lanes"][0]["simulated"], json!([]));
}

#[test]
fn a_failed_create_is_deleted_and_another_s_cluster_is_not() {
    let world = World::unbacked();
    write_config(&world.sandbox, "type: kind", "deployers: [helmfile]");
    world.set("containers/theirs-control-plane", "io.x-k8s.kind.cluster=theirs\n");
    world.set("fail-create", "");
    world.run("cluster up --name ours").exits(4).says("failed to join node");
    world.run("cluster up --name theirs").exits(2).says("already exists");
    world.run("cluster down theirs --config shakedown.yaml").exits(0).says("nothing was deleted");
    assert_eq!(world.things(), ["theirs-control-plane"]);
}

#[test]
fn a_cluster_is_deleted_from_the_engine_that_it_was_made_in() {
    let backing = LocalCluster::builder().start_blocking().unwrap();
    let world = World::new(backing.kubeconfig(), None);
    write_config(&world.sandbox, "type: kind", "deployers: [helmfile]");
    world.run("cluster up --name dev").exits(0);
    let empty_engine = world.sandbox.write_script("podman", "#!/bin/sh\n");
    Outcome::of(world.command("cluster down dev").env("KIND_EXPERIMENTAL_PROVIDER", empty_engine)).exits(0);
    assert_eq!(world.things(), NONE);
}
