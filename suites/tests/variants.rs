//! Files as people really save them give the clean file's result.

use rstest::rstest;
use serde_json::json;
use shakedown_suites::{Outcome, Sandbox};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

const CONFIG: &str = "name: stack
deployers: [argocd]
vars: {VERSION: 1.30, SWITCH: on}
components:
  - &first
    name: app
    namespace: team
    chart: charts/app
    values: [my values/größe.yaml]
  - {<<: *first, name: twin}
  - {name: plain, manifests: my manifests}
";

const VALUES: &str = "# Größe
base: &base
  switch: on
  version: 1.30
merged:
  <<: *base
  quoted: '1.30'
  mode: 0644
  text: |
    größe
    二
";

const MANIFEST: &str = "apiVersion: v1
kind: ConfigMap
metadata: {name: plain}
data:
  version: 'v${VERSION}-${SWITCH}'
  text: |
    größe
";

const SNAPSHOT: &str = "apiVersion: v1
kind: Pod
metadata: {name: app, namespace: team}
status:
  phase: Pending
  containerStatuses:
    - name: main
      state: {waiting: {reason: InvalidImageName, message: größe}}
";

#[rstest]
#[case::clean(|text: &str| text.into())]
#[case::crlf(|text: &str| text.replace('\n', "\r\n").into())]
#[case::bom(|text: &str| format!("\u{feff}{text}").into())]
#[case::utf16_little_endian(|text: &str| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes))]
#[case::utf16_big_endian(|text: &str| utf16(text, u16::to_be_bytes))]
#[case::empty_documents(|text: &str| format!("---\n# nothing\n---\n{text}---\n...\n").into())]
fn each_input_keeps_its_values(#[case] save: fn(&str) -> Vec<u8>) {
    let sandbox = Sandbox::default();
    sandbox.write("shakedown.yaml", save(CONFIG));
    sandbox.write("my values/größe.yaml", save(VALUES));
    sandbox.write("my manifests/map.yaml", save(MANIFEST));

    // Helm itself says what it was given.
    sandbox.write_chart("app", "{{ fail (printf \"%s got %s\" .Release.Namespace (toJson .Values.merged)) }}");
    let values = json!({"mode": 420, "quoted": "1.30", "switch": true, "text": "größe\n二\n", "version": 1.3});
    sandbox.run("check").exits(2).says("`twin`").says(&format!("team got {values}"));

    sandbox.write_chart("app", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}\n");
    sandbox.run("bundle --deployer argocd --to out").exits(0);
    let files = walkdir::WalkDir::new(sandbox.path("out")).into_iter().flatten();
    let written: String = files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
    assert!(written.contains("v1.30-on") && written.contains(r#""größe\n""#), "{written}");

    let snapshot = sandbox.write("my snapshot.yaml", save(SNAPSHOT));
    let judged = Outcome::of(sandbox.command("judge --output json").arg(snapshot)).exits(1).says("größe");
    assert_eq!(judged.json()["findings"][0]["object"], "Pod/app");

    sandbox.write("foreign.yaml", save("name: stack\nbundle: {path: my bundle}\n"));
    sandbox.write("my bundle/helmfile.yaml", save("releases:\n  - name: app\n    chart: ./größe\n"));
    sandbox
        .run("check foreign.yaml")
        .exits(2)
        .says("my bundle/helmfile.yaml:")
        .says("the path `./größe` does not exist");
}

#[rstest]
#[case::latin_1(b"name: stack\n# gr\xf6\xdfe\n", "shakedown.yaml:2: the input is binary or not UTF-8")]
#[case::tabs(b"name: stack\ngate:\n\thold: 1s\n", "shakedown.yaml:3:")]
#[case::a_repeated_key(b"name: stack\nname: other\n", "shakedown.yaml:2:")]
#[case::two_documents(b"name: stack\n---\nname: other\n", "expected one YAML document")]
fn what_cannot_be_read_is_refused_with_its_cause(#[case] config: &[u8], #[case] message: &str) {
    let sandbox = Sandbox::default();
    sandbox.write("shakedown.yaml", config);
    sandbox.run("check").exits(2).says(message);
}
