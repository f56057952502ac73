//! A real API server on which the tests play the controllers' part, and the objects that they put there.

use std::process::Child;
use std::sync::Arc;

use serde_json::{Value, json};
use shakedown::testing::{LocalCluster, LocalClusterBuilder};
use shakedown_suites::{Outcome, Sandbox, eventually};
use tokio::runtime::Runtime;

pub struct Cluster {
    pub client: kube::Client,
    pub local: LocalCluster,
    pub runtime: Arc<Runtime>,
}

impl Cluster {
    pub fn bare() -> Self {
        Self::start(LocalCluster::builder())
    }

    pub fn start(parts: LocalClusterBuilder) -> Self {
        let runtime = Arc::new(Runtime::new().unwrap());
        let local = runtime.block_on(parts.start()).unwrap();
        Self { client: runtime.block_on(local.client()).unwrap(), local, runtime }
    }

    pub fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, kube::Error> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.runtime.block_on(self.client.request(request.body(body).unwrap()))
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.send("GET", path, &Value::Null).ok()
    }

    pub fn create(&self, object: Value) -> Value {
        self.send("POST", &collection(&object), &object).unwrap()
    }

    pub fn patch(&self, object: &Value, patch: Value) {
        self.send("PATCH", &path(object), &patch).unwrap();
    }

    pub fn set_status(&self, object: &Value, status: Value) {
        self.send("PATCH", &format!("{}/status", path(object)), &json!({"status": status})).unwrap();
    }

    pub fn delete(&self, object: &Value) {
        self.send("DELETE", &path(object), &Value::Null).unwrap();
    }

    pub fn namespace(&self, name: &str) {
        self.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }

    /// Installs a namespaced kind with an open schema.
    pub fn define(&self, api_version: &str, kind: &str) {
        let ((group, version), plural) = (api_version.split_once('/').unwrap(), plural(kind));
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        self.create(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        }));
        eventually("the kind to be served", || self.get(&format!("/apis/{api_version}/{plural}")));
    }

    /// A sandbox whose `KUBECONFIG` is this cluster's.
    pub fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::default();
        std::os::unix::fs::symlink(self.local.kubeconfig(), sandbox.path("kubeconfig")).unwrap();
        sandbox
    }

    /// Runs scenarios side by side, each in a namespace of its name.
    pub fn scenarios(&self, scenarios: &[(&str, Scenario)]) {
        std::thread::scope(|scope| {
            for (name, scenario) in scenarios {
                self.namespace(name);
                let thread = std::thread::Builder::new().name((*name).into());
                thread.spawn_scoped(scope, move || scenario(self, name)).unwrap();
            }
        });
    }
}

pub type Scenario = fn(&Cluster, &str);

/// A command that the test acts upon while it waits.
pub struct Running(Child);

impl Running {
    pub fn start(sandbox: &Sandbox, args: &str) -> Self {
        let stderr = std::fs::File::create(sandbox.path("stderr")).unwrap();
        Self(sandbox.command(args).stderr(stderr).spawn().unwrap())
    }

    /// Returns once the command has said this, and fails if it ends first.
    #[track_caller]
    pub fn until_it_says(&mut self, sandbox: &Sandbox, text: &str, times: usize) {
        eventually(text, || {
            let has_ended = self.0.try_wait().unwrap().is_some();
            let said = sandbox.read("stderr");
            assert!(!has_ended, "it ended before the test was done with it:\n{said}");
            (said.matches(text).count() >= times).then_some(())
        });
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    pub fn end(self) -> Outcome {
        Outcome::wait(self.0)
    }
}

fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies"))
}

fn collection(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap();
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("namespaces/{name}/"));
    format!("/{root}/{version}/{}{}", namespace.unwrap_or_default(), plural(object["kind"].as_str().unwrap()))
}

pub fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}

pub const ARGO: &str = "argoproj.io/v1alpha1";

pub fn application(namespace: &str, name: &str, health: &str) -> Value {
    let source =
        json!({"repoURL": "https://git.example/stack", "path": format!("apps/{name}"), "targetRevision": "main"});
    let destination = json!({"server": "https://kubernetes.default.svc", "namespace": namespace});
    json!({
        "apiVersion": ARGO, "kind": "Application", "metadata": {"name": name, "namespace": namespace},
        "spec": {"project": "default", "source": source, "destination": destination},
        "status": {
            "health": {"status": health},
            "reconciledAt": "2026-01-01T00:00:00Z",
            "sync": {"status": "Synced", "revision": "c0ffee1", "comparedTo": {"source": source, "destination": destination}},
            "operationState": {"phase": "Succeeded", "syncResult": {"revision": "c0ffee1", "source": source}},
            "resources": [{"version": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name, "status": "Synced"}],
        },
    })
}

pub fn health(status: &str) -> Value {
    json!({"status": {"health": {"status": status}}})
}

pub fn pod_template(name: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "images.example/app:1"}]}})
}

pub fn deployment(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name)},
    })
}

/// The status of a Deployment of one replica.
pub fn rolled_out(ready: u32) -> Value {
    json!({
        "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready,
        "conditions": [
            {"type": "Available", "status": if ready == 1 { "True" } else { "False" }},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    })
}
