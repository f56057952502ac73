//! Users' text stays text, wherever it is shown.

use itertools::Itertools;

/// The text without colour codes, and with every other control character but newline and tab spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in console::strip_ansi_codes(&text.replace("\r\n", "\n")).chars() {
        // Line separators, overrides of the writing direction, and the two characters that XML forbids.
        let misleads = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if misleads || (c.is_control() && c != '\n' && c != '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Text that neither a terminal nor a CI runner will take for a command. Later lines are indented.
pub fn inert(text: &str) -> String {
    // GitHub's runner obeys `::` after any indentation, and `##[` anywhere in a line, as Azure's does `##vso[`.
    let text = printable(text).replace("##[", "##\\[").replace("##vso[", "##vso\\[");
    let defuse = |line: &str| match line.trim_start().starts_with("::") {
        true => line.replacen("::", "\\::", 1),
        false => line.to_owned(),
    };
    text.trim_end().lines().map(defuse).join("\n  ")
}

/// As [`inert`], on one line.
pub fn one_line(text: &str) -> String {
    inert(text).split_whitespace().join(" ")
}

/// Text that Markdown shows as it is, in a sentence or in a table's cell.
pub fn markdown(text: &str) -> String {
    let chars = printable(text.trim()).chars().collect_vec();
    let is_inside_word =
        |at: usize| at > 0 && [at - 1, at + 1].iter().all(|at| chars.get(*at).is_some_and(|c| c.is_alphanumeric()));
    let escaped = chars.iter().enumerate().map(|(at, c)| match c {
        '\n' => "<br>".into(),
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '_' if is_inside_word(at) => c.to_string(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => format!("\\{c}"),
        ':' if at > 0 && chars[at - 1] == ':' => "\\:".into(),
        '-' | '+' if at == 0 && chars.get(1).is_some_and(|next| !next.is_alphanumeric()) => format!("\\{c}"),
        _ => c.to_string(),
    });
    escaped.collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("a\n::error::x", "a\n  \\::error::x")]
    #[case(" \u{a0}::stop-commands::x", " \u{a0}\\::stop-commands::x")]
    #[case("a\r::error::x", "a\\r::error::x")]
    #[case("a ##[error]x ##vso[task.complete]", "a ##\\[error]x ##vso\\[task.complete]")]
    #[case("#\u{1b}[0m#[group]\n:\u{1b}[1m:debug::", "##\\[group]\n  \\::debug::")]
    #[case("\u{1b}[31mred\u{1b}[0m\0\u{202e}", "red\\u{0}\\u{202e}")]
    #[case("dial [::1]:80\r\nstd::io\n", "dial [::1]:80\n  std::io")]
    fn no_line_is_a_command(#[case] text: &str, #[case] shown: &str) {
        assert_eq!(inert(text), shown);
    }
}
