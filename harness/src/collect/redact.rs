//! Hides what looks like a credential in the cluster's objects and logs, whose secrets the harness was never told.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::pattern;
use crate::secret::{self, MASK};

const WORDS: &str = "password|passwd|passphrase|secret|token|credential|(?:api|access|private|license|secret)[_.-]?key";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A name such as `DB_PASSWORD`, `apiKey` or `HF_TOKEN`, but not `secretName` or `tokenExpirationSeconds`.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!("(?i)(?:{WORDS}|[_.-](?:key|pass|pwd|auth|dsn))s?(?:[_.-]?(?:id|value|data|b64|base64))?$"))
});

/// Each pattern's first group is kept, and the rest of its match is hidden. The first pattern also matches prose.
static IN_TEXT: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    let value = r#"(?:"[^"\n]*"|'[^'\n]*'|[^\s,;&"']+)"#;
    [
        &format!(r#"(?i)((?:{WORDS})s?(?:: +|["']: *)){value}"#),
        &format!("(?i)((?:{WORDS})s?=){value}"),
        r"(?i)(\bbearer +|authorization: *basic +)[\w.~+/=-]{8,}",
        r"(://[^/\s:@]*:)[^/\s@]+(?<after>@)",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?<after>-----END|\z)",
        r"()\b(?:eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|(?:AKIA|ASIA)[0-9A-Z]{16}|gh[pousr]_\w{30,}|nvapi-[\w-]{20,}|hf_\w{30,})",
    ]
    .map(pattern)
});

/// A log or a message, with known secrets and likely ones hidden.
pub fn text(text: &str) -> String {
    hide_matches(text, &*IN_TEXT)
}

fn hide_matches(text: &str, patterns: &[Regex]) -> String {
    let replacement = format!("${{1}}{MASK}${{after}}");
    let known = secret::mask(text).into_owned();
    patterns.iter().fold(known, |text, pattern| pattern.replace_all(&text, &replacement).into_owned())
}

/// The parts of a text that look like credentials.
pub(super) fn likely(text: &str) -> impl Iterator<Item = &str> {
    IN_TEXT.iter().flat_map(move |pattern| pattern.captures_iter(text)).filter_map(move |found| {
        let end = found.name("after").map_or(found.get(0)?.end(), |after| after.start());
        Some(text[found.get(1)?.end()..end].trim().trim_matches(['"', '\'']))
    })
}

/// An object with its likely secrets hidden. Its status keeps its wording, since the rules read it.
pub(super) fn object(mut json: Value) -> Value {
    let is_secret = json["kind"] == "Secret";
    if let Some(annotations) = json.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(LAST_APPLIED);
    }
    for (key, value) in json.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "data" | "stringData" if is_secret => hide(value),
            "binaryData" => hide(value),
            "status" => scrub(value, false),
            _ => scrub(value, true),
        }
    }
    secret::mask_json(&mut json);
    json
}

/// `in_text` is off in a status, except where it repeats the spec as Argo CD's does. Without it, prose such as
/// `failed to fetch token: unauthorized` stays.
fn scrub(value: &mut Value, in_text: bool) {
    match value {
        Value::String(string) => *string = hide_matches(string, &IN_TEXT[usize::from(!in_text)..]),
        Value::Array(items) => {
            let mut follows_flag = false;
            for item in items {
                let is_flag = item.as_str().is_some_and(|word| word.starts_with('-') && SECRET_NAME.is_match(word));
                let is_value = follows_flag && item.as_str().is_some_and(|word| !word.starts_with('-'));
                if is_value {
                    hide(item)
                } else {
                    scrub(item, in_text)
                }
                follows_flag = is_flag;
            }
        }
        Value::Object(entries) => {
            let names_secret =
                entries.get("name").and_then(Value::as_str).is_some_and(|name| SECRET_NAME.is_match(name));
            for (key, value) in entries {
                match key.as_str() {
                    "value" if names_secret => hide(value),
                    "source" | "sources" => scrub(value, true),
                    "labels" | "matchLabels" | "selector" | "nodeSelector" => {}
                    name if value.is_string() && SECRET_NAME.is_match(name) => hide(value),
                    _ => scrub(value, in_text),
                }
            }
        }
        _ => {}
    }
}

fn hide(value: &mut Value) {
    match value {
        Value::Object(entries) => entries.values_mut().for_each(hide),
        other => *other = MASK.into(),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("login with password=hunter2 failed", "login with password=*** failed")]
    #[case(r#"{"apiKey": "a b", "user": "x"}"#, r#"{"apiKey": ***, "user": "x"}"#)]
    #[case("dial postgres://app:hunter2@db:5432/x", "dial postgres://app:***@db:5432/x")]
    #[case("Authorization: Bearer abc.def-123", "Authorization: Bearer ***")]
    #[case(r#"secret "db" not found"#, r#"secret "db" not found"#)]
    fn likely_secrets_in_text_are_hidden(#[case] given: &str, #[case] shown: &str) {
        assert_eq!(text(given), shown);
    }

    #[test]
    fn an_object_keeps_its_shape_but_no_secret() {
        let secret = object(json!({
            "apiVersion": "v1", "kind": "Secret", "data": {"release": "SDRzSQ=="},
            "metadata": {"name": "a", "annotations": {LAST_APPLIED: "hunter2"}},
        }));
        assert_eq!((&secret["data"], &secret["metadata"]["annotations"]), (&json!({"release": MASK}), &json!({})));

        let pod = |hidden: &str| {
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {
                "env": [{"name": "DB_PASSWORD", "value": hidden}, {"name": "MODE", "value": "fast"}],
                "args": ["--token", hidden, format!("--api-key={hidden}")],
                "volumes": [{"secret": {"secretName": "db"}}], "tolerations": [{"key": "gpu"}],
            }, "status": {
                "message": format!("cannot fetch token: unauthorized at https://app:{hidden}@r/?token={hidden}"),
            }})
        };
        assert_eq!(object(pod("hunter2")), pod(MASK));
    }
}
