//! `emit(key, value)`. Both are converted at the call, so later changes to them do not count.
//!
//! It is a plain C function, because the safe wrapper costs more than a word and a count take to
//! write.

use std::{
    cell::{Cell, RefCell},
    ffi::{c_int, c_void},
    ptr::NonNull,
    rc::Rc,
};

use rquickjs::{Ctx, Exception, Result, Value, qjs};
use shardmill_common::datum;
use shardmill_languages::Pairs;

use crate::{
    encode::{self, Undefined, UndefinedInPair},
    exception,
    limits::Limits,
    raw,
};

/// Where `emit` writes.
pub struct EmitTarget {
    /// They are there only while map runs.
    pub pairs: RefCell<Option<Pairs>>,
    pub undefined: Cell<UndefinedInPair>,
    pub limits: Rc<Limits>,
}

pub fn function<'js>(ctx: &Ctx<'js>, target: &Rc<EmitTarget>) -> Result<Value<'js>> {
    let raw_ctx = ctx.as_raw().as_ptr();
    let target = Rc::into_raw(target.clone()).cast_mut().cast();
    let name = c"emit".as_ptr();
    // SAFETY: the function owns that reference to the target, until QuickJS calls `release`.
    unsafe {
        raw::owned(ctx, qjs::JS_NewCClosure(raw_ctx, Some(emit), name, Some(release), 0, 0, target))
    }
}

unsafe extern "C" fn release(target: *mut c_void) {
    // SAFETY: it came from `Rc::into_raw`, and is released once.
    drop(unsafe { Rc::from_raw(target.cast::<EmitTarget>()) });
}

unsafe extern "C" fn emit(
    ctx: *mut qjs::JSContext,
    _this: qjs::JSValue,
    count: c_int,
    arguments: *mut qjs::JSValue,
    _magic: c_int,
    target: *mut c_void,
) -> qjs::JSValue {
    // SAFETY: QuickJS gives a live context, `count` live arguments, and the pointer that
    // `function` gave it.
    unsafe {
        let emitted = if count == 2 {
            add_pair(ctx, arguments.read(), arguments.add(1).read(), &*target.cast())
        } else {
            Err(Exception::throw_type(&safe(ctx), exception::EMIT_TAKES_TWO))
        };
        let Err(error) = emitted else { return qjs::JS_UNDEFINED };
        if !error.is_exception() {
            Exception::throw_type(&safe(ctx), &error.to_string());
        }
        qjs::JS_EXCEPTION
    }
}

/// # Safety
/// `key` and `value` must be live values of a live context.
#[inline]
unsafe fn add_pair(
    ctx: *mut qjs::JSContext,
    key: qjs::JSValue,
    value: qjs::JSValue,
    target: &EmitTarget,
) -> Result<()> {
    // A getter that emits while it is being converted finds the target borrowed.
    let mut borrowed = target.pairs.try_borrow_mut();
    // SAFETY: the caller's promise.
    unsafe {
        let Ok(Some(pairs)) = borrowed.as_deref_mut() else {
            return Err(Exception::throw_type(&safe(ctx), "emit can be called only from map"));
        };
        if let Some(problem) = pairs.overflow() {
            return Err(target.limits.exceed(&safe(ctx), problem));
        }
        let undefined = target.undefined.get();
        let in_key = if qjs::JS_IsUndefined(key) { Undefined::Null } else { undefined.within_key };
        pairs.push(|out| {
            write_datum(ctx, key, in_key, out)?;
            write_datum(ctx, value, undefined.value, out)
        })
    }
}

/// # Safety
/// `value` must be a live value of a live context.
#[inline]
unsafe fn write_datum(
    ctx: *mut qjs::JSContext,
    value: qjs::JSValue,
    undefined: Undefined,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.len();
    // SAFETY: the caller's promise.
    unsafe {
        if datum::write_document(out, |out| encode::write_primitive(ctx, "", value, out)) {
            return Ok(());
        }
        out.truncate(start);
        let ctx = safe(ctx);
        encode::write_datum(&ctx, &raw::shared(&ctx, value)?, undefined, out)
    }
}

/// # Safety
/// `ctx` must be a live context, which this thread has entered.
unsafe fn safe<'js>(ctx: *mut qjs::JSContext) -> Ctx<'js> {
    // SAFETY: the caller's promise.
    unsafe { Ctx::from_raw(NonNull::new_unchecked(ctx)) }
}
