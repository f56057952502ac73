//! Rendering every chart for every cluster, in as few Helm processes as give the same answers.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::{try_join, try_join_all};
use itertools::Itertools;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::batch::{Batch, Chart};
use super::{Flaw, Site};
use crate::bundle::Content;
use crate::bundle::catalog::Catalog;
use crate::bundle::helm::{Helm, Template, merge_values, renders_at_once};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::model::levels;

/// A batch is two processes, so fewer sets of values are rendered one by one.
const SMALLEST_BATCH: usize = 4;
/// Bounds the memory of one process.
const LARGEST_BATCH: usize = 100;

/// The API versions that a chart may count on, or that there are once it is installed.
type Apis = Arc<BTreeSet<String>>;
/// The API versions that a render's CRDs add, or why it failed.
type Outcome = Result<Apis, String>;

/// All that a render depends on, but for its values.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Setting {
    chart: PathBuf,
    release: String,
    namespace: String,
    apis: BTreeSet<String>,
}

/// Renders each cell that could be read, with the CRDs of those that it needs, and notes the ones that fail.
pub async fn render(sites: &mut [Site], helm: &Helm, deadline: &Deadline) -> Result<()> {
    let Some(components) = sites.iter().find_map(|site| Some(site.plan.as_ref()?.config.components.clone())) else {
        return Ok(());
    };
    let level = levels(components.iter().map(|it| (it.name.as_str(), it.needs.as_slice()))).unwrap_or_default();
    let by_level = (0..components.len()).into_group_map_by(|index| level.get(components[*index].name.as_str()));
    let renderer = Renderer::new(helm, deadline);
    // By site and component: what its own CRDs add, with what those of its needs do.
    let mut added = HashMap::<(usize, String), BTreeSet<String>>::new();
    for (_, indexes) in by_level.into_iter().sorted() {
        let mut jobs = HashMap::<Setting, Vec<((usize, usize), Value)>>::new();
        for (at, index) in (0..sites.len()).cartesian_product(indexes) {
            let (Some(release), Some(plan)) = (&sites[at].cells[index].release, &sites[at].plan) else { continue };
            let needs = release.needs.iter().filter_map(|need| added.get(&(at, need.clone())));
            let mut apis: BTreeSet<_> = needs.flatten().cloned().collect();
            match &release.content {
                Content::Chart { path, values, .. } => {
                    let named = plan.config.components[index].api_versions.iter();
                    let setting = Setting {
                        chart: path.clone(),
                        release: release.name.clone(),
                        namespace: release.namespace.clone(),
                        apis: apis.iter().chain(named).cloned().collect(),
                    };
                    jobs.entry(setting).or_default().push(((at, index), merge_values(values)));
                }
                Content::Manifests(objects) => apis.extend(renderer.added_by(objects).iter().cloned()),
                Content::RemoteChart { .. } => {}
            }
            added.insert((at, release.name.clone()), apis);
        }

        let rendered = jobs.iter().map(|(setting, jobs)| renderer.all(setting, jobs.iter().map(|(_, values)| values)));
        for ((setting, jobs), outcomes) in jobs.iter().zip(try_join_all(rendered).await?) {
            for ((at, index), values) in jobs {
                let Site { plan: Some(plan), cells, .. } = &mut sites[*at] else { continue };
                let cell = &mut cells[*index];
                // A rollout of this component alone renders it again, without those that it needs.
                plan.config.components[*index].api_versions = setting.apis.iter().cloned().collect();
                match &outcomes[values] {
                    Ok(own) => added.entry((*at, cell.component.clone())).or_default().extend(own.iter().cloned()),
                    Err(complaint) => {
                        let path = format!("components.{index}.chart");
                        let problem = plan.source.problem(&path, format!("the chart does not render: {complaint}"));
                        cell.problems.push((Flaw::DoesNotRender, problem));
                    }
                }
            }
        }
    }
    Ok(())
}

