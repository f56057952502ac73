//! A cursor into an object. A missing or mistyped field reads as absent, so no object can panic a rule.

use ijson::IValue;

/// A place in an object, which may hold nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Field<'a>(Option<&'a IValue>);

impl<'a> Field<'a> {
    pub(super) fn new(value: Option<&'a IValue>) -> Self {
        Self(value.filter(|value| !value.is_null()))
    }

    /// The field under one key, which may hold dots.
    pub fn key(self, key: &str) -> Self {
        // Kubernetes' maps are small, and a scan is cheaper than interning the key for a lookup.
        self.entries().find(|(name, _)| *name == key).map(|(_, field)| field).unwrap_or_default()
    }

    /// The field at a dotted path, such as `status.sync.status`.
    pub fn at(self, path: &str) -> Self {
        path.split('.').fold(self, Self::key)
    }

    /// Whether anything but null is here.
    pub fn exists(self) -> bool {
        self.0.is_some()
    }

    /// The string here, if it is one.
    pub fn str(self) -> Option<&'a str> {
        Some(self.0?.as_string()?.as_str())
    }

    /// The string here, or the empty one.
    pub fn text(self) -> &'a str {
        self.str().unwrap_or_default()
    }

    /// The integer here, if it is one.
    pub fn int(self) -> Option<i64> {
        self.0?.to_i64()
    }

    /// The boolean here, if it is one.
    pub fn bool(self) -> Option<bool> {
        self.0?.to_bool()
    }

    /// Whether `true` is here.
    pub fn is_true(self) -> bool {
        self.bool() == Some(true)
    }

    /// The items of the list here.
    pub fn items(self) -> impl DoubleEndedIterator<Item = Field<'a>> + Clone {
        let items = self.0.and_then(IValue::as_array).map(|items| items.as_slice());
        items.unwrap_or_default().iter().map(|item| Self::new(Some(item)))
    }

    /// The keys and values of the map here.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Field<'a>)> {
        let entries = self.0.and_then(IValue::as_object).into_iter().flatten();
        entries.map(|(key, value)| (key.as_str(), Self::new(Some(value))))
    }

    /// A copy as ordinary JSON.
    pub fn to_json(self) -> serde_json::Value {
        self.0.cloned().map(Into::into).unwrap_or_default()
    }
}
