//! A YAML document that remembers where it was written.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::model::{GroupKind, ObjectId, is_list, kinds};
use crate::yaml::Outline;

/// One document of a bundle, as it stands in a file or as a program rendered it from that file.
#[derive(Clone, Debug)]
pub struct Document {
    pub value: Arc<Value>,
    /// Relative to the bundle.
    pub file: PathBuf,
    pub outline: Arc<Outline>,
}

impl Document {
    pub fn root(&self) -> Node<'_> {
        Node { document: self, path: String::new(), value: &self.value }
    }

    /// The value at a dotted path.
    pub fn at(&self, path: &str) -> Node<'_> {
        self.root().at(path)
    }

    pub fn kind(&self) -> GroupKind {
        GroupKind::of(self.at("apiVersion").text(), self.at("kind").text())
    }

    pub fn name(&self) -> &str {
        self.at("metadata.name").text()
    }

    /// Whether it is a Kubernetes object, rather than values or a tool's settings.
    pub fn is_object(&self) -> bool {
        self.at("apiVersion").exists() && self.at("kind").exists() && self.at("metadata.name").exists()
    }

    /// Its identity when it is applied with `namespace` as the default.
    pub fn id(&self, namespace: &str) -> ObjectId {
        self.kind().id(self.at("metadata.namespace").or(namespace), self.name())
    }

    pub fn to_json(&self) -> Value {
        (*self.value).clone()
    }

    /// One entry of a ConfigMap or Secret: its place and its text.
    pub fn entry(&self, key: &str) -> Option<(Node<'_>, String)> {
        let (plain, data) = (self.at("stringData").key(key), self.at("data").key(key));
        let (node, text) = match (plain.exists(), self.kind() == kinds::SECRET) {
            (true, _) => (plain.clone(), plain.scalar()),
            (false, true) => (data.clone(), String::from_utf8(BASE64_STANDARD.decode(data.text()).ok()?).ok()?),
            (false, false) => (data.clone(), data.scalar()),
        };
        node.exists().then_some((node, text))
    }

    /// The document itself or, if it is a `List` or such as a `ConfigMapList`, its items.
    pub fn unlisted(self) -> Vec<Self> {
        if !is_list(self.at("kind").text(), self.is_object()) {
            return vec![self];
        }
        let item =
            |item: Node| Self { value: item.value.clone().into(), file: self.file.clone(), outline: Arc::default() };
        self.at("items").items().map(item).collect()
    }
}

/// A place in a document, which may hold nothing.
#[derive(Clone, Debug)]
pub struct Node<'a> {
    pub document: &'a Document,
    pub path: String,
    pub value: &'a Value,
}

impl<'a> Node<'a> {
    /// The value under one key, which may hold dots.
    pub fn key(&self, key: &str) -> Self {
        Self { document: self.document, path: Outline::join(&self.path, key), value: &self.value[key] }
    }

    pub fn at(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |node, key| node.key(key))
    }

    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let (document, path) = (self.document, self.path.clone());
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(move |(index, value)| Self { document, path: Outline::join(&path, index), value })
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub fn is_true(&self) -> bool {
        self.value.as_bool() == Some(true)
    }

    /// The string here, or the empty one.
    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    /// The string here, unless it is absent or empty.
    pub fn or<'b>(&self, default: &'b str) -> &'b str
    where
        'a: 'b,
    {
        Some(self.text()).filter(|text| !text.is_empty()).unwrap_or(default)
    }

    /// The string here, or the spelling of a number or boolean.
    pub fn scalar(&self) -> String {
        match self.value {
            Value::Number(_) | Value::Bool(_) => self.value.to_string(),
            _ => self.text().into(),
        }
    }

    /// Whether a number, `true`, or text or a list that is not empty is here, at any depth.
    pub fn is_set(&self) -> bool {
        match self.value {
            Value::Object(entries) => entries.keys().any(|key| self.key(key).is_set()),
            Value::Array(items) => !items.is_empty(),
            Value::Number(_) => true,
            _ => self.is_true() || !self.text().is_empty(),
        }
    }

    /// Whether the map here has a key that is not among `known`.
    pub fn has_more_than(&self, known: &[&str]) -> bool {
        self.value.as_object().into_iter().flatten().any(|(key, _)| !known.contains(&key.as_str()))
    }

    /// Whether the map here has one of these keys.
    pub fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.key(key).exists())
    }
}
