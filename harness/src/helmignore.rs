//! `.helmignore`, as Helm reads it. It only looks like `.gitignore`: there is no `**`, and `!` takes nothing back.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};

use crate::error::{Problem, Result};
use crate::files;

pub const FILE: &str = ".helmignore";
const BUILT_IN: &str = "templates/.?*";

/// What Helm leaves out of a chart's folder. The default leaves out nothing.
#[derive(Default)]
pub struct Ignored(Vec<Rule>);

struct Rule {
    glob: GlobMatcher,
    /// Whether it is matched against the whole path, and not the last part.
    is_path: bool,
    is_for_folders: bool,
    /// Whether it leaves out all that it does not match.
    is_negated: bool,
}

impl Ignored {
    pub fn of_chart(chart: &Path) -> Result<Self> {
        let file = chart.join(FILE);
        let text = if file.is_file() { files::read_text(&file)? } else { String::new() };
        Self::parse(&text).map_err(|(line, message)| Problem::new(message).at(file, Some(line)).into())
    }

    fn parse(text: &str) -> Result<Self, (usize, String)> {
        let lines = (1..).zip(text.lines().chain([BUILT_IN]).map(str::trim));
        let rules = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        rules.map(|(number, line)| Rule::parse(line).map_err(|why| (number, why))).collect::<Result<_, _>>().map(Self)
    }

    /// `path` is relative to the chart.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        self.0.iter().any(|rule| rule.covers(path, is_folder))
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self, String> {
        if line.contains("**") {
            return Err("Helm does not take `**` here".into());
        }
        let pattern = line.strip_prefix('!').unwrap_or(line);
        let name = pattern.strip_suffix('/').unwrap_or(pattern);
        let literal = name.strip_prefix('/').unwrap_or(name).replace('{', r"\{").replace('}', r"\}");
        let glob = GlobBuilder::new(&literal).literal_separator(true).backslash_escape(true).build();
        let rule = Self {
            glob: glob.map_err(|error| error.to_string())?.compile_matcher(),
            is_path: name.contains('/'),
            is_for_folders: name != pattern,
            is_negated: pattern != line,
        };
        if rule.covers(Path::new("Chart.yaml"), false) {
            let why = if rule.is_negated { ": to Helm, `!` leaves out everything else" } else { "" };
            return Err(format!("`{line}` leaves out Chart.yaml, so Helm cannot load the chart{why}"));
        }
        Ok(rule)
    }

    fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let subject = if self.is_path { path.as_os_str() } else { path.file_name().unwrap_or_default() };
        self.is_negated != ((is_folder || !self.is_for_folders) && self.glob.is_match(subject))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("*.md", "docs/a.md", true)]
    #[case("/*.md", "docs/a.md", false)]
    #[case("docs/*", "docs/a.md", true)]
    #[case("docs/*", "charts/docs/a.md", false)]
    #[case("notes/", "notes", false)]
    #[case("*.{md,txt}", "a.md", false)]
    #[case("# a.md\n\n", "a.md", false)]
    #[case("", "templates/.a.yaml.swp", true)]
    fn a_file_is_left_out_as_helm_would(#[case] rules: &str, #[case] file: &str, #[case] is_left_out: bool) {
        assert_eq!(Ignored::parse(rules).unwrap().covers(file.as_ref(), false), is_left_out);
    }

    #[rstest]
    #[case("*.md\n!README.md", 2, "`!` leaves out everything else")]
    #[case("**/test", 1, "`**`")]
    #[case("\n*.yaml", 2, "leaves out Chart.yaml")]
    fn rules_that_helm_fails_on_are_refused(#[case] rules: &str, #[case] line: usize, #[case] message: &str) {
        let (at, said) = Ignored::parse(rules).err().unwrap();
        assert!(at == line && said.contains(message), "{at}: {said}");
    }
}
