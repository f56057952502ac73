//! A checked fleet, installed stage by stage. The first cluster that does not pass halts it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::check::{Checked, with_needs};
use super::{Request, Site};
use crate::bundle::generate::Names;
use crate::bundle::{Stack, fingerprint};
use crate::config::{Plan, Span};
use crate::deadline::Deadline;
use crate::error::{Context, Error, Result};
use crate::files;
use crate::log::Log;
use crate::model::{Deployer, Happened, Judgement, LaneInfo, Phase, Verdict};
use crate::report::{self, Report, count, list};
use crate::run::folder::Folder;
use crate::run::{self, Conclusion, Lane, LaneOptions, check};

const FILE: &str = "rollout.json";

/// What a rollout's folder remembers, so that it can be resumed.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub request: Request,
    id: String,
    /// By lane, a digest of what it installs.
    fingerprints: BTreeMap<String, String>,
}

impl Saved {
    pub fn read(folder: &Path) -> Result<Self> {
        if !is_rollout(folder) {
            return Err(Error::input(format!("{} is not the folder of a fleet rollout", folder.display())));
        }
        serde_json::from_str(&files::read_text(&folder.join(FILE))?).or_bad_file(folder.join(FILE))
    }
}

pub fn is_rollout(folder: &Path) -> bool {
    folder.join(FILE).is_file()
}

pub struct Rollout {
    request: Request,
    stages: Vec<Stage>,
}

struct Stage {
    number: usize,
    parallel: usize,
    soak: Span,
    targets: Vec<Target>,
}

/// One cluster's lane, before it starts.
struct Target {
    info: LaneInfo,
    plan: Plan,
    options: LaneOptions,
    fingerprint: String,
}

impl Rollout {
    /// Plans the rollout of a fleet whose check was clean.
    pub fn new(checked: &Checked, request: &Request) -> Result<Self> {
        if request.component.is_some() && !matches!(checked.deployer, Deployer::Argocd | Deployer::Helmfile) {
            let deployer = checked.deployer;
            return Err(Error::input(format!(
                "--component needs argocd or helmfile; {deployer} would prune the others"
            )));
        }
        let stage = |(number, sites): (usize, Vec<&Site>)| {
            let own = checked.fleet.stages.get(number - 1);
            let parallel = own.and_then(|stage| stage.parallel).unwrap_or(checked.fleet.parallel).get();
            let soak = own.and_then(|stage| stage.soak).unwrap_or(checked.fleet.soak);
            let targets = sites.iter().filter_map(|site| Some(Target::new(site, site.plan.clone()?, request, soak)));
            Ok(Stage { number, parallel, soak, targets: Error::gather(targets)? })
        };
        let stages = Error::gather(checked.stages().into_iter().map(stage))?;
        let absolute = |path: &PathBuf| std::path::absolute(path).or_bad_file(path);
        let (config, applications) =
            (absolute(&request.config)?, request.applications.iter().map(absolute).try_collect()?);
        Ok(Self { request: Request { config, applications, ..request.clone() }, stages })
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.stages.iter().flat_map(|stage| &stage.targets)
    }

    fn worst_case(&self) -> Duration {
        let of_stage = |stage: &Stage| {
            let longest = stage.targets.iter().map(|target| check::worst_case(&target.plan)).max().unwrap_or_default();
            longest * stage.targets.len().div_ceil(stage.parallel) as u32
        };
        self.stages.iter().map(of_stage).sum()
    }

    /// The stages, and the longest that they can take.
    pub fn text(&self) -> String {
        let rows = self.stages.iter().map(|stage| {
            let names = stage.targets.iter().map(|it| format!("{} ({})", it.info.name, it.info.cluster)).collect_vec();
            let (size, soak) = (stage.targets.len(), Some(stage.soak).filter(|soak| !soak.0.is_zero()));
            let soak = soak.map_or("-".into(), |soak| soak.to_string());
            vec![stage.number.to_string(), size.to_string(), stage.parallel.min(size).to_string(), soak, list(&names)]
        });
        let header = ["stage", "clusters", "at once", "soak", "names"].map(String::from).to_vec();
        let table = report::table(&[header].into_iter().chain(rows).collect_vec(), usize::MAX).join("\n");
        format!("{table}\nworst case: {}\n", Span::seconds(self.worst_case().as_secs()))
    }

    pub async fn start(&self, id: &str, out: Option<&Path>, signals: &Deadline) -> Result<Conclusion> {
        let (folder, log) = Folder::create(out, id)?;
        let saved = Saved { request: self.request.clone(), id: id.into(), fingerprints: self.fingerprints() };
        files::write(&folder.path().join(FILE), files::to_json(&saved))?;
        self.attempt(id, &folder, &log, signals).await
    }

    /// Goes on with the clusters that have not passed.
    pub async fn resume(&self, saved: &Saved, dir: &Path, signals: &Deadline) -> Result<Conclusion> {
        let now = self.fingerprints();
        let lanes = saved.fingerprints.keys().merge(now.keys()).dedup();
        let changed = lanes.filter(|lane| saved.fingerprints.get(*lane) != now.get(*lane)).collect_vec();
        if !changed.is_empty() {
            return Err(Error::input(format!(
                "the stack of {} has changed since this rollout started; start a new one, so that the canary goes first",
                list(&changed)
            )));
        }
        let (folder, log) = Folder::reopen(dir)?;
        self.attempt(&saved.id, &folder, &log, signals).await
    }

    fn fingerprints(&self) -> BTreeMap<String, String> {
        self.targets().map(|target| (target.info.name.clone(), target.fingerprint.clone())).collect()
    }

