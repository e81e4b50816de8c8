//! Makes one script of the functions of a `mapReduce` command.

use shardmill_common::{Failure, Result};

use crate::{analysis, engine, limits::Limits};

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
            if analysis::is_blank(code) {
                return Err(Failure::settings(format!("{name} has no code; write a function")));
            }
            let parse = |function: &str| engine::compile(&ctx, name, &format!("({function})"));
            let function = as_function(code, parse)?;
            script += &"\n".repeat(line_of(code).saturating_sub(line_breaks(&script)));
            script += &format!(" {HOLDER}.{name} = {function};");
        }
        Ok(script)
    })
}

/// The server also takes bare statements, and then returns the last one's value.
fn as_function(code: &str, parse: impl Fn(&str) -> Result<()>) -> Result<String> {
    let code = code.trim_end_matches(|last: char| last == ';' || last.is_whitespace());
    // A comment at the end must not swallow what follows.
    let end = if code.lines().last().is_some_and(|line| line.contains("//")) { "\n" } else { "" };
    let wrapped = format!("function () {{ {code}{end} }}");
    if analysis::starts_as_function(code) {
        let as_it_is = format!("{code}{end}");
        return match parse(&as_it_is) {
            Ok(()) => Ok(as_it_is),
            Err(_) if parse(&wrapped).is_ok() => Ok(wrapped),
            Err(problem) => Err(problem),
        };
    }

    parse(&wrapped)?;
    let later_starts = code.rmatch_indices([';', '}']).take(MAX_TRIES).map(|(at, _)| at + 1);
    for start in [0].into_iter().chain(later_starts) {
        let (head, last) = code.split_at(start);
        let returning = format!("function () {{ {head} return ({last}{end}); }}");
        if parse(&format!("function () {{ {head} }}")).is_ok() && parse(&returning).is_ok() {
            return Ok(returning);
        }
    }
    Ok(wrapped)
}
