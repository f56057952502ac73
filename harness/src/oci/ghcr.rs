//! GitHub's container registry, whose artifacts are deleted as versions of a package.

use http::{Method, StatusCode};
use reqwest::Response;
use serde::Deserialize;

use super::repository::USER_AGENT;
use super::retry::{Failure, Operation, found};
use super::{Address, Repository};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};

const PAGE: usize = 100;
const DENIED: &str = "the token needs read:packages, delete:packages and admin access to the package";

#[derive(Deserialize)]
struct Version {
    id: u64,
    /// The manifest's digest.
    name: String,
}

pub async fn delete(repository: &Repository, digest: &str, deadline: &Deadline) -> Result<()> {
    let address = &repository.address;
    let login =
        repository.login.as_ref().ok_or_else(|| Error::environment("there is no GitHub token to delete it with"))?;
    let root = match address.parts().0 {
        "ghcr.io" => "https://api.github.com".to_owned(),
        _ => std::env::var("GITHUB_API_URL").or_cannot("find GitHub's API in GITHUB_API_URL")?,
    };
    let http = reqwest::Client::builder().user_agent(USER_AGENT).build().or_cannot("set up an HTTP client")?;
    let api = Api { http, root: root.trim_end_matches('/'), token: login.password.expose() };
    let operation = Operation { denied_hint: DENIED, ..repository.operation("delete through GitHub's API from") };
    operation.run(deadline, || api.delete(address, digest)).await
}

pub fn removal_command(address: &Address) -> String {
    let [organization, ..] = package_paths(address);
    let versions = format!("{organization}/versions");
    let select = format!(r#".[] | select(.metadata.container.tags | index("{}")) | .id"#, address.tag);
    format!(r#"gh api -X DELETE "{versions}/$(gh api --paginate {versions} --jq {})""#, shell_words::quote(&select))
}

/// Where GitHub may have the package: as an organization's, as a user's public one, or as the token's owner's.
fn package_paths(address: &Address) -> [String; 3] {
    let (owner, package) = address.parts().1.split_once('/').unwrap_or_default();
    [format!("orgs/{owner}"), format!("users/{owner}"), "user".into()]
        .map(|owner| format!("/{owner}/packages/container/{}", package.replace('/', "%2F")))
}

struct Api<'a> {
    http: reqwest::Client,
    root: &'a str,
    token: &'a str,
}

impl Api<'_> {
    async fn delete(&self, address: &Address, digest: &str) -> Result<(), Failure> {
        for package in package_paths(address) {
            let Some(versions) = self.versions(&package).await? else { continue };
            let Some(ours) = versions.iter().find(|version| version.name == digest) else { return Ok(()) };
            return match self.send(Method::DELETE, &format!("{package}/versions/{}", ours.id)).await {
                // GitHub keeps a package's last tagged version. The package goes instead, if it holds nothing else.
                Err(refusal @ Failure::Answered { status: StatusCode::BAD_REQUEST, .. }) => {
                    // Other lanes push and delete meanwhile.
                    match self.versions(&package).await?.as_deref() {
                        Some([only]) if only.name == digest => self.send(Method::DELETE, &package).await.map(drop),
                        _ => Err(refusal),
                    }
                }
                answer => answer.map(drop),
            };
        }
        Err(Failure::Final(format!("GitHub lists no such package; {DENIED}")))
    }

    /// `None` when this owner has no such package.
    async fn versions(&self, package: &str) -> Result<Option<Vec<Version>>, Failure> {
        let mut versions = Vec::new();
        loop {
            let path = format!("{package}/versions?per_page={PAGE}&page={}", versions.len() / PAGE + 1);
            let Some(response) = self.send(Method::GET, &path).await? else { return Ok(None) };
            let page: Vec<Version> = response.json().await?;
            let is_last = page.len() < PAGE;
            versions.extend(page);
            if is_last {
                return Ok(Some(versions));
            }
        }
    }

    async fn send(&self, method: Method, path: &str) -> Result<Option<Response>, Failure> {
        let request = self.http.request(method, format!("{}{path}", self.root)).bearer_auth(self.token);
        found(request.header(http::header::ACCEPT, "application/vnd.github+json").send().await?).await
    }
}
