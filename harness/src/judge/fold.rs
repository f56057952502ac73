//! Puts each cause first, and folds under it what merely waits on it.

use std::cmp::Reverse;

use itertools::Itertools;

use super::Reason;
use crate::model::{Finding, State};

const LONGEST_MESSAGE: usize = 2000;

/// A finding, and the positions of those that it may be waiting on.
pub struct Linked {
    pub finding: Finding,
    pub waits_on: Vec<usize>,
}

/// How much a finding tells: the worse and the more particular, the more.
fn weight(finding: &Finding) -> (State, u8) {
    let particular = match Reason::named(&finding.reason) {
        Some(Reason::Missing | Reason::Waiting) => 0,
        Some(Reason::Progressing | Reason::NotObserved | Reason::CheckPending) => 1,
        Some(reason) if reason.grace().is_none() => 2,
        _ => 3,
    };
    (finding.state, particular)
}

/// The findings in the order in which a reader needs them.
pub fn fold(linked: Vec<Linked>) -> Vec<Finding> {
    let (mut findings, links): (Vec<_>, Vec<_>) = linked.into_iter().map(|one| (one.finding, one.waits_on)).unzip();
    findings.iter_mut().for_each(|finding| shorten(&mut finding.message));
    let roots = find_roots(&mut findings, &links);
    for (index, &root) in roots.iter().enumerate().filter(|(index, root)| index != *root) {
        let Ok([waiter, cause]) = findings.get_disjoint_mut([index, root]) else { continue };
        cause.blocks.push(waiter.object.clone());
        if waiter.state != State::Pending {
            waiter.message += &format!("; the cause is {}: {}", cause.object, cause.message);
            waiter.blame = cause.blame;
            continue;
        }
        waiter.message += &format!("; waits on {}", cause.object);
        waiter.blame = cause.blame;
        if waiter.reason != Reason::Missing.name() {
            waiter.reason = Reason::Waiting.name().into();
        }
    }
    let ranked = findings.into_iter().enumerate().sorted_by_cached_key(|(index, finding)| {
        (Reverse(finding.state), roots[*index] != *index, Reverse(weight(finding)), finding.blocks.is_empty())
    });
    ranked.map(|(_, finding)| finding).collect()
}

/// For each finding, the weightiest cause at the end of its links. The search keeps its own stack, since a chain of
/// dependencies can be as long as the input.
fn find_roots(findings: &mut [Finding], links: &[Vec<usize>]) -> Vec<usize> {
    let mut roots: Vec<Option<usize>> = vec![None; findings.len()];
    let mut on_path = vec![false; findings.len()];
    for start in 0..findings.len() {
        let mut path = vec![(start, links[start].iter())];
        while let Some((index, unvisited)) = path.last_mut().filter(|(index, _)| roots[*index].is_none()) {
            let index = *index;
            on_path[index] = true;
            match unvisited.find(|next| roots[**next].is_none()) {
                Some(&next) if on_path[next] => {
                    let cycle: Vec<_> =
                        path.iter().map(|(index, _)| *index).skip_while(|index| *index != next).collect();
                    fail_deadlock(findings, &cycle);
                }
                Some(&next) => path.push((next, links[next].iter())),
                None => {
                    let reached = links[index].iter().rev().filter_map(|next| roots[*next]);
                    let is_deadlocked = findings[index].reason == DEADLOCK;
                    let cause = reached.max_by_key(|root| weight(&findings[*root])).filter(|_| !is_deadlocked);
                    (roots[index], on_path[index]) = (Some(cause.unwrap_or(index)), false);
                    path.pop();
                }
            }
        }
    }
    roots.into_iter().flatten().collect()
}

const DEADLOCK: &str = "DependencyCycle";

/// Objects that do nothing but wait on each other never stop.
fn fail_deadlock(findings: &mut [Finding], cycle: &[usize]) {
    let Some(&last) = cycle.last() else { return };
    if cycle.iter().all(|index| findings[*index].message.contains("DependencyNotReady")) {
        let names = cycle.iter().map(|index| &findings[*index].object).join(", ");
        let finding = &mut findings[last];
        (finding.state, finding.reason) = (State::Fail, DEADLOCK.into());
        finding.message = format!("these depend on each other: {names}");
    }
}

/// Keeps both ends of a long message: tools put the command first and the error last.
fn shorten(message: &mut String) {
    if message.len() > LONGEST_MESSAGE {
        let cut = message.floor_char_boundary(LONGEST_MESSAGE / 2)
            ..message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 2);
        message.replace_range(cut, " [...] ");
    }
}
