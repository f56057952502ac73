//! `gate`: what must hold once the deployer is done.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Faults, Span};
use crate::error::did_you_mean;
use crate::filter;
use crate::judge::{Reason, Selector};
use crate::model::Object;

/// What must hold once the deployer is done, and how patient a wait is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Gate {
    /// How long everything must stay ready without a break.
    pub hold: Span,
    /// How long a failure must last before a wait stops on it.
    pub confirm: Span,
    /// The GPUs that the cluster must offer.
    pub gpus: Option<Gpus>,
    /// Taints, as `key` or `key=value`, that a node carries until it is fit for work.
    pub startup_taints: Vec<String>,
    /// How long each reason, such as `CrashLoopBackOff`, may stay pending before it fails. Others keep their defaults.
    pub grace: BTreeMap<String, Span>,
    /// Your own conditions.
    pub checks: Vec<Check>,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            hold: Span::seconds(30),
            confirm: Span::seconds(3),
            gpus: None,
            startup_taints: Vec::new(),
            grace: BTreeMap::new(),
            checks: Vec::new(),
        }
    }
}

impl Gate {
    /// Sets the numbers of the census, and keeps what it counts.
    pub fn require_gpus(&mut self, nodes: u32, per_node: u32) {
        self.gpus = Some(Gpus { nodes, per_node, ..self.gpus.take().unwrap_or_default() });
    }

    /// Every fault in the section.
    pub fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        if let Some(gpus) = &self.gpus {
            let counts = [("gpus.nodes", gpus.nodes), ("gpus.perNode", gpus.per_node)];
            for (path, _) in counts.into_iter().filter(|(_, count)| *count == 0) {
                faults.push((path.into(), format!("`{path}` must be at least 1; leave `gpus` out for no census")));
            }
            if gpus.resource.is_some() && gpus.dra_driver.is_some() {
                faults.push(("gpus.draDriver".into(), "give `resource` or `draDriver`, not both".into()));
            }
        }
        for (index, taint) in self.startup_taints.iter().enumerate() {
            if taint.is_empty() || taint.contains([':', ' ']) {
                let message = format!("`{taint}` names no taint; write `key` or `key=value`, with no effect");
                faults.push((format!("startupTaints[{index}]"), message));
            }
        }
        for name in self.grace.keys().filter(|name| Reason::named(name).is_none()) {
            let fix = did_you_mean(name, Reason::ALL.iter().map(|reason| reason.name()));
            faults.push((format!("grace.{name}"), format!("unknown reason `{name}`; {fix}")));
        }
        let mut names = BTreeSet::new();
        for (index, check) in self.checks.iter().enumerate() {
            let mut own = check.validate();
            if !names.insert(&check.name) {
                own.push(("name".into(), format!("two checks are named `{}`", check.name)));
            }
            faults.extend(own.into_iter().map(|(key, message)| (format!("checks[{index}].{key}"), message)));
        }
        faults
    }
}

/// The GPU census.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Gpus {
    /// The exact number of GPU nodes.
    pub nodes: u32,
    /// The number of GPUs that each of them offers. With MIG or time-slicing and no `resource`, it is a minimum.
    pub per_node: u32,
    /// Count only this allocatable resource, such as `nvidia.com/mig-1g.10gb`. By default whole GPUs, MIG devices
    /// and the DRA devices of `gpu.nvidia.com` all count.
    #[serde(default)]
    pub resource: Option<String>,
    /// Count only the devices that this DRA driver publishes in ResourceSlices.
    #[serde(default)]
    pub dra_driver: Option<String>,
}

/// A condition of your own: jq filters on a resource, or a command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Check {
    /// What reports call it.
    pub name: String,
    /// The objects to test, named as for `kubectl get`: `nodes`, `deployments.apps`.
    pub resource: Option<String>,
    /// Test only the objects in this namespace.
    pub namespace: Option<String>,
    /// Test only the objects with these labels, as for `kubectl get -l`.
    pub selector: Option<String>,
    /// How many objects must pass. By default all must, and there must be one.
    pub min: Option<usize>,
    /// A jq filter that gives `true` for an object that is ready.
    pub pass: Option<String>,
    /// A jq filter that gives `true` for an object that will never be ready.
    pub fail: Option<String>,
    /// In place of `resource`: a program and its arguments, run with the cluster's `KUBECONFIG`. It must exit 0.
    pub command: Vec<String>,
    /// How many times in a row the command must pass.
    pub passes: u32,
    /// The pause between runs of the command.
    pub interval: Span,
    /// The longest that one run of the command, or of the filters, may take.
    pub timeout: Span,
}

