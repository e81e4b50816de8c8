//! JavaScript to BSON, by the server's rules: a number is a double, unless it is a field that was
//! an int32.

use std::{borrow::Cow, collections::BTreeSet};

use bson::{DateTime, RawArray, RawBson, RawBsonRef, RawDocument, spec::ElementType};
use rquickjs::{Array, Coerced, Ctx, Exception, Object, Result, Type, Value, qjs};
use shardmill_common::{MAX_DOCUMENT_BYTES, datum};

use crate::{
    decode::is_int32,
    document,
    exception::{self, throw_malformed},
    properties::OwnProperties,
    realm,
};

/// What the server allows. It also ends a cycle.
const MAX_DEPTH: usize = 150;

/// What JavaScript's `undefined` becomes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Undefined {
    #[default]
    Null,
    /// BSON's own, for a strict job or for a value that only the script will read again.
    Kept,
}

/// What it becomes in what is emitted. A key that is itself undefined is always null.
#[derive(Clone, Copy, Default)]
pub struct UndefinedInPair {
    pub within_key: Undefined,
    pub value: Undefined,
}

impl Undefined {
    pub fn kept_if(is_kept: bool) -> Self {
        if is_kept { Self::Kept } else { Self::Null }
    }
}

/// A value as a datum.
pub fn encoded<'js>(ctx: &Ctx<'js>, value: &Value<'js>) -> Result<Vec<u8>> {
    encoded_with(ctx, value, Undefined::Null)
}

pub fn encoded_with<'js>(
    ctx: &Ctx<'js>,
    value: &Value<'js>,
    undefined: Undefined,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write_datum(ctx, value, undefined, &mut out)?;
    Ok(out)
}

pub fn write_datum<'js>(
    ctx: &Ctx<'js>,
    value: &Value<'js>,
    undefined: Undefined,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut encoder = ValueEncoder { ctx, undefined, start: out.len(), out, depth: 0 };
    encoder.document(|encoder| encoder.field("", value, false))
}

/// Puts null in place of every undefined in a datum.
pub fn undefined_to_null(datum: &mut [u8]) -> bson::error::Result<()> {
    if !datum.contains(&(ElementType::Undefined as u8)) {
        return Ok(());
    }
    let mut type_offsets = Vec::new();
    let mut pending = vec![RawDocument::from_bytes(datum)?];
    while let Some(document) = pending.pop() {
        for field in document.iter_elements() {
            let field = field?;
            match field.element_type() {
                // A field's type stands just before its name.
                ElementType::Undefined => {
                    type_offsets
                        .push(field.key().as_str().as_ptr().addr() - datum.as_ptr().addr() - 1);
                }
                ElementType::EmbeddedDocument => pending.extend(field.value()?.as_document()),
                ElementType::Array => {
                    let elements = field.value()?.as_array().map(RawArray::as_bytes);
                    pending.extend(elements.map(RawDocument::from_bytes).transpose()?);
                }
                _ => {}
            }
        }
    }
    for offset in type_offsets {
        datum[offset] = ElementType::Null as u8;
    }
    Ok(())
}

/// Appends a number as a double, or a string that is valid Unicode and not too long. Returns
/// whether the value was one of those.
///
/// # Safety
/// `value` must be a live value of that context.
#[inline]
pub unsafe fn write_primitive(
    ctx: *mut qjs::JSContext,
    name: &str,
    value: qjs::JSValue,
    out: &mut Vec<u8>,
) -> bool {
    // SAFETY: each accessor follows a look at the tag, and the text is freed after its last use.
    unsafe {
        if qjs::JS_IsNumber(value) {
            let number = if qjs::JS_IsInt(value) {
                qjs::JS_VALUE_GET_INT(value).into()
            } else {
                qjs::JS_VALUE_GET_FLOAT64(value)
            };
            datum::write_field(name, RawBsonRef::Double(number), out);
            return true;
        }
        if !qjs::JS_IsString(value) {
            return false;
        }
        let mut length = 0;
        let text = qjs::JS_ToCStringLen2(ctx, &raw mut length, value, false);
        if text.is_null() {
            return false;
        }
        let bytes = std::slice::from_raw_parts(text.cast(), length as usize);
        let is_written = match std::str::from_utf8(bytes) {
            Ok(valid) if valid.len() < MAX_DOCUMENT_BYTES / 2 => {
                datum::write_field(name, valid.into(), out);
                true
            }
            _ => false,
        };
        qjs::JS_FreeCString(ctx, text);
        is_written
    }
}

