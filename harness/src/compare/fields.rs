//! The fields in which several versions of one object differ.

use itertools::Itertools;
use serde_json::Value;

use super::path::Step;

/// One place, and what each side has there.
pub type Sides<'a> = Vec<Option<&'a Value>>;

/// Each deepest place at which the sides are not all equal.
pub fn differing(sides: Sides<'_>) -> Vec<(Vec<Step>, Sides<'_>)> {
    let mut found = Vec::new();
    descend(&mut Vec::new(), sides, &mut found);
    found
}

fn descend<'a>(path: &mut Vec<Step>, sides: Sides<'a>, found: &mut Vec<(Vec<Step>, Sides<'a>)>) {
    if sides.iter().all_equal() {
        return;
    }
    // A map that one side lacks is opened, so that `.data.y` has one path whether or not `.data` is there.
    // A whole object or list item that one side lacks is a single difference.
    let may_be_absent = matches!(path.last(), Some(Step::Key(_)));
    let is_map = |side: &Option<&Value>| side.map_or(may_be_absent, Value::is_object);
    let below: Vec<(Step, Sides)> = if sides.iter().all(is_map) {
        let keys =
            sides.iter().flatten().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).sorted().dedup();
        keys.map(|key| (Step::Key(key.clone()), sides.iter().map(|side| (*side)?.get(key)).collect())).collect()
    } else if let Some(lists) = sides.iter().map(|side| (*side)?.as_array()).collect::<Option<Vec<_>>>() {
        by_name(&lists).unwrap_or_else(|| {
            let longest = lists.iter().map(|list| list.len()).max().unwrap_or(0);
            (0..longest).map(|index| (Step::Index(index), lists.iter().map(|list| list.get(index)).collect())).collect()
        })
    } else {
        Vec::new()
    };
    if below.is_empty() {
        found.push((path.clone(), sides));
    }
    for (step, sides) in below {
        path.push(step);
        descend(path, sides, found);
        path.pop();
    }
}

/// Lines up named items, so that one more variable does not shift all that follow it. Order has meaning in such
/// lists, so this gives up if the sides disagree on it.
fn by_name<'a>(lists: &[&'a Vec<Value>]) -> Option<Vec<(Step, Sides<'a>)>> {
    let names_of =
        |list: &&'a Vec<Value>| list.iter().map(|item| item.get("name")?.as_str()).collect::<Option<Vec<_>>>();
    let names: Vec<_> = lists.iter().map(names_of).collect::<Option<_>>()?;
    let shared =
        |own: &[&'a str], other: &[&str]| own.iter().copied().filter(|name| other.contains(name)).collect_vec();
    let agree = names.iter().all(|a| a.iter().all_unique() && names.iter().all(|b| shared(a, b) == shared(b, a)));
    let first_places = names.iter().flat_map(|names| names.iter().enumerate()).unique_by(|(_, name)| **name);
    let rows = first_places.map(|(index, name)| {
        (Step::Index(index), lists.iter().map(|list| list.iter().find(|item| item["name"] == *name)).collect())
    });
    agree.then(|| rows.collect())
}