impl Default for Check {
    fn default() -> Self {
        Self {
            name: String::new(),
            resource: None,
            namespace: None,
            selector: None,
            min: None,
            pass: None,
            fail: None,
            command: Vec::new(),
            passes: 1,
            interval: Span::seconds(10),
            timeout: Span::minutes(5),
        }
    }
}

impl Check {
    /// What findings call the check.
    pub fn subject(&self) -> String {
        format!("Check/{}", self.name)
    }

    /// Whether an object of the check's resource is in its namespace and has its labels.
    pub fn selects(&self, object: &Object) -> bool {
        let selector = self.selector.as_deref().unwrap_or_default().parse::<Selector>();
        self.namespace.as_deref().is_none_or(|namespace| [namespace, ""].contains(&object.namespace()))
            && selector.is_ok_and(|selector| selector.matches(object.at("metadata.labels")))
    }

    /// Every fault in the check, by key.
    pub fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        let mut refuse = |key: &str, message: String| faults.push((key.into(), message));
        if self.name.trim().is_empty() {
            refuse("name", "a check needs a `name`".into());
        }
        if self.command.is_empty() {
            if self.resource.as_deref().is_none_or(str::is_empty) {
                refuse("resource", "a check needs either `resource` and `pass`, or `command`".into());
            } else if self.pass.is_none() {
                refuse("pass", "a check on a resource needs a `pass` filter".into());
            }
            if self.passes != 1 {
                refuse("passes", "`passes` is for commands; `gate.hold` makes a filter hold over time".into());
            }
        } else {
            let texts = [&self.resource, &self.namespace, &self.selector, &self.pass, &self.fail];
            let given = texts.map(Option::is_some).into_iter().chain([self.min.is_some()]);
            let keys = ["resource", "namespace", "selector", "pass", "fail", "min"].into_iter().zip(given);
            for (key, _) in keys.filter(|(_, given)| *given) {
                refuse(key, format!("`{key}` does not go with `command`"));
            }
        }
        let zeros = [
            ("min", self.min == Some(0)),
            ("passes", self.passes == 0),
            ("interval", self.interval.0.is_zero()),
            ("timeout", self.timeout.0.is_zero()),
        ];
        for (key, _) in zeros.into_iter().filter(|(_, zero)| *zero) {
            refuse(key, format!("`{key}` must be more than 0"));
        }
        if let Some(Err(message)) = self.selector.as_deref().map(str::parse::<Selector>) {
            refuse("selector", message);
        }
        for (key, code) in [("pass", &self.pass), ("fail", &self.fail)] {
            if let Some(Err(message)) = code.as_deref().map(filter::Program::compile) {
                refuse(key, format!("bad jq filter in check `{}`: {message}", self.name));
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn faults(gate: Value) -> Faults {
        serde_json::from_value::<Gate>(gate).unwrap().validate()
    }

    #[test]
    fn a_full_section_is_valid_and_survives_a_round_trip() {
        let gate: Gate = serde_json::from_value(json!({
            "gpus": {"nodes": 2, "perNode": 8}, "startupTaints": ["tuning=true"], "grace": {"ErrImagePull": "1m"},
            "checks": [
                {"name": "a", "resource": "nodes", "selector": "pool in (a,b)", "min": 2, "pass": ".x", "fail": ".y"},
                {"name": "b", "command": ["true"], "passes": 3},
            ],
        }))
        .unwrap();
        assert_eq!(gate.hold, Span::seconds(30));
        assert_eq!(faults(serde_json::to_value(gate).unwrap()), []);
    }

    #[rstest]
    #[case(json!({"grace": {"CrashLoopBackof": "1m"}}), "grace.CrashLoopBackof", "did you mean `CrashLoopBackOff`")]
    #[case(json!({"gpus": {"nodes": 0, "perNode": 8}}), "gpus.nodes", "at least 1")]
    #[case(json!({"startupTaints": ["a=b:NoSchedule"]}), "startupTaints[0]", "no effect")]
    #[case(json!({"checks": [{"name": "a"}]}), "checks[0].resource", "or `command`")]
    #[case(json!({"checks": [{"name": "a", "command": ["x"], "pass": "."}]}), "checks[0].pass", "does not go with")]
    #[case(json!({"checks": [{"name": "a", "resource": "x", "pass": ".a =="}]}), "checks[0].pass", "bad jq filter")]
    #[case(json!({"checks": [{"name": "a", "resource": "x", "pass": ".", "min": 0}]}), "checks[0].min", "more than 0")]
    fn faults_name_their_key(#[case] gate: Value, #[case] path: &str, #[case] message: &str) {
        let faults = faults(gate);
        assert!(matches!(&faults[..], [(at, text)] if at == path && text.contains(message)), "{faults:?}");
    }
}
