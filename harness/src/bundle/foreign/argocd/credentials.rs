//! Whether Argo CD's repository Secrets cover the sources that they are meant for.

use itertools::Itertools;

use super::source::sources;
use crate::bundle::foreign::Reading;
use crate::bundle::foreign::document::{Document, Node};
use crate::bundle::foreign::location::{host, is_near};
use crate::model::kinds;

const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";

/// A Secret that gives Argo CD access to a repository, or to all under a prefix.
struct Credential<'a> {
    place: Node<'a>,
    url: String,
    is_prefix: bool,
}

impl<'a> Credential<'a> {
    fn of(secret: &'a Document) -> Option<Self> {
        let role = secret.at("metadata.labels").key(TYPE_LABEL).text();
        let (place, url) = secret.entry("url")?;
        (secret.kind() == kinds::SECRET && ["repo-creds", "repository"].contains(&role)).then_some(Self {
            place,
            url,
            is_prefix: role == "repo-creds",
        })
    }

    fn covers(&self, url: &str) -> bool {
        // A final `/` counts here.
        let [url, own] = [url, &self.url].map(|url| url.trim().to_lowercase().trim_end_matches(".git").to_owned());
        if self.is_prefix { url.starts_with(&own) } else { url == own }
    }
}

pub fn is_credential(object: &Document) -> bool {
    Credential::of(object).is_some()
}

/// Whether another host's source is public cannot be known offline, so only two cases are certain enough to report:
/// a Secret that covers none of its host's sources, and a source that needs the run's own Secret and lies outside it.
pub fn check(reading: &Reading, apps: &[&Document]) {
    let Reading { tree, address, .. } = reading;
    let credentials = tree.plain_objects().iter().filter_map(Credential::of).collect_vec();
    let urls = apps.iter().flat_map(|app| sources(app)).map(|source| source.key("repoURL")).collect_vec();
    let uncovered = urls.iter().filter(|url| !credentials.iter().any(|it| it.covers(url.text()))).collect_vec();
    for credential in credentials.iter().filter(|it| !urls.iter().any(|url| it.covers(url.text()))) {
        if let Some(url) = uncovered.iter().find(|url| host(url.text()) == host(&credential.url)) {
            let rule =
                if credential.is_prefix { "a prefix of it" } else { "equal to it, or the Secret a `repo-creds`" };
            let message = format!(
                "the credential for `{}` does not cover the source `{}` at {}; its url must be {rule}",
                credential.url,
                url.text(),
                tree.place(url)
            );
            tree.fault(&credential.place, message);
        }
    }
    let prefix = format!("oci://{}", address.pull.rsplit_once('/').map_or(&*address.pull, |(prefix, _)| prefix));
    for url in uncovered
        .iter()
        .filter(|url| address.plain_http && url.text().starts_with(&format!("oci://{}/", host(&prefix))))
    {
        if !url.text().starts_with(&prefix) && !is_near(url.text(), address) {
            let fix = "move it under that prefix, or add a `repo-creds` Secret for it to the bundle";
            tree.fault(url, format!("the credential prefix `{prefix}` does not cover `{}`; {fix}", url.text()));
        }
    }
}
