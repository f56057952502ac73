//! Where a bundle believes that it lives, against where it is pushed.

use std::sync::LazyLock;

use regex::Regex;

use super::document::Node;
use super::tree::Tree;
use crate::model::pattern;
use crate::oci::Address;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        r"(?i)(^|[^a-z])(your[-_]?(org|repo|registry|user|actual|git)|change[-_]?me|replace[-_]?(me|with)|placeholder)";
    pattern(&format!(r"{words}|\{{\{{|\$\{{|<[^>]*>"))
});

/// A repository and a revision in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub url: String,
    pub revision: String,
}

impl Location {
    /// Where the cluster finds the pushed bundle.
    pub fn of(address: &Address) -> Self {
        Self { url: format!("oci://{}", address.pull), revision: address.tag.clone() }
    }

    /// Which of the places that a bundle names for itself it was made for. As in a registry of the user's, an OCI
    /// repository must end in the config's `name`: that is what tells it from a bare prefix.
    pub fn made_for(named: &[Self], name: &str) -> Option<Self> {
        let first = named.first()?;
        let whole = named.iter().find(|place| is_named(&place.url, name));
        let git = (!is_oci(&first.url)).then_some(first);
        let completed = || Self { url: format!("{}/{name}", first.url.trim_end_matches('/')), ..first.clone() };
        Some(git.or(whole).cloned().unwrap_or_else(completed))
    }

    fn has_revision(&self, revision: &str) -> bool {
        let is_tip = |revision| ["", "HEAD", "main", "master"].contains(&revision);
        revision == self.revision || !is_oci(&self.url) && is_tip(revision) && is_tip(&self.revision)
    }
}

/// What a source that points at the bundle itself must say.
pub struct Expected<'a> {
    pub location: Location,
    pub address: &'a Address,
}

impl Expected<'_> {
    /// Whether the bundle was made for another place than the one that it is pushed to.
    pub fn is_elsewhere(&self) -> bool {
        self.location != Location::of(self.address)
    }

    /// Reports a URL or a revision that is not the bundle's.
    pub fn check(&self, tree: &Tree, url: &Node, revision: &Node) {
        let Location { url: wanted, revision: tag } = &self.location;
        let given = url.text();
        if is_placeholder(given) && !same(given, wanted) {
            return;
        }
        if !same(given, wanted) {
            let why = if is_under(wanted, given) {
                "is only the prefix, without the bundle's name (the config's `name`)"
            } else if self.is_elsewhere() {
                "is not where the rest of the bundle says that it is"
            } else if same(given, &format!("oci://{}", self.address.push)) {
                "is the address that this machine pushes to, not the one that the cluster pulls from"
            } else {
                "is not where the bundle is pushed"
            };
            tree.fault(url, format!("{} `{given}` {why}; expected `{wanted}`", key_of(url)));
        }
        if !self.location.has_revision(&revision.scalar()) {
            let (key, given) = (key_of(revision), revision.scalar());
            let fix = if self.is_elsewhere() { "" } else { ", which `--run-id` sets" };
            tree.fault(revision, format!("{key} `{given}` is not the bundle's tag; expected `{tag}`{fix}"));
        }
    }
}

fn key_of<'a>(node: &'a Node) -> &'a str {
    node.path.rsplit('.').next().unwrap_or_default()
}

/// Reports a URL that was never filled in.
pub fn check_filled_in(tree: &Tree, url: &Node, address: &Address) {
    if url.text().is_empty() {
        tree.fault(url, format!("{} is missing, or is not text", key_of(url)));
    } else if is_placeholder(url.text()) && !is_near(url.text(), address) {
        let fix = "make the bundle for the repository that it is served from";
        tree.fault(url, format!("{} `{}` is a placeholder; {fix}", key_of(url), url.text()));
    }
}

/// Reports a version such as `1.30` that is written so that it is read as a number.
pub fn check_is_text(tree: &Tree, version: &Node) {
    if version.exists() && !version.value.is_string() {
        let message = format!("{} is read as {}, not as text; put it in quotes", key_of(version), version.value);
        tree.fault(version, message);
    }
}

fn is_placeholder(url: &str) -> bool {
    PLACEHOLDER.is_match(url)
}

pub fn is_oci(url: &str) -> bool {
    url.starts_with("oci://")
}

/// A URL without the differences that Argo CD ignores.
pub fn normal(url: &str) -> String {
    url.trim().trim_end_matches('/').trim_end_matches(".git").to_lowercase()
}

pub fn same(a: &str, b: &str) -> bool {
    normal(a) == normal(b)
}

/// Whether `url` lies below `prefix`.
pub fn is_under(url: &str, prefix: &str) -> bool {
    normal(url).starts_with(&format!("{}/", normal(prefix)))
}

/// Whether `url` is an OCI repository with this last segment.
pub fn is_named(url: &str, name: &str) -> bool {
    is_oci(url) && normal(url).ends_with(&format!("/{name}"))
}

/// Whether `url` is meant for the pushed bundle: its address, perhaps cut short or with a tag or path added.
pub fn is_near(url: &str, address: &Address) -> bool {
    let url = normal(url.trim_start_matches("oci://"));
    [&address.pull, &address.push]
        .into_iter()
        .any(|own| same(&url, own) || is_under(own, &url) || is_under(&url, own) || url.starts_with(&format!("{own}:")))
}

pub fn host(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, rest)| rest).split('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("https://github.com/YOUR-ORG/YOUR-REPO.git", true)]
    #[case("https://github.com/YOUR_ORG/x.git", true)]
    #[case("{{ .RepoURL }}", true)]
    #[case("oci://<registry>/stack", true)]
    #[case("${REPO}", true)]
    #[case("https://github.com/exchange-metrics/charts", false)]
    #[case("oci://registry.example.com/stack", false)]
    fn placeholders_are_told_from_repositories(#[case] url: &str, #[case] placeholder: bool) {
        assert_eq!(is_placeholder(url), placeholder);
    }

    #[rstest]
    #[case(&["oci://r/p", "oci://r/p/stack"], "oci://r/p/stack")]
    #[case(&["oci://r/p/"], "oci://r/p/stack")]
    #[case(&["https://git/x.git", "oci://r/stack"], "https://git/x.git")]
    fn a_bare_prefix_is_never_what_a_bundle_was_made_for(#[case] urls: &[&str], #[case] wanted: &str) {
        let named: Vec<_> = urls.iter().map(|url| Location { url: url.to_string(), revision: "1".into() }).collect();
        assert_eq!(Location::made_for(&named, "stack").unwrap().url, wanted);
    }
}
