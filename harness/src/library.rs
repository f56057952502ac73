//! The API for `cargo nextest` suites. The `wait` and `gate` commands are built on it too.

mod stack;

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::api::Api;
use crate::config::gate::{Check, Gate};
use crate::config::{self, Plan, Span};
use crate::deadline::Deadline;
pub use crate::error::{Error, Problem, Result};
use crate::judge::{Reason, Rules, Scope};
use crate::log::Log;
pub use crate::model::{Blame, Finding, Judgement, Policy, Signal, State, Verdict};
use crate::model::{Snapshot, kinds};
use crate::process::Scratch;
use crate::wait::{Onlooker, Waiter};
use crate::{files, report};

const SYNC_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const GATE_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// The cluster to wait on. Nothing is ever written to it.
#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) context: Option<String>,
}

impl Target {
    /// The current context of this file.
    pub fn kubeconfig(path: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(path.into()), context: None }
    }

    /// Whichever cluster kubectl would use.
    pub fn ambient() -> Self {
        Self { kubeconfig: None, context: None }
    }

    /// Another context of the same kubeconfig.
    #[must_use]
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { context: Some(name.into()), ..self }
    }

    pub(crate) async fn connect(&self, deadline: &Deadline) -> Result<Api> {
        Api::connect(self.kubeconfig.as_deref(), self.context.as_deref(), deadline).await
    }

    /// A `KUBECONFIG` that points a command at this cluster. The first file's current context wins.
    fn for_commands(&self, scratch: &Path) -> Result<Option<PathBuf>> {
        let file = self.kubeconfig.as_ref().map(|file| std::path::absolute(file).unwrap_or_else(|_| file.clone()));
        let mut files = file.map_or_else(crate::api::ambient_kubeconfigs, |file| vec![file]);
        if let Some(context) = &self.context {
            let choice = serde_json::json!({"apiVersion": "v1", "kind": "Config", "current-context": context});
            files.insert(0, scratch.join("context"));
            files::write(&files[0], choice.to_string())?;
        }
        Ok(std::env::join_paths(&files).ok().filter(|_| !files.is_empty()).map(Into::into))
    }
}

/// A wait for terminal-pass or for the gate, on the same rules as `shakedown run`.
///
/// ```no_run
/// use std::time::Duration;
/// use shakedown::{Target, Wait};
///
/// # async fn example() -> shakedown::Result<()> {
/// let cluster = Target::kubeconfig("kubeconfig");
/// Wait::argocd().namespace("argocd").root("stack").on(&cluster).await?.assert_passed();
/// Wait::gate().gpus(2, 8).hold(Duration::from_secs(10)).on(&cluster).await?.assert_passed();
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Wait {
    pub(crate) rules: Rules,
    pub(crate) timeout: Duration,
    namespace: Option<String>,
    root: Option<String>,
    plan: Option<Plan>,
}

impl Wait {
    /// Every Application is Synced and Healthy. The default timeout is 30 minutes.
    pub fn argocd() -> Self {
        Self::of(Scope::Argocd { namespace: None, root: None }, SYNC_TIMEOUT)
    }

    /// Every Flux source, Kustomization and HelmRelease is Ready. The default timeout is 30 minutes.
    pub fn flux() -> Self {
        Self::of(Scope::Flux { namespace: None, root: None }, SYNC_TIMEOUT)
    }

    /// Every workload and node is ready, and stays so for 30 seconds. The default timeout is an hour.
    pub fn gate() -> Self {
        let mut wait = Self::of(Scope::Everything { namespace: None }, GATE_TIMEOUT);
        wait.rules.gate = Gate::default();
        wait
    }

    /// A config's gate, on the objects that its stack declares.
    pub fn gate_of(config: impl AsRef<Path>, environment: Option<&str>) -> Result<Self> {
        let choice = config::Choice { environment: environment.map(Into::into), ..Default::default() };
        let plan = config::Source::read(config.as_ref())?.plan(&choice)?;
        let mut wait = Self::of(Scope::Expected(Vec::new()), plan.config.budget.gate.0);
        (wait.rules.gate, wait.rules.policy) = (plan.config.gate.clone(), plan.config.policy);
        Ok(Self { plan: Some(plan), ..wait })
    }

    fn of(scope: Scope, timeout: Duration) -> Self {
        Self { rules: Rules::new(scope), timeout, namespace: None, root: None, plan: None }
    }

    /// Looks in one namespace only.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Waits only for this Application or Kustomization and the tree under it.
    pub fn root(self, name: impl Into<String>) -> Self {
        Self { root: Some(name.into()), ..self }
    }

    /// The commit, digest or version that must be installed.
    pub fn revision(mut self, revision: impl Into<String>) -> Self {
        self.rules.revision = Some(revision.into());
        self
    }

