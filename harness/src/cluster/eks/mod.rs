//! EKS clusters, made and deleted by eksctl and checked with the `aws` CLI.

mod aws;
mod capacity;
mod delete;
mod holdings;
mod manifest;
mod strays;

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;

use super::credentials::Credentials;
use super::kubeconfig::{self, Single};
use super::record::{Claim, Folder, Record, Stage};
use super::teardown;
use crate::api::Api;
use crate::config::cluster::{Cluster, TAG_PREFIX};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::files;
use crate::log::Log;
use crate::model::{ClusterType, kinds};
use crate::process::Output;
use aws::{Aws, Identity, text};
use holdings::{Holdings, Tags};
use manifest::Layout;

const EFA_PLUGIN: &str = "aws-efa-k8s-device-plugin";
/// How far ahead a live owner keeps the expiry tag, beyond the time until it next looks.
const LEASE: Duration = Duration::from_secs(30 * 60);

pub fn region(spec: &Cluster) -> Result<String> {
    let ambient = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().filter_map(|name| std::env::var(name).ok());
    let mut regions = spec.eks.region.clone().into_iter().chain(ambient);
    regions
        .find(|region| !region.is_empty())
        .ok_or_else(|| Error::input("`eks` needs a region; set `cluster.eks.region`, or AWS_REGION"))
}

/// What AWS says before anything is made.
pub struct Survey<'a> {
    aws: Aws<'a>,
    identity: Identity,
    layout: Layout,
}

/// Checks the credentials, the name and the reservations.
pub async fn preflight<'a>(
    id: &str,
    spec: &Cluster,
    credentials: &'a Credentials,
    log: &'a Log,
    deadline: &Deadline,
) -> Result<Survey<'a>> {
    if !id.starts_with(char::is_alphabetic) {
        return Err(Error::input(format!("`{id}` cannot name an EKS cluster; begin with a letter")));
    }
    let pools = capacity::pools(spec)?;
    let aws = Aws::new(&region(spec)?, credentials, log, deadline).await?;
    let identity = aws.identity(deadline).await?;
    let (holdings, layout) =
        tokio::join!(Holdings::named(id, &aws, deadline), capacity::lay_out(spec, &pools, &aws, deadline));
    if let Some(taken) = holdings?.0.first() {
        return Err(Error::input(format!("{} is already in {}; choose another name", taken.what, aws.region)));
    }
    Ok(Survey { aws, identity, layout: layout? })
}

pub async fn create(claim: &mut Claim, credentials: &Credentials, log: &Log, deadline: &Deadline) -> Result<()> {
    let (record, folder) = (claim.record.clone(), claim.folder.clone());
    let Survey { aws, identity, layout } = preflight(&record.id, &record.spec, credentials, log, deadline).await?;
    let owner = record.spec.eks.owner.as_ref().unwrap_or(&identity.arn);
    // Tags cannot be renewed until the cluster is there.
    let tags = Tags::of(&record, owner, record.expires.max(Timestamp::now() + deadline.remaining() + LEASE));
    let file = folder.join("eksctl.json");
    files::write(&file, files::to_json(&manifest::cluster_config(&record.id, &record.spec.eks, &layout, &tags)))?;
    let create = aws
        .eksctl(&folder.written_kubeconfig(), deadline)
        .await?
        // The stack under test brings its own device plugin.
        .args(["create", "cluster", "--install-nvidia-plugin=false"])
        .flag("config-file", file)
        .flag("kubeconfig", folder.written_kubeconfig())
        .flag("timeout", format!("{}s", deadline.remaining().as_secs()))
        .log(folder.join("create.log"));

    claim.update(|record| {
        (record.account, record.spec.eks.region) = (Some(identity.account.clone()), Some(aws.region.clone()));
        record.stage = Stage::Creating;
    })?;
    log.progress(format!("creating EKS cluster {} in {} as {}", record.id, aws.region, identity.arn));
    checked(create.output(deadline).await?)?;
    // To eksctl, a kubeconfig that it could not write is only a warning.
    if adopt_kubeconfig(&folder, &aws).is_err() {
        fetch_kubeconfig(claim, &aws, deadline).await?;
    }
    let api = kubeconfig::reach(&folder.kubeconfig(), deadline).await?;
    admit_efa_plugin(&layout, &api, log, deadline).await
}

pub fn publish_kubeconfig(folder: &Folder, credentials: &Credentials) -> Result<()> {
    Single::written_by("eksctl", &folder.written_kubeconfig())?.publish(folder, credentials)
}

/// eksctl names its plugin `aws`, and the one that we installed is on no PATH but eksctl's.
fn adopt_kubeconfig(folder: &Folder, aws: &Aws<'_>) -> Result<()> {
    let file = folder.written_kubeconfig();
    Single::written_by("eksctl", &file)?.with_plugin_at(&aws.program()).write(&file)?;
    publish_kubeconfig(folder, aws.credentials)
}

