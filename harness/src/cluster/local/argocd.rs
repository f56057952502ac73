//! Argo CD's repo server and application controller, and Redis for both.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use super::host::Host;
use super::{KUBE_CACHE, until, until_listening};
use crate::api::Api;
use crate::deadline::{Attempt, Deadline};
use crate::error::Result;
use crate::log::Log;
use crate::process::Command;
use crate::secret::Secret;
use crate::tools::Tool;
use crate::{files, yaml};

pub(super) const TOOLS: &[Tool] = &[Tool::Argocd, Tool::Helm, Tool::Kustomize, Tool::Redis];

/// The Lua for `resource.customizations.health.argoproj.io_Application`, which makes sync waves wait.
pub const APPLICATION_HEALTH: &str = include_str!("assets/application-health.lua");
const CRDS: &str = include_str!("assets/argocd-crds.yaml");
const NAMESPACE: &str = "argocd";
const CONTROLLER: &str = "argocd-application-controller";
const SHARED_MEMORY: &str = "/dev/shm";
const SYNC_GRACE: Duration = Duration::from_secs(3);
const LONGEST_SOCKET: usize = 103;
/// Stands for the volumes of Argo CD's pods.
const MOUNTS: &str = "argocd/mounts";

/// Each variable of the application controller that is not at its default, its value, and what that does.
const CONTROLLER_SETTINGS: &[(&str, &str, &str)] = &[
    ("ARGOCD_SYNC_WAVE_DELAY", "0", "no pause between sync waves"),
    ("ARGOCD_CLUSTER_CACHE_EVENTS_PROCESSING_INTERVAL", "25ms", "it notices changes sooner"),
];

/// What the repo server needs of the user's environment to reach their repositories.
const NETWORK_VARIABLES: [&str; 8] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];

pub(super) fn disclose(log: &Log) {
    log.setting_changed("Argo CD has a health check for Applications, so that a sync wave waits for the one before");
    log.setting_changed("Argo CD's CRDs have an open schema, so the API server does not validate Applications");
    log.setting_changed("Argo CD reads shortened OpenAPI documents, which tell it the same as the whole ones");
    for (name, value, effect) in CONTROLLER_SETTINGS {
        log.setting_changed(format!("Argo CD runs with {name}={value}: {effect}"));
    }
}

impl Host {
    pub(super) async fn start_repo_server(&self) -> Result<()> {
        let (redis, address) = (self.ports().redis(), self.ports().repo_server());
        let config = self.dir.join("argocd/redis.conf");
        let settings =
            format!("bind {}\nport {}\nsave \"\"\nrequirepass {}\n", redis.ip(), redis.port(), self.contact.token);
        files::write_private(&config, settings)?;
        self.supervisor.start("redis", self.supervisor.command(Tool::Redis).arg(config))?;

        let network = NETWORK_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let server = self.argocd("argocd-repo-server").envs(network).flag("port", address.port().to_string());
        let server = server.args(["--address=127.0.0.1", "--metrics-address=127.0.0.1", "--disable-tls"]);
        self.supervisor.start("argocd-repo-server", server)?;
        tokio::join!(until_listening(redis), until_listening(address));
        Ok(())
    }

