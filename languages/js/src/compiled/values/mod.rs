//! JavaScript's values, as far as the compiled tier has them.
//!
//! A value borrows from the BSON that it was read from, from the program, or from the arena of one
//! call. None outlives that call.

mod arena;
mod array;
mod constant;
mod convert;
mod decode;
mod encode;
mod object;
mod text;

use std::{cell::Cell, ptr};

pub use arena::{CallArena, List};
pub use array::Array;
use bson::spec::ElementType;
pub use constant::Constant;
pub use convert::{parse_decimal, to_int32};
pub use decode::{decode_datum, decode_document};
pub use encode::write_datum;
pub use object::{Object, ObjectField, array_index};
pub use text::{Text, compare_text, is_space};

use super::{program::Callee, regex::Regex};

/// The compiled tier cannot be sure to do what QuickJS would, so the call must be made there.
///
/// That includes everything that would throw.
#[derive(Debug)]
pub struct GiveUp;

pub type OrGiveUp<T> = Result<T, GiveUp>;

#[inline]
pub fn require(holds: bool) -> OrGiveUp<()> {
    if holds { Ok(()) } else { Err(GiveUp) }
}

/// Its tag takes a whole word, so that it is copied as three of those.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum JsValue<'a> {
    Undefined,
    Null,
    Bool(bool),
    Number(f64),
    String(&'a str),
    Array(Array<'a>),
    Object(Object<'a>),
    Date(&'a JsDate),
    // These three are objects, whose identity is the address of their bytes.
    Int(&'a [u8; 4]),
    Long(&'a [u8; 8]),
    ObjectId(&'a [u8; 12]),
    Opaque(&'a Opaque<'a>),
    Regex(&'a RegexObject<'a>),
    /// Its members are the values of an object, under names that are equal when they are.
    Set(Object<'a>),
    Callback(Callee),
}

/// It is never an invalid date.
pub struct JsDate {
    pub milliseconds: Cell<i64>,
    pub is_constant: bool,
}

/// A BSON value that can only be passed on.
pub struct Opaque<'a> {
    pub element_type: ElementType,
    pub payload: &'a [u8],
}

pub struct RegexObject<'a> {
    pub regex: &'a Regex,
    pub last_index: Cell<usize>,
}

impl JsDate {
    /// JavaScript's dates reach so far from 1970, in either direction.
    pub const MAX_MILLISECONDS: f64 = 8.64e15;

    pub fn checked(milliseconds: f64) -> OrGiveUp<i64> {
        require(milliseconds.abs() <= Self::MAX_MILLISECONDS)?;
        Ok(milliseconds as i64)
    }
}

impl<'a> JsValue<'a> {
    pub fn new_date(arena: &'a CallArena, milliseconds: f64) -> OrGiveUp<Self> {
        let milliseconds = Cell::new(JsDate::checked(milliseconds)?);
        Ok(Self::Date(arena.keep(JsDate { milliseconds, is_constant: false })?))
    }

    pub fn count(count: usize) -> Self {
        Self::Number(count as f64)
    }

    /// A position that a search has found, or -1.
    pub fn position(found: Option<usize>) -> Self {
        found.map_or(Self::Number(-1.0), Self::count)
    }

    #[inline]
    pub fn is_nullish(self) -> bool {
        matches!(self, Self::Undefined | Self::Null)
    }

    #[inline]
    pub fn is_primitive(self) -> bool {
        matches!(
            self,
            Self::Undefined | Self::Null | Self::Bool(_) | Self::Number(_) | Self::String(_)
        )
    }

    #[inline]
    pub fn is_truthy(self) -> bool {
        match self {
            Self::Undefined | Self::Null => false,
            Self::Bool(flag) => flag,
            Self::Number(number) => number != 0.0 && !number.is_nan(),
            Self::String(text) => !text.is_empty(),
            _ => true,
        }
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Undefined => "undefined",
            Self::Bool(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Callback(_) => "function",
            _ => "object",
        }
    }

    /// `===`.
    #[inline]
    pub fn is_same(self, other: Self) -> OrGiveUp<bool> {
        Ok(match (self, other) {
            (Self::Undefined, Self::Undefined) | (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            _ if self.is_primitive() || other.is_primitive() => false,
            _ if std::mem::discriminant(&self) != std::mem::discriminant(&other) => false,
            _ => self.identity()? == other.identity()?,
        })
    }

    /// What tells an object from all others.
    pub fn identity(self) -> OrGiveUp<usize> {
        fn address<T>(object: &T) -> usize {
            ptr::from_ref(object).addr()
        }
        Ok(match self {
            Self::Array(Array::Own(array)) => address(array),
            Self::Array(Array::Constant(array)) => address(array),
            Self::Object(Object::Own(object)) | Self::Set(Object::Own(object)) => address(object),
            Self::Object(Object::Constant(object)) => address(object),
            Self::Date(date) => address(date),
            Self::Opaque(opaque) => address(opaque),
            Self::Int(bytes) => address(bytes),
            Self::Long(bytes) => address(bytes),
            Self::ObjectId(bytes) => address(bytes),
            _ => return Err(GiveUp),
        })
    }
}
