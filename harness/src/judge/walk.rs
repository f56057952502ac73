//! Finds the objects in scope, has each judged, and follows the unready ones down to their causes.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::fold::{Linked, fold};
use super::kind::{self, Outcome, argocd, flux, gpu};
use super::revision::Binding;
use super::view::View;
use super::{Expected, Reason, Rules, Scope, causes};
use crate::model::{Finding, Judgement, Object, ObjectId, Policy, Snapshot, kinds};

const MOST_EVENTS: usize = 3;

/// An object that counts, with what it inherits from the expected object that led to it.
#[derive(Clone, Copy)]
struct Member<'a> {
    object: &'a Object,
    expected: Option<&'a Expected>,
}

/// An object that should exist and does not.
struct Absent<'a> {
    id: ObjectId,
    listed_by: Option<&'a Object>,
    expected: Option<&'a Expected>,
}

/// Objects lie still in their snapshot, so an address identifies one, and is cheaper to hash than its names.
fn address(object: &Object) -> *const Object {
    std::ptr::from_ref(object)
}

#[derive(Default)]
struct Members<'a> {
    present: Vec<Member<'a>>,
    absent: Vec<Absent<'a>>,
    seen: HashSet<*const Object>,
}

impl<'a> Members<'a> {
    fn of(view: &View<'a>) -> Self {
        let mut members = Self::default();
        match &view.rules.scope {
            Scope::Expected(list) => list.iter().for_each(|one| members.require(view, &one.id, None, Some(one))),
            scope => view
                .snapshot
                .iter()
                .filter(|object| is_seed(view, scope, object))
                .for_each(|object| members.add(object, None)),
        }
        let mut next = 0;
        while let Some(&member) = members.present.get(next) {
            members.add_children(view, member);
            next += 1;
        }
        members
    }

    fn add(&mut self, object: &'a Object, expected: Option<&'a Expected>) {
        if self.seen.insert(address(object)) {
            self.present.push(Member { object, expected });
        }
    }

    fn require(
        &mut self,
        view: &View<'a>,
        id: &ObjectId,
        listed_by: Option<&'a Object>,
        expected: Option<&'a Expected>,
    ) {
        match view.snapshot.get(id) {
            Some(object) => self.add(object, expected),
            None => self.absent.push(Absent { id: id.clone(), listed_by, expected }),
        }
    }

    fn add_children(&mut self, view: &View<'a>, Member { object, expected }: Member<'a>) {
        if *object.kind() == kinds::APPLICATION {
            argocd::children(object).for_each(|child| self.require(view, &child, Some(object), expected));
        } else if flux::is_flux(object.kind()) {
            for child in flux::inventory(object).filter(|child| flux::is_flux(&child.kind)) {
                self.require(view, &child, Some(object), expected);
            }
            // Saved objects often come without their sources, and a HelmRelease makes its own HelmChart.
            let is_whole = !matches!(view.rules.scope, Scope::Everything { .. });
            let source = flux::source(object).filter(|source| {
                let is_watched = source.namespace == object.namespace() && source.kind != kinds::HELM_CHART;
                (is_whole && is_watched) || view.snapshot.get(source).is_some()
            });
            source.inspect(|source| self.require(view, source, None, expected));
        } else if matches!(view.rules.scope, Scope::Expected(_)) {
            view.owned(object).iter().for_each(|owned| self.add(owned, expected));
        }
    }
}

fn is_seed(view: &View, scope: &Scope, object: &Object) -> bool {
    let is_in = |namespace: &Option<String>| namespace.as_deref().is_none_or(|name| name == object.namespace());
    match scope {
        Scope::Expected(_) => false,
        Scope::Argocd { namespace, root } => {
            *object.kind() == kinds::APPLICATION
                && is_in(namespace)
                && root.as_deref().is_none_or(|root| root == object.name())
        }
        Scope::Flux { namespace, root: None } => flux::is_flux(object.kind()) && is_in(namespace),
        Scope::Flux { namespace, root: Some(root) } => {
            *object.kind() == kinds::KUSTOMIZATION && is_in(namespace) && root == object.name()
        }
        Scope::Everything { namespace: None } => true,
        Scope::Everything { namespace: Some(namespace) } => match object.kind().parts() {
            ("nvidia.com", "ClusterPolicy") => {
                view.rules.gate.gpus.is_some() || object.at("status.namespace").text() == namespace
            }
            _ => object.namespace() == namespace || kind::called_services(object).any(|(at, _)| at == namespace),
        },
    }
}

/// The findings so far, with the object that each is about.
struct Tally<'a, 'v> {
    view: &'v View<'a>,
    judgement: Judgement,
    linked: Vec<Linked>,
    unready: Vec<(usize, Member<'a>)>,
    positions: HashMap<*const Object, usize>,
}

impl<'a> Tally<'a, '_> {
    fn policy(&self, member: Member) -> Policy {
        member.expected.and_then(|expected| expected.policy).unwrap_or(self.view.rules.policy)
    }

