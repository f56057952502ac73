//! Inventories, side by side.

use std::collections::BTreeMap;

use globset::{Glob, GlobMatcher};
use itertools::Itertools;
use serde_json::Value;

use super::Inventory;
use super::fields::{Sides, differing};
use super::inventory::GENERATED;
use super::key::without_hashes;
use super::noise;
use super::path::{Pattern, Step, written};
use crate::config::parity::Ignore;
use crate::model::{Difference, ObjectId, Parity, SetAside};

/// Compares the named inventories field by field.
pub fn parity(sides: &[(String, Inventory)]) -> Parity {
    let mut parity = Parity { compared: sides.iter().map(|(name, _)| name.clone()).collect(), ..Parity::default() };
    if sides.len() < 2 {
        return parity;
    }
    let inventories = || sides.iter().map(|(_, inventory)| inventory);
    inventories().flat_map(|inventory| &inventory.set_aside).for_each(|entry| add_hits(&mut parity, entry.clone()));
    let accepted: Vec<_> = inventories().flat_map(|inventory| &inventory.ignore).filter_map(Accepted::new).collect();
    accepted.iter().for_each(|accepted| add_hits(&mut parity, accepted.set_aside(0)));
    let same_key = inventories().map(|inventory| &inventory.key_fingerprint).all_equal();
    let origin = inventories().map(|inventory| &inventory.secrets_rendered_from).all_equal_value();
    let under_other_keys = if matches!(origin, Ok(Some(_))) { noise::AS_RENDERED } else { noise::OTHER_KEY };

    let mut objects: BTreeMap<&ObjectId, Sides> = BTreeMap::new();
    for (side, inventory) in inventories().enumerate() {
        for entry in &inventory.objects {
            objects.entry(&entry.id).or_insert_with(|| vec![None; sides.len()])[side] = Some(&entry.fields);
        }
    }
    parity.objects = objects.len();
    for (id, versions) in objects {
        for (path, values) in differing(versions) {
            let by_rule = is_generated(&values).then(|| noise::PER_RENDER.with_hits(1));
            let by_user = || accepted.iter().find(|accepted| accepted.covers(id, &path)).map(|one| one.set_aside(1));
            let unseen = || (!same_key && differ_only_in_hashes(&values)).then(|| under_other_keys.with_hits(1));
            match by_rule.or_else(by_user).or_else(unseen) {
                Some(entry) => add_hits(&mut parity, entry),
                None => parity.differences.push(difference(id, &path, &parity.compared, values)),
            }
        }
    }
    if parity.objects == 0 {
        let values = sides.iter().map(|(name, _)| (name.clone(), "no objects were found".into())).collect();
        parity.differences.push(Difference {
            object: "Inventory".into(),
            namespace: String::new(),
            path: ".".into(),
            values,
        });
    }
    parity.notes = hook_notes(sides);
    if parity.skipped_secret_values() {
        parity.notes.push(
            "Secret values were not compared, only their keys: the runs hashed them under different parity keys. \
             Give both runs the same SHAKEDOWN_PARITY_KEY to compare them."
                .into(),
        );
    }
    parity
}

impl Parity {
    /// Whether some values could not be compared, so that finding no difference does not show the sides to be the same.
    pub fn skipped_secret_values(&self) -> bool {
        self.set_aside.iter().any(|entry| entry.rule == noise::OTHER_KEY.name)
    }
}

pub(super) fn add_hits(parity: &mut Parity, entry: SetAside) {
    match parity.set_aside.iter_mut().find(|known| known.rule == entry.rule) {
        Some(known) => known.hits += entry.hits,
        None => parity.set_aside.push(entry),
    }
}

/// Whether every side has a value, and one was generated.
fn is_generated(values: &Sides) -> bool {
    values.iter().all(Option::is_some) && values.iter().flatten().any(|value| *value == GENERATED)
}

fn differ_only_in_hashes(values: &Sides) -> bool {
    let blanked = values.iter().map(|value| value.and_then(Value::as_str).map(without_hashes));
    matches!(blanked.dedup().exactly_one(), Ok(Some(_)))
}

fn difference(id: &ObjectId, path: &[Step], names: &[String], values: Sides) -> Difference {
    let shown = |value: Option<&Value>| match value {
        Some(_) if path.is_empty() => "present".into(),
        value => value.cloned().unwrap_or_default(),
    };
    let values = names.iter().cloned().zip(values.into_iter().map(shown)).collect();
    Difference { object: id.to_string(), namespace: id.namespace.clone(), path: written(path), values }
}

fn hook_notes(sides: &[(String, Inventory)]) -> Vec<String> {
    let hooks = sides.iter().flat_map(|(_, inventory)| &inventory.hooks).sorted().dedup();
    let notes = hooks.filter_map(|hook| {
        let (ran, skipped): (Vec<_>, Vec<_>) = sides.iter().partition(|(_, inventory)| inventory.hooks.contains(hook));
        let [ran, skipped] = [ran, skipped].map(|sides| sides.iter().map(|(name, _)| name).join(", "));
        (!skipped.is_empty()).then(|| format!("The hook {hook} ran under {ran}, and not under {skipped}."))
    });
    notes.collect()
}

/// An entry of `parity.ignore`, ready to match.
struct Accepted<'a> {
    entry: &'a Ignore,
    object: GlobMatcher,
    path: Pattern,
}

impl<'a> Accepted<'a> {
    fn new(entry: &'a Ignore) -> Option<Self> {
        let path = entry.path.as_deref().unwrap_or(".").parse().ok()?;
        Some(Self { entry, object: Glob::new(&entry.object).ok()?.compile_matcher(), path })
    }

    fn covers(&self, id: &ObjectId, path: &[Step]) -> bool {
        self.entry.namespace.as_ref().is_none_or(|namespace| *namespace == id.namespace)
            && self.path.covers(path)
            && self.object.is_match(id.to_string())
    }

    fn set_aside(&self, hits: usize) -> SetAside {
        let Ignore { object, namespace, path, reason } = self.entry;
        let parts = [Some(object), namespace.as_ref(), path.as_ref()];
        SetAside { rule: format!("parity.ignore {}", parts.iter().flatten().join(" ")), reason: reason.clone(), hits }
    }
}
