//! JavaScript's conversions between types, with those that `prelude.js` gives BSON's.

use bson::oid::ObjectId;

use super::{Array, CallArena, GiveUp, JsValue, OrGiveUp, is_space, require};

/// QuickJS need not round a longer number as Rust does.
const MAX_NUMBER_LENGTH: usize = 30;

impl<'a> JsValue<'a> {
    /// What `<` and arithmetic see. For `+` and `==`, a date is text instead.
    #[inline]
    pub fn to_primitive(self, arena: &'a CallArena) -> OrGiveUp<Self> {
        Ok(match self {
            _ if self.is_primitive() => self,
            Self::Date(date) => Self::Number(date.milliseconds.get() as f64),
            Self::Int(bytes) => Self::Number(i32::from_le_bytes(*bytes).into()),
            Self::Long(bytes) => Self::Number(i64::from_le_bytes(*bytes) as f64),
            Self::ObjectId(bytes) => {
                Self::String(arena.text(&ObjectId::from_bytes(*bytes).to_hex())?)
            }
            _ => Self::String(self.to_text(arena)?),
        })
    }

    #[inline]
    pub fn to_number(self, arena: &'a CallArena) -> OrGiveUp<f64> {
        match self {
            Self::Number(number) => Ok(number),
            _ => self.convert_to_number(arena),
        }
    }

    fn convert_to_number(self, arena: &'a CallArena) -> OrGiveUp<f64> {
        match self.to_primitive(arena)? {
            Self::Number(number) => Ok(number),
            Self::String(text) => parse_number(text.trim_matches(is_space)),
            Self::Bool(flag) => Ok(u8::from(flag).into()),
            Self::Null => Ok(0.0),
            _ => Ok(f64::NAN),
        }
    }

    /// `String(value)`. The text of a date depends on the zone, so it is the machine's to make.
    #[inline]
    pub fn to_text(self, arena: &'a CallArena) -> OrGiveUp<&'a str> {
        match self {
            Self::String(text) => Ok(text),
            _ => self.convert_to_text(arena),
        }
    }

    fn convert_to_text(self, arena: &'a CallArena) -> OrGiveUp<&'a str> {
        match self {
            Self::Undefined => Ok("undefined"),
            Self::Null => Ok("null"),
            Self::Bool(flag) => Ok(if flag { "true" } else { "false" }),
            Self::Number(number) if number == f64::from(number as i32) => {
                arena.text(itoa::Buffer::new().format(number as i32))
            }
            Self::Number(number) if is_long_power_of_two(number) => Err(GiveUp),
            Self::Number(number) => arena.text(dragonbox_ecma::Buffer::new().format(number)),
            Self::Int(bytes) => arena.text(&format!("NumberInt({})", i32::from_le_bytes(*bytes))),
            Self::Long(bytes) => match i64::from_le_bytes(*bytes) {
                long if long.unsigned_abs() < 1 << 31 => arena.text(&format!("NumberLong({long})")),
                long => arena.text(&format!("NumberLong(\"{long}\")")),
            },
            Self::ObjectId(bytes) => {
                arena.text(&format!("ObjectId(\"{}\")", ObjectId::from_bytes(*bytes)))
            }
            Self::Array(array) => array.join(arena, ","),
            _ => Err(GiveUp),
        }
    }
}

impl<'a> Array<'a> {
    /// It gives up on an array within the array, which could be the array itself.
    pub fn join(self, arena: &'a CallArena, separator: &'a str) -> OrGiveUp<&'a str> {
        let mut pieces = arena.list(2 * self.len())?;
        for item in self.iter() {
            require(!matches!(item, JsValue::Array(_)))?;
            pieces.extend([separator, if item.is_nullish() { "" } else { item.to_text(arena)? }]);
        }
        arena.concatenate(pieces.get(1..).unwrap_or_default())
    }
}

/// QuickJS does not always find the shortest digits for these.
fn is_long_power_of_two(number: f64) -> bool {
    let has_no_fraction = number.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    has_no_fraction && number.is_finite() && !(1e-6..1e15).contains(&number.abs())
}

fn parse_number(text: &str) -> OrGiveUp<f64> {
    let is_other_base =
        matches!(text.as_bytes(), [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', ..]);
    require(!is_other_base && !text.ends_with("Infinity"))?;
    if text.is_empty() {
        return Ok(0.0);
    }
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
        return Ok(f64::NAN);
    }
    parse_decimal(text)
}

/// `text` must have nothing but digits, signs, points and the letter of an exponent.
pub fn parse_decimal(text: &str) -> OrGiveUp<f64> {
    require(text.len() <= MAX_NUMBER_LENGTH)?;
    Ok(text.parse().unwrap_or(f64::NAN))
}

/// What the bitwise operators see.
#[inline]
pub fn to_int32(number: f64) -> i32 {
    const TWO_TO_THE_32: f64 = (1_u64 << 32) as f64;
    let reduced = if number.abs() < TWO_TO_THE_32 { number } else { number % TWO_TO_THE_32 };
    reduced as i64 as i32
}
