//! Proof that the stack does real work, after the gate.

mod completion;
mod gpu_jobs;
mod nccl;
mod nvidia_smi;
mod offer;
mod openai;
mod pods;
mod workload;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::api::Api;
use crate::config::Plan;
use crate::config::steps::Step;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{ClusterType, Finding, Happened, Judgement, Object, ObjectId, State, StepResult, kinds};
use crate::process::Command;
use crate::{bundle, sim};

/// The most of the budget that is held back for each of saving logs and deleting objects.
const LONGEST_RESERVE: Duration = Duration::from_secs(20);

/// Refuses steps whose files are missing or do not build.
pub async fn check(plan: &Plan, log: &Log, deadline: &Deadline) -> Result<()> {
    let mut faults = Vec::new();
    for (index, step) in plan.config.steps.iter().enumerate() {
        let mut refuse = |key: &str, message: String| faults.push((format!("steps.{index}.{key}"), message));
        if let Some(path) = &step.manifests {
            if !plan.dir.join(path).exists() {
                refuse("manifests", format!("`{path}` does not exist; paths are relative to this file"));
            } else if manifests(step, plan, log, deadline).await?.is_empty() {
                refuse("manifests", format!("`{path}` holds no objects"));
            }
        }
        if let Some(fault) = Command::fault(&step.command, &plan.dir) {
            refuse("command", format!("it {fault}"));
        }
        let variable = step.openai.as_ref().and_then(|openai| openai.api_key_env.as_ref());
        if let Some(variable) = variable.filter(|name| std::env::var(name).is_err()) {
            refuse("openai.apiKeyEnv", format!("the environment variable `{variable}` is not set"));
        }
    }
    plan.source.refuse(faults)
}

/// Runs the steps in order until one does not pass, logs each result, and keeps their logs in `to`.
pub async fn run(
    plan: &Plan,
    api: &Api,
    kubeconfig: &Path,
    to: &Path,
    log: &Log,
    deadline: &Deadline,
) -> Result<Judgement> {
    let reserve = (deadline.remaining() / 20).min(LONGEST_RESERVE);
    let working = deadline.within(deadline.remaining().saturating_sub(2 * reserve));
    let mut made = Vec::new();
    let mut result = Ok(Judgement::of(Vec::new()));
    for step in &plan.config.steps {
        let deadline = step.timeout.map_or(working.clone(), |timeout| working.within(timeout.0));
        let logs = to.join(&step.name);
        result = StepRun { step, plan, api, kubeconfig, logs, log, deadline, reserve, made: &mut made }.record().await;
        if !result.as_ref().is_ok_and(Judgement::passed) {
            break;
        }
    }
    // Any other cluster takes its objects with it, or was kept so that they can be looked at.
    if plan.config.cluster.kind == ClusterType::Existing {
        let deadline = Deadline::after(reserve);
        for id in made.iter().rev() {
            if let Err(error) = api.delete(id, &deadline).await {
                log.record(Happened::LeftBehind(workload::leftover(id, &error)));
            }
        }
    }
    result
}

async fn manifests(step: &Step, plan: &Plan, log: &Log, deadline: &Deadline) -> Result<Vec<Value>> {
    let Some(path) = &step.manifests else { return Ok(Vec::new()) };
    bundle::manifests::load(&plan.dir.join(path), step.namespace(), plan, log, deadline).await
}

/// What a step that passed has shown.
#[derive(Debug, Default, PartialEq)]
struct Proof {
    message: String,
    not_proven: Option<String>,
}

/// Why a step did not pass.
enum Stop {
    Judged(Judgement),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Finding> for Stop {
    fn from(finding: Finding) -> Self {
        Self::Judged(Judgement::of(vec![finding]))
    }
}

/// One step at work.
struct StepRun<'a> {
    step: &'a Step,
    plan: &'a Plan,
    api: &'a Api,
    kubeconfig: &'a Path,
    logs: PathBuf,
    log: &'a Log,
    deadline: Deadline,
    /// Time past `deadline` in which logs are still saved.
    reserve: Duration,
    /// What this step and those before it made.
    made: &'a mut Vec<ObjectId>,
}

impl StepRun<'_> {
    async fn record(mut self) -> Result<Judgement> {
        self.log.progress(format!("step {}", self.step.name));
        let start = Instant::now();
        let (result, proof) = match self.perform().await {
            Ok(proof) => (Ok(Judgement::of(Vec::new())), Some(proof)),
            Err(Stop::Judged(judgement)) => (Ok(judgement), None),
            Err(Stop::Error(error @ Error::TimedOut(_))) => {
                (Ok(Judgement::of(vec![self.finding(State::Pending, "TimedOut", error.to_string())])), None)
            }
            Err(Stop::Error(error)) => (Err(error), None),
        };
        let (verdict, cause) = match &result {
            Ok(judgement) => {
                let cause = judgement.findings.first().map(|first| format!("{}: {}", first.object, first.message));
                (judgement.verdict, cause.unwrap_or_default())
            }
            Err(error) => (error.verdict(), error.to_string()),
        };
        let Proof { message, not_proven } = proof.unwrap_or(Proof { message: cause, not_proven: None });
        let (name, seconds) = (self.step.name.clone(), start.elapsed().as_millis() as f64 / 1e3);
        self.log.record(Happened::StepFinished { step: StepResult { name, verdict, message, seconds, not_proven } });
        result
    }

    async fn perform(&mut self) -> Result<Proof, Stop> {
        let step = self.step;
        let objects = manifests(step, self.plan, self.log, &self.deadline).await?;
        let ran = if objects.is_empty() { None } else { Some(self.run_workload(objects).await?) };
        if let Some(probe) = &step.gpu_probe {
            self.probe_gpus(probe).await
        } else if let Some(nccl) = &step.nccl {
            self.measure_nccl(nccl, ran).await
        } else if let Some(openai) = &step.openai {
            self.ask_model(openai).await
        } else if let Some(ran) = ran.filter(|_| step.command.is_empty()) {
            self.prove_workload(&ran)
        } else {
            self.run_command().await
        }
    }

    async fn run_command(&self) -> Result<Proof, Stop> {
        let command = Command::of_user(&self.step.command, &self.plan.dir).env("KUBECONFIG", self.kubeconfig);
        let command = command.env("SHAKEDOWN_STEP_LOGS", std::path::absolute(&self.logs).unwrap_or(self.logs.clone()));
        let shown = command.to_string();
        let output = command
            .log(self.logs.join("command.log"))
            .stop_grace(self.reserve.min(crate::process::STOP_GRACE))
            .output(&self.deadline)
            .await?;
        if !output.status.success() {
            let finding = self.finding(State::Fail, "CommandFailed", format!("`{shown}` failed ({})", output.status));
            return Err(Finding { evidence: output.complaint().lines().map(str::to_owned).collect(), ..finding }.into());
        }
        let is_simulated = self.nodes().await?.iter().any(is_simulated);
        let not_proven = is_simulated
            .then(|| "work that it started on simulated nodes is not proven, since they run no containers".into());
        Ok(Proof { message: format!("`{shown}` exited 0"), not_proven })
    }

    async fn nodes(&self) -> Result<Vec<Object>> {
        self.api.list(&kinds::NODE, None, "", &self.deadline).await
    }

    fn finding(&self, state: State, reason: &str, message: impl Into<String>) -> Finding {
        Finding::about(format!("Step/{}", self.step.name), state, reason, message)
    }
}

fn is_simulated(node: &Object) -> bool {
    node.label(sim::SIMULATED_LABEL) == Some("true")
}
