//! `emit(key, value)`. Both are converted at the call, so later changes to them do not count.
//!
//! It is a plain C function, because the safe wrapper costs more than a word and a count take to write.

use std::{
    cell::RefCell,
    ffi::{c_int, c_void},
    ptr::NonNull,
    rc::Rc,
};

use rquickjs::{Ctx, Exception, Result, Value, qjs};
use shardmill_common::datum;

use super::{
    decode,
    encode::{Encoder, write_primitive},
};
use crate::runtime::Pairs;

/// Where `emit` writes. The pairs are there only while map runs.
pub type Sink = RefCell<Option<Pairs>>;

pub fn function<'js>(ctx: &Ctx<'js>, sink: &Rc<Sink>) -> Result<Value<'js>> {
    let (raw, sink) = (ctx.as_raw().as_ptr(), Rc::into_raw(sink.clone()).cast_mut().cast());
    // SAFETY: the function owns that reference to the sink, until QuickJS calls `release`.
    unsafe {
        decode::owned(
            ctx,
            qjs::JS_NewCClosure(raw, Some(emit), c"emit".as_ptr(), Some(release), 0, 0, sink),
        )
    }
}

unsafe extern "C" fn release(sink: *mut c_void) {
    // SAFETY: it came from `Rc::into_raw`, and is released once.
    drop(unsafe { Rc::from_raw(sink.cast::<Sink>()) });
}

unsafe extern "C" fn emit(
    raw: *mut qjs::JSContext,
    _this: qjs::JSValue,
    count: c_int,
    arguments: *mut qjs::JSValue,
    _magic: c_int,
    sink: *mut c_void,
) -> qjs::JSValue {
    // SAFETY: QuickJS gives a live context, `count` live arguments, and the pointer that `function` gave it.
    unsafe {
        let pair = (count == 2).then(|| arguments.cast::<[qjs::JSValue; 2]>().read());
        let ctx = || Ctx::from_raw(NonNull::new_unchecked(raw));
        let write = |value, out: &mut Vec<u8>| {
            let start = out.len();
            if datum::write_document(out, |out| write_primitive(raw, "", value, out)) {
                return Ok(());
            }
            out.truncate(start);
            let ctx = ctx();
            Encoder::new(&ctx, out).datum(&decode::owned(&ctx, qjs::JS_DupValue(raw, value))?)
        };
        // A getter that emits while it is being converted finds the sink borrowed.
        let error = match (pair, (*sink.cast::<Sink>()).try_borrow_mut().as_deref_mut()) {
            (None, _) => {
                Exception::throw_type(&ctx(), "emit takes two arguments, a key and a value")
            }
            (Some([key, value]), Ok(Some(pairs))) => match pairs.overflow() {
                Some(problem) => Exception::throw_range(&ctx(), &problem),
                None => match pairs.push(|out| write(key, out).and_then(|()| write(value, out))) {
                    Ok(()) => return qjs::JS_UNDEFINED,
                    Err(error) => error,
                },
            },
            _ => Exception::throw_type(&ctx(), "emit can be called only from map"),
        };
        if !error.is_exception() {
            Exception::throw_type(&ctx(), &error.to_string());
        }
        qjs::JS_EXCEPTION
    }
}
