//! The Helm commands that a HelmRelease's settings come to.

use std::path::Path;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use http::Method;
use serde_json::{Value, json};

use crate::deadline::Deadline;
use crate::files;
use crate::model::{Object, sha256};
use crate::process::Command;
use crate::sim::flux::apply::{self, Target};
use crate::sim::flux::helm::{self, Chart, Stored};
use crate::sim::flux::{Flux, duration};
use crate::sim::resources::CRDS;
use crate::sim::runtime::Outcome;

const LONGEST_NAME: usize = 53;
const PATCHES_AT_ONCE: usize = 8;
/// Helm gives its whole timeout to the hooks before, to the wait, and to the hooks after.
const WAITS_PER_ACTION: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Install,
    Upgrade,
}

impl Action {
    /// Also its section in the spec.
    pub fn name(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
        }
    }
}

/// A Helm release, and the HelmRelease that it belongs to.
pub struct Release<'a> {
    flux: &'a Flux,
    object: &'a Object,
    scratch: &'a Path,
    pub name: String,
    pub namespace: &'a str,
    pub storage: &'a str,
}

fn release_name(object: &Object) -> String {
    let name = match (object.at("spec.releaseName").str(), object.at("spec.targetNamespace").str()) {
        (Some(name), _) => name.to_owned(),
        (None, Some(namespace)) => format!("{namespace}-{}", object.name()),
        (None, None) => object.name().to_owned(),
    };
    if name.len() <= LONGEST_NAME { name } else { format!("{name:.40}-{:.12}", sha256(&name)) }
}

impl<'a> Release<'a> {
    /// The release that the spec asks for.
    pub fn wanted_by(flux: &'a Flux, object: &'a Object, scratch: &'a Path) -> Self {
        let [namespace, storage] = ["spec.targetNamespace", "spec.storageNamespace"]
            .map(|path| object.at(path).str().unwrap_or(object.namespace()));
        Self { flux, object, scratch, name: release_name(object), namespace, storage }
    }

    /// The release that the status records.
    pub fn made_by(flux: &'a Flux, object: &'a Object, scratch: &'a Path) -> Option<Self> {
        let (last, storage) =
            (object.at("status.history").items().next()?, object.at("status.storageNamespace").str()?);
        Some(Self {
            flux,
            object,
            scratch,
            name: last.key("name").text().into(),
            namespace: last.key("namespace").text(),
            storage,
        })
    }

    pub fn is_same_as(&self, other: &Release) -> bool {
        (&self.name, self.namespace, self.storage) == (&other.name, other.namespace, other.storage)
    }

    pub fn timeout(&self, section: &str) -> Duration {
        let own = duration(self.object.at("spec").key(section).key("timeout"));
        own.or(duration(self.object.at("spec.timeout"))).unwrap_or(Duration::from_secs(300))
    }

    pub async fn newest(&self) -> Outcome<Option<Stored>> {
        helm::newest(self.flux, self.storage, &self.name).await
    }

    pub async fn deploy(&self, action: Action, chart: &Chart, values: &Value) -> Outcome {
        let settings = self.object.at("spec").key(action.name());
        let is_set = |key: &str| settings.key(key).is_true();
        // helm-controller no longer reads `skipCRDs`, and with server-side apply `Create` updates a CRD too.
        let skips_crds = settings.key("crds").text() == "Skip";
        // `helm upgrade` never touches the `crds` folder.
        if action == Action::Upgrade && !skips_crds {
            for crd in chart.crds()? {
                self.flux.client.apply(&CRDS, crd.id(), "helm", &crd.to_json()).await?;
            }
        }
        let file = self.scratch.join("values.yaml");
        files::write_private(&file, crate::yaml::to_string(values))?;
        let switches = [
            ("--server-side=true", true),
            ("--force-conflicts", true),
            ("--reset-values", action == Action::Upgrade),
            ("--skip-crds", skips_crds),
            ("--create-namespace", is_set("createNamespace") && self.object.at("spec.targetNamespace").exists()),
            ("--take-ownership", !is_set("disableTakeOwnership")),
            ("--wait-for-jobs", !is_set("disableWait") && !is_set("disableWaitForJobs")),
            ("--disable-openapi-validation", is_set("disableOpenAPIValidation")),
            ("--skip-schema-validation", is_set("disableSchemaValidation")),
            ("--cleanup-on-fail", is_set("cleanupOnFail")),
        ];
        let switches = switches.into_iter().filter_map(|(switch, is_on)| is_on.then_some(switch));
        let history = self.object.at("spec.maxHistory").int().unwrap_or(5).to_string();
        let command = self.command(action.name()).arg(&chart.dir).flag("values", file).args(switches);
        self.run(command.env("HELM_MAX_HISTORY", history), action.name()).await
    }

