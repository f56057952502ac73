//! Objects and lists, decoded as they arrive and without their bulk.

use std::fmt;

use bytes::{Buf, BytesMut};
use ijson::{IArray, IObject, IString, IValue};
use serde::Deserialize;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Resource;
use super::request::{Incoming, unreadable};
use crate::deadline::Attempt;
use crate::model::Object;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// How much to have at hand before decoding, so that few values are cut off and decoded twice.
const READ_AHEAD: usize = 256 << 10;

/// An object's JSON without `managedFields` and, if `LEAN`, without its last-applied copy and CRD schemas.
pub struct Trimmed<const LEAN: bool>(IValue);

impl<const LEAN: bool> Trimmed<LEAN> {
    /// Items of built-in lists and metadata-only objects do not say what they are.
    pub fn into_object(mut self, resource: &Resource) -> Result<Object, Attempt> {
        if let Some(fields) = self.0.as_object_mut() {
            fields.insert("apiVersion", resource.api_version.as_str());
            fields.insert("kind", resource.kind.kind.as_ref());
        }
        Object::from_body(self.0).map_err(|field| unreadable(format_args!("an object has no {field}")))
    }

    /// The string under these keys, or the empty one.
    pub fn text(&self, keys: &[&str]) -> &str {
        let found = keys.iter().try_fold(&self.0, |value, key| value.as_object()?.get(*key));
        found.and_then(IValue::as_string).map_or("", IString::as_str)
    }
}

impl<'de, const LEAN: bool> Deserialize<'de> for Trimmed<LEAN> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Cut::Within(if LEAN { LEAN_CUTS } else { CUTS }).deserialize(deserializer).map(Self)
    }
}

/// What to leave out of a value. The cuts of a list apply to each of its items.
#[derive(Clone, Copy)]
enum Cut {
    All,
    Within(&'static [(&'static str, Cut)]),
}

const CUTS: &[(&str, Cut)] = &[("metadata", Cut::Within(&[("managedFields", Cut::All)]))];
const LEAN_CUTS: &[(&str, Cut)] = &[
    (
        "metadata",
        Cut::Within(&[("managedFields", Cut::All), ("annotations", Cut::Within(&[(LAST_APPLIED, Cut::All)]))]),
    ),
    ("spec", Cut::Within(&[("versions", Cut::Within(&[("schema", Cut::Within(&[("openAPIV3Schema", Cut::All)]))]))])),
];

impl<'de> DeserializeSeed<'de> for Cut {
    type Value = IValue;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<IValue, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<IValue, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for Cut {
    type Value = IValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<IValue, E> {
        Ok(IValue::NULL)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<IValue, A::Error> {
        let mut kept = IArray::new();
        while let Some(item) = items.next_element_seed(self)? {
            kept.push(item);
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<IValue, A::Error> {
        let cuts = if let Self::Within(cuts) = self { cuts } else { &[] };
        let mut kept = IObject::new();
        while let Some(key) = entries.next_key::<IString>()? {
            let value = match cuts.iter().find(|(name, _)| key == **name) {
                Some((_, Self::All)) => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
                Some((_, inner)) => entries.next_value_seed(*inner)?,
                None => entries.next_value()?,
            };
            kept.insert(key, value);
        }
        Ok(kept.into())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ListMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next_page: String,
    pub remaining_item_count: Option<usize>,
}

/// A body that is decoded one JSON value at a time, so that memory does not grow with its length.
pub struct Values {
    incoming: Incoming,
    buffer: BytesMut,
    ended: bool,
}

impl Values {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming, buffer: BytesMut::new(), ended: false }
    }

    /// Reads a list and hands over each item. One that is cut short is an error, never a shorter list.
    pub async fn list<T: DeserializeOwned>(
        mut self,
        mut each: impl FnMut(T) -> Result<(), Attempt>,
    ) -> Result<ListMeta, Attempt> {
        let (mut meta, mut has_items) = (ListMeta::default(), false);
        self.eat(b'{').await?;
        while !self.eat(b'}').await? {
            let key: String = self.value().await?;
            self.eat(b':').await?;
            has_items |= key == "items";
            if key == "metadata" {
                meta = self.value().await?;
            } else if key == "items" && self.eat(b'[').await? {
                while !self.eat(b']').await? {
                    each(self.value().await?)?;
                    self.eat(b',').await?;
                }
            } else {
                self.value::<IgnoredAny>().await?;
            }
            self.eat(b',').await?;
        }
        // Reading to the end returns the connection to the pool.
        self.fill(usize::MAX).await?;
        if has_items { Ok(meta) } else { Err(unreadable("it has no items")) }
    }

    /// The next line of a watch; `None` when the server has closed it.
    pub async fn line(&mut self) -> Result<Option<BytesMut>, Attempt> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                return Ok(Some(self.buffer.split_to(searched + end + 1)));
            }
            if self.ended {
                return Ok(Some(self.buffer.split()).filter(|rest| !rest.is_empty()));
            }
            searched = self.buffer.len();
            self.fill(searched + 1).await?;
        }
    }

    async fn value<T: DeserializeOwned>(&mut self) -> Result<T, Attempt> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    let used = values.byte_offset();
                    self.buffer.advance(used);
                    return Ok(value);
                }
                Some(Err(error)) if self.ended || !error.is_eof() => return Err(unreadable(error)),
                None if self.ended => return Err(unreadable("it ends early")),
                _ => {}
            }
            self.fill(READ_AHEAD.max(2 * self.buffer.len())).await?;
        }
    }

    /// Steps over this punctuation, if it comes next.
    async fn eat(&mut self, mark: u8) -> Result<bool, Attempt> {
        loop {
            self.fill(1).await?;
            match self.buffer.first().copied() {
                Some(next) if next == mark || next.is_ascii_whitespace() => {
                    self.buffer.advance(1);
                    if next == mark {
                        return Ok(true);
                    }
                }
                _ => return Ok(false),
            }
        }
    }

    async fn fill(&mut self, wanted: usize) -> Result<(), Attempt> {
        while !self.ended && self.buffer.len() < wanted {
            match self.incoming.chunk().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => self.ended = true,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_bulk_is_cut() {
        let object = json!({
            "metadata": {"managedFields": [{}], "annotations": {LAST_APPLIED: "{}", "kept": "é"}},
            "spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": {}}}, 1.5, null], "managedFields": -1},
        });
        let text = object.to_string();
        let lean: Trimmed<true> = serde_json::from_str(&text).unwrap();
        let spec = json!({"versions": [{"name": "v1", "schema": {}}, 1.5, null], "managedFields": -1});
        assert_eq!(Value::from(lean.0), json!({"metadata": {"annotations": {"kept": "é"}}, "spec": spec}));

        let whole: Trimmed<false> = serde_json::from_str(&text).unwrap();
        let metadata = json!({"annotations": object["metadata"]["annotations"]});
        assert_eq!(Value::from(whole.0), json!({"metadata": metadata, "spec": object["spec"]}));
    }
}
