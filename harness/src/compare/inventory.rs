//! What one lane left, without its noise and without its secrets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Key;
use super::noise::{self, Rule};
use super::path::Step;
use crate::config::parity::{Ignore, Parity};
use crate::model::{Deployer, FORMAT_VERSION, Object, ObjectId, SetAside, kinds, pattern};

/// The inventory's name in a lane's folder.
pub const INVENTORY_FILE: &str = "inventory.json";
/// What stands in for a value that each render makes anew.
pub(super) const GENERATED: &str = "<generated>";
/// A shorter Secret value would also match ordinary words.
const SHORTEST_SOUGHT: usize = 8;
/// Maps that mean the same whether they are empty or absent.
const OPTIONAL_MAPS: [&str; 3] = ["labels", "annotations", "data"];

const VERSION: &str = r"([0-9]+\.[0-9]+\.[0-9]+(?:-[0-9A-Za-z.-]+?)??)";
/// Templates turn the `+` into `_` or `-` for labels, and may cut the text short.
static DIGEST_SUFFIX: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!("{VERSION}(?:[+_-][0-9a-f]{{12}}|[+_][0-9a-f]{{1,11}}$)")));
/// A version with the parts that Flux drops when it appends the digest: a leading `v` and any build metadata.
static DRESSED_VERSION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"v?([0-9]+\.[0-9]+\.[0-9]+(?:-[0-9A-Za-z.-]+)?)(?:[+_][0-9A-Za-z.-]+)?"));

/// What a lane installed.
pub struct Installed<'a> {
    /// What installed it.
    pub deployer: Deployer,
    /// The live state of the objects that the stack declares.
    pub live: &'a [Object],
    /// The hooks that ran, as `Kind/name`.
    pub hooks: Vec<String>,
    /// The stack's objects, rendered twice.
    pub renders: [&'a [Object]; 2],
    /// A digest of all that they were rendered from, if there is one.
    pub stack: Option<String>,
}

/// A lane's objects, ready to compare and safe to publish.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    format_version: u32,
    pub(super) deployer: Deployer,
    pub(super) key_fingerprint: String,
    /// The stack's digest, if every hidden value is the one that the stack renders. It then stands for them all.
    #[serde(default)]
    pub(super) secrets_rendered_from: Option<String>,
    pub(super) hooks: BTreeSet<String>,
    pub(super) ignore: Vec<Ignore>,
    pub(super) set_aside: Vec<SetAside>,
    pub(super) objects: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: ObjectId,
    pub fields: Value,
}

impl Inventory {
    /// Takes the noise out of the live objects, and hashes their secrets under `key`.
    pub fn new(installed: Installed, config: &Parity, key: &Key) -> Self {
        let renders =
            installed.renders.map(|objects| objects.iter().map(|one| (one.id(), one)).collect::<HashMap<_, _>>());
        let mut cleaner = Cleaner {
            key,
            is_flux: installed.deployer == Deployer::Flux,
            secrets: secret_texts(&installed),
            hits: BTreeMap::new(),
            hid_unrendered: false,
        };
        let live = installed.live.iter().sorted_by_key(|object| object.id()).dedup_by(|a, b| a.id() == b.id());
        let objects = live.map(|object| {
            let id = object.id();
            let unplaced = id.kind.id("", &id.name);
            let rendered =
                renders.each_ref().map(|render| render.get(id).or(render.get(&unplaced)).map(|one| opened(one)));
            let mut fields = opened(object);
            cleaner.clean(object, &mut Vec::new(), &mut fields, rendered.each_ref().map(Option::as_ref));
            Entry { id: id.clone(), fields }
        });
        Self {
            format_version: FORMAT_VERSION,
            deployer: installed.deployer,
            key_fingerprint: key.fingerprint(),
            hooks: installed.hooks.into_iter().collect(),
            ignore: config.ignore.clone(),
            objects: objects.collect(),
            secrets_rendered_from: installed.stack.filter(|_| !cleaner.hid_unrendered),
            set_aside: cleaner.hits.into_values().collect(),
        }
    }
}

/// The object as JSON, without what its id says, and with all of a Secret's text decoded under `data`.
fn opened(object: &Object) -> Value {
    let mut json = object.to_json();
    if let Some(metadata) = json.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| key != "name" && key != "namespace");
    }
    if let Some(secret) = json.as_object_mut().filter(|_| *object.kind() == kinds::SECRET) {
        secret.remove("stringData");
        secret.insert("data".into(), secret_data(object).collect());
    }
    json
}

fn secret_data(secret: &Object) -> impl Iterator<Item = (&str, String)> {
    secret.secret_data().map(|(name, text)| (name, text.unwrap_or_else(|encoded| format!("base64:{encoded}"))))
}

