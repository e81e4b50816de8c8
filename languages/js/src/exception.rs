//! Puts an exception into words, with the line of the script that threw it.

use std::fmt::Display;

use rquickjs::{Coerced, Ctx, Error, Exception, Value, qjs};
use shardmill_common::{Failure, text};
use shardmill_languages::Watchdog;

const NO_DB: &str = "ReferenceError: db is not defined, as on the server; docs/incremental.md \
                     shows what to do instead";
const OUT_OF_MEMORY: &str = "it needs more memory than a slot has; raise the worker's --memory";
const MAX_MESSAGE_CHARACTERS: usize = 2000;

pub fn throw_malformed(ctx: &Ctx, error: impl Display) -> Error {
    Exception::throw_type(ctx, &format!("malformed BSON: {error}"))
}

/// Halting a script makes it throw, which is then not what to report.
pub fn failure(watchdog: &Watchdog, problem: String) -> Failure {
    if watchdog.is_halted() { Watchdog::overdue() } else { Failure::job_code(problem) }
}

/// Takes the pending exception, if `error` stands for one.
pub fn describe(ctx: &Ctx, error: Error, script: &str, source: &str) -> String {
    if !error.is_exception() {
        return error.to_string();
    }
    let thrown = ctx.catch();
    let own_stack = thrown.as_exception().and_then(Exception::stack);
    let stack = own_stack.or_else(|| stack_of_last_throw(ctx));
    let message = match as_text(&thrown).as_deref() {
        Some("InternalError: out of memory") => OUT_OF_MEMORY.into(),
        Some("ReferenceError: db is not defined") => NO_DB.into(),
        // With no room even for an error, QuickJS throws null.
        Some("null") | None => format!("it threw null, which usually means that {OUT_OF_MEMORY}"),
        Some(message) => text::shortened(message, MAX_MESSAGE_CHARACTERS),
    };
    let Some(reported) = stack.and_then(|stack| first_line_in(&stack, script)) else {
        return message;
    };
    let line = line_of_failed_read(&message, source, reported).unwrap_or(reported);
    format!("{message} ({script}, line {line})")
}

fn as_text(thrown: &Value) -> Option<String> {
    if thrown.is_object() && !thrown.is_error() {
        let json = thrown.ctx().json_stringify(thrown.clone()).ok()??;
        return json.to_string().ok();
    }
    let Coerced(text) = thrown.get().ok()?;
    Some(text)
}

/// QuickJS notes no position for an expression that starts with `this`, and reports the last one
/// before it.
fn line_of_failed_read(message: &str, source: &str, reported: usize) -> Option<usize> {
    let quoted = message.strip_prefix("TypeError: cannot read property '")?;
    let spelling = match quoted.split_once('\'')?.0 {
        "Symbol.iterator" => " of ".into(),
        property => format!(".{property}"),
    };
    for (line, number) in source.lines().zip(1..).skip(reported.checked_sub(1)?) {
        if line.contains(&spelling) && (number == reported || line.contains("this")) {
            return Some(number);
        }
    }
    None
}

/// A thrown string has no stack of its own, but QuickJS keeps one aside.
fn stack_of_last_throw(ctx: &Ctx) -> Option<String> {
    const ERROR_BACKTRACE: std::ffi::c_int = 2;
    let mut stack = qjs::JS_UNDEFINED;
    // SAFETY: this command takes a context and a place for a value, which it hands over to us.
    let stack = unsafe {
        qjs::js_std_cmd(ERROR_BACKTRACE, ctx.as_raw().as_ptr(), &raw mut stack);
        Value::from_raw(ctx.clone(), stack)
    };
    stack.as_string()?.to_string().ok()
}

/// Frames read `at map (job.js:3:14)`, innermost first.
fn first_line_in(stack: &str, script: &str) -> Option<usize> {
    stack.lines().find_map(|frame| {
        let (rest, _column) = frame.trim_end_matches(')').rsplit_once(':')?;
        let (place, line) = rest.rsplit_once(':')?;
        let is_in_script = place.strip_suffix(script)?.ends_with(['(', ' ']);
        if is_in_script { line.parse().ok() } else { None }
    })
}
