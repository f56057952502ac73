//! Helm's own records: one Secret for each revision of a release.

use std::collections::BTreeMap;

use crate::api::{Api, helm};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::model::Object;

/// A release's namespace and name.
pub type ReleaseId = (String, String);

/// One revision of a release.
#[derive(Clone, Debug)]
pub struct Revision {
    pub number: u64,
    /// Such as `deployed`, `failed` or `pending-install`.
    pub status: String,
    pub secret: Object,
}

/// The newest revision of each release among these Secrets. Their metadata is enough.
pub fn newest<'a>(secrets: impl IntoIterator<Item = &'a Object>) -> BTreeMap<ReleaseId, Revision> {
    let revision = |secret: &Object| {
        let name = secret.label("name").filter(|_| secret.label("owner") == Some("helm"))?;
        let (number, status) = (secret.label("version")?.parse().ok()?, secret.label("status")?.to_owned());
        Some(((secret.namespace().to_owned(), name.to_owned()), Revision { number, status, secret: secret.clone() }))
    };
    let mut revisions: Vec<_> = secrets.into_iter().filter_map(revision).collect();
    revisions.sort_by_key(|(_, revision)| revision.number);
    revisions.into_iter().collect()
}

/// The newest revision of each of these releases that has one.
pub async fn read(api: &Api, releases: &[ReleaseId], deadline: &Deadline) -> Result<BTreeMap<ReleaseId, Revision>> {
    if releases.is_empty() {
        return Ok(BTreeMap::new());
    }
    let names: Vec<_> = releases.iter().map(|(_, name)| name.as_str()).collect();
    let selector = format!("status!=superseded,name in ({})", names.join(","));
    let mut found = newest(&helm::secrets(api, None, &selector, deadline).await?);
    found.retain(|id, _| releases.contains(id));
    Ok(found)
}

impl Revision {
    pub fn record(&self) -> Result<helm::Release> {
        helm::record(&self.secret)
    }
}
