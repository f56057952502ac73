//! Objects as `kubectl get` and the API server write them.

use std::path::Path;

use ijson::IValue;

use crate::error::Problem;
use crate::model::Object;
use crate::yaml;

/// The objects in YAML or JSON text. Lists are opened; an empty List is valid, and text with no document is not.
pub fn saved_objects(text: &str, file: &Path) -> Result<Vec<Object>, Problem> {
    let refuse = |message: String| Problem::new(message).at(file, None);
    let documents = documents(text, file)?;
    if documents.is_empty() {
        return Err(refuse("the input is empty: it holds no objects".into()));
    }
    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        open(document, &mut objects).map_err(|key| {
            refuse(format!(
                "document {} is truncated or is no Kubernetes object or List: `{key}` is missing",
                index + 1
            ))
        })?;
    }
    Ok(objects)
}

fn documents(text: &str, file: &Path) -> Result<Vec<IValue>, Problem> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml::documents(text, file);
    }
    // JSON is also YAML, but its own parser is many times faster, and reads the stream of values that jq writes.
    serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().or_else(|error| {
        let problem = |message: String| Problem::new(message).at(file, Some(error.line()));
        if error.is_eof() {
            return Err(problem(format!("the JSON is truncated: {error}")));
        }
        yaml::documents(text, file).map_err(|_| problem(format!("the JSON is not valid: {error}")))
    })
}

/// Adds the object or the List's items, or names the key that one of them lacks.
fn open(mut document: IValue, objects: &mut Vec<Object>) -> Result<(), &'static str> {
    if let Some(items) = document.as_array_mut() {
        return std::mem::take(items).into_iter().try_for_each(|item| open(item, objects));
    }
    let text = |key| document.as_object()?.get(key)?.as_string().cloned();
    let (kind, api_version) = (text("kind"), text("apiVersion"));
    let is_named = document.as_object().and_then(|body| body.get("metadata")?.as_object()?.get("name")).is_some();
    // kubectl writes a List's kind after its items, so one that was cut short has none.
    let Some(item_kind) = kind.as_ref().ok_or("kind")?.strip_suffix("List").filter(|_| !is_named) else {
        objects.push(Object::from_body(document)?);
        return Ok(());
    };
    let items = document.as_object_mut().and_then(|list| list.remove("items")).ok_or("items")?;
    for mut item in if items.is_null() { Default::default() } else { items.into_array().map_err(|_| "items")? } {
        // The API server leaves the kind out of the items of a typed list.
        if let Some(body) = item.as_object_mut().filter(|body| !item_kind.is_empty() && !body.contains_key("kind")) {
            body.insert("kind", item_kind);
            body.insert("apiVersion", api_version.clone());
        }
        open(item, objects)?;
    }
    Ok(())
}
