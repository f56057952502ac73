//! The reports that are markup.

use minijinja::{Environment, UndefinedBehavior, Value};
use serde_json::Value as Json;

use super::escape::printable;

/// Fills a template. Its name ends in `.html` or `.xml`, which makes every value escaped.
pub fn render(name: &str, source: &str, context: Json) -> String {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.render_named_str(name, source, shown(context)).expect("our templates fit their contexts") + "\n"
}

/// Escaping leaves control characters, which XML forbids, so they go first.
fn shown(json: Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => printable(&text).into(),
        Json::Array(items) => items.into_iter().map(shown).collect::<Vec<_>>().into(),
        Json::Object(entries) => entries
            .into_iter()
            .map(|(key, value)| (key, shown(value)))
            .collect::<std::collections::BTreeMap<_, _>>()
            .into(),
    }
}
