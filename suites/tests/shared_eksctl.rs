//! The generated ClusterConfig against eksctl's own schema, which lies beside the repository.
//!
//! Needs `check-jsonschema` on PATH.

#[allow(dead_code)]
#[path = "clusters/world.rs"]
mod world;

use rstest::rstest;
use shakedown_suites::{Outcome, repository};
use world::{H100_POOLS, World, write_config};

#[rstest]
#[case::defaults("", "default")]
#[case::a_reservation(H100_POOLS, "default")]
#[case::a_capacity_block(H100_POOLS, "capacity-block")]
#[case::every_setting(
    "nodes: [{name: gpu, profile: gb200, taints: ['tuning:NoExecute'], eks: {amiFamily: Bottlerocket, ami: ami-1, volumeSize: 900}}],
     eks: {version: '1.33', zones: [us-east-1b, us-east-1c], addons: [aws-ebs-csi-driver], merge: {vpc: {cidr: 10.0.0.0/16}}}",
    "default"
)]
fn eksctl_s_schema_accepts_the_config(#[case] settings: &str, #[case] reservation: &str) {
    let shared = std::env::var_os("SHAKEDOWN_SHARED").map_or_else(|| repository("../shared"), Into::into);
    let schema = shared.join("schemas/eksctl-clusterconfig.json");
    let world = World::unbacked();
    write_config(&world.sandbox, &format!("type: eks, {settings}"), "deployers: [helmfile]");
    world.reserve(2, reservation);
    world.set("fail-create", "");
    world.run("cluster up").exits(4).says("failed to create cluster");

    let validate = || {
        let mut validator = world.sandbox.program("check-jsonschema");
        Outcome::of(validator.arg("--schemafile").arg(&schema).arg(world.path("eksctl.json")))
    };
    validate().exits(0);
    let mut config = world.json("eksctl.json");
    config["managedNodeGroups"][0]["misspelt"] = true.into();
    world.set("eksctl.json", &config.to_string());
    validate().exits(1).says("misspelt");
}
