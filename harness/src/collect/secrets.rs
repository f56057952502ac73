//! The values of a cluster's Secrets, which its programs may quote in a log, an event or a status.
//!
//! They stay out of the process's own mask, since many are ordinary words that would mangle every report.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::redact;
use crate::api::Api;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::model::{Object, kinds, pattern};
use crate::secret::{MASK, SHORTEST_MASKED};

/// A longer value is a whole file, of which only the likely credentials are looked for.
const LONGEST_VALUE: usize = 4096;
const PATTERN_BYTES: usize = 1 << 30;

/// The keys under which a Secret says where a credential is used, and by whom.
static PUBLIC_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?i)(?:^|[_.-])(?:(?:user|host|db)?name|namespace|type|host|port|user|database|region|server|crt)$")
});

/// The fields that identify things, or that the rules compare. A password that is also a name must not change them.
const STRUCTURAL: &str = "apiVersion group kind name namespace uid labels selector nodeSelector nodeName image type \
                          status state phase reason repoURL url object component verdict blame";

/// Hides the values of some Secrets, and whatever else looks like a credential.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Regex>);

impl Secrets {
    /// The Secrets of one namespace or of all.
    pub async fn read(api: &Api, namespace: Option<&str>, deadline: &Deadline) -> Result<Self> {
        let secrets = api.list_by_fields(&kinds::SECRET, namespace, "type!=helm.sh/release.v1", deadline).await?;
        Self::of(secrets.iter().flat_map(credentials))
    }

    /// The Secrets among a stack's objects, which a deployer may quote before it has made them. A part of a name is none.
    pub fn among<'a>(objects: impl Iterator<Item = &'a Object> + Clone) -> Result<Self> {
        let values = objects.clone().filter(|object| *object.kind() == kinds::SECRET).flat_map(credentials);
        Self::of(values.filter(|value| !objects.clone().any(|object| object.is_named_with(value))))
    }

    pub fn and(self, others: &Self) -> Self {
        Self([self.0, others.0.clone()].concat())
    }

    fn of(values: impl Iterator<Item = String>) -> Result<Self> {
        let spellings = values.flat_map(|value| {
            let quoted = Value::from(value.as_str()).to_string();
            [quoted[1..quoted.len() - 1].to_owned(), BASE64_STANDARD.encode(&value), value]
        });
        // The first alternative that matches wins, so a value must come before its own beginning.
        let longest_first = spellings.unique().sorted_by_key(|text| Reverse(text.len()));
        let pattern = longest_first.map(|text| regex::escape(&text)).join("|");
        let build = || RegexBuilder::new(&pattern).size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES).build();
        let built: Result<_, _> = (!pattern.is_empty()).then(build).into_iter().collect();
        // The library's error may quote the pattern.
        built.map(Self).map_err(|_| Error::environment("there are too many values to look for"))
    }

    /// A log or a message that is safe to upload.
    pub fn text(&self, text: &str) -> String {
        redact::text(&self.values_hidden(text))
    }

    /// The text without these Secrets' values, and otherwise as it is.
    fn values_hidden<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let hide = |text: Cow<'a, str>, values: &Regex| {
            if values.is_match(&text) { values.replace_all(&text, MASK).into_owned().into() } else { text }
        };
        self.0.iter().fold(text.into(), hide)
    }

    pub fn hide(&self, text: &mut String) {
        if let Cow::Owned(hidden) = self.values_hidden(text) {
            *text = hidden;
        }
    }

    /// An object that is safe to upload.
    pub fn object(&self, object: &Object) -> Value {
        let mut json = object.to_json();
        self.hide_in(&mut json);
        redact::object(json)
    }

    /// Hides the values in each string that is not structural.
    pub fn hide_in(&self, json: &mut Value) {
        match json {
            Value::String(text) => self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(entries) => {
                for (key, value) in entries {
                    let is_flat = value.is_string() || key == "labels" || key.ends_with("elector");
                    if !(is_flat && STRUCTURAL.split(' ').any(|field| field == key)) {
                        self.hide_in(value);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Each value of a Secret, and the likely credentials inside each, such as the password of a URL.
fn credentials(secret: &Object) -> Vec<String> {
    let is_repository = secret.label("argocd.argoproj.io/secret-type").is_some();
    let mut found = Vec::new();
    for (key, value) in secret.secret_data().filter_map(|(key, value)| Some((key, value.ok()?))) {
        let is_public = PUBLIC_KEY.is_match(key) || (is_repository && matches!(key, "url" | "project"));
        found.extend(redact::likely(&value).chain((!is_public).then(|| value.trim())).map(str::to_owned));
    }
    found.retain(|value| (SHORTEST_MASKED..=LONGEST_VALUE).contains(&value.len()));
    found
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn secrets() -> Secrets {
        let data = [
            ("a", "open\"sesame\n"),
            ("b", "postgres"),
            ("c", "postgres-and-more"),
            ("dsn", "mysql://app:in-a-url@db/x"),
            ("app.yaml", "mode: fastest\npassword: 'in-a-file'\n"),
            ("admin-user", "administrator"),
        ];
        let data = Value::from_iter(data.map(|(key, value)| (key, BASE64_STANDARD.encode(value))));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data});
        Secrets::among([Object::from_json(secret).unwrap()].iter()).unwrap()
    }

    #[rstest]
    #[case(r#"tried open"sesame, "open\"sesame" and b3BlbiJzZXNhbWU="#, r#"tried ***, "***" and ***"#)]
    #[case("postgres-and-more", "***")]
    #[case("in-a-url or in-a-file", "*** or ***")]
    #[case("administrator is fastest", "administrator is fastest")]
    fn a_quoted_value_is_hidden(#[case] given: &str, #[case] shown: &str) {
        assert_eq!(secrets().text(given), shown);
    }

    #[test]
    fn a_large_clusters_keys_fit_in_one_pattern() {
        let key = |n: u32| format!("{n}-key-").repeat(200);
        let data = Value::from_iter((0..300).map(|n| (format!("key{n}"), BASE64_STANDARD.encode(key(n)))));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data});
        let log = "an ordinary line of a log\n".repeat(20_000);
        let secrets = Secrets::among([Object::from_json(secret).unwrap()].iter()).unwrap();
        assert!(secrets.text(&format!("{log}{}", key(299))) == log + MASK);
    }

    #[test]
    fn a_status_is_masked_and_names_stay() {
        let pod = |said: &str| {
            let state = json!({"terminated": {"message": format!("cannot log in with {said}")}});
            json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "postgres-0", "labels": {"app": "postgres"}},
                "status": {"containerStatuses": [{"name": "postgres", "state": state}]},
            })
        };
        assert_eq!(secrets().object(&Object::from_json(pod("postgres")).unwrap()), pod(MASK));
    }
}