    fn count(&mut self, member: Member<'a>) {
        match kind::judge(self.view, member.object, self.policy(member)) {
            Outcome::Irrelevant => return,
            Outcome::Ready => {}
            Outcome::Lenient(arm) => self.judgement.lenient.push(arm),
            Outcome::Stateless => self.judgement.not_judged.push(member.object.id().to_string()),
            Outcome::Unready(finding) => self.add_unready(member, *finding),
        }
        self.judgement.judged += 1;
    }

    fn add(&mut self, finding: Finding) -> usize {
        self.linked.push(Linked { finding, waits_on: Vec::new() });
        self.linked.len() - 1
    }

    fn add_unready(&mut self, member: Member<'a>, finding: Finding) {
        let component = member.expected.and_then(|expected| expected.component.clone());
        let position = self.add(Finding { component, evidence: last_warnings(self.view, member.object), ..finding });
        self.positions.insert(address(member.object), position);
        self.unready.push((position, member));
    }

    fn add_absent(&mut self, absent: Vec<Absent<'a>>) {
        let listers: HashMap<_, _> = absent.iter().filter_map(|one| Some((&one.id, one.listed_by?))).collect();
        for Absent { id, expected, .. } in absent.iter().unique_by(|one| &one.id) {
            let (lister, component) = (listers.get(id), expected.and_then(|expected| expected.component.clone()));
            let message = match (lister, &component) {
                (Some(lister), _) => format!("does not exist, though {} lists it", lister.id()),
                (None, Some(component)) => format!("does not exist, though component {component} declares it"),
                (None, None) => "does not exist".into(),
            };
            let position = self.add(Finding { component, ..Reason::Missing.of(id, message) });
            self.linked[position].waits_on.extend(lister.and_then(|lister| self.positions.get(&address(lister))));
        }
    }

    /// Adds findings from outside, but not those that only repeat one of ours, as another set of rules may.
    fn add_extra(&mut self, mut extra: Vec<Finding>) {
        if extra.is_empty() {
            return;
        }
        let own = self.linked.iter().map(|linked| &linked.finding);
        let own: HashMap<_, _> = own.map(|finding| ((&*finding.namespace, &*finding.object), finding)).collect();
        extra.retain(|finding| {
            own.get(&(&*finding.namespace, &*finding.object)).is_none_or(|own| {
                own.state < finding.state || ![&*own.reason, Reason::Waiting.name()].contains(&&*finding.reason)
            })
        });
        self.linked.extend(extra.into_iter().map(|finding| Linked { finding, waits_on: Vec::new() }));
    }

    /// Every GPU node must offer its GPUs.
    fn count_gpus(&mut self, seen: &mut HashSet<*const Object>) {
        let view = self.view;
        let is_daemon_set = |linked: &Linked| linked.finding.object.starts_with("DaemonSet/");
        let progress = gpu::Progress {
            daemon_sets_ready: !self.linked.iter().any(is_daemon_set),
            whole_stack_ready: self.linked.is_empty() && matches!(view.rules.scope, Scope::Expected(_)),
        };
        let nodes: Vec<_> = view.snapshot.of_kind(&kinds::NODE).filter(|node| gpu::is_gpu_node(view, node)).collect();
        for &node in &nodes {
            let Some(miscount) = gpu::miscount(view, node, progress) else { continue };
            if !self.positions.contains_key(&address(node)) {
                seen.insert(address(node));
                let finding = kind::node::judge(view, node).unwrap_or(miscount);
                self.add_unready(Member { object: node, expected: None }, finding);
            }
        }
        gpu::miscounted_nodes(view, &nodes).map(|finding| self.add(finding));
    }

    /// Links each finding to its causes. An object outside the scope joins in if it is not ready either.
    fn trace_causes(&mut self, seen: &mut HashSet<*const Object>) {
        let mut absent_dependencies = HashMap::new();
        let mut next = 0;
        while let Some(&(position, member)) = self.unready.get(next) {
            next += 1;
            for object in causes::suspects(self.view, member.object, &self.linked[position].finding) {
                let suspect = Member { object, ..member };
                if seen.insert(address(object))
                    && let Outcome::Unready(finding) = kind::judge(self.view, object, self.policy(suspect))
                {
                    self.add_unready(suspect, *finding);
                }
                self.linked[position].waits_on.extend(self.positions.get(&address(object)));
            }
            // Only the controller's word shows that a dependency is absent from the cluster, and not just from a file.
            if self.linked[position].finding.message.contains("not found") {
                for id in causes::awaited(member.object).filter(|id| self.view.snapshot.get(id).is_none()) {
                    let missing =
                        Reason::Missing.of(&id, format!("does not exist, though {} depends on it", member.object.id()));
                    let cause = *absent_dependencies.entry(id).or_insert_with(|| self.add(missing));
                    self.linked[position].waits_on.push(cause);
                }
            }
        }
    }
}