struct Renderer<'a> {
    helm: &'a Helm,
    deadline: &'a Deadline,
    processes: Semaphore,
    built_in: Vec<String>,
}

impl<'a> Renderer<'a> {
    fn new(helm: &'a Helm, deadline: &'a Deadline) -> Self {
        let processes = Semaphore::new(renders_at_once());
        Self { helm, deadline, processes, built_in: Catalog::default().api_versions() }
    }

    /// The outcome for each distinct set of values.
    async fn all<'v>(
        &self,
        setting: &Setting,
        sets: impl Iterator<Item = &'v Value>,
    ) -> Result<HashMap<&'v Value, Outcome>> {
        let chart = Chart::read(&setting.chart);
        let kin = sets.unique().into_group_map_by(|values| chart.as_ref().and_then(|chart| chart.kinship(values)));
        let parts = kin.iter().flat_map(|(kinship, sets)| {
            let size = if kinship.is_some() { sets.len().div_ceil(sets.len().div_ceil(LARGEST_BATCH)) } else { 1 };
            sets.chunks(size)
        });
        let rendered = try_join_all(parts.map(|sets| self.some(setting, chart.as_ref(), sets))).await?;
        Ok(rendered.into_iter().flatten().collect())
    }

    /// Renders sets that may share a process. Only a render of its own ever says that a set fails.
    async fn some<'v>(
        &self,
        setting: &Setting,
        chart: Option<&Chart>,
        sets: &[&'v Value],
    ) -> Result<Vec<(&'v Value, Outcome)>> {
        let single = async |values: &'v Value| self.single(setting, values).await.map(|outcome| (values, outcome));
        let Some(batchable) = chart.filter(|_| sets.len() >= SMALLEST_BATCH) else {
            return try_join_all(sets.iter().map(|values| single(values))).await;
        };
        let batch = async {
            let (_permit, api_versions) = (self.processes.acquire().await, self.api_versions(setting));
            batchable.render(self.helm, &template(setting, sets[0], &api_versions), sets, self.deadline).await
        };
        let (doubted, first) = match batch.await? {
            Batch::Rendered { other_crds } => match self.single(setting, sets[0]).await? {
                Ok(first) => (other_crds, first),
                Err(_) => return Box::pin(self.some(setting, None, sets)).await,
            },
            Batch::Unfit => return Box::pin(self.some(setting, None, sets)).await,
            Batch::Failed => {
                let (front, back) = sets.split_at(sets.len() / 2);
                let half = |sets| Box::pin(self.some(setting, chart, sets));
                return try_join(half(front), half(back)).await.map(|(front, back)| [front, back].concat());
            }
        };
        let outcome = async |(index, values): (usize, &&'v Value)| match doubted.contains(&index) {
            true => single(values).await,
            false => Ok((*values, Ok(first.clone()))),
        };
        try_join_all(sets.iter().enumerate().map(outcome)).await
    }

    async fn single(&self, setting: &Setting, values: &Value) -> Result<Outcome> {
        let (_permit, api_versions) = (self.processes.acquire().await, self.api_versions(setting));
        let rendered = self.helm.template(&template(setting, values, &api_versions), self.deadline).await?;
        Ok(rendered.map(|objects| self.added_by(&objects)))
    }

    fn api_versions(&self, setting: &Setting) -> Vec<String> {
        self.built_in.iter().chain(&setting.apis).cloned().collect()
    }

    fn added_by(&self, objects: &[Value]) -> Apis {
        let mut catalog = Catalog::default();
        catalog.learn(objects);
        Arc::new(catalog.api_versions().into_iter().filter(|api| self.built_in.binary_search(api).is_err()).collect())
    }
}

fn template<'a>(setting: &'a Setting, values: &'a Value, api_versions: &'a [String]) -> Template<'a> {
    let Setting { chart, release, namespace, .. } = setting;
    Template { chart, release, namespace, values: std::slice::from_ref(values), api_versions }
}
