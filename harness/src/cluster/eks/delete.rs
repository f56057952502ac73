//! Deleting an EKS cluster: with eksctl where it can, and then stack by stack.

use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;

use super::aws::Aws;
use super::holdings::{Holding, Holdings, Part};
use super::strays::{self, KUBERNETES_GROUPS, LOOSE_INTERFACES};
use crate::api::Api;
use crate::cluster::kubeconfig;
use crate::cluster::record::Claim;
use crate::cluster::teardown::Removable;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{Object, kinds};

/// For a step that only clears the way.
const CLEARING_BUDGET: Duration = Duration::from_secs(300);
const STACK_POLL: Duration = Duration::from_secs(15);

pub struct Target<'a> {
    pub claim: &'a mut Claim,
    pub aws: Aws<'a>,
    pub log: &'a Log,
}

impl Removable for Target<'_> {
    async fn remove(&mut self, deadline: &Deadline) -> Result<()> {
        let (mark, mut holdings) = (self.claim.record.mark.clone(), self.holdings(deadline).await?);
        if holdings.belong_to(&mark) {
            // A full disk must not stop a teardown.
            let _ = self.claim.update(|record| record.last_seen = Some(Timestamp::now()));
        }
        let mut deleted = Ok(());
        if holdings.suit_eksctl(&mark) {
            self.tolerate("remove load balancers first", self.release_load_balancers(&clearing(deadline)).await);
            deleted = self.run_eksctl(deadline).await;
            holdings = self.holdings(deadline).await.map_err(|error| deleted.clone().err().unwrap_or(error))?;
        }
        deleted.and(self.delete_the_rest(&holdings, deadline).await)
    }

    async fn remains(&self, deadline: &Deadline) -> Result<Option<String>> {
        let (record, holdings) = (&self.claim.record, self.holdings(deadline).await?);
        let mut left = holdings.left_of(&record.mark).iter().map(|holding| holding.what.clone()).collect_vec();
        if left.is_empty() {
            left.extend(strays::find(record, &holdings, &self.aws, deadline).await?.iter().map(ToString::to_string));
        }
        Ok((!left.is_empty()).then(|| format!("still in {}: {}", self.aws.region, left.join(", "))))
    }
}

