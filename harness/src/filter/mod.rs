//! The users' jq checks. jq has no limits of its own on time, memory or recursion, so filters run in a child process.

mod program;
mod worker;

use std::time::Duration;

pub use program::Program;
pub use worker::answer;
use worker::{Answer, Request};

use crate::config::gate::Check;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::judge::Reason;
use crate::model::{Finding, Object, State, kinds};
use crate::process::Command;

/// What a jq check finds among the objects of its resource. No finding means that it passes.
pub async fn evaluate(check: &Check, mut objects: Vec<Object>, deadline: &Deadline) -> Result<Vec<Finding>> {
    objects.retain(|object| check.selects(object));
    if objects.is_empty() {
        let narrowed = [("in namespace", &check.namespace), ("with labels", &check.selector)];
        let narrowed = narrowed.iter().filter_map(|(words, value)| Some(format!(" {words} {}", value.as_ref()?)));
        let resource = check.resource.as_deref().unwrap_or_default();
        let message = format!("there are no {resource}{}", narrowed.collect::<String>());
        return Ok(vec![Reason::CheckPending.about(check.subject(), message)]);
    }
    let request = Request { pass: check.pass.clone().unwrap_or_default(), fail: check.fail.clone(), objects };
    let input = serde_json::to_vec(&request).or_cannot("encode a check's objects")?;
    let worker = Command::of_self()?.arg("filter-worker").clean_env().stop_grace(Duration::ZERO).stdin(input);
    let broken = |why: String| Ok(vec![Finding::about(check.subject(), State::Error, "FilterStopped", why)]);
    match worker.output(&deadline.within(check.timeout.0)).await {
        Ok(output) if output.status.success() => {
            let answers = serde_json::from_str(&output.stdout).or_cannot("read the filter's answers")?;
            Ok(findings(check, &request.objects, answers))
        }
        Ok(output) => broken(format!(
            "its filter was stopped ({}), as endless recursion or memory use is: {}",
            output.status,
            output.complaint()
        )),
        Err(Error::TimedOut(_)) if !deadline.remaining().is_zero() => {
            broken(format!("its filter did not finish within {}", check.timeout))
        }
        Err(error) => Err(error),
    }
}

fn findings(check: &Check, objects: &[Object], answers: Vec<Answer>) -> Vec<Finding> {
    let (name, pass, fail) = (&check.name, check.pass.as_deref(), check.fail.as_deref());
    let mut passing = 0;
    let mut findings = Vec::new();
    for (object, answer) in objects.iter().zip(answers) {
        let pending = |seen: &str| {
            let message = format!("check `{name}` wants `{}`, but {seen}", pass.unwrap_or_default());
            Reason::CheckPending.of(object.id(), message)
        };
        match answer {
            Answer::Fail => {
                let message = format!("check `{name}` fails it: `{}` holds", fail.unwrap_or_default());
                findings.push(Finding::new(object.id(), State::Fail, "CheckFailed", message));
            }
            _ if object.at("metadata.deletionTimestamp").exists() => findings.push(pending("it is being deleted")),
            Answer::Pending(_) if *object.kind() == kinds::SECRET => findings.push(pending("that does not hold")),
            Answer::Pending(seen) => findings.push(pending(&seen)),
            Answer::Pass => passing += 1,
        }
    }
    let least = check.min.unwrap_or(objects.len());
    if passing >= least {
        findings.retain(|finding| finding.state == State::Fail);
    } else {
        let count = format!("{passing} of {} matching objects pass, and {least} must", objects.len());
        findings.push(Reason::CheckPending.about(check.subject(), count).values(least, passing));
    }
    findings
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::model::{Judgement, Verdict};

    #[rstest]
    #[case(None, vec![Answer::Pass, Answer::Pass], Verdict::Pass)]
    #[case(None, vec![Answer::Pass, Answer::Pending("no".into())], Verdict::Pending)]
    #[case(None, vec![Answer::Pass], Verdict::Pending)]
    #[case(Some(1), vec![Answer::Pass, Answer::Pending("no".into())], Verdict::Pass)]
    #[case(Some(3), vec![Answer::Pass, Answer::Pass], Verdict::Pending)]
    #[case(Some(1), vec![Answer::Pass, Answer::Fail], Verdict::Fail)]
    fn all_or_a_minimum_must_pass(#[case] min: Option<usize>, #[case] answers: Vec<Answer>, #[case] verdict: Verdict) {
        let node = |name| Object::from_json(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
        let nodes = ["a", "b"].map(|name| node(name).unwrap());
        assert_eq!(Judgement::of(findings(&Check { min, ..Check::default() }, &nodes, answers)).verdict, verdict);
    }

    #[tokio::test]
    async fn an_empty_match_is_pending() {
        let check = Check { resource: Some("nodes".into()), selector: Some("a=b".into()), ..Check::default() };
        let findings = evaluate(&check, Vec::new(), &Deadline::after(Duration::from_secs(60))).await.unwrap();
        assert_eq!((findings[0].state, &*findings[0].message), (State::Pending, "there are no nodes with labels a=b"));
    }
}