struct ValueEncoder<'a, 'js> {
    ctx: &'a Ctx<'js>,
    undefined: Undefined,
    out: &'a mut Vec<u8>,
    /// Where the datum being written starts.
    start: usize,
    depth: usize,
}

impl<'js> ValueEncoder<'_, 'js> {
    fn document(
        &mut self,
        fill: impl FnOnce(&mut ValueEncoder<'_, 'js>) -> Result<()>,
    ) -> Result<()> {
        let Self { ctx, undefined, start, depth, .. } = *self;
        if depth > MAX_DEPTH {
            return Err(Exception::throw_range(ctx, exception::TOO_DEEP));
        }
        datum::write_document(self.out, |out| {
            fill(&mut ValueEncoder { ctx, undefined, out, start, depth: depth + 1 })
        })
    }

    fn field(&mut self, name: &str, value: &Value<'js>, was_int32: bool) -> Result<()> {
        if was_int32
            && let Some(number) = value.as_number()
            && is_int32(number)
        {
            self.write(name, RawBsonRef::Int32(number as i32));
        } else if !self.primitive(name, value) {
            self.other(name, value)?;
        }
        if self.out.len() - self.start > MAX_DOCUMENT_BYTES {
            return Err(Exception::throw_range(self.ctx, exception::TOO_LARGE));
        }
        Ok(())
    }

    fn primitive(&mut self, name: &str, value: &Value<'js>) -> bool {
        // SAFETY: the value is alive, and of this context.
        unsafe { write_primitive(self.ctx.as_raw().as_ptr(), name, value.as_raw(), self.out) }
    }

    fn other(&mut self, name: &str, value: &Value<'js>) -> Result<()> {
        if let Some(object) = value.as_object() {
            return self.object(name, object);
        }
        if let Some(text) = value.as_string() {
            let text = text.clone().to_cstring()?;
            self.write(name, RawBsonRef::String(&well_formed(text.as_bytes())));
            return Ok(());
        }
        match value.type_of() {
            Type::Undefined if self.undefined == Undefined::Kept => {
                self.write(name, RawBsonRef::Undefined)
            }
            Type::Undefined | Type::Null => self.write(name, RawBsonRef::Null),
            Type::Bool => self.write(name, RawBsonRef::Boolean(value.as_bool() == Some(true))),
            other => {
                let problem = format!("a value of type {other} has no BSON form");
                return Err(Exception::throw_type(self.ctx, &problem));
            }
        }
        Ok(())
    }

    fn object(&mut self, name: &str, object: &Object<'js>) -> Result<()> {
        if let Some(array) = object.as_array() {
            datum::write_header(ElementType::Array as u8, name, self.out);
            return self.document(|encoder| encoder.elements(array));
        }
        match builtin_class(object) {
            Some(BuiltinClass::Opaque) => {
                let problem =
                    "a Map, Set or Promise has no BSON form; use an array or a plain object";
                return Err(Exception::throw_type(self.ctx, problem));
            }
            Some(BuiltinClass::Date) => {
                let Coerced::<f64>(milliseconds) = object.as_value().get()?;
                // As on the server, an invalid date becomes the start of 1970.
                self.write(name, DateTime::from_millis(milliseconds as i64).into());
            }
            Some(BuiltinClass::RegExp) => self.write(name, regex(object)?.as_raw_bson_ref()),
            None => return self.custom_object(name, object),
        }
        Ok(())
    }

    fn custom_object(&mut self, name: &str, object: &Object<'js>) -> Result<()> {
        if let Some(scalar) = realm::unwrap(object) {
            self.write(name, scalar.borrow().value.as_raw_bson_ref());
        } else if object.is_function() {
            if let Some(key) = realm::as_min_or_max_key(object)? {
                self.write(name, key);
                return Ok(());
            }
            let Coerced::<String>(source) = object.as_value().get()?;
            self.write(name, RawBsonRef::JavaScriptCode(&source));
        } else {
            datum::write_header(ElementType::EmbeddedDocument as u8, name, self.out);
            self.document(|encoder| encoder.properties(object))?;
        }
        Ok(())
    }

    fn elements(&mut self, array: &Array<'js>) -> Result<()> {
        let length: f64 = array.as_object().get("length")?;
        for index in 0..length as usize {
            self.field(&index.to_string(), &array.get(index)?, false)?;
        }
        Ok(())
    }

    fn properties(&mut self, object: &Object<'js>) -> Result<()> {
        let int32s = fields_that_were_int32(object);
        let properties = OwnProperties::of(object)?;
        for property in properties.iter() {
            let (name, value) = property?;
            let name = well_formed(name.as_bytes());
            if name.contains('\0') {
                return Err(Exception::throw_type(self.ctx, exception::NUL_IN_NAME));
            }
            self.field(&name, &value, int32s.contains(&*name))?;
        }
        Ok(())
    }

    fn write(&mut self, name: &str, value: RawBsonRef) {
        datum::write_field(name, value, self.out);
    }
}

