use nix::sys::signal::Signal;
use serde_json::json;
use shakedown::testing::{LocalCluster, program_blocking};
use shakedown_suites::Outcome;

use crate::world::{H100_POOLS, World, kubectl, write_config};
use crate::{NONE, awaiting, listed, stop};

/// The EFA plugin as eksctl leaves it, and a load balancer as a stack might.
const CLUSTER_CONTENT: &str = "
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: aws-efa-k8s-device-plugin, namespace: kube-system}
spec:
  selector: {matchLabels: {name: efa}}
  template:
    metadata: {labels: {name: efa}}
    spec: {tolerations: [{key: CriticalAddonsOnly, operator: Exists}], containers: [{name: efa, image: efa}]}
---
{apiVersion: v1, kind: Service, metadata: {name: gateway}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
";

fn configured(world: World, more: &str) -> World {
    write_config(&world.sandbox, &format!("type: eks, {H100_POOLS}, {more}"), "deployers: [helmfile]");
    world
}

fn kill_while_creating(world: &World) {
    world.set("hang-create", "");
    let mut up = world.command("cluster up --name uat").spawn().unwrap();
    awaiting(&mut up, "eksctl to make the cluster", || {
        world.path("clusters/uat").metadata().ok().filter(|file| file.len() > 0)
    });
    stop(up, Signal::SIGKILL);
}

#[test]
fn a_run_makes_a_cluster_and_deletes_it_after_its_load_balancers() {
    let backing = LocalCluster::builder().controllers().registry().start_blocking().unwrap();
    let (world, kubeconfig) = (World::new(backing.kubeconfig(), None), backing.kubeconfig());
    let hook = "refresh: [sh, -c, 'echo refresh >>world/calls'], refreshEvery: 1s";
    let registry = format!("registry: {{url: 'oci://{}/uat', plainHttp: true}}", backing.registry().unwrap());
    write_config(&world.sandbox, &format!("{H100_POOLS}, {hook}"), &format!("{registry}\ngate: {{hold: 3s}}"));
    let content = world.sandbox.write("content.yaml", CLUSTER_CONTENT);
    Outcome::of(kubectl(&kubeconfig).args(["apply", "-f"]).arg(content)).exits(0);
    let look = format!("'{}' --kubeconfig \"$BACKING\" get services", program_blocking("kubectl").unwrap().display());
    world.sandbox.write_script("world/on-delete", &format!("#!/bin/sh\n{look} >\"$WORLD/services\"\n"));
    world.set("forget-kubeconfig", "");

    world.run("run --cluster eks --deployer helmfile --out out").exits(0);

    assert_eq!(world.things(), NONE);
    let services = world.sandbox.read("world/services");
    assert!(services.contains("kubernetes") && !services.contains("gateway"), "{services}");
    assert!(world.calls("eksctl create")[0].contains("--install-nvidia-plugin=false"));
    let calls = world.calls("");
    let position = |start| calls.iter().position(|call| call.starts_with(start)).unwrap();
    let while_up = &calls[position("eksctl utils write-kubeconfig")..position("eksctl delete")];
    assert!(while_up.iter().filter(|call| *call == "refresh").count() >= 2, "{calls:#?}");
    let plugin = ["-n", "kube-system", "get", "daemonsets", "-o", "jsonpath={..tolerations}"];
    assert_eq!(Outcome::of(kubectl(&kubeconfig).args(plugin)).json(), json!([{"operator": "Exists"}]));
    let plugin = ["-n", "kube-system", "get", "daemonsets", "-o", "jsonpath={..matchExpressions}"];
    let on_gpus = json!([{"key": "shakedown.dev/pool", "operator": "In", "values": ["gpu"]}]);
    assert_eq!(Outcome::of(kubectl(&kubeconfig).args(plugin)).json(), on_gpus);
    assert_eq!(listed(world.run("cluster list --region us-east-1 -o json")), NONE);
}

#[test]
fn a_stack_that_never_held_a_cluster_is_deleted_without_eksctl() {
    let world = configured(World::unbacked(), "");
    world.set("fail-control-plane", "");
    world.run("cluster up --name uat").exits(4).says("The maximum number of VPCs");
    assert_eq!((world.things().len(), world.calls("eksctl delete").len()), (0, 0));
}

#[test]
fn a_node_group_that_eksctl_gave_up_on_and_a_volume_are_pursued_until_they_are_gone() {
    let world = configured(World::unbacked(), "");
    kill_while_creating(&world);
    let mut nodes = world.json("stacks/uat.nodegroup-gpu");
    nodes["StackStatus"] = json!("DELETE_FAILED");
    world.set("stacks/uat.nodegroup-gpu", &format!("{nodes}\n"));
    world.set("interface", r#"{"NetworkInterfaceId": "eni-1"}"#);
    let made = world.json("clusters/uat")["cluster"]["tags"]["shakedown.dev/created"].take();
    world.set("volume", &json!({"VolumeId": "vol-1", "CreateTime": made}).to_string());
    world.set("keep-volume", "");

    world.run("cluster down uat --timeout 50s").exits(5).says("still in us-east-1: volume vol-1");
    assert_eq!(world.things(), NONE);

    world.unset("keep-volume");
    world.run("cluster down uat").exits(0);
    assert!(!world.path("volume").exists());
}

#[test]
fn a_create_that_fails_halfway_is_deleted_and_says_why() {
    let world = configured(World::unbacked(), "eks: {owner: platform, tags: {team: gpu}}");
    world.reserve(2, "capacity-block");
    world.set("fail-create", "");
    let mut up = world.command("cluster up --name uat");
    Outcome::of(up.env("SHAKEDOWN_RESERVATION", "cr-0fed")).exits(4).says("InsufficientInstanceCapacity");
    assert_eq!((world.things().len(), world.calls("eksctl delete").len()), (0, 1));
    assert_eq!(listed(world.run("cluster list -o json")), NONE);

    let config = world.json("eksctl.json");
    let (gpu, tags) = (&config["managedNodeGroups"][1], &config["metadata"]["tags"]);
    assert_eq!(config["availabilityZones"], json!(["us-east-1b", "us-east-1c"]));
    assert_eq!((&gpu["instanceType"], &gpu["efaEnabled"]), (&json!("p5.48xlarge"), &json!(true)));
    assert_eq!(gpu["availabilityZones"], json!(["us-east-1c"]));
    assert_eq!(gpu["taints"], json!([{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]));
    assert_eq!(gpu["capacityReservation"]["capacityReservationTarget"]["capacityReservationID"], "cr-0fed");
    assert_eq!(gpu["instanceMarketOptions"]["marketType"], "capacity-block");
    assert_eq!((&tags["team"], &tags["shakedown.dev/owner"]), (&json!("gpu"), &json!("platform")));
}

#[test]
fn nothing_is_made_without_credentials_and_capacity() {
    let world = configured(World::unbacked(), "");
    world.reserve(1, "default");
    world.run("cluster up").exits(4).says("has 1 of 2 instances free, and the pools need 2; cluster daytime holds 1");
    Outcome::of(world.command("cluster up").env("SHAKEDOWN_RESERVATION", "aws-h100")).exits(2).says("cr-0123");
    world.set("expired", "");
    world.run("cluster up").exits(4).says("ExpiredToken");
    assert_eq!(world.calls("eksctl"), NONE);
}

#[test]
fn another_s_cluster_of_the_same_name_is_never_deleted() {
    let world = configured(World::unbacked(), "");
    world.set("lose-the-name", "");
    world.run("cluster up --name prod").exits(4).says("AlreadyExistsException");
    world.run("cluster up --name prod").exits(2).says("EKS cluster prod (ACTIVE) is already in us-east-1");
    world.run("cluster down prod --region us-east-1").exits(0).says("nothing was deleted");
    world.run("cluster sweep --delete --region us-east-1").exits(0).says("no leftovers");
    assert_eq!((world.things(), world.calls("eksctl delete").len()), (vec!["prod".into()], 0));
}

#[test]
fn after_sigkill_a_sweep_persists_until_the_stacks_are_confirmed_gone() {
    let world = configured(World::unbacked(), "");
    kill_while_creating(&world);
    assert_eq!(listed(world.run("cluster sweep --region us-east-1 -o json")), ["uat abandoned"]);

    let sweep = || world.run("cluster sweep --delete --timeout 50s");
    world.set("account", "222");
    sweep().exits(5).says("it is in AWS account 111, and the credentials are for 222");
    world.set("account", "111");
    world.set("keep-stack", "");
    sweep().exits(5).says("stack eksctl-uat-cluster").says("shakedown cluster down uat --region us-east-1");
    assert_eq!((world.calls("eksctl delete").len(), world.calls("aws cloudformation delete-stack").len()), (1, 3));

    world.unset("keep-stack");
    world.run_elsewhere("cluster down uat --region us-east-1").exits(0);
    assert_eq!(world.things(), NONE);
    sweep().exits(0);
    assert_eq!(listed(world.run("cluster list -o json")), NONE);
}

#[test]
fn a_machine_with_no_records_goes_by_tags() {
    let backing = LocalCluster::builder().start_blocking().unwrap();
    let world = configured(World::new(backing.kubeconfig(), None), "");
    for name in ["old", "new"] {
        world.run(&format!("cluster up --name {name}")).exits(0);
    }
    world.run_elsewhere("cluster down --config shakedown.yaml").exits(2).says("name one: new, old");
    let mut old = world.json("clusters/old");
    old["cluster"]["tags"]["shakedown.dev/expires"] = json!("2020-01-01T00:00:00Z");
    world.set("clusters/old", &old.to_string());
    assert_eq!(listed(world.run_elsewhere("cluster list --region us-east-1 -o json")), ["new kept", "old expired"]);

    world.run_elsewhere("cluster sweep --delete --region us-east-1").exits(0).says("deleted eks cluster old");
    assert_eq!(world.things(), ["new", "new.cluster", "new.nodegroup-gpu"]);
    world.set("expired", "");
    world.run_elsewhere("cluster down shakedown.yaml").exits(4).says("ExpiredToken");
    world.unset("expired");
    world.run_elsewhere("cluster down shakedown.yaml").exits(0).says("deleted eks cluster new");
    world.run_elsewhere("cluster down shakedown.yaml").exits(0).says("nothing was deleted");
    assert_eq!(world.things(), NONE);
}

#[test]
fn a_live_owner_keeps_the_expiry_tag_ahead_of_the_clock() {
    let backing = LocalCluster::builder().controllers().registry().start_blocking().unwrap();
    let world = World::new(backing.kubeconfig(), None);
    let registry = format!("registry: {{url: 'oci://{}/uat', plainHttp: true}}", backing.registry().unwrap());
    write_config(
        &world.sandbox,
        "type: eks, refreshEvery: 1s, expiresAfter: 1s",
        &format!("{registry}\ngate: {{hold: 20m}}"),
    );
    let mut run = world.command("run --deployer helmfile --out out").spawn().unwrap();
    let name = awaiting(&mut run, "eksctl to finish", || {
        let clusters = world.run("cluster list -o json").json()["clusters"].take();
        clusters[0]["kubeconfig"].as_str().and(clusters[0]["id"].as_str().map(String::from))
    });
    let mut cluster = world.json(&format!("clusters/{name}"));
    cluster["cluster"]["tags"]["shakedown.dev/expires"] = json!("2020-01-01T00:00:00Z");
    world.set(&format!("clusters/{name}"), &cluster.to_string());
    let renewal = awaiting(&mut run, "the tag to be renewed", || world.calls("aws eks tag-resource").pop());
    assert!(renewal.contains(&format!("arn:{name} --tags shakedown.dev/expires=")), "{renewal}");

    stop(run, Signal::SIGTERM).exits(143);
    assert_eq!(world.things(), NONE);
}
