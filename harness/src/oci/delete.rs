//! Deleting a run's artifact, and no other.

use std::time::Duration;

use http::{Method, StatusCode};

use super::retry::Failure;
use super::{Address, Artifact, RUN_ANNOTATION, Repository, ecr, ghcr};
use crate::config::registry::Provider;
use crate::deadline::{Attempt, Deadline};
use crate::error::Result;
use crate::model::Leftover;

/// How long a registry's caches may go on serving what was deleted.
const SETTLING: Duration = Duration::from_secs(20);

/// Deletes the artifact under this tag if it carries `run_id`, and confirms that it is gone.
pub async fn delete(address: &Address, run_id: &str, deadline: &Deadline) -> Result<(), Leftover> {
    try_delete(address, run_id, deadline).await.map_err(|error| Leftover {
        what: crate::secret::mask(&format!("the artifact {address}: {error}")).into_owned(),
        remove_with: match address.provider() {
            Provider::Ecr => ecr::removal_command(address),
            Provider::Ghcr => ghcr::removal_command(address),
            Provider::Generic => {
                let plain_http = if address.plain_http { " --plain-http" } else { "" };
                format!("oras manifest delete{plain_http} {}", shell_words::quote(&address.to_string()))
            }
        },
    })
}

async fn try_delete(address: &Address, run_id: &str, deadline: &Deadline) -> Result<()> {
    let repository = Repository::open(address, deadline).await?;
    let is_ours = |artifact: &Artifact| {
        artifact.manifest.annotations.as_ref().and_then(|all| all.get(RUN_ANNOTATION)).is_some_and(|id| id == run_id)
    };
    let ours = || async { repository.resolve(&address.tag, deadline).await.map(|found| found.filter(is_ours)) };
    let Some(artifact) = ours().await? else { return Ok(()) };
    match address.provider() {
        Provider::Ecr => ecr::delete(address, &artifact.digest, deadline).await?,
        Provider::Ghcr => ghcr::delete(&repository, &artifact.digest, deadline).await?,
        Provider::Generic => {
            delete_manifest(&repository, &artifact.digest, deadline).await?;
            // Some registries keep the tag of a deleted digest. Others refuse to delete by tag, so the check below decides.
            if ours().await?.is_some() {
                let _ = delete_manifest(&repository, &address.tag, deadline).await;
            }
        }
    }
    let is_gone = || async { ours().await?.map_or(Ok(()), |_| Err(Attempt::again("the registry still serves it"))) };
    deadline.within(SETTLING).retry("confirming its deletion", is_gone).await
}

async fn delete_manifest(repository: &Repository, reference: &str, deadline: &Deadline) -> Result<()> {
    let attempt = || async {
        match repository.request(Method::DELETE, &format!("manifests/{reference}")).await {
            Err(Failure::Answered { status: StatusCode::METHOD_NOT_ALLOWED, .. }) => Err(Failure::Final(
                "the registry does not allow deletion; on distribution, set REGISTRY_STORAGE_DELETE_ENABLED=true"
                    .into(),
            )),
            answer => answer.map(drop),
        }
    };
    repository.operation("delete from").run(deadline, attempt).await
}
