//! Puts an exception into words, with the line of the script that threw it.

use std::fmt::Display;

use rquickjs::{Coerced, Ctx, Error, Exception, Value, qjs};
use shardmill_common::{Diagnosis, Failure, FailureKind, text};

use crate::limits::Limits;

const NO_DB: &str = "ReferenceError: db is not defined, as on the server; docs/from-mapreduce.md \
                     shows what to do instead";
pub const EMIT_TAKES_TWO: &str = "emit takes two arguments, a key and a value";
pub const TOO_LARGE: &str = "a value is larger than BSON's limit of 16 MiB";
pub const TOO_DEEP: &str = "a value refers to itself, or is nested more than 150 levels deep";
pub const NUL_IN_NAME: &str = "a field name cannot hold a NUL character";
/// The server gives these a code of their own.
const CODES: [(&str, i32); 4] =
    [(EMIT_TAKES_TWO, 31220), (TOO_LARGE, 10334), (TOO_DEEP, 17279), (NUL_IN_NAME, 16985)];
/// The server's code for any other exception that is an object.
pub const JS_INTERPRETER_FAILURE: i32 = 139;
const UNKNOWN_ERROR: i32 = 8;

const UNNAMED: &str = "a function";
const MAX_FRAMES: usize = 10;
const MAX_MESSAGE_CHARACTERS: usize = 2000;

pub fn throw_malformed(ctx: &Ctx, error: impl Display) -> Error {
    Exception::throw_type(ctx, &format!("malformed BSON: {error}"))
}

/// What a call that threw has come to. A limit makes a script throw, which is then not what to
/// report.
pub fn failure(ctx: &Ctx, error: Error, limits: &Limits, script: &str, source: &str) -> Failure {
    let Some(reached) = limits.take_failure() else {
        return thrown(ctx, error, script, source);
    };
    let stack = error.is_exception().then(|| stack_of(&ctx.catch())).flatten().unwrap_or_default();
    ctx.run_gc();
    match frames_in(&stack, script).next() {
        Some(Frame { line, .. }) if reached.kind == FailureKind::Memory => {
            Failure::new(FailureKind::Memory, format!("{reached} ({script}, line {line})"))
        }
        _ => reached,
    }
}

/// Takes the pending exception, if `error` stands for one.
pub fn thrown(ctx: &Ctx, error: Error, script: &str, source: &str) -> Failure {
    if !error.is_exception() {
        return Failure::job_code(error);
    }
    let thrown = ctx.catch();
    let stack = stack_of(&thrown).unwrap_or_default();
    let message = match as_text(&thrown).as_deref() {
        Some("ReferenceError: db is not defined") => NO_DB.into(),
        Some("null") | None => "it threw null, or a value that has no text".into(),
        Some(message) => text::shortened(message, MAX_MESSAGE_CHARACTERS),
    };
    let frames: Vec<_> = frames_in(&stack, script).take(MAX_FRAMES).collect();
    let code = CODES.iter().find(|(problem, _)| message.ends_with(problem));
    let usual_code = if thrown.is_object() { JS_INTERPRETER_FAILURE } else { UNKNOWN_ERROR };
    let diagnosis = Diagnosis {
        code: code.map_or(usual_code, |(_, code)| *code),
        stack: frames.iter().map(Frame::as_on_the_server).collect(),
    };
    Failure::job_code(with_frames(&message, &frames, script, source)).with_diagnosis(diagnosis)
}

fn with_frames(message: &str, frames: &[Frame], script: &str, source: &str) -> String {
    let Some(innermost) = frames.first() else { return message.into() };
    let line = line_of_failed_read(message, source, innermost.line).unwrap_or(innermost.line);
    let mut described = format!("{message} ({script}, line {line})");
    if frames.len() > 1 {
        described += &format!("\n  in {}", innermost.function);
        for Frame { function, line } in &frames[1..] {
            described += &format!("\n  called from {function}, line {line}");
        }
    }
    described
}

fn stack_of(thrown: &Value) -> Option<String> {
    let own_stack = thrown.as_exception().and_then(Exception::stack);
    own_stack.or_else(|| stack_of_last_throw(thrown.ctx()))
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

struct Frame<'a> {
    function: &'a str,
    line: usize,
}

impl Frame<'_> {
    fn as_on_the_server(&self) -> String {
        let name = if self.function == UNNAMED { "" } else { self.function };
        format!("{name}@:{}", self.line)
    }
}

/// Frames read `at map (job.js:3:14)`, innermost first.
fn frames_in<'a>(stack: &'a str, script: &'a str) -> impl Iterator<Item = Frame<'a>> {
    stack.lines().filter_map(move |frame| {
        let (rest, _column) = frame.trim_end_matches(')').rsplit_once(':')?;
        let (place, line) = rest.rsplit_once(':')?;
        let before_script = place.strip_suffix(script)?.strip_suffix(['(', ' '])?;
        let function = match before_script.trim().trim_start_matches("at ") {
            "<anonymous>" | "at" => UNNAMED,
            name => name,
        };
        Some(Frame { function, line: line.parse().ok()? })
    })
}
