//! BSON to JavaScript.

use bson::{RawBsonRef, raw::RawElement};
use rquickjs::{Array, Ctx, Exception, Result, Value, qjs};
use shardmill_common::datum::Datum;

use super::{lazy, realm};

pub fn malformed(ctx: &Ctx, error: impl std::fmt::Display) -> rquickjs::Error {
    Exception::throw_type(ctx, &format!("malformed BSON: {error}"))
}

pub fn datum<'js>(ctx: &Ctx<'js>, datum: Datum) -> Result<Value<'js>> {
    value(ctx, datum.value().map_err(|error| malformed(ctx, error))?)
}

/// Text that is not UTF-8 gets replacement characters, as on the server.
pub fn element<'js>(ctx: &Ctx<'js>, element: &RawElement) -> Result<Value<'js>> {
    match element.value() {
        Ok(parsed) => value(ctx, parsed),
        Err(_) => value(
            ctx,
            element.value_utf8_lossy().map_err(|error| malformed(ctx, error))?.as_raw_bson_ref(),
        ),
    }
}

pub fn value<'js>(ctx: &Ctx<'js>, value: RawBsonRef) -> Result<Value<'js>> {
    Ok(match value {
        // QuickJS computes faster with an integer, which JavaScript cannot tell from a whole double.
        RawBsonRef::Double(number) if f64::from(number as i32).to_bits() == number.to_bits() => {
            Value::new_int(ctx.clone(), number as i32)
        }
        RawBsonRef::Double(number) => Value::new_float(ctx.clone(), number),
        RawBsonRef::Int32(number) => Value::new_int(ctx.clone(), number),
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => {
            rquickjs::String::from_str(ctx.clone(), text)?.into_value()
        }
        RawBsonRef::Boolean(flag) => Value::new_bool(ctx.clone(), flag),
        RawBsonRef::Null | RawBsonRef::Undefined => Value::new_null(ctx.clone()),
        RawBsonRef::Document(document) => {
            let object = lazy::Maker::new(ctx)?.make(ctx, document)?;
            let is_reference = document.as_bytes().get(4..10) == Some(b"\x02$ref\0");
            if is_reference { realm::helper(ctx, "asReference")?.call((object,))? } else { object }
        }
        RawBsonRef::Array(elements) => {
            let array = Array::new(ctx.clone())?;
            for (index, next) in elements.iter_elements().enumerate() {
                array.set(index, element(ctx, &next.map_err(|error| malformed(ctx, error))?)?)?;
            }
            array.into_value()
        }
        // SAFETY: the context is alive, and the new value is ours.
        RawBsonRef::DateTime(date) => unsafe {
            owned(ctx, qjs::JS_NewDate(ctx.as_raw().as_ptr(), date.timestamp_millis() as f64))?
        },
        other => realm::wrap(ctx, other)?,
    })
}

/// Takes ownership of what a QuickJS call returned.
///
/// # Safety
/// `raw` must be a value of this context that nothing else will free.
pub unsafe fn owned<'js>(ctx: &Ctx<'js>, raw: qjs::JSValue) -> Result<Value<'js>> {
    // SAFETY: the caller's promise.
    let value = unsafe { Value::from_raw(ctx.clone(), raw) };
    if value.is_exception() { Err(rquickjs::Error::Exception) } else { Ok(value) }
}
