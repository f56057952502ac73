//! Two saved runs, lane by lane.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::Value;

use super::parity::add_hits;
use super::{Inventory, noise, parity};
use crate::model::{Difference, Parity, kinds};

/// What a run left in its folder.
pub struct SavedRun {
    /// What the result calls it.
    pub name: String,
    /// The environment that it chose.
    pub environment: Option<String>,
    /// Each lane's inventory, by the lane's name.
    pub lanes: BTreeMap<String, Inventory>,
    /// The lanes that did not get as far as an inventory.
    pub unfinished: Vec<String>,
}

/// Compares each lane with its namesake. A difference that every pair of lanes has is given once.
pub fn between_runs(first: &SavedRun, second: &SavedRun) -> Parity {
    let mut total = Parity { compared: vec![first.name.clone(), second.name.clone()], ..Parity::default() };
    let mut pairs: Vec<_> =
        first.lanes.keys().filter(|lane| second.lanes.contains_key(*lane)).map(|lane| (lane, lane)).collect();
    if pairs.is_empty() {
        pairs.extend(first.lanes.keys().zip(second.lanes.keys()));
        total.notes.extend(pairs.iter().map(|(a, b)| format!("The runs share no lane, so {a} was compared with {b}.")));
    }
    let unpaired = first.lanes.keys().filter(|lane| pairs.iter().all(|(a, _)| a != lane)).map(|lane| (lane, first));
    let unpaired = unpaired
        .chain(second.lanes.keys().filter(|lane| pairs.iter().all(|(_, b)| b != lane)).map(|lane| (lane, second)));
    total
        .notes
        .extend(unpaired.map(|(lane, run)| format!("Only {} has the lane {lane}, so it was not compared.", run.name)));

    for SavedRun { name, unfinished, .. } in [first, second] {
        total.notes.extend(
            unfinished.iter().map(|lane| format!("The lane {lane} of {name} did not pass, so it was not compared.")),
        );
    }

    let mut by_pair = Vec::new();
    for (a, b) in pairs {
        let sides = [(first.name.clone(), first.lanes[a].clone()), (second.name.clone(), second.lanes[b].clone())];
        let lane = between_lanes(sides, first.environment != second.environment);
        total.objects = total.objects.max(lane.objects);
        total.notes.extend(lane.notes);
        lane.set_aside.into_iter().for_each(|entry| add_hits(&mut total, entry));
        by_pair.push((a, lane.differences));
    }
    for (position, (lane, differences)) in by_pair.iter().enumerate() {
        for difference in differences {
            if !by_pair.iter().all(|(_, others)| others.contains(difference)) {
                let values = difference.values.iter().map(|(run, value)| (format!("{run} ({lane})"), value.clone()));
                total.differences.push(Difference { values: values.collect(), ..difference.clone() });
            } else if position == 0 {
                total.differences.push(difference.clone());
            }
        }
    }
    total.notes = total.notes.into_iter().unique().collect();
    total
}

/// Compares two lanes as if they used the same namespaces. Only between environments is that no difference itself.
fn between_lanes(mut sides: [(String, Inventory); 2], are_other_environments: bool) -> Parity {
    let renames = renamed_namespaces(&sides[0].1, &sides[1].1);
    let hits = renames.iter().map(|(first, second)| rename(&mut sides[1].1, second, first)).sum();
    let mut parity = parity(&sides);
    let [(a, _), (b, _)] = &sides;
    for (first, second) in renames {
        if are_other_environments {
            parity.notes.push(format!("Namespace {first} of {a} was compared with namespace {second} of {b}."));
        } else {
            parity.differences.push(Difference {
                object: kinds::NAMESPACE.id("", &first).to_string(),
                namespace: String::new(),
                path: ".metadata.name".into(),
                values: [(a.clone(), first.into()), (b.clone(), second.into())].into(),
            });
        }
    }
    if are_other_environments && hits > 0 {
        add_hits(&mut parity, noise::NAMESPACE.with_hits(hits));
    }
    parity
}

/// Pairs the namespaces that only one side has, by how many objects they have in common.
fn renamed_namespaces(first: &Inventory, second: &Inventory) -> Vec<(String, String)> {
    let [first, second] = [first, second].map(|inventory| {
        let placed = inventory.objects.iter().map(|entry| &entry.id).filter(|id| !id.namespace.is_empty());
        placed.map(|id| (&id.namespace, (&id.kind, &id.name))).into_grouping_map().collect::<BTreeSet<_>>()
    });
    let only_first = first.iter().filter(|(name, _)| !second.contains_key(*name));
    let only_second = second.iter().filter(|(name, _)| !first.contains_key(*name));
    let candidates = only_first.cartesian_product(only_second).filter_map(|((a, ours), (b, theirs))| {
        let common = ours.intersection(theirs).count();
        (common > 0).then(|| (std::cmp::Reverse(common), strsim::levenshtein(a, b), *a, *b))
    });
    let mut taken = BTreeSet::new();
    let chosen = candidates.sorted().filter(|(.., a, b)| !taken.contains(a) && taken.insert(*b) && taken.insert(*a));
    chosen.map(|(.., a, b)| (a.clone(), b.clone())).collect()
}

/// Moves objects, and the fields that refer to their namespace. Returns how many names it changed.
fn rename(inventory: &mut Inventory, from: &str, to: &str) -> usize {
    let mut hits = 0;
    for entry in &mut inventory.objects {
        let name = if entry.id.kind == kinds::NAMESPACE { &mut entry.id.name } else { &mut entry.id.namespace };
        if name == from {
            *name = to.into();
            hits += 1;
        }
        hits += rename_references(&mut entry.fields, from, to);
    }
    hits
}

fn rename_references(value: &mut Value, from: &str, to: &str) -> usize {
    match value {
        Value::Array(items) => items.iter_mut().map(|item| rename_references(item, from, to)).sum(),
        Value::Object(entries) => {
            // What users put under `data` is theirs to see, whatever its key.
            let fields = entries.iter_mut().filter(|(key, _)| *key != "data");
            let hits = fields.map(|(key, value)| match key == "namespace" && *value == from {
                true => {
                    *value = to.into();
                    1
                }
                false => rename_references(value, from, to),
            });
            hits.sum()
        }
        _ => 0,
    }
}
