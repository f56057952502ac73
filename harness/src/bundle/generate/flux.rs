//! Flux objects. Each component is a Kustomization, since only objects of one kind can depend on each other.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Item, Layout, Target, yaml_item};
use crate::bundle::catalog::kind_of;
use crate::bundle::helm::{merge_values, to_inert_json};
use crate::bundle::{Content, Entry, Release};
use crate::model::{Object, ObjectId, kinds};
use crate::{oci, yaml};

const ROOT_FOLDER: &str = "stack";
const INTERVAL: &str = "10m";

pub(super) fn layout(releases: &[Release], target: &Target) -> Layout {
    let root = &target.names.root;
    let mut source = repository(root, "application/vnd.oci.image.layer.v1.tar+gzip", "extract", target);
    // Without rules of its own, the source drops files by their names.
    source["spec"]["ignore"] = "!*".into();
    let entry = vec![source, kustomization(root, ROOT_FOLDER, target)];
    let mut awaited: Vec<_> = ids(&entry).map(|id| (id, None)).collect();
    let mut items = vec![("entry.yaml".into(), Item::Text(yaml::to_stream(&entry)))];
    let mut stack = namespaces(releases);
    for release in releases {
        let (name, folder) = (target.names.of(&release.name), format!("components/{}", release.name));
        let mut component = kustomization(name, &folder, target);
        component["spec"]["wait"] = true.into();
        if !target.needs(release).is_empty() {
            component["spec"]["dependsOn"] =
                target.needs(release).iter().map(|need| json!({"name": target.names.of(need)})).collect();
        }
        let mut own = vec![component.clone()];
        match &release.content {
            Content::Chart { path, helm_name, values } => {
                let chart = repository(name, &oci::layer_media_type(&release.name), "copy", target);
                let [settings, install] = helm_release(name, helm_name, &release.namespace, values, target);
                items.push((format!("{}/{}.tgz", oci::LAYERS_DIR, release.name), Item::Archive(path.clone())));
                items.extend(resources(&folder, [&chart, &settings, &install]));
                own.extend([chart, install]);
            }
            Content::Manifests(objects) => items.extend(resources(&folder, objects)),
            Content::RemoteChart { .. } => {}
        }
        awaited.extend(ids(&own).map(|id| (id, Some(release.name.clone()))));
        stack.push(component);
    }
    items.extend(resources(ROOT_FOLDER, &stack));
    Layout { items, entry: Entry::Flux { objects: entry, needs_source_watcher: false }, awaited }
}

fn ids(objects: &[Value]) -> impl Iterator<Item = ObjectId> {
    objects.iter().filter_map(|object| Some(Object::from_json(object.clone()).ok()?.id().clone()))
}

fn resources<'a>(folder: &str, objects: impl IntoIterator<Item = &'a Value>) -> [(String, Item); 2] {
    let index = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": ["objects.yaml"]});
    [
        (format!("{folder}/kustomization.yaml"), yaml_item(&index)),
        (format!("{folder}/objects.yaml"), Item::Text(yaml::to_stream(objects))),
    ]
}

/// The namespaces that plain manifests go into and do not declare. The other deployers create them unasked.
fn namespaces(releases: &[Release]) -> Vec<Value> {
    let (mut wanted, mut declared) = (BTreeSet::new(), BTreeSet::new());
    for release in releases {
        if let Content::Manifests(objects) = &release.content {
            wanted.insert(release.namespace.as_str());
            let namespaces = objects.iter().filter(|object| kind_of(object) == kinds::NAMESPACE);
            declared.extend(namespaces.filter_map(|namespace| namespace["metadata"]["name"].as_str()));
        }
    }
    let never_pruned = json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"});
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": never_pruned}});
    wanted.difference(&declared).map(namespace).collect()
}

fn object(api_version: &str, kind: &str, name: &str, target: &Target) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": target.namespace}})
}

fn repository(name: &str, media_type: &str, operation: &str, target: &Target) -> Value {
    let spec = json!({
        "interval": INTERVAL,
        "url": format!("oci://{}", target.address.pull),
        "ref": {"tag": target.address.tag},
        "layerSelector": {"mediaType": media_type, "operation": operation},
    });
    let mut repository = object("source.toolkit.fluxcd.io/v1", "OCIRepository", name, target);
    repository["spec"] = merge_values(&[spec, target.flux_access.clone()]);
    repository
}

fn kustomization(name: &str, folder: &str, target: &Target) -> Value {
    let mut kustomization = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, target);
    kustomization["spec"] = json!({
        "interval": INTERVAL,
        // It defaults to the interval, so that one early failure would cost ten minutes.
        "retryInterval": "2s",
        "timeout": timeout(target),
        "sourceRef": {"kind": "OCIRepository", "name": target.names.root},
        "path": format!("./{folder}"),
        "prune": true,
    });
    kustomization
}

/// The values, and the release. Inline values would lose their nulls on the way through the API server.
fn helm_release(name: &str, helm_name: &str, namespace: &str, values: &[Value], target: &Target) -> [Value; 2] {
    let settings_name = format!("{name}-values");
    let mut settings = object("v1", "ConfigMap", &settings_name, target);
    settings["data"] = json!({"values.yaml": to_inert_json(&merge_values(values))});
    // By default one failure stalls a release for good.
    let remediation = json!({"retries": if target.unordered { 30 } else { 3 }});
    let mut release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, target);
    release["spec"] = json!({
        "interval": INTERVAL,
        "timeout": timeout(target),
        "chartRef": {"kind": "OCIRepository", "name": name},
        // Flux's own defaults would name and store the release unlike Helm's.
        "releaseName": helm_name,
        "targetNamespace": namespace,
        "storageNamespace": namespace,
        "valuesFrom": [{"kind": "ConfigMap", "name": settings_name}],
        "install": {"createNamespace": true, "crds": "CreateReplace", "remediation": remediation},
        "upgrade": {"crds": "CreateReplace", "remediation": remediation},
    });
    [settings, release]
}

fn timeout(target: &Target) -> String {
    format!("{}s", target.timeout.as_secs().max(1))
}
