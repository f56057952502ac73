//! Credentials, found as Docker finds them. Helpers run as our own children, so that one which hangs can be stopped.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::Deserialize;

use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::files;
use crate::process::Command;
use crate::secret::Secret;

const HELPER_LIMIT: Duration = Duration::from_secs(20);
/// The user name under which Azure's registry, the issuer of identity tokens, takes one as a password.
const IDENTITY_USER: &str = "00000000-0000-0000-0000-000000000000";
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: Secret,
}

impl Login {
    pub fn new(user: &str, password: &str) -> Self {
        // The pair is masked too, since its base64 form is what headers and pull Secrets hold.
        Secret::new(format!("{user}:{password}"));
        Self { user: user.to_owned(), password: Secret::new(password) }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DockerConfig {
    auths: Option<BTreeMap<String, Auth>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

#[derive(Debug, PartialEq)]
enum Entry<'a> {
    Inline(Login),
    Helper(&'a str),
}

impl DockerConfig {
    fn entry(&self, host: &str) -> Result<Option<Entry<'_>>, &'static str> {
        let helper = self.cred_helpers.iter().flatten().find(|(key, name)| names(key, host) && !name.is_empty());
        if let Some((_, helper)) = helper {
            return Ok(Some(Entry::Helper(helper)));
        }
        let matching = self.auths.iter().flatten().filter(|(key, _)| names(key, host));
        let inline = matching.filter_map(|(_, auth)| auth.login().transpose()).next().transpose()?;
        Ok(inline.map(Entry::Inline).or((!self.creds_store.is_empty()).then_some(Entry::Helper(&self.creds_store))))
    }
}

impl Auth {
    fn login(&self) -> Result<Option<Login>, &'static str> {
        if !self.identitytoken.is_empty() {
            return Ok(Some(Login::new(IDENTITY_USER, &self.identitytoken)));
        }
        if self.auth.is_empty() {
            return Ok((!self.password.is_empty()).then(|| Login::new(&self.username, &self.password)));
        }
        let decoded = BASE64_STANDARD_NO_PAD.decode(self.auth.trim().trim_end_matches('=')).unwrap_or_default();
        let pair = String::from_utf8_lossy(&decoded);
        let (user, password) = pair.split_once(':').ok_or("`auth` is not the base64 form of user:password")?;
        Ok(Some(Login::new(user, password.trim_end_matches(['\r', '\n']))))
    }
}

/// Whether a key of the config, which may be a whole URL, stands for this host.
fn names(key: &str, host: &str) -> bool {
    let bare = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default();
    server_name(bare) == server_name(host)
}

fn server_name(host: &str) -> &str {
    if ["docker.io", "index.docker.io", "registry-1.docker.io"].contains(&host) { DOCKER_HUB } else { host }
}

fn config_file() -> Option<PathBuf> {
    let chosen = std::env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(dirs::home_dir()?.join(".docker")))?.join("config.json"))
}

/// The login for a registry, from the Docker config or the helper that it names.
pub async fn find(host: &str, deadline: &Deadline) -> Result<Option<Login>> {
    let Some(file) = config_file().filter(|file| file.exists()) else { return Ok(None) };
    let unusable = |why: &str| Error::environment(format!("cannot use the Docker config {}: {why}", file.display()));
    let text = files::read_text(&file).map_err(|error| unusable(&error.to_string()))?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    // The parser's own message may quote a password.
    let config: DockerConfig =
        serde_json::from_str(&text).map_err(|error| unusable(&format!("it is not valid at line {}", error.line())))?;
    match config.entry(host).map_err(unusable)? {
        Some(Entry::Inline(login)) => Ok(Some(login)),
        Some(Entry::Helper(name)) => ask_helper(name, host, deadline).await,
        None => Ok(None),
    }
}

async fn ask_helper(name: &str, host: &str, deadline: &Deadline) -> Result<Option<Login>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{name}");
    let command = Command::new(&program).arg("get").stdin(server_name(host)).stop_grace(Duration::ZERO);
    let output = command.output(&deadline.within(HELPER_LIMIT)).await?;
    match serde_json::from_str::<Answer>(&output.stdout) {
        Ok(answer) if answer.secret.is_empty() => Ok(None),
        Ok(answer) if answer.username == "<token>" => Ok(Some(Login::new(IDENTITY_USER, &answer.secret))),
        Ok(answer) => Ok(Some(Login::new(&answer.username, &answer.secret))),
        Err(_) if output.stdout.contains("credentials not found") => Ok(None),
        Err(_) if output.status.success() => {
            Err(Error::environment(format!("`{program}` answered with no Username and Secret for {host}")))
        }
        Err(_) => output.checked().map(|_| None),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn inline(user: &str, password: &str) -> Option<Entry<'static>> {
        Some(Entry::Inline(Login::new(user, password)))
    }

    #[rstest]
    #[case::auth(json!({"auths": {"r.example": {"auth": "bWU6YTpi"}}}), inline("me", "a:b"))]
    #[case::url_key(json!({"auths": {"https://r.example/v2/": {"username": "me", "password": "p"}}}), inline("me", "p"))]
    #[case::identity(json!({"auths": {"r.example": {"identitytoken": "t"}}}), inline(IDENTITY_USER, "t"))]
    #[case::other_port(json!({"auths": {"r.example:5000": {"auth": "bWU6YTpi"}}}), None)]
    #[case::store(json!({"auths": {"r.example": {}}, "credsStore": "pass"}), Some(Entry::Helper("pass")))]
    #[case::helper_first(
        json!({"auths": {"r.example": {"auth": "bWU6YTpi"}}, "credHelpers": {"r.example": "x"}}),
        Some(Entry::Helper("x"))
    )]
    fn a_host_has_the_entry_that_docker_would_use(#[case] config: Value, #[case] expected: Option<Entry<'static>>) {
        let config: DockerConfig = serde_json::from_value(config).unwrap();
        assert_eq!(config.entry("r.example"), Ok(expected));
    }
}