    async fn attempt(&self, id: &str, folder: &Folder, log: &Log, signals: &Deadline) -> Result<Conclusion> {
        let first = self.targets().next().ok_or_else(|| Error::input("there is no cluster to roll out to"))?;
        let lanes = self.targets().map(|target| target.info.clone()).collect();
        let mut info = run::info("fleet rollout", &first.plan, id, lanes, self.worst_case());
        info.environment = None;
        log.record(Happened::RunStarted(info));
        let earlier = Report::of(&log.events());
        let has_passed =
            |it: &Target| earlier.lanes.iter().any(|lane| lane.info == it.info && lane.verdict == Verdict::Pass);

        let (worst, has_leftovers) = (Cell::new(Verdict::Pass), Cell::new(false));
        let is_halted = || worst.get() != Verdict::Pass || has_leftovers.get() || signals.signal().is_some();
        for stage in &self.stages {
            let due = stage.targets.iter().filter(|target| !has_passed(target)).collect_vec();
            if due.is_empty() || is_halted() {
                continue;
            }
            log.note(format!("stage {}: {}", stage.number, count(due.len(), "cluster")));
            let install = async |target: &Target| {
                if !is_halted() {
                    let (verdict, left) = Box::pin(target.install(id, folder.path(), log, signals)).await;
                    worst.set(worst.get().max(verdict));
                    has_leftovers.set(has_leftovers.get() || left);
                }
            };
            futures::stream::iter(due).for_each_concurrent(stage.parallel, install).await;
        }

        let is_cut_short = Report::of(&log.events()).lanes.iter().any(|lane| lane.untouched);
        let verdict = worst.get().max(if is_cut_short { Verdict::Pending } else { Verdict::Pass });
        let mut conclusion = run::conclude(verdict, has_leftovers.get(), folder, log, signals)?;
        if conclusion.exit_code != 0 {
            let folder = report::inert(&shell_words::quote(&folder.path().to_string_lossy()));
            conclusion.summary += &format!("Try the rest again with: shakedown fleet rollout --resume {folder}\n");
        }
        Ok(conclusion)
    }
}

impl Target {
    fn new(site: &Site, mut plan: Plan, request: &Request, soak: Span) -> Result<Self> {
        let config = &mut plan.config;
        config.gate.hold.0 += soak.0;
        config.budget.gate.0 += soak.0;
        // Steps are test workloads, which have no place on a cluster that is in use.
        config.steps.clear();
        if let Some(name) = &request.component {
            let needed = with_needs(&config.components, Some(name));
            // A cluster that was made for a rehearsal has none of the stack yet.
            let is_kept =
                |index: usize| if site.is_existing() { site.cells[index].is_chosen } else { needed.contains(&index) };
            config.components =
                config.components.drain(..).enumerate().filter(|(at, _)| is_kept(*at)).map(|(_, it)| it).collect();
            if site.is_existing() {
                config.components.iter_mut().for_each(|component| component.needs.clear());
            } else {
                (config.gate.gpus, config.gate.checks) = Default::default();
            }
        }
        check::runnable(&plan, false, false)?;

        let cells = site.cells.iter().filter(|cell| plan.config.components.iter().any(|it| it.name == cell.component));
        let components = cells.clone().map(|cell| (cell.component.clone(), cell.application.clone())).collect();
        let options = LaneOptions {
            names: Some(Names { root: site.root.clone(), components }),
            keep_artifact: site.is_existing(),
            rootless: request.component.is_some(),
            ..Default::default()
        };
        let info = LaneInfo { name: site.lane.clone(), stage: Some(site.stage + 1), ..check::lanes(&plan).remove(0) };
        Ok(Self { info, fingerprint: fingerprint(cells.filter_map(|cell| cell.release.as_ref()))?, plan, options })
    }

    /// The lane's verdict, and whether it left anything behind.
    async fn install(&self, id: &str, folder: &Path, whole: &Log, signals: &Deadline) -> (Verdict, bool) {
        // A lane goes by its log to tell which phases are done, so each attempt gets a new one.
        let outer = whole.lane(&self.info.name);
        let own = Log::new(Vec::new(), vec![Box::new(move |event| outer.record(event.what.clone()))]);
        let (log, work) = (own.lane(&self.info.name), signals.within(check::working_time(&self.plan)));
        log.record(Happened::LaneStarted);
        log.record(Happened::PhaseStarted { phase: Phase::Check });
        let stack = self.stack(id, &log, &work.within(self.plan.config.budget.check.0)).await;
        let verdict = stack.as_ref().map_or_else(Error::verdict, |_| Verdict::Pass);
        log.record(Happened::PhaseFinished { phase: Phase::Check, verdict });
        match stack {
            Ok(stack) => {
                let mut lane = Lane::new(&stack, self.info.clone(), self.options.clone(), folder, &own);
                let outcome = lane.install(&work).await;
                let ending = lane.finish(outcome).await;
                (ending.verdict, ending.has_leftovers)
            }
            Err(error) => {
                let judgement = Judgement { verdict, ..Judgement::of(vec![run::finding_of(Phase::Check, &error)]) };
                log.record(Happened::LaneFinished { judgement });
                (verdict, false)
            }
        }
    }

    async fn stack(&self, id: &str, log: &Log, deadline: &Deadline) -> Result<Stack> {
        let stack = check::offline(self.plan.clone(), id, log, deadline).await?;
        // A late stage may start hours after the check.
        if fingerprint(&stack.contents(self.info.deployer).releases)? != self.fingerprint {
            return Err(Error::input("its charts or values have changed since the fleet was checked"));
        }
        check::online(&stack, &BTreeMap::new(), log, deadline).await.map(|()| stack)
    }
}
