//! Plain manifests and kustomizations, as objects.

use std::path::Path;

use serde_json::Value;

use super::catalog::Catalog;
use super::tree;
use crate::config::Plan;
use crate::deadline::Deadline;
use crate::error::{Problem, Result};
use crate::log::Log;
use crate::model::{Object, is_list};
use crate::tools::{Tool, Tools};
use crate::yaml::{self, Outline};

const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The objects at `path`, with the plan's variables expanded. Those that lack a namespace get `namespace`.
pub async fn load(path: &Path, namespace: &str, plan: &Plan, log: &Log, deadline: &Deadline) -> Result<Vec<Value>> {
    let mut objects = read(path, Some(plan), log, deadline).await?;
    let mut catalog = Catalog::default();
    catalog.learn(&objects);
    objects.iter_mut().for_each(|object| catalog.place(object, namespace));
    Ok(objects)
}

/// The objects of a file, a folder of files or a kustomization, as they are written.
pub async fn build(path: &Path, log: &Log, deadline: &Deadline) -> Result<Vec<Value>> {
    read(path, None, log, deadline).await
}

pub(super) async fn read(path: &Path, plan: Option<&Plan>, log: &Log, deadline: &Deadline) -> Result<Vec<Value>> {
    if is_kustomization(path) {
        let tools = Tools::get(&[Tool::Kustomize], log, deadline).await?;
        let output = tools.command(Tool::Kustomize).args(["build", "."]).dir(path).output(deadline).await?;
        if output.status.code() == Some(1) {
            return Err(Problem::new(format!("the kustomization does not build: {}", output.complaint()))
                .at(path, None)
                .into());
        }
        return objects(&output.checked()?, &path.join("(built)"), plan);
    }
    let files = match path.is_dir() {
        true => tree::files(path)?.iter().filter(|file| is_manifest(file)).map(|file| path.join(file)).collect(),
        false => vec![path.to_owned()],
    };
    let mut all = Vec::new();
    for file in files {
        all.extend(objects(&crate::files::read_text(&file)?, &file, plan)?);
    }
    Ok(all)
}

pub fn is_manifest(file: &Path) -> bool {
    file.extension().is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
}

pub fn is_kustomization(dir: &Path) -> bool {
    KUSTOMIZATION_FILES.iter().any(|name| dir.join(name).is_file())
}

/// A YAML file's documents, each with the plan's variables expanded.
pub(super) fn documents(text: &str, file: &Path, plan: Option<&Plan>) -> Result<Vec<Value>> {
    let mut documents = yaml::documents(text, file)?;
    if let Some(plan) = plan.filter(|_| text.contains("${")) {
        for (document, outline) in documents.iter_mut().zip(Outline::of_documents(text)) {
            plan.expand(document, &outline, file)?;
        }
    }
    Ok(documents)
}

fn objects(text: &str, file: &Path, plan: Option<&Plan>) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (index, document) in documents(text, file, plan)?.into_iter().enumerate() {
        for object in unlisted(document) {
            if let Err(lacking) = Object::from_json(object.clone()) {
                let line = Outline::of_documents(text).get(index).and_then(|outline| outline.line(lacking));
                return Err(Problem::new(format!("this is no Kubernetes object: it has no `{lacking}`"))
                    .at(file, line)
                    .into());
            }
            objects.push(object);
        }
    }
    Ok(objects)
}

/// The items of a `List`, or else the object itself.
pub fn unlisted(mut document: Value) -> Vec<Value> {
    let is_list = is_list(document["kind"].as_str().unwrap_or_default(), !document["metadata"]["name"].is_null());
    match document.get_mut("items").filter(|_| is_list).map(Value::take) {
        Some(Value::Array(items)) => items,
        Some(_) => Vec::new(),
        None => vec![document],
    }
}
