//! Regular expressions that the program itself writes.

use regex::Regex;

/// Panics on one that is not valid, so it is never for a user's.
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
