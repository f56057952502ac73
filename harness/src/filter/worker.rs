//! What the child process does: one check's filters on a list of objects.

use jaq_core::ValT;
use jaq_json::Val;
use serde::{Deserialize, Serialize};

use super::Program;

/// The worker's input.
#[derive(Serialize, Deserialize)]
pub struct Request<O> {
    pub pass: String,
    pub fail: Option<String>,
    pub objects: Vec<O>,
}

/// What the filters say of one object.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Pass,
    /// Neither filter holds. This says what `pass` saw.
    Pending(String),
    Fail,
}

/// One answer for each object, in order.
pub fn answer(request: Request<Val>) -> Result<Vec<Answer>, String> {
    let pass = Program::compile(&request.pass)?;
    let fail = request.fail.as_deref().map(Program::compile).transpose()?;
    let field = leading_path(&request.pass).and_then(|path| Some((path, Program::compile(path).ok()?)));
    let answers = request.objects.iter().map(|object| {
        // A `fail` filter often reads a field that only a failed object has, so its errors mean "no".
        if fail.as_ref().is_some_and(|fail| fail.run(object).is_ok_and(|outputs| outputs.iter().any(Val::as_bool))) {
            return Answer::Fail;
        }
        let gave = match pass.run(object) {
            Ok(outputs) => match outputs.iter().find(|output| !output.as_bool()) {
                Some(output) => format!("it gives {output}"),
                None if outputs.is_empty() => "it gives no value".into(),
                None => return Answer::Pass,
            },
            Err(error) => format!("it stops on an error: {error:.200}"),
        };
        let read = field.as_ref().and_then(|(path, field)| Some((path, field.run(object).ok()?.pop()?)));
        Answer::Pending(match read {
            Some((path, Val::Null)) => format!("{path} is not set; if it never will be, check the field's name"),
            Some((path, value @ (Val::Bool(_) | Val::Num(_) | Val::TStr(_)))) => {
                format!("{path} is {:.200}", value.to_string())
            }
            _ => gave,
        })
    });
    Ok(answers.collect())
}

/// The plain path that a filter starts with, which is nearly always the field that it tests.
fn leading_path(code: &str) -> Option<&str> {
    let code = code.trim_start_matches(['(', ' ', '\n']);
    let path = code.split(|letter: char| !letter.is_ascii_alphanumeric() && !"._".contains(letter)).next()?;
    (path.len() > 1 && path.starts_with('.')).then_some(path)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case(".status.phase == \"done\"", None, Answer::Pass)]
    #[case(".status.phase == \"done\"", Some(".status.parts[] == 2"), Answer::Fail)]
    #[case(".status.phase == \"done\"", Some(".status.errors[]"), Answer::Pass)]
    #[case(".status.phase == \"other\"", None, Answer::Pending(".status.phase is \"done\"".into()))]
    #[case(".status.parts[] == 1", None, Answer::Pending("it gives false".into()))]
    #[case("empty", None, Answer::Pending("it gives no value".into()))]
    #[case("repeat(true)", None, Answer::Pending("it stops on an error: it gives more than 100000 values".into()))]
    #[case(
        ".status.phaze == \"done\"",
        None,
        Answer::Pending(".status.phaze is not set; if it never will be, check the field's name".into())
    )]
    fn filters_answer(#[case] pass: &str, #[case] fail: Option<&str>, #[case] expected: Answer) {
        let request = json!({"pass": pass, "fail": fail, "objects": [{"status": {"phase": "done", "parts": [1, 2]}}]});
        assert_eq!(answer(serde_json::from_value(request).unwrap()).unwrap(), [expected]);
    }
}
