//! The real programs, for what cannot be read as plain YAML. Each is fetched only when a bundle needs it.

use std::path::Path;

use serde_json::Value;

use super::Reading;
use super::document::{Document, Node};
use super::kustomization;
use crate::bundle::helm::{Helm, Template};
use crate::bundle::manifests;
use crate::error::{Context, Result};
use crate::process::Command;
use crate::tools::{Tool, Tools};
use crate::{files, yaml};

impl Reading<'_> {
    /// The objects of the chart in `folder`, which `node` names.
    pub(super) async fn template(
        &self,
        node: &Node<'_>,
        folder: &Path,
        release: &str,
        namespace: &str,
        values: &[Value],
    ) -> Result<Vec<Document>> {
        let template = Template { chart: &self.tree.path(folder), release, namespace, values, api_versions: &[] };
        let rendered = Helm::new(self.log, self.deadline).await?.template(&template, self.deadline).await?;
        let objects = rendered.inspect_err(|why| self.tree.fault(node, format!("the chart does not render: {why}")));
        let objects = objects.unwrap_or_default();
        Ok(self.tree.trace(objects, folder, &folder.join("values.yaml")))
    }

    /// The objects of the kustomization in `folder`, with `edit` in force for this build only.
    pub(super) async fn kustomize(
        &self,
        node: &Node<'_>,
        folder: &Path,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Vec<Document>> {
        let file = kustomization::file_in(self.tree, folder).unwrap_or_default();
        let Some(mut edited) = self.tree.documents(&file).pop().map(|document| document.to_json()) else {
            return Ok(Vec::new());
        };
        edit(&mut edited);
        let path = self.tree.path(&file);
        let original = std::fs::read(&path).or_cannot("read a kustomization")?;
        files::write(&path, yaml::to_string(&edited))?;
        let built = manifests::build(&self.tree.path(folder), self.log, self.deadline).await;
        files::write(&path, original)?;
        Ok(self.tree.trace(self.tree.blame(node, built)?.unwrap_or_default(), folder, &file))
    }

    /// The objects that a Flux Kustomization makes of `folder`.
    pub(super) async fn flux_build(
        &self,
        node: &Node<'_>,
        folder: &Path,
        kustomization: &Value,
    ) -> Result<Vec<Document>> {
        let file = self.work.join("kustomization-to-build.yaml");
        files::write_private(&file, yaml::to_string(kustomization))?;
        let text = |key: &str| kustomization["metadata"][key].as_str().unwrap_or_default();
        let tools = Tools::get(&[Tool::Flux], self.log, self.deadline).await?;
        let command =
            (tools.command(Tool::Flux).args(["build", "kustomization", "--dry-run"]).env("KUBECONFIG", "/dev/null"))
                .flag("kustomization-file", &file)
                .flag("path", self.tree.path(folder))
                .flag("namespace", text("namespace"))
                .args(["--", text("name")]);
        let built = self.output(command).await?.and_then(|text| yaml::documents(&text, &file).map_err(|it| it.message));
        let objects =
            built.inspect_err(|why| self.tree.fault(node, format!("the Kustomization does not build: {why}")));
        Ok(self.tree.trace(objects.unwrap_or_default(), folder, &node.document.file))
    }

    /// What helmfile prints for `entry`, unless it refuses the project.
    pub(super) async fn helmfile(&self, entry: &Path, args: &[&str]) -> Result<Option<String>> {
        let tools = Tools::get(&[Tool::Helm, Tool::Helmfile], self.log, self.deadline).await?;
        let command = tools.helm_like(Tool::Helmfile, &self.work.join("helm"), None).dir(&self.tree.dir);
        // Files that helmfile reads at once are printed in any order, and change the working folder under one another.
        let printed = self.output(command.flag("file", entry).arg("--sequential-helmfiles").args(args)).await?;
        Ok(printed.inspect_err(|why| self.tree.fault_in(entry, None, format!("helmfile cannot read it: {why}"))).ok())
    }

    /// A program's output, or its complaint. One that was killed says nothing of the bundle.
    async fn output(&self, command: Command) -> Result<Result<String, String>> {
        let output = command.output(self.deadline).await?;
        match output.status.code() {
            Some(1..) => Ok(Err(output.complaint())),
            _ => output.checked().map(Ok),
        }
    }
}
