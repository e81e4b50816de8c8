//! Makes QuickJS contexts, and compiles and runs source in them.

use std::{ffi::CString, rc::Rc};

use rquickjs::{Context, Ctx, Function, Value, context::EvalOptions, qjs};
use shardmill_common::{Failure, FailureKind, MIB, Result};

use crate::{
    exception,
    limits::{CountingAllocator, Limits},
};

/// Room for as much recursion as the server allows.
pub const STACK_BYTES: usize = 4 * MIB;

/// Parses a script without running any of it.
pub fn check_syntax(name: &str, source: &str) -> Result<()> {
    new_context(&Limits::none())?.with(|ctx| compile(&ctx, name, source))
}

/// A context with only the globals of the language itself.
pub fn new_context(limits: &Rc<Limits>) -> Result<Context> {
    let allocator = CountingAllocator(limits.clone());
    let runtime = rquickjs::Runtime::new_with_alloc(allocator).map_err(Failure::internal)?;
    let limits = limits.clone();
    runtime.set_interrupt_handler(Some(Box::new(move || limits.must_stop())));
    runtime.set_max_stack_size(STACK_BYTES);
    Context::full(&runtime).map_err(Failure::internal)
}

/// Fails if the source does not parse.
pub fn compile(ctx: &Ctx, name: &str, source: &str) -> Result<()> {
    let has_nul = |_| Failure::settings(format!("{name} holds a NUL character"));
    let text = CString::new(source).map_err(has_nul)?;
    let file = CString::new(name).map_err(has_nul)?;
    let flags = (qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_COMPILE_ONLY) as i32;
    let raw_ctx = ctx.as_raw().as_ptr();
    // SAFETY: both strings end in NUL and outlive the call, and the result is ours to free.
    let compiled = unsafe {
        let raw = qjs::JS_Eval(raw_ctx, text.as_ptr(), source.len() as _, file.as_ptr(), flags);
        Value::from_raw(ctx.clone(), raw)
    };
    if compiled.is_exception() {
        let thrown = exception::thrown(ctx, rquickjs::Error::Exception, name, source);
        let failure = Failure { kind: FailureKind::Settings, ..thrown };
        return Err(failure.during("the script does not parse"));
    }
    Ok(())
}

/// The function that one of our own sources evaluates to.
pub fn prelude<'js>(ctx: &Ctx<'js>, source: &str) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    options.filename = Some("<prelude>".into());
    ctx.eval_with_options(source, options)
}

/// Runs a script in sloppy mode, as the server does.
pub fn evaluate(ctx: &Ctx, name: &str, source: &str) -> rquickjs::Result<()> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(name.into());
    ctx.eval_with_options(source, options)
}
