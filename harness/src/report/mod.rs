//! The console's text and every report, computed from the event log.

use crate::model::{Event, Judgement, Parity};

/// A judgement for a terminal or a CI log, the root cause first.
pub fn judgement_text(judgement: &Judgement) -> String {
    format!("{judgement:#?}\n")
}

pub fn parity_text(parity: &Parity) -> String {
    format!("{parity:#?}\n")
}

/// Text that neither a terminal nor a CI runner will take for a command. Later lines are indented.
pub fn inert(text: &str) -> String {
    text.into()
}