enum BuiltinClass {
    Date,
    RegExp,
    /// Its contents are not properties, and would be lost.
    Opaque,
}

fn builtin_class(object: &Object) -> Option<BuiltinClass> {
    let raw = object.as_raw();
    // SAFETY: these only look at the class of a live value.
    unsafe {
        if qjs::JS_IsDate(raw) {
            Some(BuiltinClass::Date)
        } else if qjs::JS_IsRegExp(raw) {
            Some(BuiltinClass::RegExp)
        } else if qjs::JS_IsMap(raw) || qjs::JS_IsSet(raw) || qjs::JS_IsPromise(raw) {
            Some(BuiltinClass::Opaque)
        } else {
            None
        }
    }
}

fn fields_that_were_int32<'a>(object: &'a Object) -> BTreeSet<&'a str> {
    let Some(origin) = document::origin(object) else { return BTreeSet::new() };
    let fields = origin.iter_elements().flatten();
    let int32s = fields.filter(|field| field.element_type() == ElementType::Int32);
    int32s.map(|field| field.key().as_str()).collect()
}

fn regex(regex: &Object) -> Result<RawBson> {
    let pattern: String = regex.get("source")?;
    let flags: String = regex.get("flags")?;
    let options: String = flags.chars().filter(|flag| "imsu".contains(*flag)).collect();
    let text = |text: String| text.try_into().map_err(|error| throw_malformed(regex.ctx(), error));
    Ok(RawBson::RegularExpression(bson::Regex { pattern: text(pattern)?, options: text(options)? }))
}

/// Half of a surrogate pair becomes one replacement character, as on the server.
fn well_formed(text: &[u8]) -> Cow<'_, str> {
    /// The first of the three bytes that QuickJS gives for such a half.
    const SURROGATE_START: [u8; 1] = [0xED];
    if let Ok(valid) = std::str::from_utf8(text) {
        return valid.into();
    }
    let mut mended = String::new();
    for chunk in text.utf8_chunks() {
        mended.push_str(chunk.valid());
        if chunk.invalid() == SURROGATE_START {
            mended.push(char::REPLACEMENT_CHARACTER);
        }
    }
    mended.into()
}
