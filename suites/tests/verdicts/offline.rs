//! `judge` on saved objects. The cases were written from public bug reports, and are model-labelled.

use std::fs::{self, File};
use std::path::PathBuf;

use rstest::rstest;
use serde_json::json;
use shakedown_suites::{Outcome, Sandbox};

const JOB: &str = r#"{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"},
    "status": {"conditions": [{"type": "Failed", "status": "True"}]}}"#;

#[rstest]
fn each_case_gives_its_verdict_and_names_its_culprit(#[files("tests/verdicts/cases/*.yaml")] case: PathBuf) {
    let text = fs::read_to_string(&case).unwrap();
    let header = |key: &str| text.lines().find_map(|line| line.strip_prefix(&format!("# {key}: "))).unwrap_or_default();
    let code = ["pass", "fail", "", "pending"].iter().position(|verdict| *verdict == header("expect")).unwrap();

    let mut command = Sandbox::default().command(&format!("judge --output json {}", header("args")));
    let result = Outcome::of(command.current_dir("/").arg(&case)).exits(code as i32).json();

    assert_eq!(result["verdict"], header("expect"));
    let first = &result["findings"][0];
    let is_named = first["object"] == header("culprit") || first["blocks"][0] == header("culprit");
    assert!(is_named || (header("culprit") == "none" && first.is_null()), "{result:#}");
}

#[rstest]
#[case::object(JOB.into())]
#[case::bom_crlf_and_empty_documents(format!("\u{feff}---\r\n# saved\r\n---\r\n{JOB}\r\n---\r\n"))]
#[case::list(format!(r#"{{"apiVersion": "v1", "items": [{JOB}], "kind": "List"}}"#))]
#[case::typed_list(format!(r#"{{"apiVersion": "batch/v1", "kind": "JobList", "items": [{}]}}"#, JOB.replace("kind", "x")))]
#[case::array(format!("[{JOB}]"))]
#[case::stream(format!("{JOB}\n{JOB}"))]
fn standard_input_takes_what_tools_write(#[case] text: String) {
    let sandbox = Sandbox::default();
    let input = File::open(sandbox.write("input", text)).unwrap();
    Outcome::of(sandbox.command("judge -").stdin(input)).exits(1).says("Job/a");
}

#[rstest]
#[case::empty(b"", "empty")]
#[case::only_comments(b"# nothing\n---\n", "empty")]
#[case::truncated_json(&JOB.as_bytes()[..50], "truncated")]
#[case::truncated_list(b"apiVersion: v1\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n", "truncated")]
#[case::binary(b"\x1f\x8b\x08\0\0\0", "binary")]
#[case::prose(b"No resources found", "no Kubernetes object")]
fn bad_input_is_refused_with_its_cause(#[case] content: &[u8], #[case] cause: &str) {
    let sandbox = Sandbox::default();
    sandbox.write("saved.yaml", content);
    sandbox.run("judge saved.yaml").exits(2).says("saved.yaml").says(cause);
}

#[test]
fn oversized_input_is_refused() {
    let sandbox = Sandbox::default();
    File::create(sandbox.path("huge.json")).unwrap().set_len(1 << 32).unwrap();
    sandbox.run("judge huge.json").exits(2).says("limit of 256 MiB");
}

#[test]
fn an_empty_list_is_no_pass() {
    let sandbox = Sandbox::default();
    sandbox.write("none.json", json!({"apiVersion": "v1", "kind": "List", "items": []}).to_string());
    sandbox.run("judge none.json").exits(3).says("nothing to judge");
}
