//! BSON to JavaScript.

use bson::{RawArray, RawBsonRef, RawDocument, raw::RawElement};
use rquickjs::{Array, Ctx, Result, Value, qjs};
use shardmill_common::datum::Datum;

use crate::{document::DocumentMaker, exception::throw_malformed, raw, realm};

/// How the fields of a DBRef begin: the type of a string, and the name `$ref`.
pub const REFERENCE_START: &[u8] = b"\x02$ref\0";

pub fn datum<'js>(ctx: &Ctx<'js>, datum: Datum) -> Result<Value<'js>> {
    value(ctx, datum.value().map_err(|error| throw_malformed(ctx, error))?)
}

/// Adds data that lie back to back to an array of `length` elements, and returns its new length.
pub fn append_all<'js>(
    ctx: &Ctx<'js>,
    array: &Array<'js>,
    mut length: usize,
    data: &[u8],
) -> Result<usize> {
    for next in Datum::all(data) {
        array.set(length, datum(ctx, next)?)?;
        length += 1;
    }
    Ok(length)
}

/// Text that is not UTF-8 gets replacement characters, as on the server.
pub fn element<'js>(ctx: &Ctx<'js>, element: &RawElement) -> Result<Value<'js>> {
    if let Ok(parsed) = element.value() {
        return value(ctx, parsed);
    }
    let mended = element.value_utf8_lossy().map_err(|error| throw_malformed(ctx, error))?;
    value(ctx, mended.as_raw_bson_ref())
}

pub fn value<'js>(ctx: &Ctx<'js>, value: RawBsonRef) -> Result<Value<'js>> {
    Ok(match value {
        // QuickJS computes faster with an integer, which scripts cannot tell from a whole double.
        RawBsonRef::Double(number) if is_int32(number) => {
            Value::new_int(ctx.clone(), number as i32)
        }
        RawBsonRef::Double(number) => Value::new_float(ctx.clone(), number),
        RawBsonRef::Int32(number) => Value::new_int(ctx.clone(), number),
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => {
            rquickjs::String::from_str(ctx.clone(), text)?.into_value()
        }
        RawBsonRef::Boolean(flag) => Value::new_bool(ctx.clone(), flag),
        RawBsonRef::Null => Value::new_null(ctx.clone()),
        RawBsonRef::Undefined => Value::new_undefined(ctx.clone()),
        RawBsonRef::Document(document) => subdocument(ctx, document)?,
        RawBsonRef::Array(elements) => array(ctx, elements)?,
        RawBsonRef::DateTime(date) => {
            let milliseconds = date.timestamp_millis() as f64;
            // SAFETY: the context is alive, and the new value is ours.
            unsafe { raw::owned(ctx, qjs::JS_NewDate(ctx.as_raw().as_ptr(), milliseconds))? }
        }
        other => realm::wrap(ctx, other)?,
    })
}

/// Whether an int32 holds the number exactly, which it does not for -0.
pub fn is_int32(number: f64) -> bool {
    f64::from(number as i32).to_bits() == number.to_bits()
}

fn subdocument<'js>(ctx: &Ctx<'js>, document: &RawDocument) -> Result<Value<'js>> {
    let object = DocumentMaker::new(ctx)?.make(ctx, document)?;
    if document.as_bytes()[size_of::<i32>()..].starts_with(REFERENCE_START) {
        return realm::helper(ctx, "asReference")?.call((object,));
    }
    Ok(object)
}

fn array<'js>(ctx: &Ctx<'js>, elements: &RawArray) -> Result<Value<'js>> {
    let array = Array::new(ctx.clone())?;
    for (index, next) in elements.iter_elements().enumerate() {
        let next = next.map_err(|error| throw_malformed(ctx, error))?;
        array.set(index, element(ctx, &next)?)?;
    }
    Ok(array.into_value())
}
