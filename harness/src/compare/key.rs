//! Keyed hashes. An inventory is uploaded with its run, and a plain hash of a weak password gives the password away.

use std::borrow::Cow;
use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use regex::Regex;
use sha2::Sha256;

use crate::model::pattern;

const SHORTEST: usize = 16;
const HASH_BYTES: usize = 12;

static HASH: LazyLock<Regex> = LazyLock::new(|| pattern("<secret [0-9a-f]+>"));

/// The key under which Secret values are hashed. It must stay out of the run folder.
#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

impl Key {
    /// A key from random text.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() < SHORTEST {
            return Err(format!("a parity key needs at least {SHORTEST} characters; `openssl rand -hex 32` makes one"));
        }
        Hmac::new_from_slice(text.as_bytes()).map(Self).map_err(|error| error.to_string())
    }

    /// What tells whether two inventories were hashed under one key.
    pub(super) fn fingerprint(&self) -> String {
        self.hash(b"fingerprint", b"")
    }

    /// What stands in for a secret value.
    pub(super) fn hide(&self, value: &[u8]) -> String {
        format!("<secret {}>", self.hash(b"value", value))
    }

    fn hash(&self, purpose: &[u8], value: &[u8]) -> String {
        hex::encode(&self.0.clone().chain_update(purpose).chain_update(value).finalize().into_bytes()[..HASH_BYTES])
    }
}

/// The text with its hashes blanked, for comparing what was hashed under different keys.
pub fn without_hashes(text: &str) -> Cow<'_, str> {
    HASH.replace_all(text, "<secret>")
}