impl Target<'_> {
    async fn run_eksctl(&self, deadline: &Deadline) -> Result<()> {
        let Claim { record, folder, .. } = &*self.claim;
        self.log.progress(format!("deleting EKS cluster {}", record.id));
        let eksctl = self.aws.eksctl(&folder.written_kubeconfig(), deadline).await?;
        let delete = eksctl
            .args(["delete", "cluster", "--wait", "--force", "--disable-nodegroup-eviction"])
            .flag("name", &record.id)
            .flag("region", &self.aws.region)
            .flag("timeout", format!("{}s", deadline.remaining().as_secs()));
        super::checked(delete.output(deadline).await?)
    }

    /// What eksctl has left, or cannot delete.
    async fn delete_the_rest(&self, holdings: &Holdings, deadline: &Deadline) -> Result<()> {
        let (record, aws) = (&self.claim.record, &self.aws);
        let clear = async |obstacles: &[strays::Obstacle]| {
            self.tolerate(
                "clear the cluster's VPC",
                strays::clear_vpc(obstacles, &record.mark, aws, &clearing(deadline)).await,
            );
        };
        let others = holdings.part(Part::OtherStack, &record.mark);
        // An interface that its node has left behind holds on to the node group's security group.
        if others.iter().any(|stack| stack.status == "DELETE_FAILED") {
            clear(&[LOOSE_INTERFACES]).await;
        }
        let nodes = self.delete_stacks(&others, deadline).await;
        let strays = async {
            for stray in strays::find(record, holdings, aws, deadline).await? {
                self.tolerate(&format!("delete {stray}"), stray.delete(aws, deadline).await);
            }
            Ok(())
        };
        self.tolerate("look for the cluster's load balancers and volumes", strays.await);
        let main = holdings.part(Part::MainStack, &record.mark);
        // A cluster that is still there is left to eksctl's next try, which also deletes its OIDC provider.
        if main.is_empty() || !holdings.part(Part::Cluster, &record.mark).is_empty() {
            return nodes;
        }
        clear(&[LOOSE_INTERFACES, KUBERNETES_GROUPS]).await;
        nodes.and(self.delete_stacks(&main, deadline).await)
    }

    /// Returns once CloudFormation has stopped working on them, for good or ill.
    async fn delete_stacks(&self, stacks: &[&Holding], deadline: &Deadline) -> Result<()> {
        if stacks.is_empty() {
            return Ok(());
        }
        let asked = join_all(stacks.iter().map(|stack| self.delete_stack(stack, deadline))).await;
        let is_busy = |now: &&Holding| now.status == "DELETE_IN_PROGRESS" && stacks.iter().any(|it| it.id == now.id);
        let settled = || async {
            let holdings = self.holdings(deadline).await?;
            let busy = holdings.0.iter().find(is_busy);
            busy.map_or(Ok(()), |stack| Err(Attempt::Again { cause: stack.what.clone(), not_before: STACK_POLL }))
        };
        asked.into_iter().collect::<Result<()>>().and(deadline.retry("deleting stacks", settled).await)
    }

    async fn delete_stack(&self, stack: &Holding, deadline: &Deadline) -> Result<()> {
        self.log.progress(format!("deleting {}", stack.what));
        let name = format!("--stack-name={}", stack.id);
        let delete = ["cloudformation", "delete-stack", &name];
        if self.aws.call(&delete, deadline).await.is_ok() {
            return Ok(());
        }
        // eksctl protects each stack until it deletes it.
        let lift = ["cloudformation", "update-termination-protection", "--no-enable-termination-protection", &name];
        self.aws.call(&lift, deadline).await?;
        self.aws.call(&delete, deadline).await.map(drop)
    }

    async fn holdings(&self, deadline: &Deadline) -> Result<Holdings> {
        let record = &self.claim.record;
        let (identity, holdings) =
            tokio::try_join!(self.aws.identity(deadline), Holdings::named(&record.id, &self.aws, deadline))?;
        match &record.account {
            // Another account would truthfully answer that there is no such cluster.
            Some(account) if *account != identity.account => Err(Error::environment(format!(
                "it is in AWS account {account}, and the credentials are for {}",
                identity.account
            ))),
            _ => Ok(holdings),
        }
    }

    /// Nothing may stand between a GPU cluster and its deletion.
    fn tolerate(&self, action: &str, result: Result<()>) {
        if let Err(error) = result {
            self.log.note(format!("cannot {action}: {error}"));
        }
    }

    /// Deletes Services and Ingresses while the controllers that delete their load balancers still run.
    async fn release_load_balancers(&self, deadline: &Deadline) -> Result<()> {
        let Claim { record, folder, .. } = &*self.claim;
        if super::holdings::describe(&record.id, &self.aws, deadline).await?.is_none_or(|it| it["status"] != "ACTIVE") {
            return Ok(());
        }
        if !folder.kubeconfig().exists() {
            super::fetch_kubeconfig(self.claim, &self.aws, deadline).await?;
        }
        let api = kubeconfig::probe(&folder.kubeconfig(), deadline).await?;
        let exposed = exposed(&api, deadline).await?;
        for namespace in exposed.iter().map(Object::namespace).unique() {
            // Argo CD and Flux would put back what we delete.
            let quota = json!({
                "apiVersion": "v1", "kind": "ResourceQuota",
                "metadata": {"name": "shakedown-teardown", "namespace": namespace},
                "spec": {"hard": {"services.loadbalancers": "0", "count/ingresses.networking.k8s.io": "0"}},
            });
            self.tolerate(
                "hold back new load balancers",
                api.apply(&quota, deadline).await?.map(drop).map_err(Error::from),
            );
        }
        deadline.retry("deleting load balancers", || delete_exposed(&api, deadline)).await
    }
}

fn clearing(deadline: &Deadline) -> Deadline {
    deadline.within(CLEARING_BUDGET.min(deadline.remaining() / 4))
}

/// The objects that may have a load balancer behind them.
async fn exposed(api: &Api, deadline: &Deadline) -> Result<Vec<Object>> {
    let mut objects = api.list(&kinds::SERVICE, None, "", deadline).await?;
    objects.retain(|service| service.at("spec.type").text() == "LoadBalancer");
    objects.extend(api.list(&kinds::INGRESS, None, "", deadline).await?);
    Ok(objects)
}

/// Succeeds once none is left. A finalizer holds each until its load balancer is gone.
async fn delete_exposed(api: &Api, deadline: &Deadline) -> Result<(), Attempt> {
    let left = exposed(api, deadline).await?;
    for object in left.iter().filter(|object| !object.at("metadata.deletionTimestamp").exists()) {
        api.delete(object.id(), deadline).await?;
    }
    if left.is_empty() { Ok(()) } else { Err(Attempt::again(left.iter().map(Object::id).join(", "))) }
}
