//! What clusters' lanes and Applications are called, and which of those names collide.

use std::collections::HashMap;

use itertools::Itertools;
use regex::Regex;

use crate::config::fleet::{Fleet, Member, fill};

pub struct Namer<'a> {
    fleet: &'a Fleet,
    rules: Vec<(Regex, &'a str)>,
}

/// A name, and what it was before it was cut to length.
pub struct Name {
    pub text: String,
    whole: String,
}

/// A cluster's index, and a component's; none stands for the cluster's root Application.
pub type Owner = (usize, Option<usize>);

impl<'a> Namer<'a> {
    /// The fleet has been validated, so its rules compile.
    pub fn new(fleet: &'a Fleet) -> Self {
        let rules =
            fleet.clean_names.iter().filter_map(|it| Some((Regex::new(&it.pattern).ok()?, it.replace.as_str())));
        Self { fleet, rules: rules.collect() }
    }

    fn cleaned(&self, member: &Member) -> String {
        let rewrite = |name: String, (pattern, with): &(Regex, &str)| pattern.replace_all(&name, *with).into_owned();
        label(&self.rules.iter().fold(member.name.clone(), rewrite))
    }

    pub fn application(&self, member: &Member, component: &str) -> Name {
        let whole = label(&fill(&self.fleet.application_name, &self.cleaned(member), component, &member.env));
        let text = whole[..whole.len().min(self.fleet.max_name_length)].trim_end_matches('-').into();
        Name { text, whole }
    }

    /// Why a cluster's name cannot be used, if it cannot.
    pub fn cluster_faults(&self) -> HashMap<usize, String> {
        let members = &self.fleet.clusters;
        let alike = members.iter().map(|member| label(&member.name)).zip(0..).into_group_map();
        let fault = |(index, member): (usize, &Member)| {
            let (name, lane) = (&member.name, label(&member.name));
            let fault = match alike[&lane].iter().find(|other| **other != index).map(|other| &members[*other].name) {
                _ if self.cleaned(member).is_empty() => format!("nothing is left of the name `{name}` after cleaning"),
                Some(other) if other == name => format!("two clusters are named `{name}`"),
                Some(other) => format!("`{name}` and `{other}` collide: both are `{lane}` after cleaning"),
                None => return None,
            };
            Some((index, fault))
        };
        members.iter().enumerate().filter_map(fault).collect()
    }

    /// Each Application of the whole fleet that shares its name with another, and why.
    pub fn collisions(&self, root: &str, components: &[&str]) -> HashMap<Owner, String> {
        let members = &self.fleet.clusters;
        let component = |index: Option<usize>| index.map_or(root, |index| components[index]);
        let owners = (0..members.len()).cartesian_product((0..components.len()).map(Some).chain([None]));
        let named = owners.map(|owner: Owner| (owner, self.application(&members[owner.0], component(owner.1))));
        let mut collisions = HashMap::new();
        for sharers in named.into_group_map_by(|(_, name)| name.text.clone()).into_values() {
            for (owner, name) in &sharers {
                let Some(((other, theirs), their_name)) = sharers.iter().find(|(other, _)| other != owner) else {
                    break;
                };
                let (ours, other) = (&members[owner.0], &members[*other]);
                let why = if name.whole != their_name.whole {
                    format!(" once both are cut to {} characters", self.fleet.max_name_length)
                } else if ours.name != other.name && self.cleaned(ours) == self.cleaned(other) {
                    format!(", since both clusters are `{}` after cleaning", self.cleaned(ours))
                } else {
                    String::new()
                };
                let theirs = format!("`{}` on `{}`", component(*theirs), other.name);
                collisions.insert(*owner, format!("Application `{}` collides with that of {theirs}{why}", name.text));
            }
        }
        collisions
    }
}

/// Lower-case letters and digits, with one dash for each run of anything else.
pub fn label(name: &str) -> String {
    name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("-").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn fleet(text: &str) -> Fleet {
        crate::yaml::parse(text, "f.yaml".as_ref()).unwrap()
    }

    #[rstest]
    #[case("clusters: [{name: Data_1.eu, env: prd}]", "web-data-1-eu-prd")]
    #[case("clusters: [{name: a}]", "web-a")]
    #[case(
        "clusters: [{name: eks-a-07, env: x}]\ncleanNames: [{match: '^eks-'}, {match: '-0(\\d)', replace: '${1}'}]",
        "web-a7-x"
    )]
    #[case("clusters: [{name: abc, env: prd}]\nmaxNameLength: 8", "web-abc")]
    fn a_name_is_cleaned_and_cut(#[case] text: &str, #[case] name: &str) {
        let fleet = fleet(text);
        assert_eq!(Namer::new(&fleet).application(&fleet.clusters[0], "web").text, name);
    }

    #[rstest]
    #[case(
        "clusters: [{name: eks-a}, {name: a}]\ncleanNames: [{match: '^eks-'}]",
        "both clusters are `a` after cleaning"
    )]
    #[case("clusters: [{name: east-1}, {name: east-2}]\nmaxNameLength: 8", "cut to 8 characters")]
    #[case("clusters: [{name: ui-a}, {name: a}]", "`web-ui-a` collides with that of `web-ui` on `a`")]
    fn a_collision_says_how_it_came_about(#[case] text: &str, #[case] why: &str) {
        let collisions = Namer::new(&fleet(text)).collisions("root", &["web", "web-ui"]);
        assert!(collisions[&(0, Some(0))].contains(why), "{collisions:?}");
    }

    #[test]
    fn clusters_that_clean_alike_may_differ_by_environment() {
        let fleet =
            fleet("clusters: [{name: dev-a, env: dev}, {name: prd-a, env: prd}]\ncleanNames: [{match: '^...-'}]");
        let namer = Namer::new(&fleet);
        assert!(namer.collisions("root", &["web"]).is_empty() && namer.cluster_faults().is_empty());
    }
}
