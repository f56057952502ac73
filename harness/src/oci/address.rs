//! One registry, several addresses.

use std::fmt;
use std::path::{Path, PathBuf};

use super::ecr;
use crate::config::registry::{self, Provider, Registry};

const LONGEST_TAG: usize = 128;

/// Where one lane's bundle goes.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    /// `host/prefix/name`, as this machine reaches it.
    pub push: String,
    /// The same repository, as the cluster reaches it.
    pub pull: String,
    pub tag: String,
    pub plain_http: bool,
    /// A private CA's certificate.
    pub ca_file: Option<PathBuf>,
    /// Replaces what the host name suggests.
    pub provider: Option<Provider>,
}

impl Address {
    /// The repository `name` under a configured registry. `dir` is the config's folder.
    pub fn under(registry: &Registry, dir: &Path, name: &str, tag: &str) -> Self {
        let repository = |url: &str| format!("{}/{name}", url.trim_start_matches("oci://").trim_end_matches('/'));
        Self {
            push: repository(&registry.url),
            pull: repository(registry.pull_url.as_ref().unwrap_or(&registry.url)),
            tag: tag.to_owned(),
            plain_http: registry.plain_http,
            ca_file: registry.ca_file.as_ref().map(|file| dir.join(file)),
            provider: registry.provider,
        }
    }

    /// Reads `oci://HOST/PATH:TAG`. As in Helm, a `+` in the tag is stored as `_`.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (untagged, tag) = match url.rsplit_once(':') {
            Some((untagged, tag)) if !tag.contains('/') && !url.contains('@') => (untagged, tag.replace('+', "_")),
            _ => (url, String::new()),
        };
        let location = registry::location(untagged)?;
        if tag.is_empty() || !location.contains('/') {
            return Err(format!("`{url}` needs a path and a tag; write oci://HOST/PATH:TAG"));
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        if tag.len() > LONGEST_TAG || tag.starts_with(['.', '-']) || !tag.chars().all(is_allowed) {
            return Err(format!("`{tag}` is not a tag; use up to {LONGEST_TAG} letters, digits, _ . and -"));
        }
        Ok(Self { push: location.into(), pull: location.into(), tag, ..Self::default() })
    }

    /// The registry's host and port, and the repository's name there.
    pub(super) fn parts(&self) -> (&str, &str) {
        self.push.split_once('/').unwrap_or((&self.push, ""))
    }

    pub(super) fn provider(&self) -> Provider {
        self.provider.unwrap_or(match self.parts().0 {
            "ghcr.io" => Provider::Ghcr,
            host if ecr::account_and_region(host).is_some() => Provider::Ecr,
            _ => Provider::Generic,
        })
    }
}

/// `host/prefix/name:tag`, as this machine reaches it.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.push, self.tag)
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[test]
    fn push_and_pull_addresses_may_differ() {
        let registry = Registry {
            url: "oci://localhost:5001/uat/".into(),
            pull_url: Some("oci://registry:5000/uat".into()),
            ca_file: Some("ca.pem".into()),
            ..Registry::default()
        };
        let address = Address::under(&registry, Path::new("/stack"), "h100", "run-1");
        assert_eq!(address.to_string(), "localhost:5001/uat/h100:run-1");
        assert_eq!((address.pull.as_str(), address.ca_file), ("registry:5000/uat/h100", Some("/stack/ca.pem".into())));
    }

    #[rstest]
    #[case("oci://localhost:5000/a/b:1.0.0+x", "localhost:5000/a/b:1.0.0_x", Provider::Generic)]
    #[case("oci://ghcr.io/org/a:v1", "ghcr.io/org/a:v1", Provider::Ghcr)]
    #[case(
        "oci://123456789012.dkr.ecr.us-east-1.amazonaws.com/a:v1",
        "123456789012.dkr.ecr.us-east-1.amazonaws.com/a:v1",
        Provider::Ecr
    )]
    fn a_reference_names_its_provider(#[case] url: &str, #[case] shown: &str, #[case] provider: Provider) {
        let address = Address::parse(url).unwrap();
        assert_eq!((address.to_string().as_str(), address.provider()), (shown, provider));
    }

    #[rstest]
    #[case("oci://localhost:5000/a", "needs a path and a tag")]
    #[case("oci://localhost:5000", "needs a path and a tag")]
    #[case("oci://localhost/a:-x", "is not a tag")]
    #[case("oci://localhost/a@sha256:00", "no digest")]
    #[case("localhost/a:v1", "must begin with oci://")]
    fn an_incomplete_reference_is_refused(#[case] url: &str, #[case] expected: &str) {
        let message = Address::parse(url).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
