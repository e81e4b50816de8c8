//! Copies of the global variables that a script only reads. They last for a whole task.

use std::cell::Cell;

use bson::RawBsonRef;
use indexmap::IndexMap;

use super::{Array, JsDate, JsValue, Object};

pub enum Constant {
    Undefined,
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    Date(JsDate),
    Long([u8; 8]),
    ObjectId([u8; 12]),
    Array(Vec<Constant>),
    Object(ConstantFields),
}

pub type ConstantFields = IndexMap<String, ConstantField, hashbrown::DefaultHashBuilder>;

pub struct ConstantField {
    pub constant: Constant,
    pub was_int32: bool,
}

impl Constant {
    /// `None` if it holds a type that no constant can have.
    pub fn of(value: RawBsonRef) -> Option<Self> {
        Some(match value {
            RawBsonRef::Undefined => Self::Undefined,
            RawBsonRef::Null => Self::Null,
            RawBsonRef::Boolean(flag) => Self::Bool(flag),
            RawBsonRef::Double(number) => Self::Number(number),
            RawBsonRef::Int32(number) => Self::Number(number.into()),
            RawBsonRef::String(text) => Self::String(text.into()),
            RawBsonRef::DateTime(date) => {
                let milliseconds = Cell::new(date.timestamp_millis());
                Self::Date(JsDate { milliseconds, is_constant: true })
            }
            RawBsonRef::Int64(number) => Self::Long(number.to_le_bytes()),
            RawBsonRef::ObjectId(id) => Self::ObjectId(id.bytes()),
            RawBsonRef::Array(items) => {
                Self::Array(items.into_iter().map(|it| Self::of(it.ok()?)).collect::<Option<_>>()?)
            }
            RawBsonRef::Document(document) => {
                let mut fields = ConstantFields::default();
                for field in document {
                    let (name, value) = field.ok()?;
                    let was_int32 = matches!(value, RawBsonRef::Int32(_));
                    let field = ConstantField { constant: Self::of(value)?, was_int32 };
                    fields.insert(name.as_str().into(), field);
                }
                Self::Object(fields)
            }
            _ => return None,
        })
    }

    #[inline]
    pub fn value(&self) -> JsValue<'_> {
        match self {
            Self::Undefined => JsValue::Undefined,
            Self::Null => JsValue::Null,
            Self::Bool(flag) => JsValue::Bool(*flag),
            Self::Number(number) => JsValue::Number(*number),
            Self::String(text) => JsValue::String(text),
            Self::Date(date) => JsValue::Date(date),
            Self::Long(bytes) => JsValue::Long(bytes),
            Self::ObjectId(bytes) => JsValue::ObjectId(bytes),
            Self::Array(items) => JsValue::Array(Array::Constant(items)),
            Self::Object(fields) => JsValue::Object(Object::Constant(fields)),
        }
    }
}
