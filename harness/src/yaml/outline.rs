//! Where each value of a YAML text stands, for messages that name a line.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// The places of one document's values. A path is its keys and indexes joined by dots: `components.2.needs.0`.
#[derive(Clone, Debug, Default)]
pub struct Outline(HashMap<String, Place>);

#[derive(Clone, Copy, Debug)]
struct Place {
    line: usize,
    quoted: bool,
}

enum Parent {
    Map { key: Option<(String, usize)> },
    List { next: usize },
}

impl Outline {
    /// One outline for each document that [`super::documents`] returns.
    pub fn of_documents(text: &str) -> Vec<Self> {
        let mut outlines = Vec::new();
        let mut open: Vec<(String, Parent)> = Vec::new();
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let (scalar, quoted, parent) = match &event {
                Event::Scalar { value, style, .. } => {
                    (value.as_ref(), !matches!(style, ScalarStyle::Plain { .. }), None)
                }
                Event::Alias { .. } => ("", false, None),
                Event::MappingStart { .. } => ("", false, Some(Parent::Map { key: None })),
                Event::SequenceStart { .. } => ("", false, Some(Parent::List { next: 0 })),
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    open.pop();
                    continue;
                }
                _ => continue,
            };
            let mut line = span.start.line();
            let path = match open.last_mut() {
                None if parent.is_none() && !quoted && ["", "~", "null"].contains(&scalar) => continue,
                None => {
                    outlines.push(Self::default());
                    String::new()
                }
                Some((path, Parent::List { next })) => Self::join(path, std::mem::replace(next, *next + 1)),
                Some((path, Parent::Map { key })) => match key.take() {
                    Some((name, key_line)) => {
                        line = key_line;
                        Self::join(path, name)
                    }
                    None => {
                        *key = Some((scalar.to_owned(), line));
                        Self::join(path, "?")
                    }
                },
            };
            if let Some(outline) = outlines.last_mut() {
                outline.0.insert(path.clone(), Place { line, quoted });
            }
            open.extend(parent.map(|parent| (path, parent)));
        }
        outlines
    }

    /// The outline of a file of one document.
    pub fn of(text: &str) -> Self {
        Self::of_documents(text).pop().unwrap_or_default()
    }

    /// The path of a key or index under `parent`.
    pub fn join(parent: &str, step: impl std::fmt::Display) -> String {
        if parent.is_empty() { step.to_string() } else { format!("{parent}.{step}") }
    }

    /// The line of a value or, where it is absent or comes from an alias, of its nearest parent.
    pub fn line(&self, path: &str) -> Option<usize> {
        let parents = path.rmatch_indices('.').map(|(end, _)| &path[..end]);
        std::iter::once(path).chain(parents).chain([""]).find_map(|path| Some(self.0.get(path)?.line))
    }

    /// Whether the value was written in quotes or as a block, which makes it text.
    pub fn is_quoted(&self, path: &str) -> bool {
        self.0.get(path).is_some_and(|place| place.quoted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_finds_its_line_in_its_own_document() {
        let outlines = Outline::of_documents("---\n---\na: 1\n---\nlist:\n  - {x: 1}\n  - y: \"2\"\n");
        assert_eq!(outlines.len(), 2);
        assert_eq!(outlines[1].line("list"), Some(5));
        assert_eq!(outlines[1].line("list.1.y"), Some(7));
        assert_eq!(outlines[1].line("list.0.absent"), Some(6));
        assert!(outlines[1].is_quoted("list.1.y") && !outlines[1].is_quoted("list.0.x"));
    }
}
