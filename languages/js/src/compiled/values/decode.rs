//! BSON to values. A document's fields are found at once, and decoded when they are read.

use bson::spec::ElementType;
use shardmill_common::{
    datum::Datum,
    elements::{Element, elements},
};

use super::{Array, CallArena, GiveUp, JsValue, Object, ObjectField, Opaque, OrGiveUp, require};

/// The subtype of binary data that QuickJS does not pass on byte for byte, if it is malformed.
const OLD_BINARY: u8 = 2;

#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    element_type: ElementType,
    payload: &'a [u8],
}

impl<'a> Stored<'a> {
    #[inline]
    fn of(element: Element<'a>) -> Self {
        Self { element_type: element.element_type, payload: element.payload }
    }

    pub fn is_int32(self) -> bool {
        self.element_type == ElementType::Int32
    }

    #[inline]
    fn fixed<const BYTES: usize>(self) -> OrGiveUp<&'a [u8; BYTES]> {
        self.payload.try_into().map_err(|_| GiveUp)
    }
}

pub fn decode_document<'a>(arena: &'a CallArena, document: &'a [u8]) -> OrGiveUp<JsValue<'a>> {
    // The list grows if this falls short.
    const USUAL_FIELD_BYTES: usize = 12;
    const USUAL_MOST_FIELDS: usize = 20;
    let mut fields = arena.list((document.len() / USUAL_FIELD_BYTES).min(USUAL_MOST_FIELDS))?;
    for element in elements(document) {
        let element = element.ok_or(GiveUp)?;
        arena.push(&mut fields, ObjectField::stored(element.name, Stored::of(element)))?;
    }
    Ok(JsValue::Object(Object::of_stored(arena, fields)?))
}

#[inline]
pub fn decode_datum<'a>(arena: &'a CallArena, datum: Datum<'a>) -> OrGiveUp<JsValue<'a>> {
    decode(arena, Stored::of(datum.element().ok_or(GiveUp)?))
}

pub(super) fn decode<'a>(arena: &'a CallArena, stored: Stored<'a>) -> OrGiveUp<JsValue<'a>> {
    let Stored { element_type, payload } = stored;
    Ok(match element_type {
        ElementType::Double => JsValue::Number(f64::from_le_bytes(*stored.fixed()?)),
        ElementType::Int32 => JsValue::Number(i32::from_le_bytes(*stored.fixed()?).into()),
        ElementType::String => {
            let [_, _, _, _, text @ .., 0] = payload else { return Err(GiveUp) };
            JsValue::String(simdutf8::basic::from_utf8(text).map_err(|_| GiveUp)?)
        }
        ElementType::Boolean => {
            require(payload == [0] || payload == [1])?;
            JsValue::Bool(payload == [1])
        }
        ElementType::Null => JsValue::Null,
        ElementType::Undefined => JsValue::Undefined,
        ElementType::DateTime => {
            JsValue::new_date(arena, i64::from_le_bytes(*stored.fixed()?) as f64)?
        }
        ElementType::Int64 => JsValue::Long(stored.fixed()?),
        ElementType::ObjectId => JsValue::ObjectId(stored.fixed()?),
        ElementType::EmbeddedDocument => {
            // That would make it a DBRef.
            require(!payload[size_of::<i32>()..].starts_with(crate::decode::REFERENCE_START))?;
            decode_document(arena, payload)?
        }
        ElementType::Array => {
            let item = |element: Option<_>| decode(arena, Stored::of(element.ok_or(GiveUp)?));
            Array::collect(arena, elements(payload).map(item))?
        }
        ElementType::Binary if payload.get(size_of::<i32>()) == Some(&OLD_BINARY) => {
            return Err(GiveUp);
        }
        ElementType::Binary | ElementType::Decimal128 | ElementType::Timestamp => {
            JsValue::Opaque(arena.keep(Opaque { element_type, payload })?)
        }
        _ => return Err(GiveUp),
    })
}
