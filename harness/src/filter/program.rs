//! One jq filter, compiled without the functions that reach outside its input.

use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, data};
use jaq_json::Val;

const FORBIDDEN: [&str; 3] = ["env", "halt", "halt_error"];
const LONGEST: usize = 16 << 10;
/// The parser recurses, at worst once for each byte.
const PARSER_STACK: usize = 512 << 20;
const MOST_OUTPUTS: usize = 100_000;

/// A compiled filter.
pub struct Program(jaq_core::Filter<data::JustLut<Val>>);

impl Program {
    /// Compiles a filter, or says what is wrong with it.
    pub fn compile(code: &str) -> Result<Self, String> {
        if code.len() > LONGEST {
            return Err(format!("it is longer than the limit of {} KiB", LONGEST >> 10));
        }
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || compile(code));
            parser.map_err(|error| error.to_string())?.join().map_err(|_| "it cannot be compiled".to_owned())?
        })
    }

    /// Every value that the filter gives for one input.
    pub(super) fn run(&self, input: &Val) -> Result<Vec<Val>, String> {
        let context = Ctx::<data::JustLut<Val>>::new(&self.0.lut, Vars::new([]));
        let outputs = self.0.id.run((context, input.clone())).take(MOST_OUTPUTS + 1).collect::<Result<Vec<_>, _>>();
        match outputs {
            Ok(outputs) if outputs.len() > MOST_OUTPUTS => Err(format!("it gives more than {MOST_OUTPUTS} values")),
            Ok(outputs) => Ok(outputs),
            Err(stop) => Err(stop.get_err().map_or("it stopped early".into(), |error| error.to_string())),
        }
    }
}

fn compile(code: &str) -> Result<Program, String> {
    let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let arena = Arena::default();
    let modules = Loader::new(definitions.filter(|definition| !FORBIDDEN.contains(&definition.name)))
        .load(&arena, File { code, path: () })
        .map_err(|errors| errors.iter().find_map(|(_, error)| syntax_error(error)).unwrap_or_default())?;
    let compiler = Compiler::default().with_funs(functions.filter(|(name, ..)| !FORBIDDEN.contains(name)));
    compiler.compile(modules).map(Program).map_err(|errors| {
        let undefined = errors.into_iter().flat_map(|(_, errors)| errors).map(|(name, what)| {
            if name == "$ENV" || FORBIDDEN.contains(&name) {
                format!("`{name}` is not allowed: a filter may not read the environment or exit")
            } else {
                format!("undefined {} `{name}`", what.as_str())
            }
        });
        undefined.collect::<Vec<_>>().join("; ")
    })
}

fn syntax_error(error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(_) => return Some("modules cannot be imported".into()),
        load::Error::Lex(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
        load::Error::Parse(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
    };
    let place = if found.is_empty() { "the end".into() } else { format!("`{found:.30}`") };
    Some(format!("expected {expected} at {place}"))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("env.HOME", "not allowed")]
    #[case("$ENV.HOME", "not allowed")]
    #[case("halt", "not allowed")]
    #[case("\"x\" | halt_error(1)", "not allowed")]
    #[case("include \"x\"; .", "cannot be imported")]
    #[case("lenght > 0", "undefined filter `lenght`")]
    #[case(".a ==", "at the end")]
    #[case(&"(".repeat(LONGEST), "expected")]
    #[case(&"(".repeat(LONGEST + 1), "longer than the limit")]
    fn bad_filters_are_refused(#[case] code: &str, #[case] message: &str) {
        let error = Program::compile(code).err().unwrap();
        assert!(error.contains(message), "{error}");
    }
}
