//! Deleting an EKS cluster, and whatever its workloads made that would keep its VPC alive.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;

use super::aws::{Aws, text};
use super::holdings::Holdings;
use crate::api::Api;
use crate::cluster::kubeconfig;
use crate::cluster::record::Claim;
use crate::cluster::teardown::Removable;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{Object, kinds};

const LOAD_BALANCER_BUDGET: Duration = Duration::from_secs(300);

pub struct Target<'a> {
    pub claim: &'a Claim,
    pub aws: Aws<'a>,
    pub log: &'a Log,
}

impl Removable for Target<'_> {
    async fn remove(&self, deadline: &Deadline) -> Result<()> {
        let Claim { record, .. } = self.claim;
        if !self.holdings(deadline).await?.belong_to(&record.mark) {
            return Ok(());
        }
        let patience = deadline.within(LOAD_BALANCER_BUDGET.min(deadline.remaining() / 4));
        self.tolerate("remove load balancers first", self.release_load_balancers(&patience).await);

        self.log.progress(format!("deleting EKS cluster {}", record.id));
        let eksctl = self.aws.eksctl(&super::eksctl_kubeconfig(&self.claim.folder), deadline).await?;
        let delete = eksctl
            .args(["delete", "cluster", "--wait", "--force", "--disable-nodegroup-eviction"])
            .flag("name", &record.id)
            .flag("region", &self.aws.region)
            .flag("timeout", format!("{}s", deadline.remaining().as_secs()));
        let deleted = super::checked(delete.output(deadline).await?);
        // With --force, eksctl may succeed and still leave the stack that a load balancer holds on to.
        if deleted.is_err() || !matches!(self.remains(deadline).await, Ok(None)) {
            self.tolerate("delete orphaned load balancers", self.delete_orphaned_load_balancers(deadline).await);
        }
        self.tolerate("delete the cluster's volumes", self.delete_volumes(deadline).await);
        deleted
    }

    async fn remains(&self, deadline: &Deadline) -> Result<Option<String>> {
        let holdings = self.holdings(deadline).await?;
        let left = holdings.left_of(&self.claim.record.mark);
        Ok((!left.is_empty()).then(|| format!("still in {}: {}", self.aws.region, left.join(", "))))
    }
}

impl Target<'_> {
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
        let Claim { record, folder, .. } = self.claim;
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

    /// Those that outlived their controller, and the security groups that came with them.
    async fn delete_orphaned_load_balancers(&self, deadline: &Deadline) -> Result<()> {
        let name = &self.claim.record.id;
        // The cloud provider's tag, and the AWS Load Balancer Controller's.
        let tags =
            [format!("kubernetes.io/cluster/{name},Values=owned"), format!("elbv2.k8s.aws/cluster,Values={name}")];
        for tag in &tags {
            let find = ["resourcegroupstaggingapi", "get-resources", "--tag-filters", &format!("Key={tag}")];
            for found in self.aws.list(&find, "ResourceTagMappingList", deadline).await? {
                let arn = text(&found["ResourceARN"]);
                let delete = match arn.split_once(":loadbalancer/") {
                    None => continue,
                    Some((_, path)) if path.contains('/') => {
                        ["elbv2", "delete-load-balancer", "--load-balancer-arn", arn]
                    }
                    Some((_, classic)) => ["elb", "delete-load-balancer", "--load-balancer-name", classic],
                };
                self.aws.call(&delete, deadline).await?;
            }
        }
        for tag in &tags {
            let tagged = format!("Name=tag:{tag}");
            let find = ["ec2", "describe-security-groups", "--filters", &tagged, "Name=group-name,Values=k8s-*"];
            for group in self.aws.list(&find, "SecurityGroups", deadline).await? {
                let delete = ["ec2", "delete-security-group", "--group-id", text(&group["GroupId"])];
                self.aws.call(&delete, deadline).await?;
            }
        }
        Ok(())
    }

    /// The disks of the stack's volume claims, which eksctl knows nothing of.
    async fn delete_volumes(&self, deadline: &Deadline) -> Result<()> {
        let record = &self.claim.record;
        let owned = format!("Name=tag:kubernetes.io/cluster/{},Values=owned", record.id);
        let find = ["ec2", "describe-volumes", "--filters", &owned, "Name=status,Values=available"];
        for volume in self.aws.list(&find, "Volumes", deadline).await? {
            // An older one was kept from an earlier cluster of this name.
            if text(&volume["CreateTime"]).parse().is_ok_and(|made: Timestamp| made >= record.created) {
                self.aws.call(&["ec2", "delete-volume", "--volume-id", text(&volume["VolumeId"])], deadline).await?;
            }
        }
        Ok(())
    }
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
