//! Which kinds and fields are emulated. Anything else is refused by name, since ignoring it could pass a broken install.

use itertools::Itertools;

use crate::model::{Field, Object};

/// For each kind, the paths under `spec`. A path covers all below it, and `path=value` covers only that value.
const EMULATED: &[(&str, &str)] = &[
    ("OCIRepository", "url ref.tag ref.digest layerSelector ignore insecure secretRef certSecretRef provider=generic"),
    ("HelmRepository", "url type insecure provider=generic"),
    ("HelmChart", "chart version sourceRef.name sourceRef.apiVersion sourceRef.kind=HelmRepository reconcileStrategy"),
    (
        "ArtifactGenerator",
        "sources artifacts.name artifacts.revision artifacts.originRevision artifacts.copy.from \
      artifacts.copy.to artifacts.copy.exclude artifacts.copy.strategy=Overwrite",
    ),
    (
        "Kustomization",
        "sourceRef path prune force wait healthChecks retryInterval dependsOn.name dependsOn.namespace \
      targetNamespace namePrefix nameSuffix commonMetadata patches images components ignoreMissingComponents postBuild \
      deletionPolicy",
    ),
    (
        "HelmRelease",
        "chartRef chart.spec.chart chart.spec.version chart.spec.sourceRef chart.spec.interval \
      chart.spec.reconcileStrategy releaseName targetNamespace storageNamespace values valuesFrom dependsOn.name \
      dependsOn.namespace maxHistory persistentClient waitStrategy driftDetection.mode=disabled install.createNamespace \
      install.skipCRDs install.replace upgrade.cleanupOnFail upgrade.remediation.strategy uninstall.disableHooks \
      uninstall.timeout uninstall.deletionPropagation=background",
    ),
];

const OF_EVERY_KIND: &str = "interval timeout suspend";
/// The paths under both `install` and `upgrade`.
const OF_HELM_ACTIONS: &str = "crds timeout strategy remediation.retries remediation.remediateLastFailure disableHooks \
    disableWait disableWaitForJobs disableOpenAPIValidation disableSchemaValidation disableTakeOwnership";

pub fn refusal(object: &Object) -> Option<String> {
    let kind = object.kind().parts().1;
    let unknown = match EMULATED.iter().find(|(name, _)| *name == kind) {
        None => format!("the kind {kind}"),
        Some((_, own)) => {
            let of_actions = ["install", "upgrade"].into_iter().cartesian_product(OF_HELM_ACTIONS.split_whitespace());
            let paths = own.split_whitespace().chain(OF_EVERY_KIND.split_whitespace()).map(str::to_owned);
            let paths = paths.chain(of_actions.map(|(action, path)| format!("{action}.{path}")));
            let known: Vec<_> = paths.map(|path| format!("spec.{path}")).collect();
            unknown_fields(object.at("spec"), "spec", &known).iter().sorted().dedup().join(", ")
        }
    };
    (!unknown.is_empty())
        .then(|| format!("the emulated Flux does not implement {unknown}; use cluster type kind, which runs real Flux"))
}

fn unknown_fields(field: Field, path: &str, known: &[String]) -> Vec<String> {
    let has = |suffix: &str| known.iter().any(|known| known.starts_with(&format!("{path}{suffix}")));
    let setting = format!("{path}={}", field.text());
    let is_empty = field.entries().next().is_none() && field.items().next().is_none() && field.text().is_empty();
    let is_off = is_empty && !field.is_true() && field.int().is_none();
    if is_off || known.iter().any(|known| *known == path || *known == setting) {
        Vec::new()
    } else if has(".") {
        let items = field.items().flat_map(|item| unknown_fields(item, path, known));
        items
            .chain(field.entries().flat_map(|(key, value)| unknown_fields(value, &format!("{path}.{key}"), known)))
            .collect()
    } else {
        vec![if has("=") { setting } else { path.to_owned() }]
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    #[rstest]
    #[case("Kustomization", json!({"path": "a", "force": false, "dependsOn": [{"name": "a"}]}), None)]
    #[case("Kustomization", json!({"dependsOn": [{"name": "a", "readyExpr": "true"}]}), Some("spec.dependsOn.readyExpr;"))]
    #[case("HelmRelease", json!({"values": {"any": 1}, "test": {"enable": true}}), Some("implement spec.test;"))]
    #[case("OCIRepository", json!({"provider": "aws", "ref": {"semver": "*"}}), Some("spec.provider=aws, spec.ref.semver;"))]
    #[case("GitRepository", json!({}), Some("the kind GitRepository"))]
    fn what_is_not_emulated_is_named(#[case] kind: &str, #[case] spec: Value, #[case] named: Option<&str>) {
        let object = json!({"apiVersion": "x/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let refusal = refusal(&Object::from_json(object).unwrap());
        assert_eq!(
            refusal.as_ref().zip(named).is_some_and(|(text, named)| text.contains(named)),
            refusal.is_some(),
            "{refusal:?}"
        );
        assert_eq!(refusal.is_some(), named.is_some());
    }
}
