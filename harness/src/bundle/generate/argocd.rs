//! An Argo CD app-of-apps: as plain files, or as a Helm chart.

use serde_json::{Value, json};

use super::{Item, Layout, Target, chart_file, emit_files, yaml_item};
use crate::bundle::helm::{merge_values, to_inert_json};
use crate::bundle::render::by_level;
use crate::bundle::{Content, Entry, Release};
use crate::model::{ObjectId, Policy, kinds};
use crate::yaml;

const ROOT_FILE: &str = "app-of-apps.yaml";
const APPS: &str = "apps";
/// Helm neither loads a subchart whose name starts with `_` nor stores it in the release, whose size is limited.
const COMPONENTS_IN_CHART: &str = "charts/_components";

impl Policy {
    /// Where the health check that holds back the next sync wave reads an Application's policy.
    pub(crate) const ANNOTATION: &str = "shakedown.dev/policy";
}

pub(super) fn layout(releases: &[Release], target: &Target) -> Layout {
    let root = application(&target.names.root, &target.namespace, json!({"path": APPS}), target);
    let (mut items, children) = children(releases, target, "components");
    if target.rootless {
        return Layout { items, entry: Entry::Applications(children), awaited: awaited(releases, target).split_off(1) };
    }
    items.push((ROOT_FILE.into(), yaml_item(&root)));
    Layout { items, entry: Entry::Applications(vec![root]), awaited: awaited(releases, target) }
}

/// Helm installs the root Application, which renders the same chart again for its children. Helm alone would create
/// them all at once, with no waves.
pub(super) fn chart_layout(releases: &[Release], target: &Target) -> Layout {
    let source = json!({"path": ".", "helm": {"valuesObject": {"children": true}}});
    let root = application(&target.names.root, &target.namespace, source, target);
    let template = format!(
        "{{{{- if .Values.children }}}}\n{}{{{{- else }}}}\n{{{{ .Files.Get \"{ROOT_FILE}\" }}}}\n{{{{- end }}}}\n",
        emit_files(APPS)
    );
    let name = target.address.push.rsplit('/').next().unwrap_or_default();
    let (mut items, _) = children(releases, target, COMPONENTS_IN_CHART);
    items.extend([
        ("Chart.yaml".into(), chart_file(name, &target.address.tag)),
        ("values.yaml".into(), yaml_item(&json!({"children": false}))),
        ("templates/applications.yaml".into(), Item::Text(template)),
        (ROOT_FILE.into(), yaml_item(&root)),
    ]);
    let entry =
        Entry::Chart { release: target.names.root.clone(), namespace: target.namespace.clone(), values: json!({}) };
    Layout { items, entry, awaited: awaited(releases, target) }
}

/// The components' files, and their Applications.
fn children(releases: &[Release], target: &Target, components: &str) -> (Vec<(String, Item)>, Vec<Value>) {
    let (mut items, mut applications) = (Vec::new(), Vec::new());
    for (level, release) in by_level(releases)
        .into_iter()
        .enumerate()
        .flat_map(|(level, group)| group.into_iter().map(move |release| (level, release)))
    {
        let folder = format!("{components}/{}", release.name);
        let source = match &release.content {
            Content::Chart { path, helm_name, values } => {
                items.push((format!("{folder}/chart"), Item::Folder(path.clone())));
                items.push((format!("{folder}/values.yaml"), Item::Text(to_inert_json(&merge_values(values)))));
                json!({"path": format!("{folder}/chart"), "helm": {"releaseName": helm_name, "valueFiles": ["../values.yaml"]}})
            }
            Content::Manifests(objects) => {
                items.push((format!("{folder}/manifests.yaml"), Item::Text(yaml::to_stream(objects))));
                json!({"path": folder})
            }
            Content::RemoteChart { .. } => continue,
        };
        let mut child = application(target.names.of(&release.name), &release.namespace, source, target);
        let wave = if target.unordered { 0 } else { level };
        child["metadata"]["annotations"] = json!({
            "argocd.argoproj.io/sync-wave": wave.to_string(),
            // Argo CD's own diff cannot predict the server's defaults, so a StatefulSet with claims would stay OutOfSync.
            "argocd.argoproj.io/compare-options": "ServerSideDiff=true",
        });
        if release.policy.unwrap_or(target.policy) == Policy::Tolerant {
            child["metadata"]["annotations"][Policy::ANNOTATION] = Policy::Tolerant.name().into();
        }
        child["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true", "ServerSideApply=true"]);
        items.push((format!("{APPS}/{}.yaml", release.name), yaml_item(&child)));
        applications.push(child);
    }
    (items, applications)
}

fn application(name: &str, destination: &str, mut source: Value, target: &Target) -> Value {
    source["repoURL"] = format!("oci://{}", target.address.pull).into();
    source["targetRevision"] = target.address.tag.as_str().into();
    let retries = if target.unordered { 30 } else { 5 };
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": target.namespace},
        "spec": {
            "project": "default",
            "source": source,
            "destination": {"server": "https://kubernetes.default.svc", "namespace": destination},
            "syncPolicy": {
                "automated": {"prune": true, "selfHeal": true},
                "retry": {"limit": retries, "backoff": {"duration": "1s", "factor": 2, "maxDuration": "20s"}},
            },
        },
    })
}

fn awaited(releases: &[Release], target: &Target) -> Vec<(ObjectId, Option<String>)> {
    let id = |name| kinds::APPLICATION.id(&target.namespace, name);
    let children = releases.iter().map(|release| (id(target.names.of(&release.name)), Some(release.name.clone())));
    std::iter::once((id(&target.names.root), None)).chain(children).collect()
}
