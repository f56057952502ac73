//! `drill`: how to update a control-plane node, and how to ask after its health.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Faults, Span};
use crate::judge::Selector;

/// How `drill control-plane` updates a node. In each command, `{node}` and `{address}` stand for a node's name and
/// internal IP address, which are also in `NODE` and `NODE_ADDRESS`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Drill {
    /// The labels of the control-plane nodes, as for `kubectl get -l`.
    pub selector: String,
    /// The command that updates a drained node.
    pub update: Vec<String>,
    /// The command that reboots it. It must exit 0, and need not wait for the node.
    pub reboot: Vec<String>,
    /// Whether a node counts as rebooted only once its boot ID has changed.
    pub expect_new_boot_id: bool,
    /// A command that runs `etcdctl` against the member on `{node}`, with the arguments that are added to it.
    /// The default runs it in that node's static pod, with kubeadm's certificates.
    pub etcdctl: Vec<String>,
    /// A command that exits 0 if the API server on `{node}` is live. The default asks its static pod for `/livez`.
    pub livez: Vec<String>,
    /// Also evict pods that no controller would replace.
    pub force: bool,
    /// Also evict pods that have `emptyDir` volumes, whose data is lost.
    pub delete_empty_dir_data: bool,
    /// How long each phase may take on one node.
    pub budget: DrillBudget,
}

/// How long each phase of a drill may take on one node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DrillBudget {
    /// For evicting its pods within their disruption budgets.
    pub drain: Span,
    /// For the `update` command, and again for the `reboot` command.
    pub command: Span,
    /// For the node to come back.
    pub wait: Span,
    /// For etcd, the API servers and the stack's gate. The gate's hold is added to it.
    pub health: Span,
}

impl Default for Drill {
    fn default() -> Self {
        Self {
            selector: "node-role.kubernetes.io/control-plane".into(),
            update: Vec::new(),
            reboot: Vec::new(),
            expect_new_boot_id: true,
            etcdctl: Vec::new(),
            livez: Vec::new(),
            force: false,
            delete_empty_dir_data: false,
            budget: DrillBudget::default(),
        }
    }
}

impl Default for DrillBudget {
    fn default() -> Self {
        Self {
            drain: Span::minutes(10),
            command: Span::minutes(30),
            wait: Span::minutes(15),
            health: Span::minutes(10),
        }
    }
}

impl Drill {
    /// Every fault in the section.
    pub fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        if self.selector.trim().is_empty() {
            faults.push(("selector".into(), "an empty selector would take every node for a control-plane node".into()));
        } else if let Err(message) = self.selector.parse::<Selector>() {
            faults.push(("selector".into(), message));
        }
        let commands =
            [("update", &self.update), ("reboot", &self.reboot), ("etcdctl", &self.etcdctl), ("livez", &self.livez)];
        for (key, _) in commands.iter().filter(|(_, words)| words.first().is_some_and(|word| word.trim().is_empty())) {
            faults.push(((*key).into(), format!("`{key}` must start with a program")));
        }
        let DrillBudget { drain, command, wait, health } = self.budget;
        for (key, span) in [("drain", drain), ("command", command), ("wait", wait), ("health", health)] {
            if span.0.is_zero() {
                faults.push((format!("budget.{key}"), format!("`{key}` must be more than 0")));
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[rstest::rstest]
    #[case(json!(Drill::default()), &[])]
    #[case(json!({"selector": " "}), &["selector"])]
    #[case(json!({"reboot": [""], "budget": {"wait": "0s"}}), &["reboot", "budget.wait"])]
    fn faults_name_their_key(#[case] drill: Value, #[case] paths: &[&str]) {
        let faults = serde_json::from_value::<Drill>(drill).unwrap().validate();
        assert_eq!(faults.iter().map(|(path, _)| path).collect::<Vec<_>>(), paths);
    }
}