    /// Which Argo CD states count as installed.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.rules.policy = policy;
        self
    }

    /// The longest that the wait may take.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long everything must stay ready without a break.
    pub fn hold(mut self, hold: Duration) -> Self {
        self.rules.gate.hold = Span(hold);
        self
    }

    /// How long a failure must last before the wait stops on it.
    pub fn confirm(mut self, confirm: Duration) -> Self {
        self.rules.gate.confirm = Span(confirm);
        self
    }

    /// How long a reason, such as `CrashLoopBackOff`, may stay pending before it fails.
    pub fn grace(mut self, reason: impl Into<String>, grace: Duration) -> Self {
        self.rules.gate.grace.insert(reason.into(), Span(grace));
        self
    }

    /// Requires this many GPU nodes, each offering this many GPUs.
    pub fn gpus(mut self, nodes: u32, per_node: u32) -> Self {
        self.rules.gate.require_gpus(nodes, per_node);
        self
    }

    /// A taint, as `key` or `key=value`, that must be gone from every node.
    pub fn startup_taint(mut self, taint: impl Into<String>) -> Self {
        self.rules.gate.startup_taints.push(taint.into());
        self
    }

    /// Requires a jq filter to give `true` for each object of a resource, of which there must be one.
    pub fn check(mut self, name: &str, resource: &str, pass: &str) -> Self {
        let (resource, pass) = (Some(resource.into()), Some(pass.into()));
        self.rules.gate.checks.push(Check { name: name.into(), resource, pass, ..Check::default() });
        self
    }

    /// Waits. A failure, a timeout and a cluster that does not answer are all judgements: `Err` is for bad input.
    pub async fn on(&self, target: &Target) -> Result<Judgement> {
        Box::pin(self.run(target, &Log::silent(), &Deadline::after(self.timeout))).await
    }

    pub(crate) async fn run(&self, target: &Target, log: &Log, deadline: &Deadline) -> Result<Judgement> {
        self.validate()?;
        let api = target.connect(deadline).await?;
        let rules = match self.scope(&api, log, deadline).await? {
            Ok(scope) => Rules { scope, ..self.rules.clone() },
            Err(unknown) => return Ok(unknown),
        };
        let has_commands = rules.gate.checks.iter().any(|check| !check.command.is_empty());
        let scratch = has_commands.then(Scratch::new).transpose()?;
        let kubeconfig = scratch.as_ref().map(|scratch| target.for_commands(scratch.path())).transpose()?.flatten();
        let dir = self.plan.as_ref().map_or_else(|| ".".into(), |plan| plan.dir.clone());
        Waiter::new(api, kubeconfig, dir, log.clone()).until(&rules, &mut SomethingRuns(&rules), deadline).await
    }

    fn validate(&self) -> Result<()> {
        let mut faults: Vec<_> = self.rules.gate.validate().into_iter().map(|(_, message)| message).collect();
        // An unset shell variable must not quietly widen or weaken the wait.
        let texts = [("namespace", &self.namespace), ("root", &self.root), ("revision", &self.rules.revision)];
        let empty = texts.into_iter().filter(|(_, text)| text.as_ref().is_some_and(|text| text.trim().is_empty()));
        faults.extend(empty.map(|(name, _)| format!("the {name} is empty; give one, or leave it out")));
        if self.root.is_some() && !matches!(self.rules.scope, Scope::Argocd { .. } | Scope::Flux { .. }) {
            faults.push("a gate has no root; that is for Argo CD and Flux".into());
        }
        if self.timeout.is_zero() {
            faults.push("the timeout must be more than 0".into());
        }
        Problem::refuse(faults.into_iter().map(Problem::new).collect())
    }

    /// The inner error is the judgement of a wait whose time ran out before its objects were known.
    async fn scope(&self, api: &Api, log: &Log, deadline: &Deadline) -> Result<Result<Scope, Judgement>> {
        let (namespace, root) = (self.namespace.clone(), self.root.clone());
        let Some(plan) = &self.plan else {
            return Ok(Ok(match self.rules.scope {
                Scope::Argocd { .. } => Scope::Argocd { namespace, root },
                Scope::Flux { .. } => Scope::Flux { namespace, root },
                _ => Scope::Everything { namespace },
            }));
        };
        let mut expected = match stack::objects(plan, api, log, deadline).await? {
            Ok(expected) => expected,
            Err(unknown) => return Ok(Err(unknown)),
        };
        if let Some(namespace) = namespace {
            expected.retain(|expected| expected.id.namespace == namespace);
            if expected.is_empty() {
                return Err(Error::input(format!("the stack declares nothing in the namespace `{namespace}`")));
            }
        }
        Ok(Ok(Scope::Expected(expected)))
    }
}

/// Any API server has Namespaces and CRDs that are ready, so a gate on a whole cluster needs more than those.
struct SomethingRuns<'a>(&'a Rules);

impl Onlooker for SomethingRuns<'_> {
    fn look(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        let Rules { scope, gate, .. } = self.0;
        let running = [kinds::NODE, kinds::POD, kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET, kinds::JOB];
        let is_bare = *scope == Scope::Everything { namespace: None }
            && gate.checks.is_empty()
            && running.iter().all(|kind| snapshot.of_kind(kind).next().is_none());
        is_bare.then(|| Reason::Missing.about("Cluster", "it has no nodes and no workloads")).into_iter().collect()
    }
}

impl Judgement {
    /// Fails a test, with the root cause first, unless the verdict is a pass.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "\n{}", crate::secret::mask(&report::judgement_text(self)));
    }
}
