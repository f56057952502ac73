//! The real `aws` CLI against moto on loopback. eksctl is scripted, since moto cannot back it.
//!
//! Needs `moto_server` on PATH.

#[allow(dead_code)]
#[path = "clusters/world.rs"]
mod world;

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use shakedown::testing::program_blocking;
use shakedown_suites::{Outcome, Sandbox, binary, eventually};

/// Deletes the EKS cluster and then fails, as eksctl does when the VPC is in use.
const EKSCTL: &str = r#"#!/bin/sh
if [ "$1" = create ]; then
  for word; do case $word in --config-file=*) cp "${word#*=}" eksctl.json ;; esac; done
  exit 1
fi
[ "$1" = delete ] || exit 1
aws eks delete-cluster --name old
exit 1
"#;

struct Moto {
    sandbox: Sandbox,
    server: Child,
    endpoint: String,
}

impl Moto {
    fn start() -> Self {
        let sandbox = Sandbox::default();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut server = sandbox.program("moto_server");
        server.args(["-H", "127.0.0.1", "-p", &address.port().to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
        let server = server.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false").spawn().expect("moto_server is on PATH");
        eventually("moto to listen", || TcpStream::connect(address).ok());
        sandbox.write_script("bin/eksctl", EKSCTL);
        std::os::unix::fs::symlink(program_blocking("aws").unwrap(), sandbox.path("bin/aws")).unwrap();
        Self { sandbox, server, endpoint: format!("http://{address}") }
    }

    fn run(&self, mut command: Command, args: &str) -> Outcome {
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command.args(args.split_whitespace()).envs([
            ("AWS_ENDPOINT_URL", &*self.endpoint),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_DEFAULT_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "testing"),
            ("AWS_SECRET_ACCESS_KEY", "testing"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("PATH", &format!("{}:{}", self.sandbox.path("bin").display(), std::env::var("PATH").unwrap())),
        ]);
        Outcome::of(&mut command)
    }

    fn aws(&self, args: &str) -> Value {
        self.run(self.sandbox.program(self.sandbox.path("bin/aws")), args).exits(0).json()
    }

    fn shakedown(&self, args: &str) -> Outcome {
        self.run(self.sandbox.program(binary()), args)
    }

    fn make_cluster(&self, name: &str, tags: &Value) {
        let role = "--role-arn arn:aws:iam::123456789012:role/eks --resources-vpc-config {}";
        self.aws(&format!("eks create-cluster --name {name} {role} --tags {tags}"));
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[test]
fn preflight_uses_the_hook_s_keys_and_finds_a_zone_with_h100s() {
    let moto = Moto::start();
    let hook =
        "[aws, sts, assume-role, --role-arn, 'arn:aws:iam::123456789012:role/uat', --role-session-name, renewed]";
    let cluster = format!("type: eks, refresh: {hook}, nodes: [{{name: gpu, count: 2, profile: h100}}]");
    world::write_config(&moto.sandbox, &cluster, "deployers: [helmfile]");

    moto.shakedown("cluster up --name uat").exits(4).says("eksctl create cluster");

    let config = moto.sandbox.json("eksctl.json");
    let owner = &config["metadata"]["tags"]["shakedown.dev/owner"];
    assert_eq!(owner, "arn:aws:sts::123456789012:assumed-role/uat/renewed");
    let zones = config["availabilityZones"].as_array().unwrap();
    assert!(zones.len() == 2 && zones.contains(&config["managedNodeGroups"][0]["availabilityZones"][0]), "{config}");
}

#[test]
fn a_sweep_deletes_what_has_expired_with_what_its_workloads_made() {
    let moto = Moto::start();
    let tags = json!({
        "shakedown.dev/mark": "m", "shakedown.dev/config": "stack", "alpha.eksctl.io/cluster-name": "old",
        "shakedown.dev/created": "2020-01-01T00:00:00Z", "shakedown.dev/expires": "2020-01-02T00:00:00Z",
    });
    moto.make_cluster("old", &tags);
    moto.make_cluster("production", &json!({"team": "other"}));
    let listed: Value =
        tags.as_object().unwrap().iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
    let template = json!({"Resources": {"Queue": {"Type": "AWS::SQS::Queue"}}});
    moto.aws(&format!(
        "cloudformation create-stack --stack-name eksctl-old-cluster --template-body {template} --tags {listed}"
    ));
    let owned = "Key=kubernetes.io/cluster/old,Value=owned";
    let listener = "Protocol=tcp,LoadBalancerPort=80,InstancePort=80 --availability-zones us-east-1a";
    moto.aws(&format!("elb create-load-balancer --load-balancer-name orphan --listeners {listener} --tags {owned}"));
    moto.aws(&format!("elb create-load-balancer --load-balancer-name other --listeners {listener}"));
    let id = |args: &str| moto.aws(args).as_str().unwrap().to_owned();
    let marked = "--tag-specifications ResourceType=vpc,Tags=[{Key=shakedown.dev/mark,Value=m}]";
    let vpc = id(&format!("ec2 create-vpc --cidr-block 10.0.0.0/16 {marked} --query Vpc.VpcId"));
    let subnet = id(&format!("ec2 create-subnet --vpc-id {vpc} --cidr-block 10.0.0.0/24 --query Subnet.SubnetId"));
    moto.aws(&format!("elbv2 create-load-balancer --name nlb --type network --subnets {subnet} --tags {owned}"));
    moto.aws(&format!("ec2 create-network-interface --subnet-id {subnet}"));
    moto.aws(&format!("ec2 create-security-group --group-name k8s-elb-ours --description d --vpc-id {vpc}"));
    moto.aws("ec2 create-security-group --group-name k8s-elb-other --description d");
    let volume = "ec2 create-volume --size 1 --availability-zone us-east-1a";
    moto.aws(&format!("{volume} --tag-specifications ResourceType=volume,Tags=[{{{owned}}}]"));
    let other_volume = moto.aws(volume)["VolumeId"].take();

    let swept = moto.shakedown("cluster sweep --delete --region us-east-1 --timeout 4m -o json").exits(0);

    assert_eq!(swept.json()["deleted"], json!(["old"]));
    let complaints = ["cannot delete", "cannot look", "cannot empty"];
    assert!(!complaints.iter().any(|it| swept.stderr.contains(it)), "{}", swept.stderr);
    assert_eq!(moto.aws("eks list-clusters")["clusters"], json!(["production"]));
    assert_eq!(moto.aws("cloudformation describe-stacks")["Stacks"], json!([]));
    assert_eq!(moto.aws("elb describe-load-balancers --query *[].LoadBalancerName"), json!(["other"]));
    assert_eq!(moto.aws("elbv2 describe-load-balancers")["LoadBalancers"], json!([]));
    assert_eq!(moto.aws("ec2 describe-network-interfaces")["NetworkInterfaces"], json!([]));
    let groups = "ec2 describe-security-groups --filters Name=group-name,Values=k8s-* --query *[].GroupName";
    assert_eq!(moto.aws(groups), json!(["k8s-elb-other"]));
    assert_eq!(moto.aws("ec2 describe-volumes --query Volumes[].VolumeId"), json!([other_volume]));
}
