//! Amazon ECR, whose repositories must exist before a push and whose artifacts are deleted through AWS's API.

use super::{Address, Login};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::log::Log;
use crate::process::Command;
use crate::tools::{Tool, Tools};

/// The parts of `<account>.dkr.ecr.<region>.amazonaws.com`, and of its FIPS and dual-stack forms.
pub fn account_and_region(host: &str) -> Option<(&str, &str)> {
    match host.split('.').collect::<Vec<_>>()[..] {
        [account, "dkr", "ecr" | "ecr-fips", region, "amazonaws", "com"]
        | [account, "dkr", "ecr", region, "amazonaws", "com", "cn"]
        | [account, "dkr-ecr" | "dkr-ecr-fips", region, "on", "aws"] => Some((account, region)),
        _ => None,
    }
}

/// A password that lasts 12 hours.
pub async fn login(address: &Address, deadline: &Deadline) -> Result<Login> {
    let region = account_and_region(address.parts().0).map(|(_, region)| format!("--region={region}"));
    let password = aws(deadline).await?.args(["ecr", "get-login-password"]).args(region).run(deadline).await?;
    Ok(Login::new("AWS", password.trim()))
}

pub async fn ensure_repository(address: &Address, deadline: &Deadline) -> Result<()> {
    let (aws, name) = (aws(deadline).await?, address.parts().1);
    let describe = aws.clone().args(call(address, "describe-repositories")).flag("repository-names", name);
    // Any other failure is left for the push to judge: a role may push without the right to describe.
    if !describe.output(deadline).await?.stderr.contains("RepositoryNotFoundException") {
        return Ok(());
    }
    let create = aws.args(call(address, "create-repository")).flag("repository-name", name);
    let created = create.flag("tags", "Key=created-by,Value=shakedown").output(deadline).await?;
    // Another lane may have made it meanwhile.
    if created.stderr.contains("RepositoryAlreadyExistsException") { Ok(()) } else { created.checked().map(drop) }
}

pub async fn delete(address: &Address, digest: &str, deadline: &Deadline) -> Result<()> {
    aws(deadline).await?.args(deletion(address, &format!("imageDigest={digest}"))).run(deadline).await.map(drop)
}

pub fn removal_command(address: &Address) -> String {
    Command::new("aws").args(deletion(address, &format!("imageTag={}", address.tag))).to_string()
}

fn deletion(address: &Address, image: &str) -> Vec<String> {
    let target = [format!("--repository-name={}", address.parts().1), format!("--image-ids={image}")];
    call(address, "batch-delete-image").into_iter().chain(target).collect()
}

/// Behind another host name, the account and region are those of the user's AWS settings.
fn call(address: &Address, operation: &str) -> Vec<String> {
    let place = account_and_region(address.parts().0)
        .map(|(account, region)| [format!("--registry-id={account}"), format!("--region={region}")]);
    ["ecr".to_owned(), operation.to_owned()].into_iter().chain(place.into_iter().flatten()).collect()
}

async fn aws(deadline: &Deadline) -> Result<Command> {
    Ok(crate::cluster::with_renewed_credentials(
        Tools::get(&[Tool::Aws], &Log::silent(), deadline).await?.command(Tool::Aws),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_go_to_the_account_and_region_of_the_host() {
        let address = Address::parse("oci://123456789012.dkr.ecr.eu-west-1.amazonaws.com/uat/stack:run-1").unwrap();
        let words = shell_words::split(&removal_command(&address)).unwrap().join(" ");
        let expected = "aws ecr batch-delete-image --registry-id=123456789012 --region=eu-west-1 \
                        --repository-name=uat/stack --image-ids=imageTag=run-1";
        assert_eq!(words, expected);
        assert_eq!(account_and_region("1.dkr.ecr.eu-west-1.amazonaws.com.example"), None);
    }
}
