//! The steps of one node's update.

use std::path::Path;

use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::{Value, json};

use super::access::{Access, member_of};
use super::drain;
use super::quorum::Node;
use super::route::Step;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::judge::Rules;
use crate::log::Log;
use crate::model::{Finding, Judgement, Object, State, kinds};
use crate::wait::Waiter;

/// On a node from just before its reboot until it is uncordoned, so that a drill that goes on later can still tell.
const OLD_BOOT_ID: &str = "shakedown.dev/boot-id-before-drill";

/// Why a step did not pass.
pub enum Stop {
    Judged(Judgement),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub fn refuse(objections: Vec<Finding>) -> Result<(), Stop> {
    if objections.is_empty() { Ok(()) } else { Err(Stop::Judged(Judgement::of(objections))) }
}

/// What each node's steps work with.
pub struct Updater<'a> {
    pub access: Access<'a>,
    /// The stack's gate.
    pub rules: Rules,
    pub dry_run: bool,
    /// Where the commands' output is kept.
    pub logs: &'a Path,
    pub log: &'a Log,
}

impl Updater<'_> {
    /// Returns what was done or seen.
    pub async fn step(&self, step: Step, name: &str, signals: &Deadline) -> Result<String, Stop> {
        let deadline = &signals.within(step.budget(self.access.config, self.rules.gate.hold.0));
        let config = self.access.config;
        match step {
            Step::Preflight => {
                let quorum = self.check_quorum(name, None, deadline).await?;
                self.evictable_pods(name, deadline).await?;
                // A way of asking that does not work must show now, and not after a reboot.
                self.check_api_servers(deadline).await?;
                Ok(quorum)
            }
            Step::Cordon => {
                self.check_quorum(name, Some(name), deadline).await?;
                self.patch(name, json!({"spec": {"unschedulable": true}}), deadline).await?;
                Ok(self.did("cordon it", "cordoned it"))
            }
            Step::Drain => self.drain(name, deadline).await,
            Step::Update if config.update.is_empty() => Ok("there is no `drill.update` command".into()),
            Step::Update => {
                self.check_quorum(name, Some(name), deadline).await?;
                self.run(step, &config.update, &self.node(name, deadline).await?, deadline).await
            }
            Step::Reboot => self.reboot(name, deadline).await,
            Step::Wait => self.wait(name, deadline).await,
            Step::Uncordon => {
                let patch = json!({"metadata": {"annotations": {OLD_BOOT_ID: null}}, "spec": {"unschedulable": null}});
                self.patch(name, patch, deadline).await?;
                Ok(self.did("uncordon it", "uncordoned it"))
            }
            Step::Health => self.health(name, deadline).await,
        }
    }

    pub async fn check_quorum(&self, name: &str, excused: Option<&str>, deadline: &Deadline) -> Result<String, Stop> {
        let nodes = self.access.nodes(deadline).await?;
        let etcd = self.access.etcd(&nodes, name, deadline).await?;
        refuse(etcd.objections(&nodes, excused))?;
        Ok(etcd.summary())
    }

    async fn check_api_servers(&self, deadline: &Deadline) -> Result<()> {
        let nodes = self.access.nodes(deadline).await?;
        try_join_all(nodes.iter().map(|node| self.access.livez(node, deadline))).await.map(drop)
    }

    async fn evictable_pods(&self, name: &str, deadline: &Deadline) -> Result<Vec<Object>, Stop> {
        let pods = drain::pods(&self.access.api, name, deadline).await?;
        refuse(pods.iter().filter_map(|pod| drain::objection(pod, self.access.config)).collect())?;
        Ok(pods)
    }

    async fn drain(&self, name: &str, deadline: &Deadline) -> Result<String, Stop> {
        if !self.dry_run && !self.node(name, deadline).await?.is_cordoned {
            let message = "it is not cordoned, so its pods could come back; run the phase `cordon` first";
            refuse(vec![Finding::about(format!("Node/{name}"), State::Fail, "NotCordoned", message)])?;
        }
        let pods = self.evictable_pods(name, deadline).await?;
        if pods.is_empty() {
            return Ok("it has no pods to evict".into());
        }
        if !self.dry_run {
            drain::evict(&self.access.api, &pods, deadline).await?;
        }
        let names = pods.iter().map(|pod| format!("{}/{}", pod.namespace(), pod.name())).join(", ");
        Ok(format!("{} {names}", self.did("evict", "evicted")))
    }

    async fn reboot(&self, name: &str, deadline: &Deadline) -> Result<String, Stop> {
        let Access { config, local, .. } = self.access;
        if local.is_none() && config.reboot.is_empty() {
            return Ok("there is no `drill.reboot` command".into());
        }
        let mut done = vec![self.check_quorum(name, Some(name), deadline).await?];
        let node = self.node(name, deadline).await?;
        if local.is_none() && config.expect_new_boot_id {
            self.patch(name, json!({"metadata": {"annotations": {OLD_BOOT_ID: node.boot_id}}}), deadline).await?;
        }
        if !config.reboot.is_empty() {
            done.push(self.run(Step::Reboot, &config.reboot, &node, deadline).await?);
        }
        if let Some(local) = local {
            if !self.dry_run {
                local.restart_member(member_of(&node)?, deadline).await?;
            }
            done.push(format!("{} its etcd member and API server", self.did("restart", "restarted")));
        }
        Ok(done.join("; "))
    }

    async fn run(&self, step: Step, words: &[String], node: &Node, deadline: &Deadline) -> Result<String, Stop> {
        let command = self.access.command(words, node).log(self.logs.join(format!("{}-{step}.log", node.name)));
        let said = format!("{} `{command}`", self.did("run", "ran"));
        if !self.dry_run
            && let Err(failure) = command.output(deadline).await?.checked()
        {
            let finding =
                Finding::about(format!("Node/{}", node.name), State::Fail, "CommandFailed", failure.to_string());
            refuse(vec![finding.blame_environment()])?;
        }
        Ok(said)
    }

    async fn wait(&self, name: &str, deadline: &Deadline) -> Result<String, Stop> {
        if self.dry_run {
            return Ok("would wait for it to be Ready and its API server to be live".into());
        }
        let is_back = || async {
            let object = self.access.api.get(&kinds::NODE.id("", name), deadline).await.map_err(again)?;
            let object = object.ok_or_else(|| Attempt::again("it is not registered"))?;
            let node = Node::of(&object);
            // A node that has been told to reboot reads Ready for up to a minute more.
            if self.access.config.expect_new_boot_id && object.annotation(OLD_BOOT_ID) == Some(&node.boot_id) {
                return Err(Attempt::again(
                    "its boot ID has not changed; if it is not meant to, set `drill.expectNewBootId: false`",
                ));
            }
            if !node.is_ready {
                return Err(Attempt::again("it is not Ready"));
            }
            self.access.livez(&node, deadline).await.map_err(again)
        };
        deadline.retry(format!("waiting for {name}"), is_back).await?;
        Ok("it is Ready and its API server is live".into())
    }

    async fn health(&self, name: &str, deadline: &Deadline) -> Result<String, Stop> {
        let is_whole = || async {
            let quorum = self.check_quorum(name, None, deadline).await.map_err(|stop| match stop {
                Stop::Error(error) => again(error),
                Stop::Judged(judgement) => Attempt::again(describe(&judgement)),
            })?;
            self.check_api_servers(deadline).await.map_err(again)?;
            Ok(quorum)
        };
        let quorum = deadline.retry("waiting for the control plane to be whole", is_whole).await?;
        let judged = self.gate(&self.rules, deadline).await?.judged;
        Ok(format!("{quorum}; every API server is live; the stack's {judged} objects pass the gate"))
    }

    pub async fn gate(&self, rules: &Rules, deadline: &Deadline) -> Result<Judgement, Stop> {
        let judgement = self.waiter(self.log.clone()).until(rules, &mut (), deadline).await?;
        if judgement.passed() { Ok(judgement) } else { Err(Stop::Judged(judgement)) }
    }

    pub fn waiter(&self, log: Log) -> Waiter {
        let Access { api, kubeconfig, dir, .. } = &self.access;
        Waiter::new(api.clone(), Some(kubeconfig.clone()), dir.into(), log)
    }

    pub async fn node(&self, name: &str, deadline: &Deadline) -> Result<Node> {
        let node = self.access.api.get(&kinds::NODE.id("", name), deadline).await?;
        node.as_ref().map(Node::of).ok_or_else(|| Error::environment(format!("the node {name} is gone")))
    }

    async fn patch(&self, name: &str, patch: Value, deadline: &Deadline) -> Result<()> {
        if !self.dry_run {
            self.access.api.patch(&kinds::NODE.id("", name), &patch, deadline).await??;
        }
        Ok(())
    }

    fn did(&self, would: &str, did: &str) -> String {
        if self.dry_run { format!("would {would}") } else { did.into() }
    }
}

/// The root cause, in a line.
pub fn describe(judgement: &Judgement) -> String {
    judgement.findings.first().map(|finding| format!("{}: {}", finding.object, finding.message)).unwrap_or_default()
}

/// While a node is away, any failure may pass.
fn again(error: Error) -> Attempt {
    if matches!(error, Error::Interrupted(_)) { error.into() } else { Attempt::again(error) }
}
