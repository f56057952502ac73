//! `trace`: from a live object up to what installed it.

use serde::Serialize;

use super::shared::{Format, OutputArgs, print};
use super::wait::TargetArgs;
use crate::config::Span;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::observe::trace::{Link, Origin, Tracer};
use crate::{files, report};

const EXAMPLES: &str = "\
Examples:
  shakedown trace pod/nvidia-device-plugin-daemonset-x7k2p -n gpu-operator
  shakedown trace Deployment/cert-manager -n cert-manager --output json

It exits 1 if no deployer installed the object, and 2 if there is no such object.";

/// Follow a live object up to its release, Application or Kustomization, with path, source and revision
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The object, named as for kubectl
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: the context's]
    #[arg(long, short, value_name = "NS")]
    namespace: Option<String>,
    /// The longest to try
    #[arg(long, value_name = "T", default_value = "30s")]
    timeout: Span,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// The nearest deployer object's origin comes first, since it is the usual question.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Traced<'a> {
    object: &'a str,
    namespace: &'a str,
    managed_by: Option<&'a str>,
    #[serde(flatten)]
    origin: Option<&'a Origin>,
    chain: &'a [Link],
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let Some((kind, name)) =
            self.object.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty())
        else {
            return Err(Error::input(format!(
                "`{}` names no object; write KIND/NAME, such as deploy/web",
                self.object
            )));
        };
        let deadline = &Deadline::on_signal()?.within(self.timeout.0);
        let api = &self.target.target().connect(deadline).await?;
        let resource = api.resolve(kind, deadline).await?;
        let resource =
            resource.ok_or_else(|| Error::input(format!("the cluster serves no resource called `{kind}`")))?;
        let namespace = self.namespace.as_deref().unwrap_or(api.default_namespace());
        let id = resource.kind.id(if resource.namespaced { namespace } else { "" }, name);
        let Some(object) = api.get(&id, deadline).await? else {
            let place = if resource.namespaced { format!(" in the namespace `{namespace}`") } else { String::new() };
            return Err(Error::input(format!("{id} was not found{place}")));
        };

        let chain = Tracer { api, deadline }.chain(object).await?;
        // A root Application has nothing above it, and is its own answer.
        let manager = chain.iter().skip(1).chain(chain.first()).find(|link| link.origin.deployer.is_some());
        print(&match self.output.output {
            Format::Text => text(&chain, manager.is_some()),
            Format::Json => files::to_json(&Traced {
                object: &id.to_string(),
                namespace: &id.namespace,
                managed_by: manager.map(|link| link.object.as_str()),
                origin: manager.map(|link| &link.origin),
                chain: &chain,
            }),
        });
        Ok(u8::from(manager.is_none()))
    }
}

fn text(chain: &[Link], is_managed: bool) -> String {
    let mut lines = Vec::new();
    for (index, Link { object, namespace, origin }) in chain.iter().enumerate() {
        let relation = match origin.deployer {
            _ if index == 0 => String::new(),
            Some(deployer) => format!("installed by {deployer}: "),
            None => "owned by ".into(),
        };
        let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
        lines.push(format!("{relation}{object}{place}"));
        let Origin { release, chart, path, source, revision, note, .. } = origin;
        let names = ["release", "chart", "path", "source", "revision", "note"];
        let fields = names.into_iter().zip([release, chart, path, source, revision, note]);
        lines.extend(fields.filter_map(|(name, value)| Some(format!("  {name:<9} {}", value.as_ref()?))));
    }
    if !is_managed {
        lines.push("not managed by Helm, Argo CD or Flux".into());
    }
    lines.iter().map(|line| report::inert(line) + "\n").collect()
}
