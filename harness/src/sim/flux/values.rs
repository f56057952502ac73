//! What Kustomizations and HelmReleases read from ConfigMaps and Secrets.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Flux;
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
    let (mut values, inline) = (json!({}), release.at("spec.values").to_json());
    let mut targeted = Vec::new();
    for reference in release.at("spec.valuesFrom").items() {
        let key = reference.key("valuesKey").str().unwrap_or("values.yaml");
        let unresolved = |cause: &dyn std::fmt::Display| {
            let (kind, name, namespace) =
                (reference.key("kind").text(), reference.key("name").text(), release.namespace());
            Failure::new(format!(
                "could not resolve {kind} chart values reference '{namespace}/{name}' with key '{key}': {cause}"
            ))
        };
        let Some(texts) = read(flux, reference, release).await.map_err(|cause| unresolved(&cause))? else { continue };
        let text = texts.get(key).ok_or_else(|| unresolved(&"key not found"))?;
        match reference.key("targetPath").str() {
            Some(path) => targeted.push(
                at_path(path, text)
                    .ok_or_else(|| unresolved(&"the emulated Flux does not implement list indexes in targetPath"))?,
            ),
            None => {
                let documents =
                    yaml::documents(text, Path::new(key)).map_err(|problem| unresolved(&problem.message))?;
                merge(&mut values, documents.into_iter().next().unwrap_or(json!({})));
            }
        }
    }
    // A value with a target path beats even the inline ones.
    inline.is_object().then_some(inline).into_iter().chain(targeted).for_each(|layer| merge(&mut values, layer));
    Ok(values)
}

/// One value at a dotted path, typed as `helm --set` would type it.
fn at_path(path: &str, text: &str) -> Option<Value> {
    let quoted = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
    let typed =
        serde_json::from_str(text).ok().filter(|value: &Value| value.is_boolean() || value.is_i64() || value.is_null());
    let leaf = quoted.map(Value::from).or(typed).unwrap_or_else(|| text.into());
    let keys = path.replace("\\.", "\0");
    (!path.contains('[')).then(|| keys.rsplit('.').fold(leaf, |inner, key| json!({key.replace('\0', "."): inner})))
}

fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            layer.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, layer) => *base = layer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_merge_and_a_null_stays_to_remove_the_charts_default() {
        let mut values = json!({"a": {"b": 1, "c": [1]}});
        merge(&mut values, json!({"a": {"c": [2], "d": null}}));
        merge(&mut values, at_path(r"a.x\.y", "'3'").unwrap());
        assert_eq!(values, json!({"a": {"b": 1, "c": [2], "d": null, "x.y": "3"}}));
    }
}
