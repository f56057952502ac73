//! The Secrets with which Argo CD and Flux pull a bundle.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::{INSTALLED, argocd};
use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::files;
use crate::judge::Reason;
use crate::model::{Deployer, Judgement, Object, kinds, sha256};
use crate::oci::{self, Address};
use crate::secret::Secret;

/// The label on our Secrets. Its value stands for the artifact that they were last written for.
const GRANTED_FOR: &str = "shakedown.dev/pull";
const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";

/// Lets the deployer pull from the bundle's repository, and returns the fields to merge into each Flux OCIRepository's spec.
pub async fn grant_pull(
    deployer: Deployer,
    namespace: &str,
    address: &Address,
    api: &Api,
    deadline: &Deadline,
) -> Result<Value> {
    let grant = Grant { namespace, address, api, deadline };
    match deployer {
        Deployer::Helmfile => Ok(json!({})),
        Deployer::Argocd | Deployer::ArgocdHelm => grant.for_argocd().await.map(|()| json!({})),
        Deployer::Flux => grant.for_flux().await,
    }
}

/// Deletes the Secrets that were written for this artifact.
pub async fn revoke_pull(address: &Address, api: &Api, deadline: &Deadline) -> Result<()> {
    let selector = format!("{GRANTED_FOR}={}", artifact_mark(address));
    for secret in api.list(&kinds::SECRET, None, &selector, deadline).await? {
        api.delete(secret.id(), deadline).await?;
    }
    Ok(())
}

/// Adds to each refusal by the bundle's registry which Secret holds the login. The deployers do not say.
pub async fn name_pull_secret(judgement: &mut Judgement, address: &Address, api: &Api, deadline: &Deadline) {
    let (host, url) = (address.pull.split('/').next().unwrap_or_default(), format!("oci://{}", address.pull));
    let is_refusal = |reason: &str, message: &str| reason == Reason::Unauthorized.name() && message.contains(host);
    for finding in judgement.findings.iter_mut().filter(|finding| is_refusal(&finding.reason, &finding.message)) {
        let secrets = api.list(&kinds::SECRET, Some(&finding.namespace), "", deadline).await.unwrap_or_default();
        let is_for_flux = |secret: &Object| {
            secret.label(GRANTED_FOR) == Some(&artifact_mark(address))
                && secret.at("data").key(".dockerconfigjson").exists()
        };
        let holds_login =
            |secret: &&Object| is_for_flux(secret) || (secret.label(SECRET_TYPE).is_some() && covers(secret, &url));
        if let Some(secret) = secrets.iter().find(holds_login) {
            finding.message = format!("{host} refuses the login in {}: {}", secret.id(), finding.message);
        }
    }
}

struct Grant<'a> {
    namespace: &'a str,
    address: &'a Address,
    api: &'a Api,
    deadline: &'a Deadline,
}

