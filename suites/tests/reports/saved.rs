//! `report` on saved runs.

use rstest::rstest;
use serde_json::{Value, json};
use shakedown_suites::{Outcome, Sandbox};

/// The log of a real run of the sample stack, in format version 1. Every later release must open it.
const SAMPLE: &str = include_str!("format-1.jsonl");
const HOSTILE: &str = "<script>x</script> ]]> | a \u{1b}[31mred\u{1b}[0m \u{0}\u{7}\u{ffff} ##[error]b\n::error::c\r::warning::d\n```\n# e";

/// Saves the sample's argocd lane, ended with this verdict. Its `sync` has the message as its finding.
fn save(sandbox: &Sandbox, folder: &str, verdict: &str, code: u8, message: &str) {
    let mut events: Vec<Value> = SAMPLE.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    events[0]["lanes"].as_array_mut().unwrap().retain(|lane| lane["name"] == "argocd");
    events.retain(|event| event["lane"].is_null() || event["lane"] == "argocd");
    let sync = events.iter().position(|event| event["event"] == "phaseStarted" && event["phase"] == "sync").unwrap();
    events.truncate(sync + 1);
    let finding = json!({
        "object": "Service/web", "namespace": "shop", "state": "fail", "reason": "Rejected", "message": message,
        "observed": message, "evidence": [message],
    });
    let judgement = json!({"verdict": verdict, "findings": if verdict == "fail" { vec![finding] } else { vec![] }});
    for mut event in [
        json!({"lane": "argocd", "event": "simulated", "message": message}),
        json!({"lane": "argocd", "event": "note", "message": message}),
        json!({"lane": "argocd", "event": "componentApplied", "component": message}),
        json!({"lane": "argocd", "event": "holdRestarted", "cause": message}),
        json!({"lane": "argocd", "event": "somethingOfALaterRelease"}),
        json!({"lane": "argocd", "event": "phaseFinished", "phase": "sync", "verdict": verdict}),
        json!({"lane": "argocd", "event": "laneFinished", "judgement": judgement}),
        json!({"event": "runFinished", "verdict": verdict, "exitCode": code}),
    ] {
        (event["time"], event["seconds"]) = (events[0]["time"].clone(), 500.into());
        events.push(event);
    }
    sandbox
        .write(&format!("{folder}/events.jsonl"), events.iter().map(|event| format!("{event}\n")).collect::<String>());
}

#[test]
fn a_log_of_format_version_1_opens() {
    let sandbox = Sandbox::default();
    sandbox.write("run/events.jsonl", SAMPLE);
    sandbox.run("report run").exits(0).says("ended up the same").says("run/report.html");
    let report = sandbox.json("run/report.json");
    assert_eq!((&report["formatVersion"], &report["verdict"]), (&json!(1), &json!("pass")));
    assert_eq!(report["parity"]["differences"], json!([]));
    for lane in report["lanes"].as_array().unwrap() {
        assert_eq!((&lane["verdict"], &lane["findings"]), (&json!("pass"), &json!([])));
        assert!(lane["deployer"].is_string() && lane["simulated"][0].is_string());
        assert!(lane["phases"].as_array().unwrap().iter().any(|it| it["name"] == "sync" && it["seconds"].is_number()));
    }
    let page = sandbox.read("run/report.html");
    assert!(page.contains("Critical path") && !["<script", "src=", "href="].iter().any(|it| page.contains(it)));
}

#[test]
fn a_log_that_is_cut_short_is_an_error_and_a_damaged_one_is_refused() {
    let sandbox = Sandbox::default();
    sandbox.write("torn/events.jsonl", &SAMPLE.as_bytes()[..SAMPLE.len() / 2]);
    sandbox.run("report torn").exits(4).says("the run did not finish");
    assert_eq!(sandbox.json("torn/report.json")["verdict"], "error");
    sandbox.write("damaged/events.jsonl", SAMPLE.replacen('\n', "\n{\n", 1));
    sandbox.run("report damaged").exits(2).says("events.jsonl:2");
    sandbox.write("newer/events.jsonl", SAMPLE.replacen("\"formatVersion\":1", "\"formatVersion\":2", 1));
    sandbox.run("report newer").exits(2).says("too new");
    sandbox.run("report tmp").exits(2).says("not a run folder");
}

