//! A fleet: its clusters, what each overrides, what its Applications are called, and the stages of a rollout.

use std::collections::BTreeMap;
use std::num::NonZero;

use itertools::Itertools;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::{Faults, Span};
use crate::error::did_you_mean;
use crate::model::Deployer;

const VARIABLES: [&str; 3] = ["CLUSTER", "COMPONENT", "ENV"];
/// Argo CD and Flux copy an object's name into labels.
const LONGEST_NAME: usize = 63;

/// Many clusters that get the same stack. Its templates take `${CLUSTER}`, `${COMPONENT}` and `${ENV}`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Fleet {
    /// The clusters.
    pub clusters: Vec<Member>,
    /// The template of the values file that each cluster must have for each chart. It wins over `values`.
    pub overrides: Option<String>,
    /// The components whose override file may be absent.
    pub optional_overrides: Vec<String>,
    /// The template of an Application's name.
    pub application_name: String,
    /// Rules that rewrite a cluster's name, in order, before it goes into an Application's name.
    pub clean_names: Vec<Rewrite>,
    /// Longer Application names are cut to this length.
    pub max_name_length: usize,
    /// What installs the stack. The default is argocd, or the first of `deployers` if argocd is not among them.
    pub deployer: Option<Deployer>,
    /// The order of a rollout. The default is the first cluster, and then the rest.
    pub stages: Vec<Stage>,
    /// How many clusters of a stage are installed at once.
    pub parallel: NonZero<usize>,
    /// How much longer than `gate.hold` each cluster must stay ready.
    pub soak: Span,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            clusters: Vec::new(),
            overrides: None,
            optional_overrides: Vec::new(),
            application_name: "${COMPONENT}-${CLUSTER}-${ENV}".into(),
            clean_names: Vec::new(),
            max_name_length: LONGEST_NAME,
            deployer: None,
            stages: Vec::new(),
            parallel: NonZero::new(4).expect("4 is not 0"),
            soak: Span::default(),
        }
    }
}

/// One cluster of a fleet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Member {
    /// Its name, which is `${CLUSTER}`.
    pub name: String,
    /// Its `${ENV}`. If `environments` declares it, that environment's variables and checks apply.
    #[serde(default)]
    pub env: String,
    /// For choosing it, in a stage or with `--label`.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Its own override folder, in place of the part of `fleet.overrides` that ends with `${CLUSTER}`.
    #[serde(default)]
    pub overrides: Option<String>,
    /// Its own values for `${NAME}`.
    #[serde(default)]
    pub vars: BTreeMap<String, String>,
    /// Replaces the config's `cluster`.
    #[serde(default)]
    pub cluster: Option<Cluster>,
}

/// One rule for cleaning up clusters' names.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rewrite {
    /// A regular expression.
    #[serde(rename = "match")]
    pub pattern: String,
    /// What replaces each match; `${1}` is its first group. The default is nothing.
    #[serde(default)]
    pub replace: String,
}

/// The clusters that fit all of its keys, and that no earlier stage took. An empty stage takes the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Stage {
    /// Clusters by name.
    pub clusters: Vec<String>,
    /// Clusters by environment.
    pub env: Option<String>,
    /// Clusters that have all of these labels.
    pub labels: BTreeMap<String, String>,
    /// Replaces the fleet's `parallel`.
    pub parallel: Option<NonZero<usize>>,
    /// Replaces the fleet's `soak`.
    pub soak: Option<Span>,
}

impl Stage {
    pub fn takes(&self, member: &Member) -> bool {
        (self.clusters.is_empty() || self.clusters.contains(&member.name))
            && self.env.as_ref().is_none_or(|env| *env == member.env)
            && self.labels.iter().all(|(key, value)| member.labels.get(key) == Some(value))
    }
}

impl Fleet {
    pub fn validate(&self) -> Faults {
        let mut faults = Faults::new();
        let mut fault = |path: &str, message: String| faults.push((path.into(), message));
        if self.clusters.is_empty() {
            fault("clusters", "a fleet needs at least one entry in `clusters`".into());
        }
        for (key, template) in
            [("overrides", self.overrides.as_ref()), ("applicationName", Some(&self.application_name))]
        {
            let used = template.iter().flat_map(|it| it.split("${").skip(1)).filter_map(|rest| rest.split('}').next());
            for name in used.filter(|name| !VARIABLES.contains(name)) {
                fault(key, format!("`${{{name}}}` cannot be used here; {}", did_you_mean(name, VARIABLES)));
            }
        }
        if !(8..=LONGEST_NAME).contains(&self.max_name_length) {
            fault("maxNameLength", format!("`maxNameLength` must be from 8 to {LONGEST_NAME}"));
        }
        for (index, rule) in self.clean_names.iter().enumerate() {
            if let Err(error) = Regex::new(&rule.pattern) {
                fault(&format!("cleanNames.{index}.match"), error.to_string());
            }
        }
        let names_folder = self.overrides.as_ref().is_some_and(|template| template.contains("${CLUSTER}"));
        for (index, member) in self.clusters.iter().enumerate() {
            if member.overrides.is_some() && !names_folder {
                let message = "a cluster's own `overrides` folder needs `fleet.overrides` with `${CLUSTER}` in it";
                fault(&format!("clusters.{index}.overrides"), message.into());
            }
        }
        faults.extend(self.stage_faults());
        faults
    }

