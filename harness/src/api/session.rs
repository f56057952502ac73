//! Kubeconfigs, credentials and the connection pool.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::config::{ExecConfig, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::deadline::{Attempt, Deadline};
use crate::error::{Context, Error, Result};
use crate::process::Command;
use crate::secret::Secret;

/// The longest that a credential plugin may run.
const PLUGIN_LIMIT: Duration = Duration::from_secs(30);
/// How often in a row a plugin that has worked before may fail.
const PLUGIN_TRIES: u32 = 8;
const RENEW_AHEAD: SignedDuration = SignedDuration::from_secs(30);

/// One user on one cluster. The plugin is run here, since kube would run it with no time limit and never on a 401.
pub struct Session {
    config: Config,
    plugin: Option<ExecConfig>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    credential: Option<Credential>,
    client: Option<Client>,
    issued: u64,
    plugin_failures: u32,
}

struct Credential {
    user: kube::config::AuthInfo,
    renew_at: Option<Timestamp>,
}

/// A client, and which of the session's credentials it carries.
pub struct Lease {
    pub client: Client,
    issued: u64,
}

impl Session {
    pub async fn open(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let mut config = load(kubeconfig, context).await?;
        config.default_retry = false;
        // As in kubectl, HTTPS_PROXY does not apply to loopback.
        let is_loopback = matches!(config.cluster_url.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let ambient_proxy = ["HTTPS_PROXY", "https_proxy"].map(|name| std::env::var(name).ok()?.parse().ok());
        config.proxy_url.take_if(|proxy| is_loopback && ambient_proxy.contains(&Some(proxy.clone())));
        Ok(Self { plugin: config.auth_info.exec.take(), config, state: Mutex::default() })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub async fn lease(&self) -> Result<Lease, Attempt> {
        let mut state = self.state.lock().await;
        let is_due = |credential: &Credential| credential.renew_at.is_some_and(|at| at <= Timestamp::now());
        if state.credential.as_ref().is_none_or(is_due) {
            let credential = match self.issue().await {
                Ok(credential) => credential,
                Err(error) => {
                    state.plugin_failures += 1;
                    let may_heal = state.issued > 0 && state.plugin_failures < PLUGIN_TRIES;
                    return Err(if may_heal { Attempt::again(error) } else { error.into() });
                }
            };
            *state = State { credential: Some(credential), issued: state.issued + 1, ..State::default() };
        }
        let client = match &state.client {
            Some(client) => client.clone(),
            None => {
                let mut config = self.config.clone();
                if let Some(credential) = &state.credential {
                    config.auth_info = credential.user.clone();
                }
                // Building reads files, and runs the command of a legacy auth provider.
                let built = tokio::task::spawn_blocking(|| super::transport::client(config)).await;
                let client = built.or_cannot("build a client")??;
                state.client.insert(client).clone()
            }
        };
        Ok(Lease { client, issued: state.issued })
    }

    /// Forgets a credential that the server refused, unless it has been replaced already.
    pub async fn refused(&self, lease: &Lease) {
        let mut state = self.state.lock().await;
        if state.issued == lease.issued {
            state.credential = None;
        }
    }

    /// Drops the pooled connections: when one has died silently, the others probably have too.
    pub async fn drop_connections(&self) {
        self.state.lock().await.client = None;
    }

    async fn issue(&self) -> Result<Credential> {
        let mut user = self.config.auth_info.clone();
        let Some(plugin) = &self.plugin else { return Ok(Credential { user, renew_at: None }) };
        let issued = run_plugin(plugin).await?;
        let encoded = |pem: String| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, pem);
        if let Some(token) = issued.token {
            user.token = Some(Secret::new(token).expose().into());
        }
        if let (Some(certificate), Some(key)) = (issued.client_certificate_data, issued.client_key_data) {
            user.client_certificate_data = Some(encoded(certificate));
            user.client_key_data = Some(encoded(key).into());
        }
        // A credential that is born expired is used until it is refused, or each request would run the plugin.
        let now = Timestamp::now();
        let expiry = issued.expiration_timestamp.filter(|expiry| *expiry > now);
        let renew_at = expiry.map(|expiry| expiry - RENEW_AHEAD.min(expiry.duration_since(now) / 4));
        Ok(Credential { user, renew_at })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

async fn run_plugin(plugin: &ExecConfig) -> Result<Issued> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Issued,
    }

    let program = plugin.command.as_deref().unwrap_or_default();
    // The arguments may hold a secret, so messages name the program alone.
    let failed = |how: String| Error::environment(format!("no access: the credential plugin `{program}` {how}"));
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let command = Command::new(program).args(plugin.args.iter().flatten()).envs(variables).stop_grace(Duration::ZERO);
    let command = command.env("KUBERNETES_EXEC_INFO", request.to_string());
    let mut output = match command.output(&Deadline::after(PLUGIN_LIMIT)).await {
        Ok(output) => output,
        Err(Error::TimedOut(_)) => return Err(failed(format!("gave no answer in {PLUGIN_LIMIT:?}"))),
        Err(error) => return Err(failed(format!("did not run: {error}"))),
    };
    let printed = std::mem::take(&mut output.stdout);
    if !output.status.success() {
        return Err(failed(format!("failed ({}): {}", output.status, output.complaint())));
    }
    let credential = crate::yaml::parse::<ExecCredential>(&printed, Path::new(program));
    credential.map(|credential| credential.status).map_err(|_| failed("printed no ExecCredential".into()))
}

async fn load(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let kubeconfig = match file {
        Some(file) => Kubeconfig::read_from(file).or_bad_file(file)?,
        None => match ambient()? {
            Some(kubeconfig) => kubeconfig,
            None => {
                let missing = "no kubeconfig was found; pass --kubeconfig or set KUBECONFIG";
                return Config::incluster().map_err(|_| Error::environment(missing));
            }
        },
    };
    let known = || kubeconfig.contexts.iter().map(|context| context.name.as_str());
    if let Some(context) = context.filter(|context| !known().any(|name| name == *context)) {
        let fix = crate::error::did_you_mean(context, known());
        return Err(Error::input(format!("the kubeconfig has no context `{context}`; {fix}")));
    }
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.or_cannot("use the kubeconfig")
}

/// The files of `KUBECONFIG`, or else the user's own. As in kubectl, one that is not there is skipped.
pub fn ambient_kubeconfigs() -> Vec<PathBuf> {
    let files: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => dirs::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.into_iter().filter_map(|file| std::path::absolute(file).ok()).filter(|file| file.exists()).collect()
}

fn ambient() -> Result<Option<Kubeconfig>> {
    ambient_kubeconfigs().iter().try_fold(None, |merged: Option<Kubeconfig>, file| {
        let next = Kubeconfig::read_from(file).or_bad_file(file)?;
        merged.unwrap_or_default().merge(next).or_bad_file(file).map(Some)
    })
}
