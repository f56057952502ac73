//! The order that `needs` implies.

use std::collections::BTreeMap;

use petgraph::algo::{astar, toposort};
use petgraph::graph::DiGraph;

/// Each name's level: 0 with no needs, else one more than its highest need. Needs that name nothing are passed over.
/// The error is a cycle, which ends with the name that it starts with.
pub fn levels<'a>(
    needs: impl IntoIterator<Item = (&'a str, &'a [String])>,
) -> Result<BTreeMap<&'a str, usize>, Vec<&'a str>> {
    let needs: BTreeMap<_, _> = needs.into_iter().collect();
    let mut graph = DiGraph::new();
    let nodes: BTreeMap<_, _> = needs.keys().map(|name| (*name, graph.add_node(*name))).collect();
    for (name, needs) in &needs {
        graph.extend_with_edges(needs.iter().filter_map(|need| Some((nodes[name], *nodes.get(need.as_str())?, ()))));
    }
    let Ok(order) = toposort(&graph, None) else {
        let way_back = |edge: &petgraph::graph::Edge<()>| {
            let (_, path) = astar(&graph, edge.target(), |node| node == edge.source(), |_| 1, |_| 0)?;
            Some(std::iter::once(edge.source()).chain(path).map(|node| graph[node]).collect())
        };
        return Err(graph.raw_edges().iter().find_map(way_back).unwrap_or_default());
    };
    let mut levels = BTreeMap::new();
    for node in order.into_iter().rev() {
        let level = graph.neighbors(node).map(|need| levels[graph[need]] + 1).max().unwrap_or(0);
        levels.insert(graph[node], level);
    }
    Ok(levels)
}
