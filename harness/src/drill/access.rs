//! Reaching the etcd member and the API server of one node.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::quorum::{Etcd, Node};
use crate::api::{Api, Request};
use crate::cluster::local::{self, Local};
use crate::config::drill::Drill;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::log::Log;
use crate::model::kinds;
use crate::process::Command;
use crate::tools::{Tool, Tools};

/// How long one node gets to answer.
const PATIENCE: Duration = Duration::from_secs(30);
const KUBEADM_CERTIFICATES: [&str; 3] = [
    "--cacert=/etc/kubernetes/pki/etcd/ca.crt",
    "--cert=/etc/kubernetes/pki/etcd/healthcheck-client.crt",
    "--key=/etc/kubernetes/pki/etcd/healthcheck-client.key",
];

/// The cluster under drill.
pub struct Access<'a> {
    pub api: Api,
    pub config: &'a Drill,
    /// Where the config's commands run.
    pub dir: &'a Path,
    pub kubeconfig: PathBuf,
    pub local: Option<&'a Local>,
    pub tools: Tools,
}

/// The programs that it takes to ask etcd.
pub async fn tools(config: &Drill, is_local: bool, log: &Log, deadline: &Deadline) -> Result<Tools> {
    let needed = if is_local { Some(Tool::Etcdctl) } else { config.etcdctl.is_empty().then_some(Tool::Kubectl) };
    Tools::get(needed.as_slice(), log, deadline).await
}

impl Access<'_> {
    pub async fn nodes(&self, deadline: &Deadline) -> Result<Vec<Node>> {
        Ok(self.api.list(&kinds::NODE, None, &self.config.selector, deadline).await?.iter().map(Node::of).collect())
    }

    /// Asks the first peer of `target` that answers, and never `target` itself.
    pub async fn etcd(&self, nodes: &[Node], target: &str, deadline: &Deadline) -> Result<Etcd> {
        let mut causes = String::new();
        for peer in nodes.iter().filter(|node| node.name != target) {
            match self.ask(peer, nodes, &deadline.within(PATIENCE)).await {
                Ok(etcd) => return Ok(etcd),
                Err(error @ Error::Interrupted(_)) => return Err(error),
                Err(error) => causes += &format!("\n{}: {error}", peer.name),
            }
        }
        let hint = if self.local.is_none() { "; `drill.etcdctl` sets how to ask one" } else { "" };
        Err(Error::environment(format!("no peer of {target} can be asked about etcd's quorum{hint}{causes}")))
    }

    async fn ask(&self, peer: &Node, nodes: &[Node], deadline: &Deadline) -> Result<Etcd> {
        let etcdctl = self.etcdctl(peer)?;
        let answer = async |question: &[&str]| {
            let output = etcdctl.clone().args(question).arg("--write-out=json").output(deadline).await?;
            // It exits 1 when any member is unhealthy, and still says which.
            if output.stdout.starts_with('[') { Ok(output.stdout) } else { output.checked() }
        };
        let [members, status, health] = Etcd::QUESTIONS;
        let answers = tokio::try_join!(answer(members), answer(status), answer(health))?;
        Etcd::parse(&peer.name, [&answers.0, &answers.1, &answers.2], nodes).or_cannot("read etcdctl's answer")
    }

    fn etcdctl(&self, node: &Node) -> Result<Command> {
        if let Some(local) = self.local {
            return Ok(local.etcdctl(&self.tools, member_of(node)?));
        }
        if !self.config.etcdctl.is_empty() {
            return Ok(self.command(&self.config.etcdctl, node));
        }
        let kubectl = self.tools.command(Tool::Kubectl).flag("kubeconfig", &self.kubeconfig);
        Ok(kubectl.args(in_static_pod(node)))
    }

    /// Succeeds if this node's own API server is live.
    pub async fn livez(&self, node: &Node, deadline: &Deadline) -> Result<()> {
        let (deadline, action) = (&deadline.within(PATIENCE), format!("get /livez from {}", node.name));
        if let Some(local) = self.local {
            let client = local::client(&self.kubeconfig, Some(&local.member_url(member_of(node)?))).await?;
            let ask = async { local::get(&client, "/livez").await.or_cannot(action) };
            return deadline.run("asking for /livez", ask).await;
        }
        if !self.config.livez.is_empty() {
            return self.command(&self.config.livez, node).run(deadline).await.map(drop);
        }
        let path = format!("/api/v1/namespaces/kube-system/pods/https:kube-apiserver-{}:6443/proxy/livez", node.name);
        let answer = self.api.text(Request::get(path), deadline).await?;
        answer.map(drop).or_cannot(format_args!("{action} (`drill.livez` sets how to ask)"))
    }

    /// One of the config's commands, for this node.
    pub fn command(&self, words: &[String], node: &Node) -> Command {
        let fill = |word: &String| word.replace("{node}", &node.name).replace("{address}", &node.address);
        Command::of_user(&words.iter().map(fill).collect::<Vec<_>>(), self.dir)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("NODE", &node.name)
            .env("NODE_ADDRESS", &node.address)
    }
}

/// kubectl's arguments that run `etcdctl` against kubeadm's member on this node.
fn in_static_pod(node: &Node) -> Vec<String> {
    // kubeadm has it listen on the loopback address of the node's own IP family.
    let loopback = if node.address.contains(':') { "[::1]" } else { "127.0.0.1" };
    let (pod, endpoint) = (format!("etcd-{}", node.name), format!("--endpoints=https://{loopback}:2379"));
    let exec = ["exec", "--namespace=kube-system", &pod, "--container=etcd", "--", "etcdctl", &endpoint];
    exec.into_iter().chain(KUBEADM_CERTIFICATES).map(String::from).collect()
}

/// The number in the name of a `local` cluster's control-plane node.
pub fn member_of(node: &Node) -> Result<u8> {
    let member = node.name.strip_prefix("control-plane-").and_then(|number| number.parse().ok());
    member.ok_or_else(|| Error::input(format!("`drill.selector` takes in {}, which runs no control plane", node.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case("10.0.0.1", "--endpoints=https://127.0.0.1:2379")]
    #[case("fd00::1", "--endpoints=https://[::1]:2379")]
    fn a_static_pod_is_asked_where_kubeadm_has_it_listen(#[case] address: &str, #[case] endpoint: &str) {
        let words = in_static_pod(&Node { address: address.into(), ..Node::default() });
        assert!(words.iter().any(|word| word == endpoint), "{words:?}");
    }
}
