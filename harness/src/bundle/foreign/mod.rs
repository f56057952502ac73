//! Bundles made elsewhere. Each is copied, read for what it should install and in which order, and linted on the way.

mod argocd;
mod document;
mod flux;
mod helmfile;
mod kustomization;
mod location;
mod names;
mod produce;
mod programs;
mod records;
#[cfg(test)]
mod tests;
mod tree;
mod values;

use std::path::Path;

use super::Bundle;
use crate::config::Plan;
use crate::deadline::Deadline;
use crate::error::{Error, Problem, Result};
use crate::log::Log;
use crate::model::{Deployer, kinds};
use crate::oci::Address;
use location::{Expected, Location};
use tree::Tree;

/// The deployer that a bundle's files are for.
pub fn detect(dir: &Path) -> Result<Deployer> {
    let refuse = |message: &str| Error::from(Problem::new(message).at(dir, None));
    if !dir.is_dir() {
        return Err(refuse("the bundle's folder does not exist"));
    }
    let tree = Tree::new(dir, dir);
    let recorded = records::deployer(&tree);
    tree.verdict()?;
    let by_entry = || match () {
        () if helmfile::entry(&tree).is_some() => Some(Deployer::Helmfile),
        () if tree.has("app-of-apps.yaml") => Some(Deployer::Argocd),
        () => tree.is_chart(Path::new("")).then_some(Deployer::ArgocdHelm),
    };
    if let Some(deployer) = recorded.or_else(by_entry) {
        return Ok(deployer);
    }
    let found = || tree.plain_objects().iter().map(document::Document::kind);
    match (found().any(|kind| kind.group == kinds::APPLICATION.group), found().any(|kind| flux::is_flux(&kind))) {
        (true, false) => Ok(Deployer::Argocd),
        (false, true) => Ok(Deployer::Flux),
        _ => {
            // A file that does not parse is the likelier cause.
            tree.plain_files().iter().for_each(|file| drop(tree.objects_in(file)));
            tree.verdict()?;
            Err(refuse("cannot tell which deployer this bundle is for; name it in the config's `deployers`"))
        }
    }
}

/// Runs the config's bundle command if it has one, then reads and lints the bundle. `work` is an empty private folder.
/// `address_is_ours` says that the registry is the cluster's own, whose address a fixed bundle could not have known.
pub async fn obtain(
    plan: &Plan,
    deployer: Deployer,
    address: &Address,
    address_is_ours: bool,
    work: &Path,
    log: &Log,
    deadline: &Deadline,
) -> Result<Bundle> {
    let settings = plan.config.bundle.as_ref().ok_or_else(|| Error::input("the config has no `bundle`"))?;
    let tree = produce::private_copy(plan, settings, deployer, address, work, deadline).await?;
    records::check_files(&tree, deployer);
    let may_retarget = address_is_ours && settings.command.is_empty();
    let reading = Reading { tree: &tree, address, name: &plan.config.name, may_retarget, work, log, deadline };
    reading.read_and_retarget(deployer).await
}

/// One pass over a bundle's private copy.
#[derive(Clone, Copy)]
struct Reading<'a> {
    tree: &'a Tree,
    address: &'a Address,
    /// The config's name.
    name: &'a str,
    /// Whether a bundle that was made for another place may be pointed at `address`.
    may_retarget: bool,
    work: &'a Path,
    log: &'a Log,
    deadline: &'a Deadline,
}

/// How a deployer's reader ended. Its problems are in the tree.
enum Outcome {
    Read(Bundle),
    /// The copy was changed, and must be read again.
    Rewritten,
    Unreadable,
}

impl Reading<'_> {
    async fn read_and_retarget(self, deployer: Deployer) -> Result<Bundle> {
        if let Some(bundle) = self.read(deployer).await? {
            return Ok(bundle);
        }
        // The second reading is as strict as for any bundle, so nothing that the rewrite missed gets through.
        let rewritten = Reading { tree: &self.tree.reopened(), may_retarget: false, ..self }.read(deployer).await?;
        rewritten
            .ok_or_else(|| Error::input("the bundle cannot be pointed at the registry; make it with `bundle.command`"))
    }

    /// The bundle, or none if it was rewritten.
    async fn read(&self, deployer: Deployer) -> Result<Option<Bundle>> {
        let outcome = match deployer {
            Deployer::Helmfile => helmfile::read(self).await,
            Deployer::Argocd => argocd::read_files(self).await,
            Deployer::ArgocdHelm => argocd::read_chart(self).await,
            Deployer::Flux => flux::read(self).await,
        };
        // Bad input comes first even when a program could not be had.
        self.tree.verdict()?;
        let Outcome::Read(bundle) = outcome? else { return Ok(None) };
        if bundle.releases.is_empty() {
            self.tree.fault_in("", None, format!("{deployer} would install nothing from this bundle"));
        }
        records::check_releases(self.tree, &bundle);
        self.tree.verdict().map(|()| Some(bundle))
    }

    /// What the bundle's sources must say, given the places that they name.
    fn expected(&self, named: &[Location]) -> Expected<'_> {
        let made_for = self.may_retarget.then(|| Location::made_for(named, self.name)).flatten();
        Expected { location: made_for.unwrap_or_else(|| Location::of(self.address)), address: self.address }
    }

    fn log_retargeted(&self, from: &str) {
        let Location { url, revision } = Location::of(self.address);
        self.log.setting_changed(format!("in the pushed copy, sources that named {from} name {url}:{revision}"));
    }
}
