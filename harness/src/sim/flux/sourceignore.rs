//! Which files Flux leaves out of an artifact.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use itertools::Itertools;

use super::artifact::files;

const ALWAYS: &str = ".git/ .gitignore .gitmodules .gitattributes";
/// What is left out where there are no other rules.
const BY_DEFAULT: &str = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml \
    .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml .goreleaser.yml \
    .sops.yaml .flux.yaml";

/// Single patterns, each with the folder that it holds in. The last to match a file or a folder above it decides.
pub struct Rules(Vec<(PathBuf, Gitignore)>);

impl Rules {
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn defaults() -> Self {
        Self::of(&[])
    }

    /// Every `.sourceignore` under `root`, the outer ones first, and then a source's `spec.ignore`.
    pub fn read(root: &Path, inline: &str) -> io::Result<Self> {
        let lists = files(root)?.into_iter().filter(|file| file.ends_with(".sourceignore"));
        let mut texts = Vec::new();
        for list in lists.sorted_by_key(|list| list.components().count()) {
            texts.push((list.parent().map(Path::to_owned).unwrap_or_default(), fs::read_to_string(root.join(list))?));
        }
        texts.push((PathBuf::new(), inline.into()));
        Ok(Self::of(&texts))
    }

    fn of(texts: &[(PathBuf, String)]) -> Self {
        let lines = texts.iter().flat_map(|(folder, text)| text.lines().map(move |line| (folder.as_path(), line)));
        let own = lines.filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#')).collect_vec();
        let defaults = if own.is_empty() { BY_DEFAULT } else { "" };
        let built_in = ALWAYS.split_whitespace().chain(defaults.split_whitespace()).map(|line| (Path::new(""), line));
        // As in Git, a malformed pattern matches nothing.
        let rules = built_in.chain(own).filter_map(|(folder, line)| {
            Some((folder.to_owned(), GitignoreBuilder::new("").add_line(None, line).ok()?.build().ok()?))
        });
        Self(rules.collect())
    }

    pub fn keep(&self, file: &Path) -> bool {
        let mut verdicts = self.0.iter().rev().filter_map(|(folder, rule)| {
            Some(rule.matched_path_or_any_parents(file.strip_prefix(folder).ok()?, false))
        });
        verdicts.find(|verdict| !verdict.is_none()).is_none_or(|verdict| verdict.is_whitelist())
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("", "charts/a.tar.gz", false)]
    #[case("", "charts/a.tgz", true)]
    #[case("!*", "charts/a.tar.gz", true)]
    #[case("docs/", "docs/a/b.yaml", false)]
    #[case("!*.yaml\ndocs/", "docs/b.yaml", false)]
    #[case("/*\n!/apps", "apps/a.yaml", true)]
    fn default_rules_apply_only_to_a_source_without_its_own(#[case] own: &str, #[case] file: &str, #[case] kept: bool) {
        assert_eq!(Rules::of(&[(PathBuf::new(), own.into())]).keep(Path::new(file)), kept);
    }

    #[test]
    fn a_folders_own_list_holds_only_in_it() {
        let root = tempfile::tempdir().unwrap();
        crate::files::write(&root.path().join("apps/.sourceignore"), "/a.yaml").unwrap();
        let rules = Rules::read(root.path(), "").unwrap();
        assert_eq!(["apps/a.yaml", "a.yaml", "a.png"].map(|file| rules.keep(Path::new(file))), [false, true, true]);
    }
}
