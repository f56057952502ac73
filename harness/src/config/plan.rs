//! From a config file and the command line's choices to a valid plan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::registry::Registry;
use super::vars::{self, Undeclared, Vars};
use super::{Config, validate};
use crate::error::{Context, Problem, Result, did_you_mean};
use crate::model::{ClusterType, Deployer};
use crate::yaml::{self, Outline};

const DEFAULT_DEPLOYERS: [Deployer; 3] = [Deployer::Helmfile, Deployer::Argocd, Deployer::Flux];

/// What a section's `validate` found: each fault's path within the section, and its message.
pub type Faults = Vec<(String, String)>;

/// What the command line says, over what the file says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub environment: Option<String>,
    pub cluster: Option<ClusterType>,
    pub deployers: Vec<Deployer>,
    /// In place of `registry.url`.
    pub registry: Option<String>,
    /// Variables beyond the config's own, such as a fleet's `CLUSTER`.
    pub vars: BTreeMap<String, String>,
}

/// A config file as it was written, with its variables not yet expanded.
#[derive(Clone, Debug)]
pub struct Source {
    pub file: PathBuf,
    pub config: Config,
    outline: Arc<Outline>,
}

impl Source {
    pub fn read(file: &Path) -> Result<Self> {
        if file == Path::new(super::DEFAULT_FILE) && !file.exists() {
            return Err(Problem::new("no such file; name a config, or write one with `shakedown init`")
                .at(file, None)
                .into());
        }
        Self::parse(&crate::files::read_text(file)?, file)
    }

    pub fn parse(text: &str, file: &Path) -> Result<Self> {
        Ok(Self { file: file.into(), config: yaml::parse(text, file)?, outline: Outline::of(text).into() })
    }

    /// Expands variables everywhere but under `fleet`, applies the choice, and validates the result.
    pub fn plan(&self, choice: &Choice) -> Result<Plan> {
        let declared =
            self.config.environments.values().flat_map(|environment| environment.vars.keys().cloned()).collect();
        let mut plan = Plan {
            config: self.config.clone(),
            dir: std::path::absolute(self.file.with_file_name(".")).or_bad_file(&self.file)?,
            environment: choice.environment.clone(),
            vars: self.config.vars.clone(),
            deployers: Vec::new(),
            source: self.clone(),
            declared,
        };
        plan.config.cluster.kind = choice.cluster.unwrap_or(self.config.cluster.kind);
        if let Some(url) = choice.registry.clone() {
            plan.config.registry = Some(Registry { url, pull_url: None, ..plan.config.registry.unwrap_or_default() });
        }
        self.refuse(plan.enter_environment(&choice.vars))?;
        self.refuse(plan.expand_config())?;
        let named = if choice.deployers.is_empty() { plan.config.deployers.as_ref() } else { Some(&choice.deployers) };
        plan.deployers = match named {
            Some(named) => named.iter().copied().unique().collect(),
            // A bundle made elsewhere shows by its files which deployer it is for.
            None if plan.config.bundle.is_some() => Vec::new(),
            None => DEFAULT_DEPLOYERS.into(),
        };
        self.refuse(validate::config(&plan.config, plan.environment.as_deref()))?;
        if let Some(environment) = plan.environment.as_ref().and_then(|name| plan.config.environments.get(name)) {
            plan.config.gate.checks.extend(environment.checks.clone());
        }
        Ok(plan)
    }

    /// A problem at a path such as `components.2.needs` or `checks[0].pass`.
    pub fn problem(&self, path: &str, message: impl Into<String>) -> Problem {
        Problem::new(message).at(&self.file, self.outline.line(&path.replace('[', ".").replace(']', "")))
    }

    /// An error that holds these faults in the file's order, unless there are none.
    pub fn refuse(&self, faults: Faults) -> Result<()> {
        Problem::refuse(
            faults.into_iter().map(|(path, message)| self.problem(&path, message)).sorted().dedup().collect(),
        )
    }
}

/// A valid config, for one environment and one type of cluster.
#[derive(Clone, Debug)]
pub struct Plan {
    pub config: Config,
    /// The absolute folder that the config's paths are relative to.
    pub dir: PathBuf,
    pub environment: Option<String>,
    pub vars: BTreeMap<String, String>,
    /// Empty when a bundle made elsewhere is to decide.
    pub deployers: Vec<Deployer>,
    pub source: Source,
    declared: BTreeSet<String>,
}