    /// Returns once the controller has read the cluster.
    pub(super) async fn start_application_controller(&self, api: &Api, deadline: &Deadline) -> Result<()> {
        tokio::spawn(mount(api.client(), "argocd-tls-certs-cm", self.dir.join(MOUNTS)));
        let crds = yaml::documents(CRDS, Path::new("argocd-crds.yaml"))?;
        try_join_all(crds.iter().map(|crd| establish(api, crd, deadline))).await?;
        api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}), deadline)
            .await??;
        for object in settings() {
            api.apply(&object, deadline).await??;
        }

        let kubeconfig = self.dir.join("argocd/kubeconfig");
        self.write_kubeconfig(&kubeconfig, self.server(), NAMESPACE)?;
        let controller = self
            .argocd(CONTROLLER)
            .env("KUBECONFIG", kubeconfig)
            .env("KUBECACHEDIR", self.dir.join(KUBE_CACHE))
            .env("ARGOCD_FAKE_IN_CLUSTER", "true")
            .envs(CONTROLLER_SETTINGS.iter().map(|(name, value, _)| (name, value)))
            .flag("repo-server", self.ports().repo_server().to_string())
            .arg("--repo-server-plaintext");
        self.supervisor.start(CONTROLLER, controller)?;
        self.warm_up(api, deadline).await
    }

    /// The controller reads the whole cluster when it meets its first Application. One that installs nothing has it
    /// do so while the API server is idle, and shows that it works.
    async fn warm_up(&self, api: &Api, deadline: &Deadline) -> Result<()> {
        let nothing = format!("oci://{}/nothing", self.ports().registry());
        let application = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
            "metadata": {"name": "shakedown-warm-up", "namespace": NAMESPACE},
            "spec": {
                "project": "default",
                "source": {"repoURL": nothing, "path": "."},
                "destination": {"server": "https://kubernetes.default.svc"},
            },
        });
        until_listening(self.ports().repo_server()).await;
        let id = api.apply(&application, deadline).await??.id().clone();
        until(|| async {
            api.get(&id, deadline).await.is_ok_and(|it| it.is_some_and(|it| it.at("status.sync").exists()))
        })
        .await;
        api.delete(&id, deadline).await
    }

    /// While it syncs, the controller keeps a kubeconfig and manifests in `/dev/shm`. It removes them when its calls fail.
    pub(super) async fn let_syncs_end(&self) {
        let kubeconfigs = || files_with(Path::new(SHARED_MEMORY), &self.contact.token);
        self.stop_api_servers().await;
        let _ = tokio::time::timeout(SYNC_GRACE, until(|| async { kubeconfigs().is_empty() })).await;
        self.supervisor.stop(CONTROLLER, Duration::ZERO).await;
        kubeconfigs().iter().for_each(|file| _ = std::fs::remove_file(file));
    }

    /// By default every repo server would take the same one. Git, which runs elsewhere, cannot find a relative path.
    fn ask_pass_socket(&self) -> PathBuf {
        const NAME: &str = "git.sock";
        Some(self.dir.join(NAME)).filter(|path| path.as_os_str().len() <= LONGEST_SOCKET).unwrap_or(NAME.into())
    }

    /// The CLI runs as whichever server `ARGOCD_BINARY_NAME` names.
    fn argocd(&self, server: &str) -> Command {
        let data = self.dir.join(MOUNTS);
        self.supervisor
            .command(Tool::Argocd)
            .env("ARGOCD_BINARY_NAME", server)
            .env("ARGOCD_GPG_ENABLED", "false")
            .envs(
                ["ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_PLUGINSOCKFILEPATH"].map(|name| (name, &data)),
            )
            .env("ARGOCD_ASK_PASS_SOCK", self.ask_pass_socket())
            .env("REDIS_PASSWORD", &self.contact.token)
            .flag("redis", self.ports().redis().to_string())
            .arg("--metrics-port=0")
    }
}

/// The small temporary files of Go programs in `dir` that hold this text.
fn files_with(dir: &Path, text: &str) -> Vec<PathBuf> {
    let is_temporary = |entry: &std::fs::DirEntry| {
        entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok())
            && entry.metadata().is_ok_and(|file| file.is_file() && file.len() < 64 << 10)
    };
    let temporary = dir.read_dir().into_iter().flatten().flatten().filter(is_temporary).map(|entry| entry.path());
    temporary.filter(|file| std::fs::read_to_string(file).is_ok_and(|content| content.contains(text))).collect()
}

/// What Argo CD's API server, which does not run here, would otherwise make.
fn settings() -> [Value; 3] {
    let metadata = |name| json!({"name": name, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/part-of": "argocd"}, "annotations": {"shakedown.dev/installed": "true"}});
    [
        json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm"),
            "data": {"resource.customizations.health.argoproj.io_Application": APPLICATION_HEALTH},
        }),
        json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"),
            "stringData": {"server.secretkey": Secret::random().expose()},
        }),
        json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata("default"),
            "spec": {
                "sourceRepos": ["*"],
                "destinations": [{"server": "*", "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            },
        }),
    ]
}

/// Installs a CRD and backdates it. For the first five seconds of a CRD's life, the API server holds each new
/// object back for two, in case another API server has not heard of the kind yet. Here, one that has not is retried.
async fn establish(api: &Api, crd: &Value, deadline: &Deadline) -> Result<()> {
    let id = api.apply(crd, deadline).await??.id().clone();
    let established = || async {
        let crd =
            api.get(&id, deadline).await?.filter(|crd| crd.condition("Established").at("status").text() == "True");
        crd.ok_or_else(|| Attempt::again("it is not established"))
    };
    let mut conditions =
        deadline.retry(format!("installing {id}"), established).await?.at("status.conditions").to_json();
    for condition in conditions.as_array_mut().into_iter().flatten() {
        condition["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
    }
    api.patch_status(&id, &json!({"status": {"conditions": conditions}}), deadline).await??;
    Ok(())
}

/// Keeps a ConfigMap's entries as files in `dir`, as a kubelet does for a mounted one.
async fn mount(client: kube::Client, name: &str, dir: PathBuf) {
    let config_maps = kube::Api::<ConfigMap>::namespaced(client, NAMESPACE);
    let mut versions = pin!(watcher::watch_object(config_maps, name).default_backoff());
    while let Some(version) = versions.next().await {
        for (key, content) in version.ok().flatten().and_then(|config_map| config_map.data).unwrap_or_default() {
            if let Err(error) = files::write(&dir.join(key), content) {
                eprintln!("{error}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_temporary_files_with_this_clusters_token_are_ours() {
        let dir = tempfile::tempdir().unwrap();
        for (name, content) in [("123", "token: ours"), ("456", "token: theirs"), ("notes", "token: ours")] {
            files::write(&dir.path().join(name), content).unwrap();
        }
        assert_eq!(files_with(dir.path(), "ours"), [dir.path().join("123")]);
    }
}
