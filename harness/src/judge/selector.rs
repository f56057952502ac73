//! Label selectors, tolerations and node affinity, as Kubernetes evaluates them.

use std::str::FromStr;

use kube::core::{Expression, SelectorExt};

use crate::model::{Field, Object};

/// A label selector in the syntax of `kubectl get -l`.
#[derive(Clone, Debug)]
pub struct Selector(kube::core::Selector);

impl Selector {
    /// Whether a map of labels satisfies every term.
    pub fn matches(&self, labels: Field) -> bool {
        self.0.matches(&labels.entries().map(|(key, value)| (key.into(), value.text().into())).collect())
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|letter| {
            in_set = letter == '(' || (in_set && letter != ')');
            letter == ',' && !in_set
        });
        let terms = terms.map(str::trim).filter(|_| !text.trim().is_empty()).map(|term| {
            parse_term(term).ok_or_else(|| {
                format!(
                    "`{term}` is no selector term; write `key=value`, `key!=value`, `key in (a,b)`, `key` or `!key`"
                )
            })
        });
        terms.collect::<Result<_, _>>().map(Self)
    }
}

fn parse_term(term: &str) -> Option<Expression> {
    let value = |text: &str| {
        let text = text.trim();
        text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter)).then(|| text.to_owned())
    };
    let key = |text: &str| value(text).filter(|key| !key.is_empty());
    if let Some((head, set)) = term.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim_end().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(match (term.split_once("!="), term.split_once("==").or(term.split_once('=')), term.strip_prefix('!')) {
        (Some((name, text)), ..) => Expression::NotEqual(key(name)?, value(text)?),
        (_, Some((name, text)), _) => Expression::Equal(key(name)?, value(text)?),
        (.., Some(name)) => Expression::DoesNotExist(key(name)?),
        _ => Expression::Exists(key(term)?),
    })
}

/// A taint as `kubectl taint` writes it.
pub(super) fn taint_text(taint: Field) -> String {
    let value = taint.key("value").str().filter(|value| !value.is_empty());
    let value = value.map(|value| format!("={value}")).unwrap_or_default();
    format!("{}{value}:{}", taint.key("key").text(), taint.key("effect").text())
}

/// The first of a node's taints that keeps off a pod with this spec.
pub(super) fn untolerated<'a>(pod_spec: Field, node: &'a Object) -> Option<Field<'a>> {
    let tolerates = |toleration: Field, taint: Field| {
        let same = |key| toleration.key(key).text() == taint.key(key).text();
        let unset_or_same = |key| toleration.key(key).text().is_empty() || same(key);
        let any_value = toleration.key("operator").text() == "Exists";
        unset_or_same("effect") && if any_value { unset_or_same("key") } else { same("key") && same("value") }
    };
    node.at("spec.taints")
        .items()
        .filter(|taint| taint.key("effect").text() != "PreferNoSchedule")
        .find(|taint| !pod_spec.key("tolerations").items().any(|toleration| tolerates(toleration, *taint)))
}

/// The part of a pod spec's node selector or required affinity that a node does not meet.
pub(super) fn unselected(pod_spec: Field, node: &Object) -> Option<String> {
    let mut wanted = pod_spec.key("nodeSelector").entries();
    if let Some((key, value)) = wanted.find(|(key, value)| node.label(key) != value.str()) {
        return Some(format!("node selector {key}={}", value.text()));
    }
    let terms = pod_spec.at("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    let admits = |term: Field| {
        term.key("matchExpressions").items().all(|rule| meets(rule, node.label(rule.key("key").text())))
            && term.key("matchFields").items().all(|rule| meets(rule, Some(node.name())))
    };
    (terms.exists() && !terms.items().any(admits)).then(|| "required node affinity".into())
}

fn meets(rule: Field, value: Option<&str>) -> bool {
    let mut values = rule.key("values").items().map(Field::text);
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    match rule.key("operator").text() {
        "In" => values.any(|listed| Some(listed) == value),
        "NotIn" => values.all(|listed| Some(listed) != value),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => number(value).zip(number(values.next())).is_some_and(|(value, bound)| value > bound),
        "Lt" => number(value).zip(number(values.next())).is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("", Some(true))]
    #[case("pool=gpu, a.io/b", Some(true))]
    #[case("pool in (cpu, gpu),!spot,zone!=a", Some(true))]
    #[case("pool notin (cpu,gpu)", Some(false))]
    #[case("pool==cpu", Some(false))]
    #[case("pool: gpu", None)]
    #[case("pool in (gpu", None)]
    #[case("pool=gpu,", None)]
    fn selectors_read_as_in_kubectl(#[case] text: &str, #[case] matches: Option<bool>) {
        let metadata = json!({"name": "n", "labels": {"pool": "gpu", "a.io/b": ""}});
        let node = Object::from_json(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).unwrap();
        assert_eq!(text.parse::<Selector>().ok().map(|selector| selector.matches(node.at("metadata.labels"))), matches);
    }
}