impl Plan {
    fn enter_environment(&mut self, extra: &BTreeMap<String, String>) -> Faults {
        let environments = &self.config.environments;
        if let Some(name) = &self.environment {
            let Some(environment) = environments.get(name) else {
                let fix = did_you_mean(name, environments.keys().map(String::as_str));
                return vec![("environments".into(), format!("there is no environment `{name}`; {fix}"))];
            };
            self.vars.extend(environment.vars.clone());
        }
        self.vars.extend(extra.clone());
        let Some(chosen) = &self.environment else { return Vec::new() };
        let declarations =
            environments.iter().flat_map(|(other, environment)| environment.vars.keys().map(move |name| (other, name)));
        let lacking = declarations.filter(|(_, name)| !self.vars.contains_key(*name)).unique_by(|(_, name)| *name);
        let fault = |(other, name)| {
            format!(
                "environment `{chosen}` lacks the variable `{name}`, which `{other}` declares; add it here, or give it a default under `vars`"
            )
        };
        lacking.map(|pair| (format!("environments.{chosen}.vars"), fault(pair))).collect()
    }

    fn expand_config(&mut self) -> Faults {
        let mut faults = Faults::new();
        let mut json = serde_json::to_value(&self.config).expect("a config has only string keys");
        let chosen_checks = self.environment.as_ref().map(|name| format!("environments.{name}.checks."));
        vars::visit_strings(&mut json, "", &mut |path, value, text| {
            let is_left = ["fleet.", "vars.", "environments."].iter().any(|section| path.starts_with(section));
            if is_left && !chosen_checks.as_ref().is_some_and(|checks| path.starts_with(checks)) {
                return;
            }
            let mut unset = Vec::new();
            *value = self.variables().expand(text, undeclared_at(path), &mut unset).into();
            faults.extend(unset.iter().map(|name| (path.to_owned(), self.unset_message(name))));
        });
        match serde_json::from_value(json) {
            Ok(config) => self.config = config,
            Err(error) => faults.push((String::new(), format!("after its variables are expanded: {error}"))),
        }
        faults
    }

    /// Expands the declared variables in one document of a manifest or values file.
    pub fn expand(&self, document: &mut Value, outline: &Outline, file: &Path) -> Result<()> {
        let unset = self.variables().expand_document(document, outline);
        Problem::refuse(
            unset
                .iter()
                .map(|(path, name)| Problem::new(self.unset_message(name)).at(file, outline.line(path)))
                .collect(),
        )
    }

    fn variables(&self) -> Vars<'_> {
        Vars { values: &self.vars, declared: &self.declared }
    }

    fn unset_message(&self, name: &str) -> String {
        if self.declared.contains(name) {
            return format!(
                "`${{{name}}}` has no value; choose an environment with --env: {}",
                self.config.environments.keys().join(", ")
            );
        }
        let fix = did_you_mean(name, self.vars.keys().chain(&self.declared).unique().map(String::as_str));
        format!("`${{{name}}}` is not declared under `vars` or `environments`; {fix}")
    }

    /// Whether the stack is the same each time that it is read. A bundle's command may write other bytes.
    pub fn is_fixed(&self) -> bool {
        self.config.bundle.as_ref().is_none_or(|bundle| bundle.command.is_empty())
    }

    /// The time for making the cluster, and the time reserved for deleting it.
    pub fn cluster_budgets(&self) -> (Duration, Duration) {
        let (budget, (cluster, teardown)) = (&self.config.budget, self.config.cluster.default_budgets());
        (budget.cluster.unwrap_or(cluster).0, budget.teardown.unwrap_or(teardown).0)
    }
}

/// Commands, jq filters and prompts may hold `${...}` of their own.
fn undeclared_at(path: &str) -> Undeclared {
    const FREE_TEXT: &[&str] = &["command", "up", "down", "refresh", "drill", "pass", "fail", "prompt", "reason"];
    if path.split('.').any(|key| FREE_TEXT.contains(&key)) { Undeclared::Leave } else { Undeclared::Refuse }
}