async fn fetch_kubeconfig(claim: &Claim, aws: &Aws<'_>, deadline: &Deadline) -> Result<()> {
    let file = claim.folder.written_kubeconfig();
    let write = aws.eksctl(&file, deadline).await?.args(["utils", "write-kubeconfig"]);
    let write = write.flag("cluster", &claim.record.id).flag("region", &aws.region).flag("kubeconfig", file);
    checked(write.output(deadline).await?)?;
    adopt_kubeconfig(&claim.folder, aws)
}

/// eksctl prints causes on its standard output, and on its standard error only that it failed.
fn checked(output: Output) -> Result<()> {
    let causes = output.stdout.lines().filter(|line| line.contains("[✖]") || line.contains("_FAILED"));
    // When one resource fails, CloudFormation cancels dozens of others.
    let causes =
        causes.filter(|line| !line.contains("creation cancelled")).take(6).map(|line| format!("\n{line}")).join("");
    output.checked().map(drop).map_err(|error| Error::environment(format!("{error}{causes}")))
}

/// Without eksctl's EFA plugin the nodes offer no EFA devices. It tolerates no pool's taints, and knows no P6 instance.
async fn admit_efa_plugin(layout: &Layout, api: &Api, log: &Log, deadline: &Deadline) -> Result<()> {
    let pools = layout.pools.iter().map(|placed| &placed.pool).filter(|pool| manifest::has_efa(pool));
    let pools = pools.map(|pool| &pool.name).collect_vec();
    if pools.is_empty() {
        return Ok(());
    }
    let id = kinds::DAEMON_SET.id("kube-system", EFA_PLUGIN);
    if api.get(&id, deadline).await?.is_none() {
        log.note(format!("eksctl installed no {id}, so the nodes offer EFA devices only if the stack brings a plugin"));
        return Ok(());
    }
    let terms = json!([{"matchExpressions": [{"key": super::POOL_LABEL, "operator": "In", "values": pools}]}]);
    let pod = json!({
        // Every taint, since stacks add their own while they tune a node.
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
    });
    api.patch(&id, &json!({"spec": {"template": {"spec": pod}}}), deadline).await??;
    log.setting_changed(format!("eksctl's {id} runs on each pool that has EFA, whatever its taints"));
    Ok(())
}

/// Keeps the expiry tag ahead of the clock, so that no sweep on another machine takes a cluster that is in use.
pub async fn extend_lease(record: &Record, credentials: &Credentials, log: &Log, deadline: &Deadline) -> Result<()> {
    let until = Timestamp::now() + record.spec.refresh_interval().0 + LEASE;
    if until <= record.expires {
        return Ok(());
    }
    let aws = Aws::new(&region(&record.spec)?, credentials, log, deadline).await?;
    let Some(cluster) = holdings::describe(&record.id, &aws, deadline).await? else { return Ok(()) };
    let tags = Tags::read(&cluster["tags"]);
    if tags.ours("mark") == Some(&record.mark) && tags.time("expires") < Some(until) {
        let tag = format!("{TAG_PREFIX}expires={}", holdings::stamp(until));
        aws.call(&["eks", "tag-resource", "--resource-arn", text(&cluster["arn"]), "--tags", &tag], deadline).await?;
    }
    Ok(())
}

pub async fn delete(
    claim: &mut Claim,
    credentials: &Credentials,
    log: &Log,
    deadline: &Deadline,
) -> Result<(), String> {
    let aws = async { Aws::new(&region(&claim.record.spec)?, credentials, log, deadline).await };
    let aws = aws.await.map_err(|error| error.to_string())?;
    teardown::until_gone(delete::Target { claim, aws, log }, credentials, log, deadline).await
}

/// Records, rebuilt from their tags, for the region's clusters that Shakedown made on any machine.
pub async fn discover(region: &str, credentials: &Credentials, log: &Log, deadline: &Deadline) -> Result<Vec<Record>> {
    let aws = Aws::new(region, credentials, log, deadline).await?;
    let (identity, all) = tokio::try_join!(aws.identity(deadline), Holdings::all(&aws, deadline))?;
    let rebuild = |(id, holdings): (String, Holdings)| {
        let tags = holdings.tags()?;
        let mut spec = Cluster { kind: ClusterType::Eks, ..Default::default() };
        (spec.eks.region, spec.eks.owner) = (Some(region.into()), tags.ours("owner").map(String::from));
        let keep = tags.ours("kept") == Some("true");
        Some(Record {
            mark: tags.ours("mark")?.into(),
            created: tags.time("created")?,
            // Someone who writes `never` there means it.
            expires: tags.time("expires").unwrap_or(Timestamp::MAX),
            stage: Stage::Ready,
            account: Some(identity.account.clone()),
            ..Record::new(&id, tags.ours("config")?, spec, "/".as_ref(), keep)
        })
    };
    Ok(all.into_iter().filter_map(rebuild).collect())
}
