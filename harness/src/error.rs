//! Why a command could not give a verdict. A failed check is a verdict, never an error.

use std::fmt::{self, Display};
use std::path::PathBuf;

use itertools::Itertools;

use crate::model::{Signal, Verdict};

/// The result of anything that can keep the harness from telling.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the harness could not go on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Bad usage or input, with every problem that was found.
    #[error("{}", .0.iter().join("\n"))]
    Input(Vec<Problem>),
    /// A cluster, registry, credential or program is at fault.
    #[error("{0}")]
    Environment(String),
    /// The budget ran out during the named work.
    #[error("time ran out while {0}")]
    TimedOut(String),
    /// A signal asked the harness to stop.
    #[error("interrupted by {0}")]
    Interrupted(Signal),
}

impl Error {
    /// Bad input that no file can be named for.
    pub fn input(message: impl Into<String>) -> Self {
        Problem::new(message).into()
    }

    /// A fault outside the stack and its config.
    pub fn environment(message: impl Into<String>) -> Self {
        Self::Environment(message.into())
    }

    /// Every value, or else one error: the first that is not bad input, or all the bad input together.
    pub(crate) fn gather<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
        let (mut values, mut problems) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(Self::Input(found)) => problems.extend(found),
                Err(other) => return Err(other),
            }
        }
        Problem::refuse(problems.into_iter().unique().collect()).map(|()| values)
    }

    /// Gives a place to each problem that has none.
    pub(crate) fn placed(self, place: impl Fn(String) -> Problem) -> Self {
        let Self::Input(problems) = self else { return self };
        Self::Input(
            problems
                .into_iter()
                .map(|problem| if problem.file.is_some() { problem } else { place(problem.message) })
                .collect(),
        )
    }

    /// The process's exit code for this error.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Input(_) => 2,
            Self::Environment(_) | Self::TimedOut(_) => 4,
            Self::Interrupted(signal) => signal.exit_code(),
        }
    }

    /// The verdict of the work that this error ended.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Interrupted(_) => Verdict::Interrupted,
            _ => Verdict::Error,
        }
    }
}

/// One fault in the user's input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Problem {
    /// The file that holds the fault.
    pub file: Option<PathBuf>,
    /// Its line, counted from 1.
    pub line: Option<usize>,
    /// What is wrong and, where known, the likely fix.
    pub message: String,
}

impl Problem {
    /// A problem with no place yet.
    pub fn new(message: impl Into<String>) -> Self {
        Self { file: None, line: None, message: message.into() }
    }

    /// Places the problem in a file.
    pub fn at(self, file: impl Into<PathBuf>, line: Option<usize>) -> Self {
        Self { file: Some(file.into()), line, ..self }
    }

    /// `Ok` when there are no problems, and otherwise one error that holds them all.
    pub fn refuse(problems: Vec<Self>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Error::Input(problems)) }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Input(vec![problem])
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: {}", file.display(), self.message),
            (Some(file), None) => write!(f, "{}: {}", file.display(), self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}

/// Turns a library's error into ours, and keeps its causes.
pub(crate) trait Context<T> {
    /// Blames the environment: "cannot `action`: cause".
    fn or_cannot(self, action: impl Display) -> Result<T>;
    /// Blames a file that the user gave.
    fn or_bad_file(self, file: impl Into<PathBuf>) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn or_cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| Error::Environment(format!("cannot {action}: {}", with_causes(&error))))
    }

    fn or_bad_file(self, file: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|error| Problem::new(with_causes(&error)).at(file, None).into())
    }
}

/// An error and its causes on one line. Many libraries repeat the cause in their own text, so repeats are dropped.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(error.source(), |cause| cause.source())
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

/// The fix for a name that is not one of `known`: the nearest one, or else the whole list.
pub(crate) fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("expected one of: {}", known.join(", ")),
        None => "none is defined".into(),
    }
}
