//! Which sources must be at the wanted revision. A stack also installs charts whose versions are their own.

use std::collections::HashSet;

use super::Reason;
use crate::model::{Finding, ObjectId};

/// Where an object gets its content, and what it got.
#[derive(Clone, Copy, Debug)]
pub struct Pin<'a> {
    pub url: &'a str,
    /// Empty unless the URL is that of a chart repository.
    pub chart: &'a str,
    /// The tag, branch or version that the spec names.
    pub target: &'a str,
    pub observed: &'a str,
}

impl<'a> Pin<'a> {
    fn origin(&self) -> (String, &'a str) {
        (bare(self.url), self.chart)
    }

    fn is_at(&self, wanted: &str) -> bool {
        // Argo CD reports only the hash that a tag or branch resolved to.
        let by_name = self.target == wanted && form(wanted) == Form::Name && form(self.observed) != Form::Name;
        by_name || same(self.observed, wanted)
    }

    /// Whether the pin shows a hash. After an error Argo CD repeats the spec's tag instead.
    pub fn is_resolved(&self) -> bool {
        form(self.observed) != Form::Name
    }
}

#[derive(Debug, Default)]
enum Bound<'a> {
    #[default]
    Nothing,
    Url(String),
    Origins(HashSet<(String, &'a str)>),
    OfForm(Form),
    Everything,
}

/// The wanted revision, and the sources that it is a revision of.
#[derive(Debug, Default)]
pub struct Binding<'a> {
    wanted: &'a str,
    bound: Bound<'a>,
}

impl<'a> Binding<'a> {
    /// Binds the source that `url` names, or else those that some pin shows at `wanted`. While none does, it binds
    /// all that could, so that a revision which is nowhere never passes.
    pub fn new(wanted: &'a str, url: Option<&'a str>, pins: &[Pin<'a>]) -> Self {
        let reached: HashSet<_> = pins.iter().filter(|pin| pin.is_at(wanted)).map(Pin::origin).collect();
        let bound = match url.map(bare).filter(|url| pins.iter().any(|pin| bare(pin.url) == *url)) {
            Some(url) => Bound::Url(url),
            None if !reached.is_empty() => Bound::Origins(reached),
            None if pins.iter().any(|pin| form(pin.observed) == form(wanted)) => Bound::OfForm(form(wanted)),
            None => Bound::Everything,
        };
        Self { wanted, bound }
    }

    /// Whether the pin is bound, and at another revision.
    pub fn is_behind(&self, pin: &Pin) -> bool {
        let bound = match &self.bound {
            Bound::Nothing => false,
            Bound::Url(url) => bare(pin.url) == *url,
            Bound::Origins(origins) => origins.contains(&pin.origin()),
            Bound::OfForm(wanted) => form(pin.observed) == *wanted,
            Bound::Everything => true,
        };
        bound && !pin.is_at(self.wanted)
    }

    /// The finding for a pin that is behind.
    pub fn finding(&self, id: &ObjectId, pin: &Pin) -> Finding {
        old_revision(id, self.wanted, pin.observed)
    }
}

/// The finding for an object that has `observed` in place of `wanted`.
pub fn old_revision(id: &ObjectId, wanted: &str, observed: &str) -> Finding {
    let observed = if observed.is_empty() { "no revision" } else { observed };
    Reason::OldRevision.of(id, format!("is at {observed}, not yet at {wanted}")).values(wanted, observed)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Digest,
    Commit,
    Name,
}

fn form(revision: &str) -> Form {
    match hash(revision) {
        Some(hash) if hash.len() == 64 || revision.contains("sha256:") => Form::Digest,
        Some(_) => Form::Commit,
        None => Form::Name,
    }
}

/// The hex digits of `tag@sha256:hex`, `branch@sha1:hex`, `branch/hex` or a commit, which may be abbreviated.
fn hash(revision: &str) -> Option<&str> {
    let last = revision.rsplit([':', '/']).next()?;
    (last.len() >= 7 && last.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(last)
}

/// Whether a reported revision is the wanted one, however each is written.
pub fn same(observed: &str, wanted: &str) -> bool {
    if let (Some(observed), Some(wanted)) = (hash(observed), hash(wanted)) {
        return observed.starts_with(wanted);
    }
    // Flux appends the start of a digest to a chart's version, and writes `tag@digest`.
    if let Some((start, wanted)) = observed.split_once('+').and_then(|(_, start)| hash(start)).zip(hash(wanted)) {
        return wanted.starts_with(start);
    }
    let (observed, wanted) = (observed.trim_start_matches('v'), wanted.trim_start_matches('v'));
    !wanted.is_empty()
        && observed.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(['@', '+']))
}

/// A repository's host and path, however its URL is spelled.
fn bare(url: &str) -> String {
    let (has_scheme, rest) = url.split_once("://").map_or((false, url), |(_, rest)| (true, rest));
    let (authority, path) =
        rest.split_once(if has_scheme || !rest.contains('@') { '/' } else { ':' }).unwrap_or((rest, ""));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let host = [":443", ":22"].iter().find_map(|port| host.strip_suffix(port)).unwrap_or(host);
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::{bare, same};

    #[rstest]
    #[case("git@Example.com:team/stack.git", true)]
    #[case("ssh://git@example.com:22/team/stack", true)]
    #[case("https://ci@example.com:443/Team/stack/", true)]
    #[case("example.com/team/stack", true)]
    #[case("https://example.com:8443/team/stack", false)]
    fn a_repository_is_known_by_any_of_its_urls(#[case] url: &str, #[case] is_same: bool) {
        assert_eq!(bare(url) == bare("https://example.com/team/stack.git"), is_same);
    }

    #[rstest]
    #[case("run-1@sha256:abcdef0123", "sha256:abcdef0123", true)]
    #[case("run-1@sha256:abcdef0123", "run-1", true)]
    #[case("run-12@sha256:abcdef0123", "run-1", false)]
    #[case("run-1@sha256:abcdef0123", "run-1@sha256:0123abcdef", false)]
    #[case("main@sha1:abcdef0123", "abcdef0", true)]
    #[case("abcdef0123", "abc", false)]
    #[case("1.2.3+abcdef012345", "v1.2.3", true)]
    #[case("1.2.3+abcdef012345", "latest@sha256:abcdef0123456789", true)]
    #[case("1.2.3+abcdef012345", "latest@sha256:0123456789abcdef", false)]
    #[case("1.2.30", "1.2.3", false)]
    #[case("", "", false)]
    fn revisions_match_however_written(#[case] observed: &str, #[case] wanted: &str, #[case] expected: bool) {
        assert_eq!(same(observed, wanted), expected);
    }
}
