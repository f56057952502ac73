//! Places in an object, written as jq writes them.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::pattern;

/// One step down into a value.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// The path in jq's syntax.
pub fn written(path: &[Step]) -> String {
    let is_word = |key: &str| {
        key.starts_with(|first: char| !first.is_ascii_digit())
            && key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    let steps = path.iter().map(|step| match step {
        Step::Key(key) if is_word(key) => format!(".{key}"),
        Step::Key(key) => format!("[{}]", Value::from(key.as_str())),
        Step::Index(index) => format!("[{index}]"),
    });
    let text: String = steps.collect();
    if text.starts_with('.') { text } else { format!(".{text}") }
}

/// A path in which `[]` stands for any step, and a `*` at the end of a key for any further text.
#[derive(Clone, Debug, Default)]
pub struct Pattern(Vec<Option<Step>>);

impl Pattern {
    /// Whether the path is this place.
    pub(super) fn is(&self, path: &[Step]) -> bool {
        self.0.len() == path.len() && self.covers(path)
    }

    /// Whether the path is this place or lies below it.
    pub(super) fn covers(&self, path: &[Step]) -> bool {
        let fits = |(wanted, step): (&Option<Step>, &Step)| match (wanted, step) {
            (Some(Step::Key(wanted)), Step::Key(key)) => {
                wanted.strip_suffix('*').map_or(wanted == key, |start| key.starts_with(start))
            }
            (wanted, step) => wanted.as_ref().is_none_or(|wanted| wanted == step),
        };
        self.0.len() <= path.len() && self.0.iter().zip(path).all(fits)
    }
}

static STEP: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#""(?:[^"\\]|\\.)*""#;
    let step = format!(
        r#"^(?:\.(?<bare>[^.\[\]"\s|]+)|\.(?<dotted>{quoted})|\.?\[(?:(?<quoted>{quoted})|(?<index>[0-9]+)|\*?)\])"#
    );
    pattern(&step)
});

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refusal =
            || format!(r#"`{text}` is no path; write it as reports do, such as .data.y or .metadata.labels["a/b"]"#);
        let (mut rest, mut steps) = (text, Vec::new());
        while text != "." && (steps.is_empty() || !rest.is_empty()) {
            let found = STEP.captures(rest).ok_or_else(refusal)?;
            steps.push(
                match (found.name("bare"), found.name("dotted").or(found.name("quoted")), found.name("index")) {
                    (Some(key), ..) => Some(Step::Key(key.as_str().into())),
                    (_, Some(key), _) => Some(Step::Key(serde_json::from_str(key.as_str()).map_err(|_| refusal())?)),
                    (.., Some(index)) => Some(Step::Index(index.as_str().parse().map_err(|_| refusal())?)),
                    _ => None,
                },
            );
            rest = &rest[found[0].len()..];
        }
        Ok(Self(steps))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(r#".items[2]["a.b/c"]"#, Some(true))]
    #[case(r#".items[]."a.b/*""#, Some(true))]
    #[case(".items", Some(true))]
    #[case(".", Some(true))]
    #[case(".item", Some(false))]
    #[case(".items[1]", Some(false))]
    #[case("items", None)]
    #[case(".items[", None)]
    #[case("", None)]
    fn patterns_cover_what_lies_below(#[case] pattern: &str, #[case] covers: Option<bool>) {
        let path = [Step::Key("items".into()), Step::Index(2), Step::Key("a.b/c".into())];
        assert_eq!(written(&path), r#".items[2]["a.b/c"]"#);
        assert_eq!(pattern.parse::<Pattern>().ok().map(|pattern| pattern.covers(&path)), covers);
    }
}
