//! What Kustomizations and HelmReleases read from ConfigMaps and Secrets.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Flux;
use crate::bundle::helm::merge_values;
use crate::model::{Field, Object};
use crate::sim::resources::{CONFIG_MAPS, SECRETS};
use crate::sim::runtime::{Failure, Outcome};
use crate::yaml;

type Texts = BTreeMap<String, String>;

/// `None` for an optional reference to an object that does not exist.
async fn read(flux: &Flux, reference: Field<'_>, holder: &Object) -> Outcome<Option<Texts>> {
    let (kind, name) = (reference.key("kind").text(), reference.key("name").text());
    let resource = if kind == "Secret" { SECRETS } else { CONFIG_MAPS };
    let text = |value: Field| match kind {
        "Secret" => String::from_utf8_lossy(&BASE64_STANDARD.decode(value.text()).unwrap_or_default()).into_owned(),
        _ => value.text().to_owned(),
    };
    match flux.client.get(&resource, &resource.kind.id(holder.namespace(), name)).await? {
        Some(found) => Ok(Some(found.at("data").entries().map(|(key, value)| (key.to_owned(), text(value))).collect())),
        None if reference.key("optional").is_true() => Ok(None),
        None => Err(Failure::new(format!("{} {name:?} not found", resource.plural))),
    }
}

/// The variables of `postBuild`. Later references beat earlier ones, and inline values beat both.
pub async fn variables(flux: &Flux, kustomization: &Object) -> Outcome<Texts> {
    let mut variables = Texts::new();
    for reference in kustomization.at("spec.postBuild.substituteFrom").items() {
        let found = read(flux, reference, kustomization).await.map_err(|cause| {
            let (kind, name) = (reference.key("kind").text(), reference.key("name").text());
            Failure::new(format!("post build failed: substitute from '{kind}/{name}' error: {cause}"))
        })?;
        variables.extend(found.unwrap_or_default());
    }
    let inline = kustomization.at("spec.postBuild.substitute").entries();
    variables.extend(inline.map(|(name, value)| (name.to_owned(), value.text().to_owned())));
    Ok(variables)
}

/// A release's values: each reference in turn, then the inline ones.
pub async fn of_release(flux: &Flux, release: &Object) -> Outcome<Value> {
    let inline = Some(release.at("spec.values").to_json()).filter(Value::is_object);
    let (mut values, mut inline) = (json!({}), inline.unwrap_or(json!({})));
    for reference in release.at("spec.valuesFrom").items() {
        let key = reference.key("valuesKey").str().unwrap_or("values.yaml");
        let unresolved = |cause: &dyn std::fmt::Display| {
            let (kind, name, namespace) =
                (reference.key("kind").text(), reference.key("name").text(), release.namespace());
            Failure::new(format!(
                "could not resolve {kind} chart values reference '{namespace}/{name}' with key '{key}': {cause}"
            ))
        };
        let texts = read(flux, reference, release).await.map_err(|cause| unresolved(&cause))?;
        match (texts.unwrap_or_default().get(key), reference.key("targetPath").str()) {
            (None, _) if reference.key("optional").is_true() => {}
            (None, _) => return Err(unresolved(&"key not found")),
            (Some(_), Some(path)) if path.contains('[') => {
                return Err(unresolved(&"the emulated Flux does not implement list indexes in targetPath"));
            }
            (Some(text), Some(path)) => set(&mut values, &mut inline, path, text),
            (Some(text), None) => {
                let documents =
                    yaml::documents(text, Path::new(key)).map_err(|problem| unresolved(&problem.message))?;
                values = merge_values(&[values, documents.into_iter().next().unwrap_or_default()]);
            }
        }
    }
    Ok(merge_values(&[values, inline]))
}

/// Sets one value at a dotted path, typed as `helm --set` would type it.
fn set(values: &mut Value, inline: &mut Value, path: &str, text: &str) {
    let quoted = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
    let typed =
        serde_json::from_str(text).ok().filter(|value: &Value| value.is_boolean() || value.is_i64() || value.is_null());
    let leaf = quoted.map(Value::from).or(typed).unwrap_or_else(|| text.into());
    let keys: Vec<_> = path.replace("\\.", "\0").split('.').map(|key| key.replace('\0', ".")).collect();
    // The inline values are merged in last. They lose only in a map that no earlier reference had, since
    // helm-controller then writes into their own.
    let had_parent = keys[..keys.len() - 1].iter().fold(&*values, |inner, key| &inner[key]).is_object();
    if !had_parent && let Some(own) = keys.iter().try_fold(&mut *inline, |inner, key| inner.get_mut(key)) {
        *own = leaf.clone();
    }
    let layer = keys.iter().rev().fold(leaf, |inner, key| json!({key: inner}));
    *values = merge_values(&[values.take(), inline.clone(), layer]);
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[test]
    fn maps_merge_and_a_null_stays_to_remove_the_charts_default() {
        let mut values = json!({"a": {"b": 1, "c": [1]}});
        set(&mut values, &mut json!({"a": {"c": [2], "d": null}}), r"a.x\.y", "'3'");
        assert_eq!(values, json!({"a": {"b": 1, "c": [2], "d": null, "x.y": "3"}}));
    }

    #[rstest]
    #[case(json!({}), "image.tag", "target")]
    #[case(json!({"image": {}}), "image.tag", "inline")]
    #[case(json!({}), "tag", "inline")]
    fn a_target_path_beats_inline_values_only_in_a_map_of_theirs(
        #[case] mut values: Value,
        #[case] path: &str,
        #[case] winner: &str,
    ) {
        let mut inline = json!({"tag": "inline", "image": {"tag": "inline"}});
        set(&mut values, &mut inline, path, "target");
        assert_eq!(merge_values(&[values, inline]).pointer(&format!("/{}", path.replace('.', "/"))).unwrap(), winner);
    }
}
