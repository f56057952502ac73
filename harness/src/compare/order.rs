//! Whether a lane's observed timeline keeps to the components' `needs`.

use std::collections::BTreeMap;

use crate::model::{Event, Happened, Order, OrderViolation};

/// Each kind has its own watch, so two changes can be seen this many seconds out of order.
const TOLERANCE: f64 = 0.25;

#[derive(Default)]
struct Timeline<'a> {
    needs: &'a [String],
    applied: Option<f64>,
    ready: Option<f64>,
}

/// The order check of one lane's events.
pub fn order<'a>(events: impl IntoIterator<Item = &'a Event>) -> Order {
    let mut components: BTreeMap<&str, Timeline> = BTreeMap::new();
    for event in events {
        match &event.what {
            Happened::ComponentPlanned(info) => components.entry(&info.component).or_default().needs = &info.needs,
            Happened::ComponentApplied { component } => {
                components.entry(component).or_default().applied.get_or_insert(event.seconds);
            }
            Happened::ComponentReady { component } => {
                components.entry(component).or_default().ready.get_or_insert(event.seconds);
            }
            _ => {}
        }
    }
    let pairs =
        components.iter().flat_map(|(name, timeline)| timeline.needs.iter().map(move |need| (name, timeline, need)));
    let violations = pairs.filter_map(|(component, timeline, need)| {
        let (applied, needed) = (timeline.applied?, components.get(need.as_str())?);
        let when = match needed.ready {
            Some(ready) if ready <= applied + TOLERANCE => return None,
            Some(ready) => format!("was ready only at {ready:.1} s"),
            // A component with no objects to watch has no timeline at all.
            None => needed.applied.map(|_| "was never seen ready".to_owned())?,
        };
        let message = format!("{component} was applied at {applied:.1} s, but {need}, which it needs, {when}");
        Some(OrderViolation { component: component.to_string(), need: need.clone(), message })
    });
    Order { violations: violations.collect(), critical_path: critical_path(&components) }
}

/// From the component that was ready last, back through the need that each waited for longest.
fn critical_path(components: &BTreeMap<&str, Timeline>) -> Vec<String> {
    let mut path = Vec::new();
    // A component and its need may be seen ready at once, so the path starts from those that nothing needs.
    let is_needed = |name: &&str| {
        components.values().any(|other| other.ready.is_some() && other.needs.iter().any(|need| need == name))
    };
    let mut candidates: Vec<&str> = components.keys().copied().filter(|name| !is_needed(name)).collect();
    loop {
        let unvisited = candidates.iter().filter(|name| !path.iter().any(|seen| seen == *name));
        let timed = unvisited.filter_map(|name| Some((*name, components.get(name)?.ready?)));
        let Some((last, _)) = timed.max_by(|a, b| a.1.total_cmp(&b.1)) else { return path };
        candidates = components[last].needs.iter().map(String::as_str).collect();
        path.insert(0, last.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ComponentInfo;

    fn order_of(components: &[(&str, &[&str], f64, Option<f64>)]) -> Order {
        let event = |seconds, what| Event { time: jiff::Timestamp::UNIX_EPOCH, seconds, lane: None, what };
        let mut events = Vec::new();
        for &(name, needs, applied, ready) in components {
            let needs = needs.iter().map(ToString::to_string).collect();
            events.push(event(0.0, Happened::ComponentPlanned(ComponentInfo { component: name.into(), needs })));
            events.push(event(applied, Happened::ComponentApplied { component: name.into() }));
            events.extend(ready.map(|ready| event(ready, Happened::ComponentReady { component: name.into() })));
        }
        order(&events)
    }

    #[test]
    fn the_critical_path_follows_the_slowest_needs() {
        let order = order_of(&[
            ("crds", &[], 0.0, Some(1.0)),
            ("certs", &[], 0.0, Some(3.0)),
            ("operator", &["crds", "certs"], 2.9, Some(5.0)),
            ("docs", &["crds"], 1.0, Some(4.0)),
        ]);
        assert_eq!((order.violations, order.critical_path), (vec![], vec!["certs".into(), "operator".into()]));
    }

    #[test]
    fn a_component_that_did_not_wait_is_caught() {
        let order = order_of(&[("a", &[], 0.0, Some(3.0)), ("b", &[], 0.0, None), ("c", &["a", "b"], 2.0, Some(2.5))]);
        let messages: Vec<_> = order.violations.iter().map(|violation| &violation.message).collect();
        assert_eq!(
            messages,
            [
                "c was applied at 2.0 s, but a, which it needs, was ready only at 3.0 s",
                "c was applied at 2.0 s, but b, which it needs, was never seen ready"
            ]
        );
    }
}
