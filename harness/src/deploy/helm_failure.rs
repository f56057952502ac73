//! What a Helm that has given up means by its complaint.

use std::sync::LazyLock;

use regex::Regex;

use crate::judge::Reason;
use crate::judge::complaint::Meaning::{Final, Passing};
use crate::judge::complaint::{meaning, rejected_object};
use crate::model::{Finding, State, pattern};

pub const RELEASE_FAILED: &str = "ReleaseFailed";

/// Faults of the API server that a controller would ride out without a word.
static BLIP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        "unexpected EOF|: EOF|http2: |cluster unreachable|etcdserver: (leader changed|request timed out|no leader)|",
        "unable to handle the request|unable to return a response in the time|an error on the server|",
        "Operation cannot be fulfilled",
    ))
});
static NO_ACCESS: LazyLock<Regex> = LazyLock::new(|| pattern("is forbidden: User |must be logged in|no space left"));

/// A rejected object, a fault that another try may cure, a fault of the environment, or else a failed release.
pub fn failure(subject: &str, namespace: &str, complaint: &str) -> Finding {
    let failed = |subject: &str, reason| Finding::about(subject, State::Fail, reason, complaint);
    let could_not_tell = |reason| Finding::about(subject, State::Error, reason, complaint).blame_environment();
    let retry = || Reason::Retrying.about(subject, complaint).blame_environment();
    let finding = match meaning(complaint) {
        Some(Final("Rejected")) => failed(rejected_object(complaint).as_deref().unwrap_or(subject), "Rejected"),
        Some(Final(_) | Passing(Reason::AdmissionDenied)) => failed(subject, RELEASE_FAILED),
        Some(Passing(Reason::Unreachable | Reason::WebhookUnavailable)) => retry(),
        _ if BLIP.is_match(complaint) => retry(),
        Some(Passing(Reason::Unauthorized)) => could_not_tell("Refused"),
        _ if NO_ACCESS.is_match(complaint) => could_not_tell("Refused"),
        _ if complaint.contains("signal: ") => could_not_tell("Killed"),
        _ => failed(subject, RELEASE_FAILED),
    };
    Finding { namespace: namespace.into(), ..finding }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(
        r#"server-side apply failed: Service "web" is invalid: spec.ports[0].port: Invalid value: 99999"#,
        "Service/web",
        State::Fail
    )]
    #[case(r#"Deployment.apps "api" is invalid: spec.selector: Required value"#, "Deployment/api", State::Fail)]
    #[case("create: failed to create: etcdserver: leader changed", "Release/r", State::Pending)]
    #[case(r#"secrets is forbidden: User "ci" cannot list resource "secrets""#, "Release/r", State::Error)]
    #[case("failed pre-install: job setup failed: BackoffLimitExceeded", "Release/r", State::Fail)]
    #[case("server-side apply failed: .spec.prots: field not declared in schema", "Release/r", State::Fail)]
    #[case("execution error at (a/templates/x.yaml:3:4): connection refused", "Release/r", State::Fail)]
    #[case(r#"failed calling webhook "a": no endpoints available for service "a""#, "Release/r", State::Pending)]
    #[case("Kubernetes cluster unreachable: dial tcp: lookup api: no such host", "Release/r", State::Pending)]
    #[case("response status code 401: unauthorized", "Release/r", State::Error)]
    #[case("exit status: signal: killed", "Release/r", State::Error)]
    fn a_complaint_names_its_object_and_whether_a_retry_may_help(
        #[case] complaint: &str,
        #[case] object: &str,
        #[case] state: State,
    ) {
        let finding = failure("Release/r", "ns", complaint);
        assert_eq!((finding.object.as_str(), finding.state), (object, state));
    }
}
