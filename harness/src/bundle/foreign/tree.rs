//! The private copy of a bundle: its files, and the problems found in them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use globset::GlobBuilder;
use serde_json::Value;
use walkdir::WalkDir;

use super::document::{Document, Node};
use crate::error::{Error, Problem, Result};
use crate::yaml::{self, Outline};

type Parsed = Result<Vec<Document>, Vec<Problem>>;

/// A bundle's folder, which holds no links. Its methods take and give paths relative to it.
pub struct Tree {
    pub dir: PathBuf,
    /// The folder as the user knows it.
    shown: PathBuf,
    parsed: Arc<Mutex<HashMap<PathBuf, Parsed>>>,
    objects: OnceLock<Vec<Document>>,
    problems: Mutex<BTreeSet<Problem>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tree {
    pub fn new(dir: &Path, shown: &Path) -> Self {
        let (parsed, objects, problems) = Default::default();
        Self { dir: dir.into(), shown: shown.into(), parsed, objects, problems }
    }

    /// The same files, for a look whose problems do not count.
    pub fn quiet(&self) -> Self {
        Self { parsed: self.parsed.clone(), ..Self::new(&self.dir, &self.shown) }
    }

    /// The same folder, after its files have changed.
    pub fn reopened(&self) -> Self {
        Self::new(&self.dir, &self.shown)
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.dir.join(file)
    }

    pub fn has(&self, file: impl AsRef<Path>) -> bool {
        self.path(file).is_file()
    }

    pub fn is_chart(&self, folder: &Path) -> bool {
        self.has(folder.join("Chart.yaml"))
    }

    /// Whether `path` names a file or folder below the bundle's top.
    pub fn holds(&self, path: &str) -> bool {
        within(Path::new(""), path).is_some_and(|path| path != Path::new("") && self.path(path).exists())
    }

    /// Follows `path`, which `node` wrote, from the folder `base`. One that is missing or leaves the bundle is a problem.
    pub fn follow(&self, node: &Node, base: &Path, path: &str) -> Option<PathBuf> {
        match within(base, path) {
            Some(found) if self.path(&found).exists() => return Some(found),
            Some(_) => self.fault(node, format!("the path `{path}` does not exist in the bundle")),
            None => self.fault(node, format!("the path `{path}` leaves the bundle; move what it names inside")),
        }
        None
    }

    /// As [`Self::follow`], for a path that may be a glob. One that matches no file is a problem.
    pub fn matching(&self, node: &Node, base: &Path, path: &str) -> Vec<PathBuf> {
        let pattern = within(base, path).filter(|_| is_glob(path));
        let glob = pattern.and_then(|pattern| GlobBuilder::new(pattern.to_str()?).literal_separator(true).build().ok());
        let Some(glob) = glob.map(|glob| glob.compile_matcher()) else {
            return Vec::from_iter(self.follow(node, base, path));
        };
        let mut files = self.files(Path::new(""), |_| true);
        files.retain(|file| glob.is_match(file));
        if files.is_empty() {
            self.fault(node, format!("`{path}` matches no file in the bundle"));
        }
        // A folder's own files come before those of its subfolders.
        files.sort_by(|a, b| a.parent().cmp(&b.parent()));
        files
    }

    /// The files under a folder, in order. `enter` chooses the subfolders.
    pub fn files(&self, folder: &Path, mut enter: impl FnMut(&Path) -> bool) -> Vec<PathBuf> {
        let relative = |path: &Path| path.strip_prefix(&self.dir).unwrap_or(path).to_owned();
        let walk = WalkDir::new(self.path(folder)).sort_by_file_name().into_iter();
        walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_type().is_dir() || enter(&relative(entry.path())))
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .map(|entry| relative(entry.path()))
            .collect()
    }

    /// A file's text, or none of it if it is not text.
    pub fn text(&self, file: &Path) -> String {
        crate::files::read_text(&self.path(file)).unwrap_or_default()
    }

    fn parse(&self, file: &Path) -> Parsed {
        let parse = || -> Result<_> {
            let text = crate::files::read_text(&self.path(file))?;
            let mut outlines = Outline::of_documents(&text).into_iter();
            let document = |value: Value| Document {
                value: value.into(),
                file: file.into(),
                outline: outlines.next().unwrap_or_default().into(),
            };
            Ok(yaml::documents(&text, file)?.into_iter().map(document).flat_map(Document::unlisted).collect())
        };
        let place = |problem: Problem| Problem { file: Some(self.shown.join(file)), ..problem };
        let parse = || {
            parse().map_err(|error| match error {
                Error::Input(problems) => problems.into_iter().map(place).collect(),
                other => vec![place(Problem::new(other.to_string()))],
            })
        };
        lock(&self.parsed).entry(file.into()).or_insert_with(parse).clone()
    }

    /// A file's documents. A file that is not YAML is a problem.
    pub fn documents(&self, file: &Path) -> Vec<Document> {
        self.parse(file).unwrap_or_else(|problems| {
            lock(&self.problems).extend(problems);
            Vec::new()
        })
    }

