//! Fresh reads that show whether a watch has really seen everything, without reading everything again.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Deserialize;

use super::feed::{Link, METADATA_LIST, Source, revision};
use crate::api::{Api, ListMeta, Request, Values};
use crate::deadline::Attempt;
use crate::model::GroupKind;

/// The most objects that are read from etcd itself. Each costs the API server up to a millisecond.
pub const EXACT_LIMIT: usize = 250;
/// A label that nothing has. Selecting it yields only the revision of the server's cache.
const NOTHING: &str = "shakedown.dev/selects-nothing";

/// How far a watch must have come to be as new as a fresh read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// The kind is not served.
    Absent,
    /// What the watch holds cannot be brought up to date.
    Unreachable,
    At {
        /// The revision of the read, which any kind's change raises.
        revision: u64,
        /// The last change to this kind.
        newest: u64,
        /// How many objects there were, if the server said.
        count: Option<usize>,
    },
}

impl Mark {
    /// A watch that has seen the newest object can only have missed deletions, and those show in the count.
    pub fn is_reached(self, seen: u64, held: impl FnOnce() -> usize) -> bool {
        let Self::At { revision, newest, count } = self else { return self == Self::Absent };
        (seen >= revision && revision > 0) || (seen >= newest && count.is_none_or(|count| count == held()))
    }
}

/// One kind's audit.
pub struct Audit {
    pub api: Api,
    pub kind: GroupKind,
    /// `None` if the kind was not served.
    pub source: Option<Source>,
    pub link: Arc<Link>,
    pub is_large: bool,
}

struct Page {
    meta: ListMeta,
    count: usize,
    newest: u64,
}

impl Audit {
    pub async fn mark(&self) -> Result<Mark, Attempt> {
        let Some(source) = &self.source else {
            let served = self.api.attempt_resource(&self.kind).await?;
            return Ok(served.map_or(Mark::Absent, |_| Mark::Unreachable));
        };
        let heard = || self.link.heard.load(Ordering::Relaxed);
        let (before, all) = (heard(), || Request::get(&source.path));
        let limit = if self.is_large { 1 } else { 2 * EXACT_LIMIT };
        let Some(page) = self.read(all().query("limit", limit)).await? else { return Ok(Mark::Unreachable) };
        let now = revision(&page.meta.resource_version);
        if now < before {
            // Time went backwards: etcd was restored, or another cluster answers at this address.
            return Ok(Mark::Unreachable);
        }
        if page.meta.next_page.is_empty() {
            return Ok(Mark::At { revision: now, newest: page.newest, count: Some(page.count) });
        }

        // For the rest of a large collection, etcd vouches for the count and the server's cache for the changes.
        let cached = || all().query("resourceVersion", 0);
        let Some(probe) = self.read(cached().query("labelSelector", NOTHING)).await? else {
            return Ok(Mark::Unreachable);
        };
        let mut newest = revision(&probe.meta.resource_version);
        if newest > heard() {
            // The cache also moves on with other namespaces, and with etcd's progress reports.
            let Some(whole) = self.read(cached().slow()).await? else { return Ok(Mark::Unreachable) };
            newest = whole.newest;
        }
        let count = page.meta.remaining_item_count.map(|rest| page.count + rest);
        Ok(Mark::At { revision: now, newest: newest.max(page.newest), count })
    }

    async fn read(&self, request: Request) -> Result<Option<Page>, Attempt> {
        #[derive(Deserialize)]
        struct Item {
            metadata: ListMeta,
        }

        let Some(answer) = self.api.attempt_read(&request.accept(METADATA_LIST)).await? else { return Ok(None) };
        let (mut count, mut newest) = (0, 0);
        let tally = |item: Item| {
            count += 1;
            newest = newest.max(revision(&item.metadata.resource_version));
            Ok(())
        };
        let meta = Values::new(answer).list(tally).await?;
        Ok(Some(Page { meta, count, newest }))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::quiet_and_complete(40, 3, true)]
    #[case::missed_a_change(39, 3, false)]
    #[case::missed_a_deletion(40, 4, false)]
    #[case::already_past_the_read(100, 9, true)]
    fn a_mark_is_reached_only_by_a_watch_that_missed_nothing(
        #[case] seen: u64,
        #[case] held: usize,
        #[case] reached: bool,
    ) {
        let mark = Mark::At { revision: 100, newest: 40, count: Some(3) };
        assert_eq!(mark.is_reached(seen, || held), reached);
    }
}
