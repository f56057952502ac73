use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::shared;
use crate::config::{self, Choice, Source};
use crate::error::{Context, Error, Problem, Result, did_you_mean};
use crate::files;
use crate::log::Log;
use crate::model::{ClusterType, Deployer};

/// GitHub refuses a larger matrix.
const MOST_CELLS: usize = 256;

const EXAMPLES: &str = "\
Examples:
  shakedown matrix configs/                        Every cell of every config in a folder
  shakedown matrix configs/ --cluster local,kind   The same configs, on these types of cluster
  shakedown matrix configs/ --declared eks         Only the cells that the configs put on EKS";

/// Print the cells of a CI matrix, as JSON for GitHub's `strategy.matrix`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Config files, or folders of them [default: shakedown.yaml, or else configs/]
    #[arg(value_name = "CONFIG")]
    configs: Vec<PathBuf>,
    /// Use these deployers, whatever the configs say
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    deployer: Vec<Deployer>,
    /// Use these types of cluster, whatever the configs say
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    cluster: Vec<ClusterType>,
    /// Of the types of cluster that the configs declare, use only these; they add to --cluster
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    declared: Vec<ClusterType>,
    /// Only the cells in these environments
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    env: Vec<String>,
}

/// The document that `matrix` prints and `report --expect` reads.
#[derive(Serialize, Deserialize)]
pub struct Cells {
    pub include: Vec<Cell>,
}

#[derive(Serialize, Deserialize)]
pub struct Cell {
    /// Unique, and fit to name a job or an artifact.
    pub id: String,
    pub config: PathBuf,
    pub name: String,
    pub deployer: Deployer,
    pub cluster: ClusterType,
    /// Empty when the config has none.
    pub environment: String,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let log = shared::console_log();
        let sources = Error::gather(self.config_files()?.iter().map(|file| Source::read(file)))?;
        let declared = sources.iter().flat_map(|source| source.config.environments.keys()).unique().collect_vec();
        if let Some(unknown) = self.env.iter().find(|name| !declared.contains(name)) {
            let fix = did_you_mean(unknown, declared.iter().map(|name| name.as_str()));
            return Err(Error::input(format!("no config has an environment `{unknown}`; {fix}")));
        }
        let include = Error::gather(sources.iter().map(|source| self.cells(source, &log)))?;
        let include = include.into_iter().flatten().collect_vec();
        if let Some(twin) = include.iter().duplicates_by(|cell| &cell.id).next() {
            let message = format!("two cells are named `{}`; give each config a `name` of its own", twin.id);
            return Err(Problem::new(message).at(&twin.config, None).into());
        }
        match include.len() {
            0 => return Err(Error::input("no cell is left, and a matrix with none would prove nothing")),
            cells if cells > MOST_CELLS => {
                return Err(Error::input(format!("{cells} cells are more than GitHub's limit of {MOST_CELLS}")));
            }
            _ => shared::print(&files::to_json(&Cells { include })),
        }
        Ok(0)
    }

    fn config_files(&self) -> Result<Vec<PathBuf>> {
        let has_folder = !Path::new(config::DEFAULT_FILE).exists() && Path::new("configs").is_dir();
        let default = [PathBuf::from(if has_folder { "configs" } else { config::DEFAULT_FILE })];
        let mut files = Vec::new();
        for path in if self.configs.is_empty() { &default[..] } else { &self.configs } {
            if path.is_dir() {
                let entries = path.read_dir().or_bad_file(path)?.flatten().map(|entry| entry.path());
                files
                    .extend(entries.filter(|it| it.extension().is_some_and(|it| it == "yaml" || it == "yml")).sorted());
            } else {
                files.push(path.clone());
            }
        }
        Ok(files.into_iter().unique().collect())
    }

    fn clusters(&self, config: &config::Config) -> Vec<ClusterType> {
        let own = if config.matrix.clusters.is_empty() { &[config.cluster.kind][..] } else { &config.matrix.clusters };
        let is_unchosen = self.cluster.is_empty() && self.declared.is_empty();
        let kept = own.iter().filter(|kind| is_unchosen || self.declared.contains(kind));
        self.cluster.iter().chain(kept).copied().unique().collect()
    }

    fn cells(&self, source: &Source, log: &Log) -> Result<Vec<Cell>> {
        let config = &source.config;
        let names = || config.environments.keys().map(String::as_str);
        let excluded = config.matrix.exclude.iter().filter_map(|exclusion| exclusion.environment.as_ref());
        let named = config.matrix.environments.iter().chain(excluded);
        let unknown = named.filter(|name| !name.is_empty() && !config.environments.contains_key(*name));
        let fault = |name: &String| format!("there is no environment `{name}`; {}", did_you_mean(name, names()));
        source.refuse(unknown.map(|name| ("matrix".into(), fault(name))).collect())?;

        let mut environments = match config.matrix.environments.as_slice() {
            [] => names().pad_using(1, |_| "").collect_vec(),
            named => named.iter().map(String::as_str).unique().collect(),
        };
        environments.retain(|name| self.env.is_empty() || self.env.iter().any(|it| it == name));
        let mut cells = Vec::new();
        for (cluster, environment) in self.clusters(config).into_iter().cartesian_product(environments) {
            let choice = |deployers| Choice {
                environment: (!environment.is_empty()).then(|| environment.into()),
                cluster: Some(cluster),
                deployers,
                ..Default::default()
            };
            for deployer in self.deployers(source)? {
                let parts = [&config.name, environment, cluster.name(), deployer.name()];
                let id = parts
                    .iter()
                    .filter(|part| !part.is_empty())
                    .join("-")
                    .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
                match config.matrix.exclude.iter().find(|it| it.matches(deployer, cluster, environment)) {
                    Some(it) => log.note(format!("left out {id}: {}", it.reason.as_deref().unwrap_or("excluded"))),
                    None => {
                        let name = source.plan(&choice(vec![deployer]))?.config.name;
                        let environment = environment.into();
                        cells.push(Cell { id, config: source.file.clone(), name, deployer, cluster, environment });
                    }
                }
            }
        }
        Ok(cells)
    }

    fn deployers(&self, source: &Source) -> Result<Vec<Deployer>> {
        let deployers = match &source.config.deployers {
            _ if !self.deployer.is_empty() => self.deployer.as_slice(),
            Some(named) => named,
            None if source.config.bundle.is_none() => &[Deployer::Helmfile, Deployer::Argocd, Deployer::Flux],
            None => return Err(source.problem("bundle", "a matrix needs `deployers` beside `bundle`").into()),
        };
        Ok(deployers.iter().copied().unique().collect())
    }
}
