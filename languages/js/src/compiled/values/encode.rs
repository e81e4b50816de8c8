//! Values to BSON, by the same rules as for QuickJS's.

use bson::{RawBsonRef, spec::ElementType};
use shardmill_common::{MAX_DOCUMENT_BYTES, datum};

use super::{CallArena, GiveUp, JsValue, OrGiveUp, require};
use crate::{decode::is_int32, encode::Undefined};

/// Both are well within what QuickJS allows, so that it alone says where the limits are.
const MAX_DEPTH: usize = 100;
const MAX_BYTES: usize = MAX_DOCUMENT_BYTES / 2;

#[inline(always)]
pub fn write_datum<'a>(
    arena: &'a CallArena,
    value: &JsValue<'a>,
    undefined: Undefined,
    out: &mut Vec<u8>,
) -> OrGiveUp<()> {
    match *value {
        JsValue::Number(number) if !number.is_nan() => {
            datum::write_parts(ElementType::Double, [&number.to_le_bytes()], out);
        }
        JsValue::String(text) if text.len() < MAX_BYTES => {
            let length = (text.len() as u32 + 1).to_le_bytes();
            datum::write_parts(ElementType::String, [&length, text.as_bytes(), &[0]], out);
        }
        _ => {
            let encoder = Encoder { arena, undefined, end: out.len() + MAX_BYTES };
            datum::write_document(out, |out| encoder.other("", *value, 0, out))?;
        }
    }
    Ok(())
}

struct Encoder<'a> {
    arena: &'a CallArena,
    undefined: Undefined,
    /// The output must not grow beyond this.
    end: usize,
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    fn field(
        &self,
        name: &str,
        value: JsValue<'a>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> OrGiveUp<()> {
        match value {
            JsValue::Number(number) => {
                // Which NaN an operation gives depends on the instructions that were chosen for it.
                require(!number.is_nan())?;
                write(ElementType::Double, name, &number.to_le_bytes(), out);
            }
            JsValue::String(text) => {
                require(out.len() + text.len() <= self.end)?;
                datum::write_field(name, RawBsonRef::String(text), out);
            }
            _ => self.other(name, value, depth, out)?,
        }
        Ok(())
    }

    /// Anything but a number or a string.
    fn other(
        &self,
        name: &str,
        value: JsValue<'a>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> OrGiveUp<()> {
        match value {
            JsValue::Undefined if self.undefined == Undefined::Kept => {
                write(ElementType::Undefined, name, &[], out);
            }
            JsValue::Undefined | JsValue::Null => write(ElementType::Null, name, &[], out),
            JsValue::Bool(flag) => write(ElementType::Boolean, name, &[flag.into()], out),
            JsValue::Date(date) => {
                write(ElementType::DateTime, name, &date.milliseconds.get().to_le_bytes(), out);
            }
            JsValue::Int(bytes) => write(ElementType::Int32, name, bytes, out),
            JsValue::Long(bytes) => write(ElementType::Int64, name, bytes, out),
            JsValue::ObjectId(bytes) => write(ElementType::ObjectId, name, bytes, out),
            JsValue::Opaque(opaque) => write(opaque.element_type, name, opaque.payload, out),
            JsValue::Array(array) if depth < MAX_DEPTH => {
                datum::write_header(ElementType::Array as u8, name, out);
                datum::write_document(out, |out| {
                    for (index, item) in array.iter().enumerate() {
                        self.field(itoa::Buffer::new().format(index), item, depth + 1, out)?;
                        require(out.len() <= self.end)?;
                    }
                    Ok(())
                })?;
            }
            JsValue::Object(object) if depth < MAX_DEPTH => {
                datum::write_header(ElementType::EmbeddedDocument as u8, name, out);
                datum::write_document(out, |out| {
                    for entry in &object.entries(self.arena)? {
                        require(entry.name.bytes().all(|byte| byte != 0))?;
                        match entry.value {
                            JsValue::Number(number) if entry.was_int32 && is_int32(number) => {
                                datum::write_field(entry.name, (number as i32).into(), out);
                            }
                            value => self.field(entry.name, value, depth + 1, out)?,
                        }
                        require(out.len() <= self.end)?;
                    }
                    Ok(())
                })?;
            }
            _ => return Err(GiveUp),
        }
        require(out.len() <= self.end)
    }
}

#[inline(always)]
fn write(element_type: ElementType, name: &str, payload: &[u8], out: &mut Vec<u8>) {
    datum::write_header(element_type as u8, name, out);
    out.extend_from_slice(payload);
}
