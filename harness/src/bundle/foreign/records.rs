//! What a bundle says of itself: `bundle-info.yaml` and `checksums.txt`. Both are optional.

use std::path::{Path, PathBuf};

use super::document::Document;
use super::tree::{Tree, within};
use crate::bundle::Bundle;
use crate::model::{Deployer, sha256};

const INFO: &str = "bundle-info.yaml";
const CHECKSUMS: &str = "checksums.txt";

pub fn info(tree: &Tree) -> Option<Document> {
    tree.has(INFO).then(|| tree.documents(Path::new(INFO)).pop())?
}

/// The deployer that the bundle was made for, if it says so and we have it.
pub fn deployer(tree: &Tree) -> Option<Deployer> {
    let info = info(tree)?;
    let named = info.at("build.deployer");
    let deployer = serde_json::from_value(named.value.clone()).ok();
    if deployer.is_none() && named.exists() {
        let fix = "make it for helmfile, argocd, argocd-helm or flux";
        tree.fault(&named, format!("the bundle was made for the deployer `{}`; {fix}", named.scalar()));
    }
    deployer
}

/// The file that the deployer starts from, if the bundle names it.
pub fn entrypoint(tree: &Tree) -> Option<PathBuf> {
    let info = info(tree)?;
    let entry = info.at("layout.entrypoint");
    tree.follow(&entry, Path::new(""), entry.text()).filter(|file| tree.has(file))
}

/// Checks the records against the files, and against the lane's deployer.
pub fn check_files(tree: &Tree, lane: Deployer) {
    if let Some(info) = info(tree) {
        if let Some(made_for) = deployer(tree).filter(|made_for| *made_for != lane) {
            let message = format!("the bundle was made for {made_for}, so {lane} cannot install it");
            tree.fault(&info.at("build.deployer"), message);
        }
        let paths =
            info.at("layout.releases").items().flat_map(|release| [release.key("path"), release.key("manifest")]);
        for path in paths.chain([info.at("layout.entrypoint")]) {
            tree.follow(&path, Path::new(""), path.text());
        }
    }
    if tree.has(CHECKSUMS) {
        for (index, line) in tree.text(Path::new(CHECKSUMS)).lines().enumerate() {
            if let Err(message) = check_sum(tree, line.trim()) {
                tree.fault_in(CHECKSUMS, Some(index + 1), message);
            }
        }
    }
}

fn check_sum(tree: &Tree, line: &str) -> Result<(), String> {
    if line.is_empty() || line.starts_with('#') {
        return Ok(());
    }
    let (listed, name) = line.split_once(char::is_whitespace).ok_or("expected a SHA-256 checksum and a path")?;
    let name = name.trim_start().trim_start_matches('*');
    let file = within(Path::new(""), name).ok_or_else(|| format!("the path `{name}` leaves the bundle"))?;
    let bytes =
        std::fs::read(tree.path(file)).map_err(|_| format!("`{name}` has a checksum but is not in the bundle"))?;
    if sha256(bytes).eq_ignore_ascii_case(listed) {
        return Ok(());
    }
    Err(format!("`{name}` does not match its checksum; it changed after the bundle was made, so make the bundle again"))
}

/// A release that the bundle lists and its deployer would never see must not go unnoticed.
pub fn check_releases(tree: &Tree, bundle: &Bundle) {
    let Some(info) = info(tree) else { return };
    for listed in info.at("layout.releases").items().map(|release| release.key("name")) {
        // Deployers and name prefixes put words before a name.
        if !bundle.releases.iter().any(|release| release.name.ends_with(listed.text())) {
            let message =
                format!("the release `{}` is listed, but {} would not install it", listed.text(), bundle.deployer);
            tree.fault(&listed, message);
        }
    }
}