/// The Secret values to look for in other fields, longest first. One that is part of an object's name is no secret.
fn secret_texts(Installed { live, renders, .. }: &Installed) -> Vec<String> {
    let secrets = live.iter().chain(renders[0]).filter(|object| *object.kind() == kinds::SECRET);
    let is_public = |text: &str| live.iter().any(|object| object.is_named_with(text));
    let texts = secrets.flat_map(secret_data).map(|(_, text)| text.trim().to_owned()).unique();
    let texts = texts.filter(|text| text.len() >= SHORTEST_SOUGHT && !is_public(text));
    texts
        .flat_map(|text| [BASE64_STANDARD.encode(&text), text])
        .sorted_by_key(|text| std::cmp::Reverse(text.len()))
        .collect()
}

struct Cleaner<'a> {
    key: &'a Key,
    is_flux: bool,
    secrets: Vec<String>,
    hits: BTreeMap<&'static str, SetAside>,
    hid_unrendered: bool,
}

impl Cleaner<'_> {
    fn hit(&mut self, rule: Rule) {
        self.hits.entry(rule.name).or_insert_with(|| rule.with_hits(0)).hits += 1;
    }

    /// Cleans one field, given what the two renders have there. Returns whether to keep it.
    fn clean(&mut self, object: &Object, path: &mut Vec<Step>, live: &mut Value, renders: [Option<&Value>; 2]) -> bool {
        let declared = renders[0].filter(|value| !value.is_null() && value.as_str() != Some(""));
        if let Some(rule) = noise_rule(object, path, live, declared.is_some()) {
            self.hit(rule);
            return false;
        }
        let same_shape = match renders {
            [Some(Value::Object(first)), Some(Value::Object(second))] => first.keys().eq(second.keys()),
            [Some(Value::Array(first)), Some(Value::Array(second))] => first.len() == second.len(),
            [Some(first), Some(second)] => first == second,
            _ => true,
        };
        if !same_shape {
            self.hit(noise::PER_RENDER);
            *live = GENERATED.into();
            return true;
        }
        match live {
            Value::Null => return false,
            Value::Object(entries) => {
                entries.retain(|key, value| {
                    path.push(Step::Key(key.clone()));
                    let keep = self.clean(object, path, value, renders.map(|render| render?.get(key)));
                    path.pop();
                    keep && !(OPTIONAL_MAPS.contains(&key.as_str())
                        && value.as_object().is_some_and(|map| map.is_empty()))
                });
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    path.push(Step::Index(index));
                    let rendered = renders.map(|render| counterpart(render?, index, item));
                    self.clean(object, path, item, rendered);
                    path.pop();
                }
            }
            Value::String(text) => self.clean_text(object, path, text, declared.and_then(Value::as_str)),
            _ => {}
        }
        true
    }

    fn clean_text(&mut self, object: &Object, path: &[Step], text: &mut String, declared: Option<&str>) {
        if self.is_flux && declared != Some(text) && DIGEST_SUFFIX.is_match(text) {
            self.hit(noise::FLUX_VERSION);
            let bare = DIGEST_SUFFIX.replace_all(text, "$1").into_owned();
            let plain = |text: &str| DRESSED_VERSION.replace_all(text, "$1").into_owned();
            *text = declared.filter(|declared| plain(declared) == plain(&bare)).map_or(bare, str::to_owned);
        }
        let is_unrendered = declared.unwrap_or_default() != text;
        if *object.kind() == kinds::SECRET && matches!(path, [Step::Key(top), _] if top == "data") {
            self.hid_unrendered |= is_unrendered;
            *text = self.key.hide(text.as_bytes());
            return;
        }
        for secret in &self.secrets {
            if text.contains(secret) {
                self.hid_unrendered |= is_unrendered;
                *text = text.replace(secret, &self.key.hide(secret.as_bytes()));
            }
        }
    }
}

/// The rendered item that a live one came from. Admission may have put others before it.
fn counterpart<'a>(rendered: &'a Value, index: usize, item: &Value) -> Option<&'a Value> {
    let by_name = item.get("name").and_then(|name| {
        rendered.as_array()?.iter().filter(|other| other.get("name") == Some(name)).exactly_one().ok()
    });
    by_name.or(rendered.get(index))
}

fn noise_rule(object: &Object, path: &[Step], live: &Value, is_declared: bool) -> Option<Rule> {
    let is_hash = |text: &str| text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let particular = match path {
        [.., Step::Key(address)] if address == "clusterIP" && live == "None" => return None,
        [Step::Key(rules)] if rules == "rules" && object.at("aggregationRule").exists() => Some(noise::AGGREGATED),
        [Step::Key(data)] if data == "data" && object.at("type").text() == "kubernetes.io/service-account-token" => {
            Some(noise::CERTIFICATES)
        }
        [.., Step::Key(map), Step::Key(key)] if map == "annotations" && live.as_str().is_some_and(is_hash) => {
            ["checksum", "hash", "secret"]
                .iter()
                .any(|word| key.to_lowercase().contains(word))
                .then_some(noise::CHECKSUM)
        }
        _ => None,
    };
    particular.or_else(|| noise::rule_for(&object.kind().kind, path, is_declared))
}
