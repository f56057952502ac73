//! Credentials, and the mask that keeps them out of everything that is recorded.

use std::borrow::Cow;
use std::fmt;
use std::sync::{PoisonError, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};

/// What stands in for a secret.
pub const MASK: &str = "***";
/// Masking anything shorter would mangle ordinary words, and so give the secret away.
pub const SHORTEST_MASKED: usize = 6;

static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// A value that must not be shown. Making one teaches [`mask`] to hide it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        let value = value.into();
        let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        if value.len() >= SHORTEST_MASKED && !known.contains(&value) {
            known.extend([value.clone(), BASE64_STANDARD.encode(&value)]);
            // Hiding a secret that is part of another first would leave the rest of that one showing.
            known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
        Self(value)
    }

    /// A fresh token of 128 bits.
    pub fn random() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the system has a source of randomness");
        Self::new(hex::encode(bytes))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// The text with every known secret hidden.
pub fn mask(text: &str) -> Cow<'_, str> {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    known
        .iter()
        .fold(text.into(), |text, secret| if text.contains(secret) { text.replace(secret, MASK).into() } else { text })
}

/// Hides every known secret in each string of a JSON value.
pub fn mask_json(value: &mut serde_json::Value) {
    use serde_json::Value;
    match value {
        Value::String(text) => {
            if let Cow::Owned(masked) = mask(text) {
                *text = masked;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(mask_json),
        Value::Object(entries) => entries.values_mut().for_each(mask_json),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_in_plain_and_in_base64() {
        let secret = Secret::new("open\"sesame");
        let mut value =
            serde_json::json!({"log": ["login open\"sesame failed", BASE64_STANDARD.encode(secret.expose())]});
        mask_json(&mut value);
        assert_eq!(value, serde_json::json!({"log": ["login *** failed", "***"]}));
        assert_eq!(format!("{secret:?}"), "***");
    }

    #[test]
    fn a_secret_that_holds_an_earlier_one_is_hidden_whole() {
        let _ = ["inner-part", "inner-part-and-the-rest"].map(Secret::new);
        assert_eq!(mask("inner-part-and-the-rest"), MASK);
    }
}
