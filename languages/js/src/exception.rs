//! Puts an exception into words, with the line of the script that threw it.

use rquickjs::{Coerced, Ctx, Error, Value, qjs};
use shardmill_common::text;

const NO_DB: &str = "ReferenceError: db is not defined, as on the server; docs/incremental.md shows what to do instead";
const MAX_MESSAGE_CHARACTERS: usize = 2000;

/// Takes the pending exception, if `error` stands for one.
pub fn describe(ctx: &Ctx, error: Error, script: &str, source: &str) -> String {
    const OUT_OF_MEMORY: &str = "it needs more memory than a slot has; raise the worker's --memory";
    if !error.is_exception() {
        return error.to_string();
    }
    let thrown = ctx.catch();
    let stack = thrown
        .as_exception()
        .and_then(rquickjs::Exception::stack)
        .or_else(|| stack_of_last_throw(ctx));
    let as_json = || ctx.json_stringify(thrown.clone()).ok()??.to_string().ok();
    let as_text = || thrown.get::<Coerced<String>>().ok().map(|text| text.0);
    let message = if thrown.is_object() && !thrown.is_error() { as_json() } else { as_text() };
    let message = match message.as_deref() {
        Some("InternalError: out of memory") => OUT_OF_MEMORY.into(),
        Some("ReferenceError: db is not defined") => NO_DB.into(),
        // With no room even for an error, QuickJS throws null.
        Some("null") | None => format!("it threw null, which usually means that {OUT_OF_MEMORY}"),
        Some(message) => text::shortened(message, MAX_MESSAGE_CHARACTERS),
    };
    match stack.and_then(|stack| first_line_in(&stack, script)) {
        Some(line) => {
            format!(
                "{message} ({script}, line {})",
                line_of_failed_read(&message, source, line).unwrap_or(line)
            )
        }
        None => message,
    }
}

/// QuickJS notes no position for an expression that starts with `this`, and reports the last one before it.
fn line_of_failed_read(message: &str, source: &str, reported: usize) -> Option<usize> {
    let (property, _) =
        message.strip_prefix("TypeError: cannot read property '")?.split_once('\'')?;
    let spelling =
        if property == "Symbol.iterator" { " of ".into() } else { format!(".{property}") };
    let mut lines = source.lines().zip(1..).skip(reported.checked_sub(1)?);
    let might_throw = |text: &str, number| {
        text.contains(&spelling) && (number == reported || text.contains("this"))
    };
    lines.find(|&(text, number)| might_throw(text, number)).map(|(_, number)| number)
}

/// A thrown string has no stack of its own, but QuickJS keeps one aside.
fn stack_of_last_throw(ctx: &Ctx) -> Option<String> {
    const ERROR_BACKTRACE: std::ffi::c_int = 2;
    let mut stack = qjs::JS_UNDEFINED;
    // SAFETY: this command takes a context and a place for a value, whose ownership it hands over.
    let stack = unsafe {
        qjs::js_std_cmd(ERROR_BACKTRACE, ctx.as_raw().as_ptr(), &raw mut stack);
        Value::from_raw(ctx.clone(), stack)
    };
    stack.as_string()?.to_string().ok()
}

/// Frames read `at map (job.js:3:14)`, innermost first.
fn first_line_in(stack: &str, script: &str) -> Option<usize> {
    stack.lines().find_map(|frame| {
        let mut from_the_end = frame.trim_end_matches(')').rsplitn(3, ':').skip(1);
        let (line, place) = (from_the_end.next()?, from_the_end.next()?);
        place.strip_suffix(script)?.ends_with(['(', ' ']).then(|| line.parse().ok())?
    })
}
