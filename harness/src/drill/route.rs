//! Which phases run on which nodes, and how to go on after a stop.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;

use crate::config::drill::Drill;

/// For a step that only asks or patches.
pub const SHORT: Duration = Duration::from_secs(120);

/// What happens to each node, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Step {
    /// Ask a peer whether etcd can spare the node
    Preflight,
    /// Mark it unschedulable
    Cordon,
    /// Evict its pods, within their disruption budgets
    Drain,
    /// Run `drill.update`
    Update,
    /// Run `drill.reboot`; on local, restart its etcd member and API server
    Reboot,
    /// Wait for it to come back
    Wait,
    /// Mark it schedulable
    Uncordon,
    /// Check every member, every API server and the stack's gate
    Health,
}

impl Step {
    pub fn changes_node(self) -> bool {
        !matches!(self, Self::Preflight | Self::Wait | Self::Health)
    }

    pub fn budget(self, config: &Drill, hold: Duration) -> Duration {
        match self {
            Self::Preflight | Self::Cordon | Self::Uncordon => SHORT,
            Self::Drain => config.budget.drain.0,
            Self::Update | Self::Reboot => config.budget.command.0,
            Self::Wait => config.budget.wait.0,
            Self::Health => config.budget.health.0 + hold,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The part of the drill that was asked for.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// Empty means all.
    pub nodes: Vec<String>,
    pub only: Option<Step>,
    /// Where the first of `nodes` begins.
    pub from: Option<Step>,
}

impl Route {
    pub fn steps(&self, is_first_node: bool) -> Vec<Step> {
        let from = self.from.filter(|_| is_first_node).unwrap_or(Step::Preflight);
        let steps = Step::value_variants().iter().copied();
        steps.filter(|step| *step >= from && self.only.is_none_or(|only| only == *step)).collect()
    }

    /// The flags that go on from a failed step. `rest` are the nodes after this one.
    pub fn going_on(&self, node: &str, failed: Step, rest: &[String]) -> Vec<String> {
        let nodes =
            std::iter::once(node).chain(rest.iter().map(String::as_str)).map(|node| ["--node".into(), node.into()]);
        let step = match self.only {
            Some(only) => Some(["--phase".into(), only.to_string()]),
            None => (failed > Step::Preflight).then(|| ["--from".into(), failed.to_string()]),
        };
        nodes.chain(step).flatten().collect()
    }
}

/// Which of the remaining nodes goes next: the first, unless it leads and another is left.
pub fn next(remaining: &[String], leader: Option<&str>) -> usize {
    remaining.iter().position(|node| Some(node.as_str()) != leader).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leader_goes_last() {
        let nodes = ["a".to_owned(), "b".to_owned()];
        assert_eq!([next(&nodes, Some("a")), next(&nodes, Some("b")), next(&nodes[..1], Some("a"))], [1, 0, 0]);
    }

    #[test]
    fn only_the_first_node_begins_halfway() {
        let route = Route { from: Some(Step::Uncordon), ..Route::default() };
        assert_eq!(route.steps(true), [Step::Uncordon, Step::Health]);
        assert_eq!(route.steps(false), Step::value_variants());
    }

    #[test]
    fn going_on_repeats_the_failed_step() {
        assert_eq!(
            Route::default().going_on("b", Step::Drain, &["a".into()]).join(" "),
            "--node b --node a --from drain"
        );
    }
}
