//! Values between stages, where they must come back as they were, and as keys, where they must
//! compare as BSON does.
//!
//! ```text
//! value = tag: u8 | payload                    numbers are little-endian, and a count is a u32
//! row   = count | value*                       as is the payload of a tuple or a bag
//! ```

use std::rc::Rc;

use bson::{DateTime, RawBsonRef, spec::ElementType};
use chrono::FixedOffset;
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
};

use crate::value::{Value, sorted};

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

pub fn write_row(row: &[Value], out: &mut Vec<u8>) {
    out.extend_from_slice(&(row.len() as u32).to_le_bytes());
    for value in row.iter() {
        write(value, out);
    }
}

pub fn write(value: &Value, out: &mut Vec<u8>) {
    let mut put = |tag: u8, payload: &[u8]| {
        out.push(tag);
        out.extend_from_slice(payload);
    };
    match value {
        Value::Null => put(b'0', &[]),
        Value::Boolean(flag) => put(b'?', &[(*flag).into()]),
        Value::Int(number) => put(b'i', &number.to_le_bytes()),
        Value::Long(number) => put(b'l', &number.to_le_bytes()),
        Value::Float(number) => put(b'f', &number.to_le_bytes()),
        Value::Double(number) => put(b'd', &number.to_le_bytes()),
        Value::Date(milliseconds, zone) => {
            put(b'@', &milliseconds.to_le_bytes());
            out.extend_from_slice(&zone.local_minus_utc().to_le_bytes());
        }
        Value::Text(text) => {
            out.push(b'"');
            write_bytes(text.as_bytes(), out);
        }
        Value::Tuple(items) | Value::Bag(items) => {
            out.push(if matches!(value, Value::Bag(_)) { b'{' } else { b'(' });
            write_row(items, out);
        }
        Value::Map(entries) => {
            put(b'[', &(entries.len() as u32).to_le_bytes());
            for (name, value) in entries.iter() {
                write_bytes(name.as_bytes(), out);
                write(value, out);
            }
        }
        Value::Bson(value) => {
            out.push(b'B');
            datum::write(value.as_raw_bson_ref(), out);
        }
    }
}

/// Takes values off the front of its bytes.
pub struct RowReader<'a>(pub &'a [u8]);

impl RowReader<'_> {
    pub fn row(&mut self) -> Result<Vec<Value>> {
        self.many(Self::next).ok_or_else(garbled)
    }

    pub fn value(&mut self) -> Result<Value> {
        self.next().ok_or_else(garbled)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn many<T>(&mut self, one: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..u32::from_le_bytes(self.take()?)).map(|_| one(self)).collect()
    }

    fn text(&mut self) -> Option<Rc<str>> {
        let length = u32::from_le_bytes(self.take()?) as usize;
        std::str::from_utf8(self.0.split_off(..length)?).ok().map(Into::into)
    }

    fn next(&mut self) -> Option<Value> {
        Some(match self.take::<1>()?[0] {
            b'0' => Value::Null,
            b'?' => Value::Boolean(self.take()? == [1]),
            b'i' => Value::Int(i32::from_le_bytes(self.take()?)),
            b'l' => Value::Long(i64::from_le_bytes(self.take()?)),
            b'f' => Value::Float(f32::from_le_bytes(self.take()?)),
            b'd' => Value::Double(f64::from_le_bytes(self.take()?)),
            b'@' => Value::Date(
                i64::from_le_bytes(self.take()?),
                FixedOffset::east_opt(i32::from_le_bytes(self.take()?))?,
            ),
            b'"' => Value::Text(self.text()?),
            b'(' => Value::Tuple(self.many(Self::next)?.into()),
            b'{' => Value::Bag(self.many(Self::next)?.into()),
            b'[' => Value::Map(self.many(|reader| reader.text().zip(reader.next()))?.into()),
            b'B' => Value::Bson(Rc::new(Datum::take(&mut self.0)?.value().ok()?.into())),
            _ => return None,
        })
    }
}

pub fn garbled() -> Failure {
    Failure::internal("a row of an earlier Pig stage cannot be read")
}

/// `None` for a tuple, a bag or a map.
pub fn scalar(value: &Value) -> Option<RawBsonRef<'_>> {
    Some(match value {
        Value::Null => RawBsonRef::Null,
        Value::Boolean(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Long(number) => (*number).into(),
        Value::Float(number) => f64::from(*number).into(),
        Value::Double(number) => (*number).into(),
        Value::Text(text) => RawBsonRef::String(text),
        Value::Date(milliseconds, _) => DateTime::from_millis(*milliseconds).into(),
        Value::Bson(value) => value.as_raw_bson_ref(),
        Value::Tuple(_) | Value::Bag(_) | Value::Map(_) => return None,
    })
}

/// Appends a field that is equal for equal values. A bag and a map have no order, so they are given
/// one.
pub fn write_key(name: &str, value: &Value, out: &mut Vec<u8>) {
    let items: Vec<Value> = match value {
        Value::Tuple(items) => items.to_vec(),
        Value::Bag(tuples) => {
            let mut tuples = tuples.to_vec();
            tuples.sort_by(Value::compare);
            tuples
        }
        Value::Map(entries) => sorted(entries)
            .into_iter()
            .flat_map(|(name, it)| [Value::Text(name.clone()), it.clone()])
            .collect(),
        _ => return datum::write_field(name, scalar(value).unwrap_or(RawBsonRef::Null), out),
    };
    datum::write_header(ElementType::Array as u8, name, out);
    // Nothing reads the names in an array.
    datum::write_document(out, |out| items.iter().for_each(|item| write_key("", item, out)));
}
