//! Where bundles are pushed.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Faults;
use crate::model::pattern;

/// An OCI registry. Its credentials come from the Docker config, never from this file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Registry {
    /// `oci://host/prefix`. A run's bundle goes to `<url>/<name>:run-<id>`.
    pub url: String,
    /// Whether the registry speaks HTTP, not HTTPS.
    #[serde(default)]
    pub plain_http: bool,
    /// The same place as the cluster reaches it, if that differs from `url`.
    #[serde(default)]
    pub pull_url: Option<String>,
    /// A PEM file with the certificate of the private CA that signed the registry's.
    #[serde(default)]
    pub ca_file: Option<String>,
    /// Who runs the registry. The default follows from its host name.
    #[serde(default)]
    pub provider: Option<Provider>,
}

/// Registries differ in how repositories are made and how artifacts are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    /// Any registry that follows the OCI distribution specification.
    Generic,
    /// Amazon ECR, managed with the `aws` program.
    Ecr,
    /// GitHub's container registry, managed through GitHub's API.
    Ghcr,
}

impl Registry {
    pub fn validate(&self) -> Faults {
        let urls = [("url", Some(&self.url)), ("pullUrl", self.pull_url.as_ref())];
        let mut faults: Faults =
            urls.into_iter().filter_map(|(key, url)| Some((key.to_owned(), location(url?).err()?))).collect();
        if self.plain_http && self.ca_file.is_some() {
            faults.push(("caFile".into(), "`caFile` has no use with `plainHttp: true`; remove one of them".into()));
        }
        faults
    }
}

/// The `host/path` of an `oci://` URL that has no tag.
pub fn location(url: &str) -> Result<&str, String> {
    static SEGMENT: LazyLock<Regex> = LazyLock::new(|| pattern("^[a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*$"));
    // Checked first, since the other messages repeat the URL.
    if url.contains('@') {
        return Err("a registry URL takes no credentials and no digest; log in with `docker login`".into());
    }
    let location = url.strip_prefix("oci://").ok_or_else(|| format!("`{url}` must begin with oci://"))?;
    let location = location.trim_end_matches('/');
    let mut segments = location.split('/');
    let host = segments.next().unwrap_or_default();
    if host.contains(['?', '#', '\\']) || url::Url::parse(&format!("https://{host}")).is_err() {
        return Err(format!("`{url}` has no valid host; write oci://HOST[:PORT]/PATH"));
    }
    match segments.find(|segment| !SEGMENT.is_match(segment)) {
        Some(segment) if segment.contains(':') => Err(format!("`{url}` must not have a tag")),
        Some(segment) => Err(format!(
            "`{segment}` cannot be part of a repository's name; use lower-case letters and digits, joined by . _ or -"
        )),
        None => Ok(location),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("oci://127.0.0.1:5000", "127.0.0.1:5000")]
    #[case("oci://[::1]:5000/a/", "[::1]:5000/a")]
    #[case("oci://registry.example/my-org/a_b.c", "registry.example/my-org/a_b.c")]
    fn a_sound_url_gives_its_location(#[case] url: &str, #[case] expected: &str) {
        assert_eq!(location(url), Ok(expected));
    }

    #[rstest]
    #[case("https://registry.example/a", "must begin with oci://")]
    #[case("oci:///a", "no valid host")]
    #[case("oci://registry.example/Org", "lower-case")]
    #[case("oci://registry.example/a/../b", "lower-case")]
    #[case("oci://registry.example/a:v1", "must not have a tag")]
    #[case("oci://me:hunter22@registry.example/a", "no credentials")]
    fn a_bad_url_is_explained_and_its_password_is_not_repeated(#[case] url: &str, #[case] expected: &str) {
        let message = location(url).unwrap_err();
        assert!(message.contains(expected) && !message.contains("hunter22"), "{message}");
    }
}