    /// The Kubernetes objects in a file.
    pub fn objects_in(&self, file: &Path) -> Vec<Document> {
        self.manifests_in(file).into_iter().filter(Document::is_object).collect()
    }

    /// Also those that are yet to be given a name. A file that is not YAML is a problem only if it looks like a manifest.
    pub fn manifests_in(&self, file: &Path) -> Vec<Document> {
        if self.parse(file).is_err() && !self.text(file).contains("apiVersion") {
            return Vec::new();
        }
        let is_manifest = |document: &Document| document.is_object() || document.at("metadata.generateName").exists();
        self.documents(file).into_iter().filter(is_manifest).collect()
    }

    /// Whether Helm reads this folder. A chart's own top is not one: generators put the deployer's objects there.
    pub fn is_helms(&self, folder: &Path) -> bool {
        ["templates", "charts", "crds"].iter().any(|name| folder.ends_with(name)) && self.is_chart(folder_of(folder))
    }

    /// The YAML files that Helm does not render.
    pub fn plain_files(&self) -> Vec<PathBuf> {
        let files = self.files(Path::new(""), |folder| !self.is_helms(folder));
        files.into_iter().filter(|file| is_yaml(file)).collect()
    }

    /// Every object in those files, whether or not anything applies it.
    pub fn plain_objects(&self) -> &[Document] {
        self.objects.get_or_init(|| {
            let quiet = self.quiet();
            self.plain_files().iter().flat_map(|file| quiet.objects_in(file)).collect()
        })
    }

    /// Gives objects that a program rendered from `folder` the places where they were most likely written.
    pub fn trace(&self, objects: Vec<Value>, folder: &Path, fallback: &Path) -> Vec<Document> {
        let mut written = HashMap::new();
        for object in
            self.plain_objects().iter().filter(|object| object.file.starts_with(folder)).chain(self.plain_objects())
        {
            written.entry((object.kind(), object.name())).or_insert(object);
        }
        let trace = |value: Value| {
            let rendered = Document { value: value.into(), file: fallback.into(), outline: Arc::default() };
            let template = folder.join(format!("templates/{}.yaml", rendered.name()));
            match written.get(&(rendered.kind(), rendered.name())) {
                _ if self.has(&template) => Document { file: template, ..rendered },
                Some(&written) => Document { value: rendered.value, ..written.clone() },
                None => rendered,
            }
        };
        objects.into_iter().map(trace).collect()
    }

    fn line(&self, node: &Node) -> Option<usize> {
        // A template has no outline, but its keys can still be found.
        node.document.outline.line(&node.path).or_else(|| {
            let key = format!("{}:", node.path.rsplit('.').next()?);
            let is_key = |line: &str| line.trim_start_matches([' ', '-']).starts_with(&key);
            Some(self.text(&node.document.file).lines().position(is_key)? + 1)
        })
    }

    /// `file:line` of a value, for a message about another.
    pub fn place(&self, node: &Node) -> String {
        let line = self.line(node).map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}", node.document.file.display())
    }

    pub fn fault(&self, node: &Node, message: impl Into<String>) {
        self.fault_in(&node.document.file, self.line(node), message);
    }

    pub fn fault_in(&self, file: impl AsRef<Path>, line: Option<usize>, message: impl Into<String>) {
        let file: PathBuf = self.shown.join(file).components().collect();
        // A program's complaint names the private copy.
        let message = message.into().replace(&*self.dir.to_string_lossy(), &self.shown.to_string_lossy());
        lock(&self.problems).insert(Problem::new(message).at(file, line));
    }

    /// Records bad input as a problem at `node`, so that reading goes on. Any other error ends it.
    pub fn blame<T>(&self, node: &Node, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(Error::Input(problems)) => {
                problems.into_iter().for_each(|problem| self.fault(node, problem.message));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Fails with every problem found so far, if there is one.
    pub fn verdict(&self) -> Result<()> {
        Problem::refuse(lock(&self.problems).iter().cloned().collect())
    }
}

/// `path` from the folder `base`, unless it leaves the bundle.
pub fn within(base: &Path, path: &str) -> Option<PathBuf> {
    Path::new(path).components().try_fold(base.to_owned(), |mut found, step| match step {
        Component::Normal(name) => Some(found.join(name)),
        Component::CurDir => Some(found),
        Component::ParentDir => found.pop().then_some(found),
        Component::RootDir | Component::Prefix(_) => None,
    })
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

pub fn is_glob(path: &str) -> bool {
    path.contains(['*', '?', '['])
}

pub fn is_yaml(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("a", "./b/../c", Some("a/c"))]
    #[case("a", "..", Some(""))]
    #[case("a", "../../a", None)]
    #[case("", "/etc", None)]
    fn a_path_stays_inside(#[case] base: &str, #[case] path: &str, #[case] found: Option<&str>) {
        assert_eq!(within(Path::new(base), path), found.map(PathBuf::from));
    }
}
