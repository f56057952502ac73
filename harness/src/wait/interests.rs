//! Which kinds a wait watches, and in which namespaces.

use std::collections::{BTreeMap, BTreeSet};

use crate::judge::{Reason, Rules, Scope};
use crate::model::{GroupKind, Judgement, Snapshot, kinds};
use crate::observe::Interest;

/// What earlier judgements have shown to be worth watching.
#[derive(Default)]
pub struct Interests {
    explaining: BTreeSet<GroupKind>,
    /// Whether a finding has named an object outside the scope's namespace.
    reaches_out: bool,
}

impl Interests {
    pub fn of(
        &self,
        rules: &Rules,
        snapshot: &Snapshot,
        onlooked: Vec<GroupKind>,
        checked: Vec<(GroupKind, Option<&str>)>,
    ) -> BTreeMap<GroupKind, Interest> {
        let home = namespace(rules);
        let wide = |required| Interest { required, fallback: home.map(Into::into), ..Interest::default() };
        let mut interests: BTreeMap<_, _> = self.explaining.iter().map(|kind| (kind.clone(), wide(false))).collect();
        for kind in rules.kinds(snapshot) {
            let namespace = home.filter(|_| !self.reaches_out && stays_home(rules, &kind)).map(Into::into);
            interests.insert(kind, Interest { namespace, ..wide(true) });
        }
        interests.extend(onlooked.into_iter().map(|kind| (kind, wide(true))));
        for (kind, namespace) in checked {
            let narrow = || Interest { namespace: namespace.map(Into::into), ..Interest::default() };
            let interest = interests.entry(kind).or_insert_with(narrow);
            interest.namespace.take_if(|watched| Some(watched.as_str()) != namespace);
            // A check must see all that it selects, or it could pass on a part.
            interest.fallback.take_if(|fallback| Some(fallback.as_str()) != namespace);
            (interest.required, interest.whole) = (true, true);
        }
        interests
    }

    /// Returns whether there is more to watch now. A wait that passes at once never pays for explanations.
    pub fn learn(&mut self, rules: &Rules, snapshot: &Snapshot, judgement: &Judgement) -> bool {
        if judgement.passed() {
            return false;
        }
        let before = (self.explaining.len(), self.reaches_out);
        self.explaining.extend(rules.explaining_kinds(snapshot));
        if let Some(home) = namespace(rules) {
            let mut missing = judgement.findings.iter().filter(|finding| finding.reason == Reason::Missing.name());
            self.reaches_out |= missing.any(|finding| ![home, ""].contains(&finding.namespace.as_str()));
        }
        before != (self.explaining.len(), self.reaches_out)
    }
}

fn namespace(rules: &Rules) -> Option<&str> {
    match &rules.scope {
        Scope::Expected(_) => None,
        Scope::Argocd { namespace, .. } | Scope::Flux { namespace, .. } | Scope::Everything { namespace } => {
            namespace.as_deref()
        }
    }
}

/// Whether a kind matters only in the scope's namespace. Flux's sources and a webhook's Service often lie elsewhere.
fn stays_home(rules: &Rules, kind: &GroupKind) -> bool {
    match rules.scope {
        Scope::Argocd { .. } => *kind == kinds::APPLICATION,
        Scope::Everything { .. } => {
            rules.gate.gpus.is_none() && ![kinds::SERVICE, kinds::ENDPOINT_SLICE].contains(kind)
        }
        Scope::Flux { .. } | Scope::Expected(_) => false,
    }
}