    fn stage_faults(&self) -> Faults {
        let mut faults = Faults::new();
        let known = || self.clusters.iter().map(|member| member.name.as_str());
        for (index, stage) in self.stages.iter().enumerate() {
            let unknown = stage.clusters.iter().filter(|name| !known().contains(name.as_str())).collect_vec();
            for name in &unknown {
                let message = format!("there is no cluster `{name}`; {}", did_you_mean(name, known()));
                faults.push((format!("stages.{index}.clusters"), message));
            }
            // A mistyped canary would otherwise send the whole fleet first.
            let chooses = !stage.clusters.is_empty() || stage.env.is_some() || !stage.labels.is_empty();
            if chooses && unknown.is_empty() && !self.clusters.iter().any(|it| self.stage_of(it) == Some(index)) {
                let message = format!("stage {} takes no cluster that an earlier one has not taken", index + 1);
                faults.push((format!("stages.{index}"), message));
            }
        }
        let left = self.clusters.iter().filter(|member| self.stage_of(member).is_none());
        if let Some(member) = left.take(1).next().filter(|_| faults.is_empty()) {
            let message =
                format!("no stage takes cluster `{}`; end `stages` with `{{}}` to take the rest", member.name);
            faults.push(("stages".into(), message));
        }
        faults
    }

    /// The index of the stage that takes a cluster.
    pub fn stage_of(&self, member: &Member) -> Option<usize> {
        if self.stages.is_empty() {
            return Some(usize::from(self.clusters.first().is_some_and(|first| first.name != member.name)));
        }
        self.stages.iter().position(|stage| stage.takes(member))
    }

    /// The path of a cluster's override file for a component.
    pub fn override_path(&self, member: &Member, component: &str) -> Option<String> {
        let template = self.overrides.as_ref()?;
        let template = match member.overrides.as_ref().zip(template.split_once("${CLUSTER}")) {
            Some((folder, (_, rest))) => format!("{}{rest}", folder.trim_end_matches('/')),
            None => template.clone(),
        };
        Some(fill(&template, &member.name, component, &member.env))
    }
}

/// A fleet's template with its variables filled in.
pub fn fill(template: &str, cluster: &str, component: &str, env: &str) -> String {
    template.replace("${COMPONENT}", component).replace("${ENV}", env).replace("${CLUSTER}", cluster)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn fleet(rest: &str) -> Fleet {
        let text = format!("clusters: [{{name: a, env: dev}}, {{name: b, env: prd, labels: {{role: data}}}}]\n{rest}");
        crate::yaml::parse(&text, "f.yaml".as_ref()).unwrap()
    }

    #[rstest]
    #[case("overrides: o/${CLUSTR}.yaml", "overrides", "did you mean `CLUSTER`?")]
    #[case("cleanNames: [{match: '('}]", "cleanNames.0.match", "unclosed group")]
    #[case("stages: [{clusters: [c]}, {}]", "stages.0.clusters", "there is no cluster `c`")]
    #[case("stages: [{labels: {role: canary}}, {}]", "stages.0", "takes no cluster")]
    #[case("stages: [{}, {clusters: [a]}]", "stages.1", "takes no cluster")]
    #[case("stages: [{env: dev}]", "stages", "no stage takes cluster `b`")]
    fn a_mistake_is_refused(#[case] rest: &str, #[case] path: &str, #[case] message: &str) {
        let faults = fleet(rest).validate();
        assert!(matches!(&faults[..], [(at, said)] if at == path && said.contains(message)), "{faults:?}");
    }

    #[rstest]
    #[case("", [0, 1])]
    #[case("stages: [{labels: {role: data}}, {}, {}]", [1, 0])]
    fn each_cluster_is_in_the_first_stage_that_takes_it(#[case] rest: &str, #[case] stages: [usize; 2]) {
        let fleet = fleet(rest);
        assert_eq!(fleet.validate(), []);
        assert_eq!(fleet.clusters.iter().filter_map(|it| fleet.stage_of(it)).collect_vec(), stages);
    }

    #[test]
    fn a_cluster_may_name_its_own_override_folder() {
        let mut fleet = fleet("overrides: o/${ENV}/${CLUSTER}/${COMPONENT}.yaml");
        fleet.clusters[1].overrides = Some("shared/".into());
        let paths = fleet.clusters.iter().filter_map(|it| fleet.override_path(it, "web")).collect_vec();
        assert_eq!(paths, ["o/dev/a/web.yaml", "shared/web.yaml"]);
    }
}
