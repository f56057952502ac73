//! The `aws` and `eksctl` programs, bound to one region and one set of credentials.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use crate::cluster::credentials::Credentials;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::log::Log;
use crate::process::{Command, Output};
use crate::tools::{Tool, Tools};

/// The CLI retries throttling by itself, so a call that takes longer than this has hung.
const CALL_BUDGET: Duration = Duration::from_secs(180);

pub struct Aws<'a> {
    pub region: String,
    tools: Tools,
    pub credentials: &'a Credentials,
    log: &'a Log,
}

/// Who the credentials belong to.
pub struct Identity {
    pub account: String,
    pub arn: String,
}

impl<'a> Aws<'a> {
    pub async fn new(region: &str, credentials: &'a Credentials, log: &'a Log, deadline: &Deadline) -> Result<Self> {
        Ok(Self { region: region.into(), tools: Tools::get(&[Tool::Aws], log, deadline).await?, credentials, log })
    }

    pub fn program(&self) -> PathBuf {
        self.tools.path(Tool::Aws)
    }

    /// eksctl edits the kubeconfig that it finds, so it is always given one of ours.
    pub async fn eksctl(&self, kubeconfig: &Path, deadline: &Deadline) -> Result<Command> {
        let tools = Tools::get(&[Tool::Eksctl, Tool::Aws], self.log, deadline).await?;
        Ok(self.credentials.apply(tools.command(Tool::Eksctl)).env("KUBECONFIG", kubeconfig))
    }

    pub async fn call(&self, words: &[&str], deadline: &Deadline) -> Result<Value> {
        parse(self.output(words, deadline).await?)
    }

    /// `None` when AWS answers that there is no such resource.
    pub async fn find(&self, words: &[&str], deadline: &Deadline) -> Result<Option<Value>> {
        let output = self.output(words, deadline).await?;
        if !output.status.success() && output.stderr.contains("ResourceNotFoundException") {
            return Ok(None);
        }
        parse(output).map(Some)
    }

    /// The list under `key` in the answer. An answer without it is an error, lest it be read as "nothing there".
    pub async fn list(&self, words: &[&str], key: &str, deadline: &Deadline) -> Result<Vec<Value>> {
        match self.call(words, deadline).await?.get_mut(key).map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Err(Error::environment(format!("the answer to `aws {}` has no `{key}`", words.join(" ")))),
        }
    }

    pub async fn identity(&self, deadline: &Deadline) -> Result<Identity> {
        let caller = self.call(&["sts", "get-caller-identity"], deadline).await?;
        Ok(Identity { account: text(&caller["Account"]).into(), arn: text(&caller["Arn"]).into() })
    }

    async fn output(&self, words: &[&str], deadline: &Deadline) -> Result<Output> {
        let command = self.tools.command(Tool::Aws).args(words).flag("region", &self.region).flag("output", "json");
        self.credentials.apply(command).env("AWS_PAGER", "").output(&deadline.within(CALL_BUDGET)).await
    }
}

fn parse(output: Output) -> Result<Value> {
    match output.checked()?.trim() {
        "" => Ok(Value::Null),
        json => serde_json::from_str(json).or_cannot("read the answer of `aws`"),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
