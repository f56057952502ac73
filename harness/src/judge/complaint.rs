//! What a controller's error text means. Controllers retry everything alike, so only the text tells what can heal.

use std::sync::LazyLock;

use regex::{Regex, RegexSet, RegexSetBuilder};

use super::Reason;
use crate::model::{Finding, ObjectId, State, pattern};

/// What an error comes to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// No retry can cure it. This is the finding's reason.
    Final(&'static str),
    /// It may pass.
    Passing(Reason),
}

use Meaning::{Final, Passing};

/// The first match stands. What can only mean a broken stack comes first, as its text may quote anything, and what
/// merely wraps another error comes last.
const MEANINGS: &[(Meaning, &str)] = &[
    (
        Passing(Reason::AdmissionDenied),
        r#"admission webhook "[^"]*" denied|ValidatingAdmissionPolicy .* denied|violates PodSecurity"#,
    ),
    (
        Final("Rejected"),
        r#"" is invalid: |dry-run failed \((Invalid|BadRequest)\)|dry-run failed, reason: (Invalid|BadRequest)|field not declared in schema|failed to create typed patch object|strict decoding error|json: cannot unmarshal \w+ into Go struct field ObjectMeta|cannot be handled as a |error validating data: (\[?ValidationError|.*not set)|field is immutable|namespace not specified|request entity too large|etcdserver: request is too large|error building typed value from config resource|(is|are) not permitted in project"#,
    ),
    (
        Final("PathNotFound"),
        r"app path (does not exist|is absolute|outside root|is not a directory)|values file glob .* matched no files|resolved to outside repository root|kustomization path not found",
    ),
    (
        Final("BadArtifact"),
        r"is not in the list of allowed media types|expected only a single oci content layer|expected no more than \d+ oci layers|contains out-of-bounds symlinks",
    ),
    (
        Final("RenderFailed"),
        r#"execution error (at|in) \(|executing "[^"]*" at <|parse error (at|in|on) |error converting YAML to JSON|nil pointer evaluating|template: \S+:\d+|values don't meet the specifications|MalformedYAMLError|Object '(Kind|apiVersion)' is missing|failed to unmarshal|chart requires kubeVersion|Chart\.yaml file is missing|multiple application sources defined|exceeded max combined manifest file size|failed to evaluate jsonnet|only single objects are allowed in JSON files|error while parsing source parameters|supported for 'ref' sources"#,
    ),
    (
        Passing(Reason::WebhookUnavailable),
        r"failed calling webhook|failed to call webhook|conversion webhook for .* failed",
    ),
    (
        Passing(Reason::KindNotServed),
        r"no matches for kind|ensure CRDs are installed|CRD is installed on the destination|the Kubernetes API could not find|could not find the requested resource",
    ),
    (
        Passing(Reason::Unauthorized),
        r"\bunauthorized\b|authentication (is )?(required|failed)|authorization failed|403 forbidden|(status|code):? 40[13]\b|access denied|access to the resource is denied|\bdenied: |no basic auth credentials|basic credential not found|invalid (username|credentials)|unable to authenticate|asked for the client to provide credentials",
    ),
    (
        Passing(Reason::Unreachable),
        r"connection (refused|reset|timed out)|i/o timeout|no such host|no route to host|network is unreachable|dial tcp|handshake timeout|x509: |code = (Unavailable|DeadlineExceeded)|too ?many ?requests|service unavailable|bad gateway|gateway time-?out|(status|code):? 5\d\d\b|could not resolve host|Client\.Timeout",
    ),
    (
        Final("VersionNotFound"),
        r#"chart "[^"]*" (version "[^"]*" |matching \S+ )?not found|no '[^']*' chart with version matching|no chart (name|version) found|chart '[^']*' not found in index|version matching constraint not found|could not locate a version matching"#,
    ),
    (
        Passing(Reason::TagNotFound),
        r"(manifest|name)[ _]unknown|unable to resolve '[^']*' to a commit|couldn't find remote ref|not our ref|reference not found|repository not found|404 not found|(status|code):? 404\b|: not found|no match found for semver",
    ),
    // A program that Argo CD timed out, or that ran out of memory, says nothing of its input.
    (Passing(Reason::Retrying), r"` failed ((fatal )?timeout after|signal: )"),
    (
        Final("RenderFailed"),
        r"(helm template|kustomize build) .*failed|kustomize build failed|failed to execute helm template|error building kustomization",
    ),
];

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let mut patterns = RegexSetBuilder::new(MEANINGS.iter().map(|(_, pattern)| pattern.replace(r"\b", r"(?-u:\b)")));
    patterns.case_insensitive(true).build().expect("the patterns are valid")
});

static REJECTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([A-Z]\w*)[a-z0-9.-]* "([^"]+)" is invalid"#));

/// What the text means, if it is a known error.
pub fn meaning(text: &str) -> Option<Meaning> {
    // A template whose `lookup` fails is not broken itself.
    let text = text.rsplit_once("error calling lookup: ").map_or(text, |(_, cause)| cause);
    PATTERNS.matches(text).iter().next().map(|index| MEANINGS[index].0)
}

