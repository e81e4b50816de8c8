//! JavaScript to BSON, by the server's rules: a number is a double, unless it is a field that was an int32.

use std::{borrow::Cow, collections::BTreeSet};

use bson::{DateTime, RawBsonRef, spec::ElementType};
use rquickjs::{Atom, Coerced, Ctx, Exception, Object, Result, Type, Value, qjs};
use shardmill_common::{MAX_DOCUMENT_BYTES, datum};

use super::{lazy, realm};

/// What the server allows. It also ends a cycle.
const MAX_DEPTH: usize = 150;

/// Appends a number as a double, or a string that is valid Unicode and not too long. Returns whether it was one.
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
            let is_int = qjs::JS_IsInt(value);
            let number = if is_int {
                qjs::JS_VALUE_GET_INT(value).into()
            } else {
                qjs::JS_VALUE_GET_FLOAT64(value)
            };
            datum::write_field(name, RawBsonRef::Double(number), out);
            return true;
        }
        let mut length = 0;
        let text = qjs::JS_IsString(value)
            .then(|| qjs::JS_ToCStringLen2(ctx, &raw mut length, value, false));
        let Some(text) = text.filter(|text| !text.is_null()) else { return false };
        let valid = std::str::from_utf8(std::slice::from_raw_parts(text.cast(), length as usize));
        let valid = valid.ok().filter(|valid| valid.len() < MAX_DOCUMENT_BYTES / 2);
        let is_written = valid.map(|valid| datum::write_field(name, valid.into(), out)).is_some();
        qjs::JS_FreeCString(ctx, text);
        is_written
    }
}

/// Half of a surrogate pair becomes one replacement character, as on the server.
fn well_formed(text: &[u8]) -> Cow<'_, str> {
    std::str::from_utf8(text).map(Cow::from).unwrap_or_else(|_| {
        let pieces = text
            .utf8_chunks()
            .flat_map(|it| [it.valid(), if it.invalid() == [0xED] { "\u{fffd}" } else { "" }]);
        pieces.collect::<String>().into()
    })
}

pub struct Encoder<'a, 'js> {
    ctx: &'a Ctx<'js>,
    out: &'a mut Vec<u8>,
    /// Where the datum being written starts.
    start: usize,
    depth: usize,
}

impl<'a, 'js> Encoder<'a, 'js> {
    pub fn new(ctx: &'a Ctx<'js>, out: &'a mut Vec<u8>) -> Self {
        Self { ctx, start: out.len(), out, depth: 0 }
    }

    pub fn datum(&mut self, value: &Value<'js>) -> Result<()> {
        self.start = self.out.len();
        self.document(|encoder| encoder.field("", value, false))
    }

    fn document(&mut self, fill: impl FnOnce(&mut Encoder<'_, 'js>) -> Result<()>) -> Result<()> {
        if self.depth > MAX_DEPTH {
            return Err(Exception::throw_range(
                self.ctx,
                "a value refers to itself, or is nested more than 150 levels deep",
            ));
        }
        datum::write_document(self.out, |out| {
            fill(&mut Encoder { ctx: self.ctx, out, start: self.start, depth: self.depth + 1 })
        })
    }

    fn field(&mut self, name: &str, value: &Value<'js>, was_int32: bool) -> Result<()> {
        let is_int32 = |number: &f64| f64::from(*number as i32).to_bits() == number.to_bits();
        if let Some(number) = was_int32.then(|| value.as_number()).flatten().filter(is_int32) {
            self.write(name, RawBsonRef::Int32(number as i32))?;
        // SAFETY: the value is alive, and of this context.
        } else if !unsafe {
            write_primitive(self.ctx.as_raw().as_ptr(), name, value.as_raw(), self.out)
        } {
            self.other(name, value)?;
        }
        if self.out.len() - self.start > MAX_DOCUMENT_BYTES {
            return Err(Exception::throw_range(
                self.ctx,
                "a value is larger than BSON's limit of 16 MiB",
            ));
        }
        Ok(())
    }

    fn other(&mut self, name: &str, value: &Value<'js>) -> Result<()> {
        if let Some(object) = value.as_object() {
            return self.object(name, object);
        }
        match (value.as_string(), value.type_of()) {
            (Some(text), _) => {
                self.write(name, (*well_formed(text.clone().to_cstring()?.as_bytes())).into())
            }
            (_, Type::Undefined | Type::Null) => self.write(name, RawBsonRef::Null),
            (_, Type::Bool) => self.write(name, RawBsonRef::Boolean(value.as_bool() == Some(true))),
            (_, other) => Err(Exception::throw_type(
                self.ctx,
                &format!("a value of type {other} has no BSON form"),
            )),
        }
    }

    fn object(&mut self, name: &str, object: &Object<'js>) -> Result<()> {
        let raw = object.as_raw();
        // SAFETY: these only look at the class of a live value.
        let (is_date, is_regex, hides_contents) = unsafe {
            (
                qjs::JS_IsDate(raw),
                qjs::JS_IsRegExp(raw),
                qjs::JS_IsMap(raw) || qjs::JS_IsSet(raw) || qjs::JS_IsPromise(raw),
            )
        };
        if let Some(array) = object.as_array() {
            datum::write_header(ElementType::Array as u8, name, self.out);
            let length: f64 = object.get("length")?;
            let element = |encoder: &mut Encoder<'_, 'js>, index: usize| {
                encoder.field(&index.to_string(), &array.get(index)?, false)
            };
            self.document(|encoder| {
                (0..length as usize).try_for_each(|index| element(encoder, index))
            })
        } else if hides_contents {
            let problem = "a Map, Set or Promise has no BSON form; use an array or a plain object";
            Err(Exception::throw_type(self.ctx, problem))
        } else if is_date {
            let milliseconds = object.as_value().get::<Coerced<f64>>()?.0;
            // As on the server, an invalid date becomes the start of 1970.
            self.write(name, DateTime::from_millis(milliseconds as i64).into())
        } else if is_regex {
            let regex = realm::to_bson_regex(self.ctx, object)?;
            self.write(name, regex.as_raw_bson_ref())
        } else if let Some(scalar) = realm::unwrap(object) {
            self.write(name, scalar.borrow().0.as_raw_bson_ref())
        } else if object.is_function() {
            self.write(
                name,
                RawBsonRef::JavaScriptCode(&object.as_value().get::<Coerced<String>>()?),
            )
        } else {
            datum::write_header(ElementType::EmbeddedDocument as u8, name, self.out);
            self.document(|encoder| encoder.properties(object))
        }
    }

    fn write(&mut self, name: &str, value: RawBsonRef) -> Result<()> {
        datum::write_field(name, value, self.out);
        Ok(())
    }

    fn properties(&mut self, object: &Object<'js>) -> Result<()> {
        let origin =
            lazy::origin(object).into_iter().flat_map(|origin| origin.iter_elements().flatten());
        let int32s: BTreeSet<_> = origin
            .filter(|field| field.element_type() == ElementType::Int32)
            .map(|field| field.key().as_str())
            .collect();
        for property in object.props::<Atom, Value>() {
            let (name, value) = property?;
            let name = name.to_js_string()?.to_cstring()?;
            let name = well_formed(name.as_bytes());
            if name.contains('\0') {
                return Err(Exception::throw_type(
                    self.ctx,
                    "a field name cannot hold a NUL character",
                ));
            }
            self.field(&name, &value, int32s.contains(&*name))?;
        }
        Ok(())
    }
}