impl Grant<'_> {
    async fn for_argocd(&self) -> Result<()> {
        let url = format!("oci://{}", self.address.pull);
        self.trust_in_argocd().await?;
        // Argo CD takes the longest prefix, so ours would hide one that the cluster's owners have set up.
        let selector = format!("{SECRET_TYPE} in (repo-creds,repository),!{GRANTED_FOR}");
        let theirs = self.api.list(&kinds::SECRET, Some(self.namespace), &selector, self.deadline).await?;
        if theirs.iter().any(|secret| covers(secret, &url)) {
            return Ok(());
        }
        let login = oci::pull_credentials(self.address, self.deadline).await?;
        let mut data = vec![("type", "oci"), ("url", &url)];
        data.extend(self.address.plain_http.then_some(("insecureOCIForceHttp", "true")));
        data.extend(login.iter().flat_map(|(user, password)| [("username", &**user), ("password", password.expose())]));
        let mut secret = self.secret("repo", "Opaque", &data);
        secret["metadata"]["labels"][SECRET_TYPE] = json!("repo-creds");
        self.write(secret).await.map(drop)
    }

    /// Certificates are among Argo CD's settings, so only an Argo CD that we installed gets ours.
    async fn trust_in_argocd(&self) -> Result<()> {
        let Some(ca_file) = &self.address.ca_file else { return Ok(()) };
        let settings = self.api.get(&kinds::CONFIG_MAP.id(self.namespace, argocd::SETTINGS), self.deadline).await?;
        if settings.is_some_and(|settings| settings.annotation(INSTALLED).is_some()) {
            let hostname = self.host().split(':').next().unwrap_or_default();
            let certificates = json!({
                "apiVersion": "v1", "kind": "ConfigMap", "data": {hostname: files::read_text(ca_file)?},
                "metadata": {
                    "name": "argocd-tls-certs-cm", "namespace": self.namespace,
                    "labels": {"app.kubernetes.io/part-of": "argocd"},
                },
            });
            self.api.apply(&certificates, self.deadline).await??;
        }
        Ok(())
    }

    async fn for_flux(&self) -> Result<Value> {
        let mut fields = json!({});
        if self.address.plain_http {
            fields["insecure"] = json!(true);
        }
        if let Some((user, password)) = oci::pull_credentials(self.address, self.deadline).await? {
            let auth = Secret::new(BASE64_STANDARD.encode(format!("{user}:{}", password.expose())));
            let login = json!({"username": user, "password": password.expose(), "auth": auth.expose()});
            let config = Secret::new(json!({"auths": {self.host(): login}}).to_string());
            let secret =
                self.secret("pull", "kubernetes.io/dockerconfigjson", &[(".dockerconfigjson", config.expose())]);
            fields["secretRef"] = self.write(secret).await?;
        }
        if let Some(ca_file) = &self.address.ca_file {
            let secret = self.secret("ca", "Opaque", &[("ca.crt", &files::read_text(ca_file)?)]);
            fields["certSecretRef"] = self.write(secret).await?;
        }
        Ok(fields)
    }

    fn host(&self) -> &str {
        self.address.pull.split('/').next().unwrap_or_default()
    }

    /// Named for its repository, so that runs of different stacks on one cluster keep apart.
    fn secret(&self, purpose: &str, kind: &str, data: &[(&str, &str)]) -> Value {
        let data: Map<_, _> =
            data.iter().map(|(key, value)| ((*key).into(), BASE64_STANDARD.encode(value).into())).collect();
        json!({
            "apiVersion": "v1", "kind": "Secret", "type": kind, "data": data,
            "metadata": {
                "name": format!("shakedown-{purpose}-{}", short_hash(&self.address.pull)),
                "namespace": self.namespace,
                "labels": {GRANTED_FOR: artifact_mark(self.address)},
            },
        })
    }

    /// Returns a reference to the Secret.
    async fn write(&self, secret: Value) -> Result<Value> {
        Ok(json!({"name": self.api.apply(&secret, self.deadline).await??.name()}))
    }
}

/// Whether Argo CD would use this Secret for the URL.
fn covers(secret: &Object, url: &str) -> bool {
    let theirs = BASE64_STANDARD.decode(secret.at("data.url").text()).unwrap_or_default();
    let theirs = String::from_utf8_lossy(&theirs).trim().to_lowercase();
    match secret.label(SECRET_TYPE) {
        Some("repo-creds") => !theirs.is_empty() && url.to_lowercase().starts_with(&theirs),
        _ => url.eq_ignore_ascii_case(&theirs),
    }
}

fn artifact_mark(address: &Address) -> String {
    short_hash(&format!("{}:{}", address.pull, address.tag))
}

fn short_hash(text: &str) -> String {
    sha256(text)[..12].into()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("repo-creds", "oci://Registry.example/team", true)]
    #[case("repo-creds", "oci://registry.example/other", false)]
    #[case("repo-creds", "", false)]
    #[case("repository", "oci://registry.example/team", false)]
    #[case("repository", "oci://registry.example/team/stack", true)]
    fn a_template_covers_by_prefix_and_a_repository_exactly(#[case] kind: &str, #[case] url: &str, #[case] want: bool) {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "theirs", "labels": {SECRET_TYPE: kind}},
            "data": {"url": BASE64_STANDARD.encode(url)},
        });
        assert_eq!(covers(&Object::from_json(secret).unwrap(), "oci://registry.example/team/stack"), want);
    }
}
