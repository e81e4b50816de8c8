//! Makes one script of the functions of a `mapReduce` command.

use oxc_ast::ast::Statement;
use shardmill_common::{Failure, Result};

use crate::{
    analysis::{AnyFunction, with_tree},
    engine,
    limits::Limits,
};

/// The object that holds such a script's functions, so that `scope` and `system.js` may use their
/// names.
pub const HOLDER: &str = "$job";
/// Bounds the search for where the last of some bare statements begins.
const MAX_TRIES: usize = 20;

/// `functions` are names and code. If they all stand in `origin`, each keeps its line there, for
/// errors to cite.
pub fn script_of_functions(functions: &[(&str, &str)], origin: &str) -> Result<String> {
    let line_breaks = |text: &str| text.matches('\n').count();
    let line_of = |code: &str| origin.find(code).map_or(0, |at| line_breaks(&origin[..at]));
    let mut functions = functions.to_vec();
    functions.sort_by_key(|(_, code)| line_of(code));
    engine::new_context(&Limits::none())?.with(|ctx| {
        let mut script = format!("var {HOLDER} = {{}};");
        for (name, code) in functions {
            let parse = |function: &str| engine::compile(&ctx, name, &format!("({function})"));
            let Some(function) = as_function(code, parse)? else {
                return Err(Failure::settings(format!("{name} has no code; write a function")));
            };
            script += &"\n".repeat(line_of(code).saturating_sub(line_breaks(&script)));
            script += &format!(" {HOLDER}.{name} = {function};");
        }
        Ok(script)
    })
}

/// The server also takes bare statements, and then returns the last one's value. `None` if there is
/// nothing but comments.
fn as_function(code: &str, parse: impl Fn(&str) -> Result<()>) -> Result<Option<String>> {
    let code = code.trim_end_matches(|last: char| last == ';' || last.is_whitespace());
    // A comment at the end must not swallow what follows.
    let end = if code.lines().last().is_some_and(|line| line.contains("//")) { "\n" } else { "" };
    let wrapped = format!("function () {{ {code}{end} }}");
    let as_it_is = format!("{code}{end}");
    let as_expression = parse(&as_it_is);
    if as_expression.is_ok() && opening_of(&format!("({as_it_is})")) == Opening::Function {
        return Ok(Some(as_it_is));
    }
    if let Err(problem) = parse(&wrapped) {
        // As statements, a faulty function would only be said to lack a name.
        let is_meant_as_function = code.trim_start().starts_with("function");
        return Err(as_expression.err().filter(|_| is_meant_as_function).unwrap_or(problem));
    }
    match opening_of(code) {
        Opening::Nothing => return Ok(None),
        Opening::Function => return Ok(Some(wrapped)),
        Opening::Other => {}
    }

    let later_starts = code.rmatch_indices([';', '}']).take(MAX_TRIES).map(|(at, _)| at + 1);
    for start in [0].into_iter().chain(later_starts) {
        let (head, last) = code.split_at(start);
        let returning = format!("function () {{ {head} return ({last}{end}); }}");
        if parse(&format!("function () {{ {head} }}")).is_ok() && parse(&returning).is_ok() {
            return Ok(Some(returning));
        }
    }
    Ok(Some(wrapped))
}

/// What some code starts with.
#[derive(PartialEq)]
enum Opening {
    Nothing,
    Function,
    Other,
}

fn opening_of(code: &str) -> Opening {
    let opening = with_tree(code, |tree| match tree.program.body.first() {
        None if tree.program.directives.is_empty() => Opening::Nothing,
        Some(Statement::FunctionDeclaration(_)) => Opening::Function,
        Some(Statement::ExpressionStatement(it)) if AnyFunction::of(&it.expression).is_some() => {
            Opening::Function
        }
        _ => Opening::Other,
    });
    opening.unwrap_or(Opening::Other)
}
