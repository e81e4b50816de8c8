//! Makes one script of the functions of a `mapReduce` command.

use shardmill_common::{Failure, Result, script};

use super::{compile, new_context};

/// The object that holds such a script's functions, so that `scope` and `system.js` may use their names.
pub const HOLDER: &str = "$job";
/// Bounds the search for where the last of some bare statements begins.
const MAX_TRIES: usize = 20;

/// `functions` are names and code. If they all stand in `origin`, each keeps its line there, for errors to cite.
pub fn script_of_functions(functions: &[(&str, &str)], origin: &str) -> Result<String> {
    let line_of = |code: &str| origin.find(code).map_or(0, |at| origin[..at].matches('\n').count());
    let mut functions = functions.to_vec();
    functions.sort_by_key(|(_, code)| line_of(code));
    new_context(0)?.with(|ctx| {
        let mut script = format!("var {HOLDER} = {{}};");
        for (name, code) in functions {
            let function = as_function(code, |text| compile(&ctx, name, &format!("({text})")))?;
            script += &"\n".repeat(line_of(code).saturating_sub(script.matches('\n').count()));
            script += &format!(" {HOLDER}.{name} = {function};");
        }
        Ok(script)
    })
}

/// The server also takes bare statements, and then returns the last one's value.
fn as_function(code: &str, parse: impl Fn(&str) -> Result<(), Failure>) -> Result<String> {
    let code = code.trim_end_matches(|last: char| last == ';' || last.is_whitespace());
    // A comment at the end must not swallow what follows.
    let end = if code.lines().last().is_some_and(|line| line.contains("//")) { "\n" } else { "" };
    let whole = format!("function () {{ {code}{end} }}");
    if script::starts_as_function(code) {
        let as_it_is = format!("{code}{end}");
        return match parse(&as_it_is) {
            Ok(()) => Ok(as_it_is),
            Err(problem) => parse(&whole).map(|()| whole).map_err(|_| problem),
        };
    }
    parse(&whole)?;
    let starts = code.rmatch_indices([';', '}']).take(MAX_TRIES).map(|(at, _)| at + 1);
    let mut returning =
        [0].into_iter().chain(starts).map(|at| code.split_at(at)).filter_map(|(head, last)| {
            parse(&format!("function () {{ {head} }}")).ok()?;
            Some(format!("function () {{ {head} return ({last}{end}); }}"))
        });
    Ok(returning.find(|function| parse(function).is_ok()).unwrap_or(whole))
}