    pub async fn roll_back(&self, revision: &str) -> Outcome {
        self.run(self.command("rollback").args([revision, "--wait-for-jobs", "--force-conflicts"]), "rollback").await
    }

    pub async fn uninstall(&self) -> Outcome {
        self.run(self.command("uninstall").arg("--ignore-not-found"), "uninstall").await
    }

    /// A verb of Helm's has its settings in the section of the same name.
    fn command(&self, verb: &str) -> Command {
        let settings = self.object.at("spec").key(verb);
        let wait = match self.object.at("spec.waitStrategy.name").text() {
            _ if settings.key("disableWait").is_true() => "hookOnly",
            "legacy" => "legacy",
            _ => "watcher",
        };
        let command =
            self.flux.helm(self.scratch).args([verb, &self.name]).flag("namespace", self.namespace).flag("wait", wait);
        let command = command.flag("timeout", format!("{}ms", self.timeout(verb).as_millis()));
        command.args(settings.key("disableHooks").is_true().then_some("--no-hooks"))
    }

    async fn run(&self, command: Command, verb: &str) -> Outcome {
        let _slot = self.flux.helm_slots.acquire().await;
        helm::move_records(self.flux, &self.name, self.storage, self.namespace).await?;
        let limit = self.timeout(verb).saturating_mul(WAITS_PER_ACTION).max(Duration::from_secs(60));
        let outcome = helm::run(command, &Deadline::after(limit)).await;
        helm::move_records(self.flux, &self.name, self.namespace, self.storage).await?;
        outcome
    }

    /// Stamps Flux's labels on what was released, and returns the inventory of it.
    pub async fn adopt(&self, stored: &Stored, chart: &Chart) -> Outcome<Value> {
        let Flux { client, discovery, .. } = self.flux;
        let mut targets = Vec::new();
        for object in [chart.crds()?, helm::objects(&stored.manifest)?].concat() {
            targets
                .extend(discovery.target(client, object.at("apiVersion").text(), object.id(), self.namespace).await?);
        }
        let labels = json!({"helm.toolkit.fluxcd.io/name": self.object.name(), "helm.toolkit.fluxcd.io/namespace": self.object.namespace()});
        let patch = &json!({"metadata": {"labels": labels}});
        let stamp = async |Target { resource, id }: &Target| {
            match client.send(Method::PATCH, &resource.path(id), "application/merge-patch+json", Some(patch)).await {
                // A finished Job may be gone already.
                Err(failure) if failure.code != 404 => Err(failure),
                _ => Ok(()),
            }
        };
        let stamps: Vec<_> = targets.iter().map(stamp).collect();
        stream::iter(stamps)
            .buffer_unordered(PATCHES_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Outcome>()?;
        Ok(apply::inventory(&targets))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_named_as_flux_names_it() {
        let name = |spec: Value| {
            let object =
                json!({"apiVersion": "x/v2", "kind": "HelmRelease", "metadata": {"name": "app"}, "spec": spec});
            release_name(&Object::from_json(object).unwrap())
        };
        assert_eq!(name(json!({})), "app");
        assert_eq!(name(json!({"targetNamespace": "team"})), "team-app");
        assert_eq!(name(json!({"targetNamespace": "team", "releaseName": "own"})), "own");
        assert_eq!(name(json!({"targetNamespace": "n".repeat(60)})).len(), LONGEST_NAME);
    }
}
