//! Unquoted words and numbers, as the YAML reader of Helm, kubectl and Argo CD takes them.
//!
//! It differs from ours in corners that real files reach: to it `08` is a number, the commit `123e456` is text, and the
//! key `on` is `true`. So each such scalar is spelled again, on its own line, in a way that both read alike.

use std::sync::LazyLock;

use regex::Regex;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::model::pattern;

const TRUE: [&str; 11] = ["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"];
const FALSE: [&str; 11] = ["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"];
const NULL: [&str; 3] = ["null", "Null", "NULL"];

static FLOAT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$"));

/// What is not YAML is left for the reader to refuse.
pub fn as_go_reads(text: &str) -> String {
    let (mut spelled, mut copied) = (String::with_capacity(text.len()), 0);
    // For each open collection: in a map, whether a key comes next.
    let mut open: Vec<Option<bool>> = Vec::new();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let mut step = || open.last_mut().and_then(Option::as_mut).is_some_and(|next| std::mem::replace(next, !*next));
        match event {
            Event::Scalar { value, style, tag, .. } => {
                let (is_key, is_bare) = (step(), matches!(style, ScalarStyle::Plain { .. }) && tag.is_none());
                let again = is_bare.then(|| respelled(&value, is_key)).flatten();
                if let Some((again, place)) = again.zip(span.byte_range()) {
                    spelled.extend([&text[copied..place.start], &again]);
                    copied = place.end;
                }
            }
            Event::Alias { .. } => _ = step(),
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                step();
                open.push(matches!(event, Event::MappingStart { .. }).then_some(true));
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => _ = open.pop(),
            _ => {}
        }
        if open.len() > super::MAX_DEPTH {
            break;
        }
    }
    spelled + &text[copied..]
}

fn respelled(word: &str, is_key: bool) -> Option<String> {
    let quoted = || Some(format!("\"{word}\""));
    if TRUE.contains(&word) || FALSE.contains(&word) {
        return Some(TRUE.contains(&word).to_string());
    }
    if TRUE.iter().chain(&FALSE).chain(&NULL).any(|known| known.eq_ignore_ascii_case(word)) {
        return if NULL.contains(&word) { None } else { quoted() };
    }
    let is_one_word = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte));
    if !is_one_word || !word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let digits = word.replace('_', "");
    let float = FLOAT.is_match(&digits).then(|| digits.parse::<f64>().ok()).flatten().filter(|it| it.is_finite());
    match (integer(&digits), float) {
        (Some(integer), _) => Some(integer.to_string()),
        (None, Some(float)) if is_key => Some((float as f32).to_string()),
        (None, Some(float)) => Some(format!("{float:?}")),
        (None, None) => quoted(),
    }
}

/// A whole number of 64 bits, in the base that its prefix gives.
fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let bases = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let split = |(prefix, base)| Some((unsigned.strip_prefix(prefix).filter(|rest| !rest.is_empty())?, base));
    let (digits, base) = bases.into_iter().find_map(split).filter(|(digits, _)| !digits.starts_with('+'))?;
    let size = i128::from(u64::from_str_radix(digits, base).ok()?);
    Some(if text.starts_with('-') { -size } else { size }).filter(|number| *number >= i64::MIN.into())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    #[rstest]
    #[case("[y, No, oN, tRue, nULL, Null, 'on', !!str on]", json!([true, false, "oN", "tRue", "nULL", null, "on", "on"]))]
    #[case("[0, 010, 0o10, -0X1f, 0b11, 1__0, 0x, 0o8, _1]", json!([0, 8, 8, -31, 3, 10, "0x", "0o8", "_1"]))]
    #[case("[08, 1_0.5, +.5, 1e3, 99999999999999999999]", json!([8.0, 10.5, 0.5, 1000.0, 1e20]))]
    #[case("[123e456, 1.2.3, 100m, -v, 2027-01-02, 12:30]", json!(["123e456", "1.2.3", "100m", "-v", "2027-01-02", "12:30"]))]
    #[case("{on: 1, 010: [n], 1.50: {é: 08}, 'y': 4}", json!({"true": 1, "8": [false], "1.5": {"é": 8.0}, "y": 4}))]
    #[case("é: &a 123e456 # 08\nb: *a\n1.0: |\n  08\n", json!({"é": "123e456", "b": "123e456", "1": "08\n"}))]
    fn scalars_and_keys_read_as_they_do_in_helm(#[case] text: &str, #[case] expected: Value) {
        assert_eq!(crate::yaml::documents::<Value>(text, "f.yaml".as_ref()).unwrap(), [expected]);
    }
}