#[rstest]
#[case("pass", 0, [0, 0], "passed")]
#[case("fail", 1, [1, 0], "failed")]
#[case("pending", 3, [1, 0], "failed")]
#[case("interrupted", 143, [0, 1], "other")]
fn junit_and_ctrf_have_what_their_schemas_require(
    #[case] verdict: &str,
    #[case] code: u8,
    #[case] failures_and_errors: [usize; 2],
    #[case] status: &str,
) {
    let sandbox = Sandbox::default();
    save(&sandbox, "run", verdict, code, HOSTILE);
    sandbox.run("report run").exits(code.into());

    let xml = sandbox.read("run/junit.xml");
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let count = |under: roxmltree::Node, tag| under.descendants().filter(|node| node.has_tag_name(tag)).count();
    assert_eq!(["failure", "error"].map(|tag| count(xml.root(), tag)), failures_and_errors);
    assert!(xml.root_element().has_tag_name("testsuites") && xml.root_element().attributes().len() == 0);
    for suite in xml.root_element().children().filter(|node| node.is_element()) {
        assert!(["name", "package", "id", "hostname", "timestamp", "time"].iter().all(|it| suite.has_attribute(*it)));
        for (attribute, tag) in [("tests", "testcase"), ("failures", "failure"), ("errors", "error")] {
            assert_eq!(suite.attribute(attribute).unwrap(), count(suite, tag).to_string());
        }
    }

    let ctrf = sandbox.json("run/ctrf.json");
    assert_eq!((&ctrf["reportFormat"], &ctrf["results"]["tool"]["name"]), (&json!("CTRF"), &json!("shakedown")));
    let (summary, tests) = (&ctrf["results"]["summary"], ctrf["results"]["tests"].as_array().unwrap());
    assert!(ctrf["specVersion"].is_string() && summary["start"].as_i64().unwrap() < summary["stop"].as_i64().unwrap());
    for counted in ["passed", "failed", "skipped", "pending", "other"] {
        assert_eq!(summary[counted], tests.iter().filter(|test| test["status"] == counted).count());
    }
    assert!(summary["tests"] == tests.len() && tests.iter().all(|test| test["duration"].is_u64()));
    assert_eq!(tests.iter().find(|test| test["name"] == "argocd: sync").unwrap()["status"], status);
}

#[test]
fn hostile_text_stays_text_in_every_report_and_in_the_ci_log() {
    let sandbox = Sandbox::default();
    save(&sandbox, "run", "fail", 1, HOSTILE);
    let step = sandbox.write("step.md", "earlier\n");
    let mut command = sandbox.command("report run");
    let outcome = Outcome::of(command.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", step)).exits(1);

    let commands: Vec<_> = outcome.stdout.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    let (errors, groups): (Vec<&str>, Vec<&str>) = commands.iter().partition(|line| line.starts_with("::error title="));
    assert!(matches!(errors[..], [only] if only.contains("::Service/web in shop: <script>")), "{errors:?}");
    assert!(groups.chunks(2).all(|pair| pair[0].starts_with("::group::") && pair[1] == "::endgroup::"), "{groups:?}");
    assert!(!groups.is_empty());

    let [page, markdown, xml] =
        ["report.html", "summary.md", "junit.xml"].map(|file| sandbox.read(&format!("run/{file}")));
    for text in [&outcome.stdout, &outcome.stderr, &page, &markdown, &xml] {
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    assert!(![&outcome.stdout, &markdown].iter().any(|text| text.contains("##[")));
    assert!([&page, &markdown, &xml].iter().all(|text| !text.contains("<script") && text.contains("&lt;script&gt;")));
    assert!(markdown.contains(r"\| a red") && !["\n::", "```", "\n# e"].iter().any(|it| markdown.contains(it)));
    assert_eq!(sandbox.read("step.md"), format!("earlier\n{markdown}\n"));
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let failure = xml.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert!(failure.text().unwrap().contains("<script>x</script> ]]> | a"));
    assert_eq!(sandbox.json("run/report.json")["lanes"][0]["findings"][0]["message"], HOSTILE);
}

#[test]
fn runs_merge_into_a_matrix_with_the_worst_verdict() {
    let sandbox = Sandbox::default();
    sandbox.write("good/events.jsonl", SAMPLE);
    save(&sandbox, "bad", "fail", 1, "the port is out of range");
    sandbox.run("report good bad --out merged").exits(1).says("the port is out of range");
    let cells = sandbox.json("merged/report.json")["matrix"]["cells"].take();
    let statuses: Vec<_> = cells.as_array().unwrap().iter().map(|cell| cell["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["pass", "pass", "pass", "fail"]);
    assert!(sandbox.read("merged/summary.md").contains("| h100-sample on local, run 2 | - | fail"));
    sandbox.run("report good bad --out good").exits(2).says("holds a run");
}
