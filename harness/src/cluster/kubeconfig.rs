//! Private kubeconfigs that hold one context, so that no program can reach another cluster by mistake.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::credentials::{Credentials, PROFILE};
use super::record::Folder;
use crate::api::{Api, Request};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Problem, Result, did_you_mean};
use crate::files;
use crate::secret::Secret;

/// How long an API server that should be up may stay silent.
const PATIENCE: Duration = Duration::from_secs(10);

/// One context, with its cluster and its user.
pub struct Single(Value);

impl Single {
    /// Reads `file`, or else kubectl's files. With no `context`, takes the current one.
    pub fn read(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let place = file.unwrap_or(Path::new("$KUBECONFIG or ~/.kube/config"));
        let refuse = |message: String| Error::from(Problem::new(message).at(place, None));
        let all = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| match error {
            // The parser quotes the lines round a fault, and they may hold a credential.
            kube::config::KubeconfigError::Parse(_) => refuse("this is not a valid kubeconfig".into()),
            other => refuse(crate::error::with_causes(&other)),
        })?;
        Self::select(&serde_json::to_value(all).or_bad_file(place)?, context).map_err(refuse)
    }

    /// Reads the file that a program was told to write.
    pub fn written_by(program: &str, file: &Path) -> Result<Self> {
        Self::read(Some(file), None).map_err(|error| {
            Error::environment(format!("{program} wrote no usable kubeconfig to $KUBECONFIG: {error}"))
        })
    }

    fn select(all: &Value, context: Option<&str>) -> Result<Self, String> {
        let find = |kind: &str, name: &str| {
            let entries = || all[format!("{kind}s")].as_array().into_iter().flatten();
            entries().find(|entry| entry["name"] == name).ok_or_else(|| {
                let known = entries().filter_map(|entry| entry["name"].as_str());
                format!("there is no {kind} `{name}`; {}", did_you_mean(name, known))
            })
        };
        let name = context.or(all["current-context"].as_str()).ok_or("there is no current context")?;
        let context = find("context", name)?;
        let cluster = find("cluster", context["context"]["cluster"].as_str().unwrap_or_default())?;
        let user = context["context"]["user"].as_str().filter(|user| !user.is_empty());
        let user = user.map(|user| find("user", user)).transpose()?;
        for key in ["token", "password", "client-key-data"] {
            user.and_then(|user| user["user"][key].as_str()).map(Secret::new);
        }
        Ok(Self(json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "contexts": [context], "clusters": [cluster], "users": Vec::from_iter(user),
        })))
    }

    /// Writes the kubeconfig that lanes use, such that running clients pick up renewed credentials.
    pub fn publish(self, folder: &Folder, credentials: &Credentials) -> Result<()> {
        let single = if credentials.has_hook() { self.with_token_in(&folder.join("token"))? } else { self };
        single.without_hook_profile().wrap_plugin(&credentials.plugin_wrapper()).write(&folder.kubeconfig())
    }

    /// eksctl writes the profile that it ran under into the plugin's settings, and the hook's ends with this process.
    fn without_hook_profile(mut self) -> Self {
        if let Some(Value::Array(variables)) = self.0.pointer_mut("/users/0/user/exec/env") {
            variables.retain(|variable| variable["name"] != "AWS_PROFILE" || variable["value"] != PROFILE);
        }
        self
    }

    /// If the credential plugin is this program, names it by its path, so that it need not be on PATH.
    pub fn with_plugin_at(mut self, program: &Path) -> Self {
        if let Some(command) = self.0.pointer_mut("/users/0/user/exec/command")
            && command.as_str().map(OsStr::new) == program.file_name()
        {
            *command = json!(program.to_string_lossy());
        }
        self
    }

    /// Runs the credential plugin, if there is one, as the last arguments of `wrapper`.
    fn wrap_plugin(mut self, wrapper: &[String]) -> Self {
        if let (Some(plugin), [program, leading @ ..]) = (self.0.pointer_mut("/users/0/user/exec"), wrapper) {
            let own = std::iter::once(&plugin["command"]).chain(plugin["args"].as_array().into_iter().flatten());
            plugin["args"] = leading.iter().map(|word| json!(word)).chain(own.cloned()).collect();
            plugin["command"] = json!(program);
        }
        self
    }

    /// Moves the token, if there is one, to a file. Running clients read that again, and so follow a renewal.
    fn with_token_in(mut self, file: &Path) -> Result<Self> {
        if let Some(user) = self.0.pointer_mut("/users/0/user").and_then(Value::as_object_mut)
            && let Some(Value::String(token)) = user.remove("token")
        {
            files::write_private(file, token)?;
            user.insert("tokenFile".into(), json!(file));
        }
        Ok(self)
    }

    pub fn write(&self, file: &Path) -> Result<()> {
        files::write_private(file, files::to_json(&self.0))
    }
}

/// Waits until the API server answers, and accepts our credentials.
pub async fn reach(file: &Path, deadline: &Deadline) -> Result<Api> {
    let api = Api::connect(Some(file), None, deadline).await?;
    api.text(Request::get("/api"), deadline).await??;
    Ok(api)
}

/// As [`reach`], for a cluster that is either up by now or not at all.
pub async fn probe(file: &Path, deadline: &Deadline) -> Result<Api> {
    reach(file, &deadline.within(PATIENCE)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_clusters() -> Value {
        json!({
            "current-context": "production",
            "contexts": [
                {"name": "production", "context": {"cluster": "a", "user": "a"}},
                {"name": "staging", "context": {"cluster": "b", "user": "b"}},
            ],
            "clusters": [{"name": "a", "cluster": {"server": "https://prod"}}, {"name": "b", "cluster": {}}],
            "users": [
                {"name": "a", "user": {"token": "prod-token"}},
                {"name": "b", "user": {"exec": {"command": "aws", "args": ["eks"]}}},
            ],
        })
    }

    #[test]
    fn nothing_of_another_context_is_kept() {
        let single =
            Single::select(&two_clusters(), Some("staging")).unwrap().wrap_plugin(&["env".into(), "A=b".into()]);
        assert!(!single.0.to_string().contains("prod"));
        assert_eq!(single.0["users"][0]["user"]["exec"], json!({"command": "env", "args": ["A=b", "aws", "eks"]}));
    }

    #[test]
    fn eksctl_s_plugin_works_without_our_path_and_after_our_process() {
        let mut all = two_clusters();
        let regional = json!({"name": "AWS_STS_REGIONAL_ENDPOINTS", "value": "regional"});
        let mut plugin = |profile: &str, program: &str| {
            all["users"][1]["user"]["exec"]["env"] = json!([regional, {"name": "AWS_PROFILE", "value": profile}]);
            let single = Single::select(&all, Some("staging")).unwrap();
            single.without_hook_profile().with_plugin_at(program.as_ref()).0["users"][0]["user"]["exec"].take()
        };
        assert_eq!(plugin(PROFILE, "/tools/aws"), json!({"command": "/tools/aws", "args": ["eks"], "env": [regional]}));
        let theirs = plugin("work", "/tools/other");
        assert_eq!((&theirs["command"], &theirs["env"][1]["value"]), (&json!("aws"), &json!("work")));
    }

    #[test]
    fn a_misspelt_context_does_not_fall_back_on_the_current_one() {
        let refusal = Single::select(&two_clusters(), Some("stagin")).err().unwrap();
        assert_eq!(refusal, "there is no context `stagin`; did you mean `staging`?");
    }
}
