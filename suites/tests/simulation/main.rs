//! The simulator and the emulated Flux, on a real control plane.

mod flux;
mod nodes;
mod services;

use serde_json::{Value, json};
use shakedown::testing::{LocalCluster, LocalClusterBuilder};
use shakedown_suites::{Outcome, Sandbox, eventually};

/// A cluster, driven by kubectl.
struct Cluster {
    sandbox: Sandbox,
    local: LocalCluster,
}

impl Cluster {
    fn start(builder: LocalClusterBuilder) -> Self {
        let cluster = Self { sandbox: Sandbox::default(), local: builder.start_blocking().unwrap() };
        cluster.until("serviceaccount default", "/kind", "ServiceAccount");
        cluster
    }

    fn run(&self, program: &str, args: &str) -> Outcome {
        let mut command = self.sandbox.program(shakedown_suites::program(program));
        command.env("KUBECONFIG", self.local.kubeconfig()).env("KUBECACHEDIR", self.sandbox.path("cache"));
        Outcome::of(command.args(args.split_whitespace()))
    }

    fn kubectl(&self, args: &str) -> Outcome {
        self.run("kubectl", args)
    }

    /// Tries until the objects' kinds are served.
    fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
        self.sandbox.write("objects.json", list.to_string());
        eventually("the objects to be accepted", || {
            let outcome = self.kubectl("apply --server-side --force-conflicts -f objects.json");
            let is_early = outcome.stderr.contains("no matches for kind");
            (!is_early).then(|| outcome.exits(0))
        });
    }

    /// Null for an object that does not exist.
    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json")).stdout).unwrap_or_default()
    }

    /// The object, once the field at `pointer` has this value.
    fn until(&self, what: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{pointer} of {what} to be {value}"), || {
            Some(self.get(what)).filter(|object| *object.pointer(pointer).unwrap_or(&Value::Null) == value)
        })
    }

    /// The object, once the named condition reads `Status/Reason: message`, or starts so.
    fn until_condition(&self, what: &str, name: &str, start: &str) -> Value {
        eventually(&format!("{name} of {what} to be {start}"), || {
            Some(self.get(what)).filter(|object| condition(object, name).starts_with(start))
        })
    }
}

fn condition(object: &Value, name: &str) -> String {
    let found = object["status"]["conditions"].as_array().into_iter().flatten().find(|entry| entry["type"] == name);
    let part = |key: &str| found.and_then(|entry| entry[key].as_str()).unwrap_or_default();
    format!("{}/{}: {}", part("status"), part("reason"), part("message"))
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A pod of one container, labelled with its own name.
fn pod(name: &str, image: &str) -> Value {
    let mut pod = object("v1", "Pod", name, json!({"containers": [{"name": "main", "image": image}]}));
    pod["metadata"]["labels"] = json!({"app": name});
    pod
}

/// A CRD with an open schema.
fn crd(group: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec =
        json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), spec)
}
