//! YAML as Helm and Kubernetes read it, within stated limits.

mod outline;
mod spelling;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options};

use crate::error::{Problem, did_you_mean};
pub use outline::Outline;

const MAX_DEPTH: usize = 128;
const MAX_DOCUMENTS: usize = 200_000;
const MAX_NODES: usize = 50_000_000;

fn options(duplicate_keys: DuplicateKeyPolicy) -> Options {
    serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        // Kubernetes reads `0644` as 420.
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        strict_indentation: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: 512 << 20,
            // The cap on replayed events stops alias bombs; this ratio would only refuse honest files.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// A file of one document, read strictly: a repeated key is an error.
pub fn parse<T: DeserializeOwned>(text: &str, file: &Path) -> Result<T, Problem> {
    let documents = serde_saphyr::from_multiple_with_options(text, options(DuplicateKeyPolicy::Error));
    let mut documents: Vec<T> = documents.map_err(|error| problem(&error, file))?;
    match (documents.pop(), documents.len()) {
        (Some(document), 0) => Ok(document),
        (Some(_), others) => {
            Err(Problem::new(format!("expected one YAML document, found {}", others + 1)).at(file, None))
        }
        (None, _) => Err(Problem::new("the file is empty").at(file, None)),
    }
}

/// The documents of a manifest or values file, without the empty ones. Of a repeated key the last stands, as in Helm.
pub fn documents<T: DeserializeOwned>(text: &str, file: &Path) -> Result<Vec<T>, Problem> {
    printed(&spelling::as_go_reads(text), file)
}

/// As [`documents`], and faster, for what kubectl or the like has printed. It quotes whatever could be misread.
pub fn printed<T: DeserializeOwned>(text: &str, file: &Path) -> Result<Vec<T>, Problem> {
    serde_saphyr::from_multiple_with_options(text, options(DuplicateKeyPolicy::LastWins))
        .map_err(|error| problem(&error, file))
}

/// One document, with strings quoted wherever Go's readers would take them for something else.
pub fn to_string(value: &Value) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).expect("any JSON value is valid YAML")
}

/// Several documents in one file.
pub fn to_stream<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(|value| format!("---\n{}", to_string(value))).collect()
}

fn problem(error: &serde_saphyr::Error, file: &Path) -> Problem {
    use serde_saphyr::Error::{SerdeUnknownField, SerdeUnknownVariant};
    let message = match error.original_error() {
        SerdeUnknownField { field, expected, .. } => {
            format!("unknown key `{field}`; {}", did_you_mean(field, expected.iter().copied()))
        }
        SerdeUnknownVariant { variant, expected, .. } => {
            format!("unknown value `{variant}`; {}", did_you_mean(variant, expected.iter().copied()))
        }
        other => {
            // The problem names the line itself.
            let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            text.rsplit_once(" at line ").map_or(text.clone(), |(cause, place)| match place.split_once(", ") {
                Some((_, column)) => format!("{cause} ({column})"),
                None => cause.into(),
            })
        }
    };
    Problem::new(message).at(file, error.location().and_then(|location| location.line().try_into().ok()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Vec<Value>, Problem> {
        documents(text, Path::new("f.yaml"))
    }

    #[test]
    fn scalars_have_the_types_that_helm_reads() {
        let read =
            read("---\n# only a comment\n---\r\nbase: &b {mode: 0644}\r\nuse: {<<: *b, flag: on, text: \"on\"}\r\n")
                .unwrap();
        assert_eq!(read, [json!({"base": {"mode": 420}, "use": {"mode": 420, "flag": true, "text": "on"}})]);
    }

    #[test]
    fn written_text_reads_back_as_text() {
        let value = json!({"on": ["yes", "1.30", "0644", "1:20", "null", "a\n b \n", "{{ x }}", "1e3", "2027-01-02", "", "é\u{85}"]});
        assert_eq!(read(&to_string(&value)).unwrap(), [value]);
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let bomb: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
        assert!(read(&format!("a0: &a0 x\n{bomb}")).is_err());
        assert!(read(&"[".repeat(5000)).is_err());
    }
}
