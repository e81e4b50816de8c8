//! Copies of the global variables that a script only reads. They last for a whole task.

use std::cell::Cell;

use bson::RawBsonRef;
use indexmap::IndexMap;

use super::{Array, Date, Object, Value};

pub enum Constant {
    Undefined,
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    Date(Date),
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
                Self::Date(Date { milliseconds, is_constant: true })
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
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Undefined => Value::Undefined,
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Number(number) => Value::Number(*number),
            Self::String(text) => Value::String(text),
            Self::Date(date) => Value::Date(date),
            Self::Long(bytes) => Value::Long(bytes),
            Self::ObjectId(bytes) => Value::ObjectId(bytes),
            Self::Array(items) => Value::Array(Array::Constant(items)),
            Self::Object(fields) => Value::Object(Object::Constant(fields)),
        }
    }
}
