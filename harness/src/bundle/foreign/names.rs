//! Names that a cluster would refuse, and orders that cannot be followed.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use petgraph::graph::DiGraph;

use super::document::{Document, Node};
use super::tree::Tree;
use crate::config::component::is_dns_label;

/// The deployers put their objects' names in labels.
pub const LONGEST_NAME: usize = 63;
pub const LONGEST_HELM_NAME: usize = 53;

/// Reports a name that is not a DNS name of at most `longest` characters.
pub fn check(tree: &Tree, node: &Node, longest: usize) {
    let name = node.scalar();
    if name.len() > longest {
        let what = if longest == LONGEST_HELM_NAME { "a Helm release's name" } else { "a name that goes into labels" };
        tree.fault(node, format!("`{name}` is too long: {} characters, and {what} may have {longest}", name.len()));
    } else if !name.split('.').all(|label| is_dns_label(label, longest)) {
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

/// Reports each cycle among `needs`, which holds indexes into `names` for each of them.
pub fn check_acyclic(tree: &Tree, names: &[Node], needs: &[Vec<usize>]) {
    let edges = needs.iter().enumerate().flat_map(|(at, needs)| needs.iter().map(move |&need| (at, need)));
    let graph = DiGraph::<(), (), usize>::from_edges(edges);
    let groups = petgraph::algo::kosaraju_scc(&graph);
    let cycles = groups.into_iter().filter(|group| group.len() > 1 || graph.contains_edge(group[0], group[0]));
    for cycle in cycles {
        let members = cycle.iter().sorted().map(|node| &names[node.index()]).collect_vec();
        tree.fault(members[0], format!("dependency cycle: {}", members.iter().map(|name| name.scalar()).join(", ")));
    }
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
