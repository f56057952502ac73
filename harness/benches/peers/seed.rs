//! A bare API server that is filled with objects. No controller runs, so nothing competes with what is measured.

use futures::{StreamExt, TryStreamExt};
use http::Method;
use serde_json::{Value, json};
use shakedown::testing::LocalCluster;
use tokio::runtime::Runtime;

use crate::{Bench, Result, measure, write};

pub const ARGOCD_CRDS: &str = include_str!("../../src/cluster/local/assets/argocd-crds.yaml");
const WRITES_AT_ONCE: usize = 16;

pub struct Seeded {
    client: kube::Client,
    runtime: Runtime,
    _cluster: LocalCluster,
}

impl Seeded {
    /// Becomes the cluster of the row's commands.
    pub fn start(bench: &Bench) -> Result<Self> {
        let (cluster, runtime) = (LocalCluster::builder().start_blocking()?, Runtime::new()?);
        let _ = std::fs::remove_file(bench.path("kubeconfig"));
        std::os::unix::fs::symlink(cluster.kubeconfig(), bench.path("kubeconfig"))?;
        Ok(Self { client: runtime.block_on(cluster.client())?, runtime, _cluster: cluster })
    }

    pub fn with_argocd_kinds(bench: &Bench) -> Result<Self> {
        let seeded = Self::start(bench)?;
        write(&bench.path("crds.yaml"), ARGOCD_CRDS)?;
        measure::output(&mut bench.peer("kubectl create -f crds.yaml")?)?;
        seeded.create("/api/v1/namespaces", [json!({"metadata": {"name": "argocd"}})])?;
        // A new kind is served after a moment, and writes to it are held back for its first five seconds.
        std::thread::sleep(std::time::Duration::from_secs(5));
        Ok(seeded)
    }

    /// Creates the objects, each with its status, and returns their uids in order.
    pub fn create(&self, collection: &str, objects: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        let create = async |object: Value| -> Result<Value> {
            let made = self.send(Method::POST, collection, &object).await?;
            let is_lost = |(key, value): (&String, &Value)| made["status"][key] != *value;
            if object["status"].as_object().into_iter().flatten().any(is_lost) {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                self.send(Method::PATCH, &format!("{collection}/{name}/status"), &json!({"status": object["status"]}))
                    .await?;
            }
            Ok(made["metadata"]["uid"].clone())
        };
        self.runtime.block_on(futures::stream::iter(objects).map(create).buffered(WRITES_AT_ONCE).try_collect())
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result {
        self.runtime.block_on(self.send(Method::PATCH, path, patch)).map(drop)
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let media_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, media_type);
        Ok(self.client.request(request.body(body.to_string().into_bytes())?).await?)
    }
}
