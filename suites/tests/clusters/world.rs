//! A sandbox in which scripted programs stand in for eksctl, aws, kind and docker.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use shakedown::testing::program_blocking;
use shakedown_suites::{Outcome, Sandbox, repository};

pub const H100_POOLS: &str = "nodes: [{name: system, count: 2, taints: ['dedicated=system:NoSchedule']},
  {name: gpu, count: 2, profile: h100, labels: {nodeGroup: gpu-worker}, eks: {reservation: cr-0123456789abcdef0}}]";

/// Writes `shakedown.yaml` for a stack of one ConfigMap. `cluster` is the inside of that section's braces.
pub fn write_config(sandbox: &Sandbox, cluster: &str, rest: &str) {
    sandbox.write_chart("app", "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}");
    let stack = "components: [{name: app, namespace: app, chart: charts/app}]\nbudget: {teardown: 1m}";
    sandbox.write("shakedown.yaml", format!("name: stack\n{stack}\ncluster: {{{cluster}}}\n{rest}\n"));
}

pub fn kubectl(kubeconfig: &Path) -> Command {
    let mut kubectl = Command::new(program_blocking("kubectl").unwrap());
    kubectl.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", kubeconfig.with_file_name("kubectl-cache"));
    kubectl.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
    kubectl
}

pub struct World {
    pub sandbox: Sandbox,
    /// The kubeconfig that the stand-ins hand out.
    backing: PathBuf,
    registry_port: String,
}

impl World {
    pub fn new(backing: PathBuf, registry: Option<String>) -> Self {
        let registry_port = registry.unwrap_or_default().rsplit(':').next().unwrap().into();
        let world = Self { sandbox: Sandbox::default(), backing, registry_port };
        for folder in ["clusters", "stacks", "containers"] {
            std::fs::create_dir_all(world.path(folder)).unwrap();
        }
        world.set("account", "111");
        world.set("calls", "");
        world.reserve(2, "default");
        world
    }

    /// For tests in which no cluster ever comes up.
    pub fn unbacked() -> Self {
        Self::new(PathBuf::new(), None)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path("world").join(name)
    }

    pub fn set(&self, name: &str, content: &str) {
        self.sandbox.write(&format!("world/{name}"), content);
    }

    pub fn unset(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    pub fn reserve(&self, free: u32, kind: &str) {
        let reservation = json!({
            "InstanceType": "p5.48xlarge", "AvailabilityZone": "us-east-1c", "State": "active",
            "TotalInstanceCount": 2, "AvailableInstanceCount": free, "ReservationType": kind,
        });
        self.set("reservation", &reservation.to_string());
    }

    /// The clusters, stacks and containers that exist.
    pub fn things(&self) -> Vec<String> {
        let entries = ["clusters", "stacks", "containers"].map(|folder| std::fs::read_dir(self.path(folder)).unwrap());
        let mut names: Vec<_> =
            entries.into_iter().flatten().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn calls(&self, start: &str) -> Vec<String> {
        self.sandbox.read("world/calls").lines().filter(|call| call.starts_with(start)).map(String::from).collect()
    }

    pub fn json(&self, name: &str) -> Value {
        self.sandbox.json(&format!("world/{name}"))
    }

    pub fn command(&self, args: &str) -> Command {
        let scripts = repository("suites/tests/clusters/scripted");
        let mut command = self.sandbox.command(args);
        command.env("PATH", format!("{}:{}", scripts.display(), std::env::var("PATH").unwrap()));
        command.env("WORLD", self.path("")).env("BACKING", &self.backing).env("REGISTRY_PORT", &self.registry_port);
        for name in ["SHAKEDOWN_RESERVATION", "SHAKEDOWN_REFRESH", "KIND_EXPERIMENTAL_PROVIDER"] {
            command.env_remove(name);
        }
        command.env("AWS_REGION", "us-east-1");
        command
    }

    pub fn run(&self, args: &str) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    /// As on a machine that has none of this one's records.
    pub fn run_elsewhere(&self, args: &str) -> Outcome {
        Outcome::of(self.command(args).env("SHAKEDOWN_STATE", self.sandbox.path("other-state")))
    }
}
