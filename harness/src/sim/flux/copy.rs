//! Where one of an ArtifactGenerator's `copy` entries puts each file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use itertools::Itertools;

use super::artifact::join;
use crate::sim::runtime::{Failure, Outcome};

/// Pairs of a file and its place. `to` is relative to the artifact, and is a folder if it ends with a slash.
pub fn plan(files: &[PathBuf], pattern: &str, to: &str, excluded: &[&str]) -> Outcome<Vec<(PathBuf, PathBuf)>> {
    // `a/**` also matches `a`.
    let excluded =
        excluded.iter().flat_map(|pattern| [(*pattern, *pattern), (pattern.trim_end_matches("/**"), *pattern)]);
    let excluded: Vec<_> =
        excluded.map(|(pattern, whole)| Ok((glob(pattern)?, !whole.contains('/')))).collect::<Outcome<_>>()?;
    let is_excluded = |path: &Path| {
        let name = path.file_name().unwrap_or_default();
        excluded.iter().any(|(glob, is_name)| glob.is_match(path) || *is_name && glob.is_match(name))
    };
    let target = join(Path::new(""), to);
    let entries = if pattern.contains(['*', '?', '[', ']']) {
        let entries = matches(files, pattern)?.into_iter().filter(|entry| !is_excluded(entry));
        let folder = pattern.strip_suffix("/**").unwrap_or_default();
        entries.map(|entry| (target.join(entry.strip_prefix(folder).unwrap_or(&entry)), entry)).collect_vec()
    } else {
        let entry = join(Path::new(""), pattern);
        let is_file = files.contains(&entry);
        if is_file && is_excluded(&entry) {
            return Ok(Vec::new());
        }
        let name = entry.file_name().filter(|_| !is_file || to.ends_with('/'));
        let place = name.map_or(target.clone(), |name| target.join(name));
        Vec::from_iter(files.iter().any(|file| file.starts_with(&entry)).then_some((place, entry)))
    };
    if entries.is_empty() {
        return Err(Failure::new(format!("no files match pattern '{pattern}'")));
    }
    let copies = entries.iter().cartesian_product(files).filter_map(|((place, entry), file)| {
        // Inside a folder, exclusions see the path from that folder on.
        let inner = file.strip_prefix(entry).ok()?;
        let is_kept = !inner.ancestors().any(|path| path.file_name().is_some() && is_excluded(path));
        is_kept.then(|| (file.clone(), place.components().chain(inner.components()).collect()))
    });
    Ok(copies.collect())
}

/// The files and folders that Go's `fs.Glob` finds: `**` stays within one name, and braces are plain text.
fn matches(files: &[PathBuf], pattern: &str) -> Outcome<BTreeSet<PathBuf>> {
    let pattern = pattern.strip_prefix("./").filter(|rest| !rest.contains('/')).unwrap_or(pattern);
    let one_star: String = pattern.chars().dedup_by(|a, b| (*a, *b) == ('*', '*')).collect();
    let matcher = glob(&one_star.replace('{', "[{]").replace('}', "[}]"))?;
    let entries = files.iter().flat_map(|file| file.ancestors()).filter(|entry| entry.file_name().is_some());
    Ok(entries.filter(|entry| matcher.is_match(entry)).map(Path::to_owned).collect())
}

fn glob(pattern: &str) -> Outcome<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| Failure::new(error.to_string()))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// `None` when the copy fails.
    fn places(pattern: &str, to: &str, excluded: &str) -> Option<String> {
        let files = ["app/Chart.yaml", "app/notes.md", "app/templates/a.yaml", "other.yaml"].map(PathBuf::from);
        let plan = plan(&files, pattern, to, &["*.md", excluded]).ok()?;
        Some(plan.iter().map(|(_, to)| to.display()).join(" "))
    }

    #[rstest]
    #[case("app/**", "/chart/", Some("chart/Chart.yaml chart/templates/a.yaml"))]
    #[case("app/templates", "/chart/", Some("chart/templates/a.yaml"))]
    #[case("app/Chart.yaml", "/chart/", Some("chart/Chart.yaml"))]
    #[case("app/Chart.yaml", "/renamed.yaml", Some("renamed.yaml"))]
    #[case("app/notes.md", "/", Some(""))]
    #[case("**", "/", Some("app/Chart.yaml app/templates/a.yaml other.yaml"))]
    #[case("app/*", "/", Some("app/Chart.yaml app/templates/a.yaml"))]
    #[case("**/*.yaml", "/", Some("app/Chart.yaml"))]
    #[case("./app/**", "/", None)]
    #[case("{app,other}*", "/", None)]
    #[case("absent", "/", None)]
    fn files_land_where_source_watcher_puts_them(#[case] from: &str, #[case] to: &str, #[case] want: Option<&str>) {
        assert_eq!(places(from, to, "nothing").as_deref(), want);
    }

    #[rstest]
    #[case("app/**", "app/templates/**", "Chart.yaml")]
    #[case("app/**", "app/templates/a.yaml", "Chart.yaml templates/a.yaml")]
    #[case("app/", "templates", "app/Chart.yaml")]
    fn an_exclusion_sees_a_match_or_a_path_inside_one(#[case] from: &str, #[case] excluded: &str, #[case] want: &str) {
        assert_eq!(places(from, "/", excluded).unwrap(), want);
    }
}