/// The object that the API server calls invalid, as `Kind/name`.
pub fn rejected_object(text: &str) -> Option<String> {
    REJECTED.captures(text).map(|found| format!("{}/{}", &found[1], &found[2]))
}

/// The finding for an error that a controller reports on `id`. An unknown error has the meaning `otherwise`.
pub fn finding(id: &ObjectId, text: &str, otherwise: Meaning) -> Finding {
    match meaning(text).unwrap_or(otherwise) {
        Passing(reason) => reason.of(id, text),
        Final(reason) => {
            let rejected = rejected_object(text).filter(|name| !text.contains(name.as_str()));
            let message = rejected.map_or(text.into(), |name| format!("{name} is rejected: {text}"));
            Finding::new(id, State::Fail, reason, message)
        }
    }
}

/// Whether a failure with this reason is explained by its own text, so that nothing else can be its cause.
pub fn is_self_explained(reason: &str) -> bool {
    MEANINGS.iter().any(|(meaning, _)| matches!(meaning, Final(known) if *known == reason))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(r#"Service "unauthorized" is invalid: spec.ports[0].port: Invalid value: 99999"#, Some(Final("Rejected")))]
    #[case("Service/a/b dry-run failed: .spec.prots: field not declared in schema", Some(Final("Rejected")))]
    #[case("`helm template . --name-template a` failed exit status 1: Error: x", Some(Final("RenderFailed")))]
    #[case("execution error at (a/templates/x.yaml:3:4): connection refused", Some(Final("RenderFailed")))]
    #[case("`kustomize build .` failed: dial tcp 192.0.2.1:443: i/o timeout", Some(Passing(Reason::Unreachable)))]
    #[case(r#"failed calling webhook "a": dial tcp: connection refused"#, Some(Passing(Reason::WebhookUnavailable)))]
    #[case(r#"admission webhook "a" denied the request: X "y" is invalid: z"#, Some(Passing(Reason::AdmissionDenied)))]
    #[case(
        "GET https://r/v2/a/manifests/b: UNAUTHORIZED: authentication required",
        Some(Passing(Reason::Unauthorized))
    )]
    #[case("response status code 403: Forbidden", Some(Passing(Reason::Unauthorized)))]
    #[case("GET https://r/v2/a/manifests/b: MANIFEST_UNKNOWN: manifest unknown", Some(Passing(Reason::TagNotFound)))]
    #[case("cannot get digest for revision run-1: r/a:run-1: not found", Some(Passing(Reason::TagNotFound)))]
    #[case(r#"Error: chart "a" version "9.9.9" not found in https://c repository"#, Some(Final("VersionNotFound")))]
    #[case(r#"no matches for kind "Queue" in version "a/v1""#, Some(Passing(Reason::KindNotServed)))]
    #[case(
        r#"The Kubernetes API could not find version "v2" of a/Queue for requested resource n/q."#,
        Some(Passing(Reason::KindNotServed))
    )]
    #[case(
        "failed to execute helm template command: `helm template .` failed timeout after 1m30s",
        Some(Passing(Reason::Retrying))
    )]
    #[case("`kustomize build .` failed signal: killed", Some(Passing(Reason::Retrying)))]
    #[case("a/templates/x.yaml:1:3\n  executing \"x\" at <tpl>:\n    key: not found", Some(Final("RenderFailed")))]
    #[case(
        "error getting app source type: multiple application sources defined: Helm,Directory",
        Some(Final("RenderFailed"))
    )]
    #[case("rpc error: code = Unknown desc = exceeded max combined manifest file size", Some(Final("RenderFailed")))]
    #[case("apps/a.yaml: app path is not a directory", Some(Final("PathNotFound")))]
    #[case(
        r#"error resolving helm value files: values file glob "env/*.yaml" matched no files"#,
        Some(Final("PathNotFound"))
    )]
    #[case("oci layer media type a/b is not in the list of allowed media types", Some(Final("BadArtifact")))]
    #[case("invalid revision: version matching constraint not found in 12 tags", Some(Final("VersionNotFound")))]
    #[case("chart 'a' not found in index", Some(Final("VersionNotFound")))]
    #[case("helm repos https://c are not permitted in project 'p'", Some(Final("Rejected")))]
    #[case(
        r#"executing "a" at <lookup>: error calling lookup: connection refused"#,
        Some(Passing(Reason::Unreachable))
    )]
    #[case("json: cannot unmarshal bool into Go struct field ObjectMeta.metadata.labels", Some(Final("Rejected")))]
    #[case(r#"namespaces "a" not found"#, None)]
    #[case("etcdserver: leader changed at revision 401", None)]
    fn errors_are_told_apart(#[case] text: &str, #[case] expected: Option<Meaning>) {
        assert_eq!(meaning(text), expected);
    }
}
