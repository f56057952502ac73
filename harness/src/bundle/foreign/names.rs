//! Names that a cluster would refuse, and orders that cannot be followed.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use petgraph::graphmap::DiGraphMap;

use super::document::{Document, Node};
use super::tree::Tree;

/// The deployers put their objects' names in labels.
pub const LONGEST_NAME: usize = 63;
pub const LONGEST_HELM_NAME: usize = 53;

/// Reports a name that is not a DNS name of at most `longest` characters.
pub fn check(tree: &Tree, node: &Node, longest: usize) {
    let name = node.scalar();
    let is_label = |label: &str| {
        let allowed = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    if name.len() > longest {
        let what = if longest == LONGEST_HELM_NAME { "a Helm release's name" } else { "a name that goes into labels" };
        tree.fault(node, format!("`{name}` is too long: {} characters, and {what} may have {longest}", name.len()));
    } else if !name.split('.').all(is_label) {
        tree.fault(node, format!("`{name}` is not a valid name; use lower-case letters, digits and `-`"));
    }
}

pub fn report_duplicate(tree: &Tree, what: impl std::fmt::Display, name: &Node, first: &Node) {
    tree.fault(name, format!("duplicate name: {what} is also defined at {}", tree.place(first)));
}

/// Whether two documents are one, reached by two routes.
pub fn is_same_document(a: &Document, b: &Document) -> bool {
    a.file == b.file && a.outline.line("") == b.outline.line("")
}

/// Hands out release names, which must differ even where kinds or namespaces tell the deployer's objects apart.
#[derive(Default)]
pub struct Unique(HashSet<String>);

impl Unique {
    pub fn take(&mut self, name: &str, qualifier: &str) -> String {
        let mut name = name.to_owned();
        while !self.0.insert(name.clone()) {
            name = format!("{qualifier}-{name}");
        }
        name
    }
}

/// Reports each cycle among `needs`, whose pairs are indexes into `names`. Returns whether there is none.
pub fn check_acyclic(tree: &Tree, names: &[Node], needs: impl IntoIterator<Item = (usize, usize)>) -> bool {
    let graph: DiGraphMap<usize, ()> = needs.into_iter().collect();
    let groups = petgraph::algo::kosaraju_scc(&graph);
    let cycles =
        groups.into_iter().filter(|group| group.len() > 1 || graph.contains_edge(group[0], group[0])).collect_vec();
    for cycle in &cycles {
        let members = cycle.iter().sorted().map(|&index| &names[index]).collect_vec();
        tree.fault(members[0], format!("dependency cycle: {}", members.iter().map(|name| name.scalar()).join(", ")));
    }
    cycles.is_empty()
}

/// Replaces each need for which `stands` is false with that one's own needs.
pub fn skipping(needs: &[Vec<usize>], of: usize, stands: impl Fn(usize) -> bool) -> BTreeSet<usize> {
    let mut seen = HashMap::new();
    let mut open = needs[of].clone();
    while let Some(need) = open.pop() {
        if seen.insert(need, stands(need)).is_none() && !stands(need) {
            open.extend(&needs[need]);
        }
    }
    seen.into_iter().filter_map(|(need, stands)| stands.then_some(need)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_passes_through_a_release_that_nothing_waits_for() {
        let needs = [vec![], vec![0], vec![1], vec![2]];
        assert_eq!(skipping(&needs, 3, |need| need == 0), BTreeSet::from([0]));
        assert_eq!(skipping(&needs, 3, |_| true), BTreeSet::from([2]));
    }
}