fn last_warnings<'a>(view: &View<'a>, object: &'a Object) -> Vec<String> {
    let events = view.warnings(object).iter().sorted_by_key(|event| event.at("lastTimestamp").text());
    events
        .tail(MOST_EVENTS)
        .map(|event| format!("{}: {}", event.at("reason").text(), event.at("message").text()))
        .collect()
}

/// The finding for a scope that holds too little for a pass to mean anything.
fn too_little(rules: &Rules, members: &Members, judged: usize) -> Option<Finding> {
    let place =
        |namespace: &Option<String>| namespace.as_ref().map(|name| format!(" in namespace {name}")).unwrap_or_default();
    let missing = |subject: String, namespace: &Option<String>, message: &str| {
        let finding = Reason::Missing.about(subject, format!("{message}{}", place(namespace)));
        Some(Finding { namespace: namespace.clone().unwrap_or_default(), ..finding })
    };
    let objects = || members.present.iter().map(|member| member.object);
    let has_other_evidence = rules.gate.gpus.is_some() || !rules.gate.checks.is_empty();
    match &rules.scope {
        _ if !members.absent.is_empty() => None,
        Scope::Argocd { namespace, root: Some(root) } if judged == 0 => {
            missing(format!("Application/{root}"), namespace, "does not exist")
        }
        Scope::Argocd { namespace, root: Some(root) } if objects().all(|app| app.name() == root) => missing(
            format!("Application/{root}"),
            namespace,
            "a root alone is no pass, and it lists no child Applications",
        ),
        Scope::Argocd { namespace, .. } if judged == 0 => {
            missing("Application/*".into(), namespace, "there are no Applications")
        }
        Scope::Flux { namespace, root } if !objects().any(|object| flux::is_installer(object.kind())) => match root {
            Some(root) => missing(format!("Kustomization/{root}"), namespace, "does not exist"),
            None => missing("Kustomization/*".into(), namespace, "there are no Kustomizations or HelmReleases"),
        },
        _ if has_other_evidence => None,
        Scope::Everything { namespace } if judged == 0 || objects().all(is_built_in) => {
            missing("Objects".into(), namespace, "there is nothing to judge")
        }
        _ if judged == 0 => missing("Objects".into(), &None, "there is nothing to judge"),
        _ => None,
    }
}

/// Whether an API server has this object from its start, so that it shows nothing of any install.
fn is_built_in(object: &Object) -> bool {
    match (&*object.kind().kind, object.namespace(), object.name()) {
        ("Namespace", _, "default" | "kube-system" | "kube-public" | "kube-node-lease") => true,
        ("Service" | "EndpointSlice", "default", "kubernetes") => true,
        _ => object.label("kube-aggregator.kubernetes.io/automanaged").is_some(),
    }
}

/// Ties the wanted revision to its sources, or returns the finding that nothing has one.
fn bind_revision<'a>(view: &mut View<'a>, members: &Members<'a>) -> Option<Finding> {
    let rules = view.rules;
    let wanted = rules.revision.as_deref()?;
    let mut pins = Vec::new();
    for Member { object, .. } in &members.present {
        if *object.kind() == kinds::APPLICATION {
            pins.extend(argocd::pins(object));
        } else if flux::is_flux(object.kind()) {
            pins.extend(flux::pin(view, object));
        }
    }
    view.revision = Binding::new(wanted, rules.revision_of.as_deref(), &pins);
    let message = format!("no Application or Flux object is there to show revision {wanted}");
    (pins.is_empty() && !matches!(rules.scope, Scope::Expected(_))).then(|| Reason::Missing.about("Revision", message))
}

pub fn judge(rules: &Rules, snapshot: &Snapshot, extra: Vec<Finding>) -> Judgement {
    let mut view = View::new(rules, snapshot);
    let mut members = Members::of(&view);
    let unbound = bind_revision(&mut view, &members);
    let mut tally = Tally {
        view: &view,
        judgement: Judgement::of(Vec::new()),
        linked: Vec::new(),
        unready: Vec::new(),
        positions: HashMap::new(),
    };
    members.present.iter().for_each(|member| tally.count(*member));
    if tally.linked.is_empty() {
        too_little(rules, &members, tally.judgement.judged).or(unbound).map(|finding| tally.add(finding));
    }
    let Members { present, absent, seen } = &mut members;
    tally.add_absent(std::mem::take(absent));
    if rules.counts_nodes() {
        for node in snapshot.of_kind(&kinds::NODE).filter(|node| seen.insert(address(node))) {
            tally.count(Member { object: node, expected: None });
        }
    }
    if rules.gate.gpus.is_some() || present.iter().any(|member| gpu::promises_gpus(member.object)) {
        tally.count_gpus(seen);
    }
    tally.trace_causes(seen);
    tally.add_extra(extra);
    let Judgement { verdict, findings, .. } = Judgement::of(fold(tally.linked));
    Judgement { verdict, findings, ..tally.judgement }
}
