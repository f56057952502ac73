//! The refresh hook, and the AWS keys that it may print.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};

use super::record::{Folder, Record};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::files;
use crate::process::{Command, Scratch};
use crate::secret::Secret;

const HOOK_VARIABLE: &str = "SHAKEDOWN_REFRESH";
const HOOK_BUDGET: Duration = Duration::from_secs(120);
/// The AWS profile that holds the hook's keys.
pub const PROFILE: &str = "shakedown-refresh-hook";
/// AWS clients prefer these to a profile, and they hold the keys that are running out.
const AMBIENT: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_DEFAULT_PROFILE",
];

/// The AWS config files that hooks have filled in this process.
static RENEWED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// An `aws` command that belongs to no one cluster, with the keys from a refresh hook if one has printed any.
pub fn with_renewed_credentials(command: Command) -> Command {
    let renewed = RENEWED.lock().unwrap_or_else(PoisonError::into_inner);
    match renewed.iter().rfind(|config| config.exists()) {
        Some(config) => under_profile(command, config),
        None => command,
    }
}

fn under_profile(command: Command, config: &Path) -> Command {
    AMBIENT.iter().fold(command, Command::env_remove).env("AWS_CONFIG_FILE", config).env("AWS_PROFILE", PROFILE)
}

/// The means to renew one cluster's credentials. Keys from the hook last no longer than this process.
#[derive(Default)]
pub struct Credentials {
    hook: Option<(Command, Scratch)>,
}

impl Credentials {
    /// With the hook from the config, or else from the environment.
    pub fn new(words: &[String], dir: &Path, prepare: impl FnOnce(Command) -> Command) -> Result<Self> {
        let ambient = shell_words::split(&std::env::var(HOOK_VARIABLE).unwrap_or_default())
            .map_err(|error| Error::input(format!("{HOOK_VARIABLE} is not a command: {error}")))?;
        let hook = match (words, &ambient[..]) {
            ([], []) => return Ok(Self::default()),
            ([], ambient) => Command::of_user(ambient, Path::new(".")),
            (words, _) => Command::of_user(words, dir),
        };
        Ok(Self { hook: Some((prepare(hook), Scratch::new()?)) })
    }

    pub fn of(record: &Record, folder: &Folder) -> Result<Self> {
        use crate::model::ClusterType::{Command, Kind, Local};
        match record.spec.kind {
            Local | Kind => Ok(Self::default()),
            Command => Self::new(&record.spec.refresh, &record.dir, |hook| super::command::about(hook, record, folder)),
            _ => Self::new(&record.spec.refresh, &record.dir, |hook| hook.env("SHAKEDOWN_CLUSTER", &record.id)),
        }
    }

    pub fn has_hook(&self) -> bool {
        self.hook.is_some()
    }

    /// Runs the hook, if there is one.
    pub async fn renew(&self, deadline: &Deadline) -> Result<()> {
        let Some((hook, scratch)) = &self.hook else { return Ok(()) };
        let mut output = hook.clone().output(&deadline.within(HOOK_BUDGET)).await?;
        // What it printed may be a credential, so only its standard error can be quoted.
        let printed = std::mem::take(&mut output.stdout);
        let keys = aws_keys(&printed);
        output.checked().map_err(|error| Error::environment(format!("cannot refresh credentials: {error}")))?;
        let Some(keys) = keys else { return Ok(()) };
        // A process source, since a long-running eksctl reads that again when its keys expire.
        let (file, config) = (scratch.path().join("keys.json"), scratch.path().join("config"));
        files::write_private(&file, keys.to_string())?;
        let reader = shell_words::join(["cat", &file.to_string_lossy()]);
        files::write_private(&config, format!("[profile {PROFILE}]\ncredential_process = {reader}\n"))?;
        let mut renewed = RENEWED.lock().unwrap_or_else(PoisonError::into_inner);
        renewed.retain(|known| *known != config);
        renewed.push(config);
        Ok(())
    }

    fn aws_config(&self) -> Option<PathBuf> {
        self.hook.as_ref().map(|(_, scratch)| scratch.path().join("config")).filter(|config| config.exists())
    }

    /// An AWS client, with the hook's keys if it has printed any.
    pub fn apply(&self, command: Command) -> Command {
        match self.aws_config() {
            Some(config) => under_profile(command, &config),
            None => command,
        }
    }

    /// Words that give a kubeconfig's plugin the hook's keys while they exist, and the caller's own after that.
    pub fn plugin_wrapper(&self) -> Vec<String> {
        let script = format!(
            r#"if [ -f "$0" ]; then unset {}; export AWS_CONFIG_FILE="$0" AWS_PROFILE={PROFILE}; fi; exec "$@""#,
            AMBIENT.join(" ")
        );
        let wrapper = |config: PathBuf| vec!["sh".into(), "-c".into(), script, config.to_string_lossy().into_owned()];
        self.aws_config().map(wrapper).unwrap_or_default()
    }
}

/// The keys in the output of `aws sts assume-role` or of a credential process, in the latter's form.
fn aws_keys(printed: &str) -> Option<Value> {
    let json: Value = serde_json::from_str(printed).ok()?;
    let given = json.get("Credentials").unwrap_or(&json);
    let mut keys = json!({"Version": 1, "AccessKeyId": given["AccessKeyId"].as_str()?});
    for key in ["SecretAccessKey", "SessionToken"] {
        if let Some(secret) = given[key].as_str().map(Secret::new) {
            keys[key] = json!(secret.expose());
        }
    }
    if let Some(expiration) = given["Expiration"].as_str() {
        keys["Expiration"] = json!(expiration);
    }
    Some(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_keys_are_read_and_masked() {
        let keys = json!({"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "very-secret", "Expiration": "soon"});
        assert_eq!(aws_keys(&keys.to_string()), Some(keys.clone()));
        assert_eq!(aws_keys(&json!({"Credentials": keys}).to_string()), Some(keys));
        assert_eq!(aws_keys("Logged in."), None);
        assert_eq!(crate::secret::mask("a very-secret key"), "a *** key");
    }
}
