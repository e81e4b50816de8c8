//! The hash of a hashed shard key, as `$toHashedIndexKey` gives it.
//!
//! It is the first eight bytes of an MD5 of a seed, the value's canonical type and the value.
//! Hashed indexes store it, so it is the same in every release of MongoDB.

use bson::RawBsonRef;
use md5::{Digest, Md5};
use shardmill_common::datum;

const SEED: i32 = 0;
const NUMBER_TYPE: i32 = 10;
/// The canonical type of the element that ends a document.
const END_TYPE: i32 = 0;

/// `None` for a value whose hash is not known here, such as a decimal. `buffer` is scratch space.
pub fn hash(value: RawBsonRef, buffer: &mut Vec<u8>) -> Option<i64> {
    buffer.clear();
    buffer.extend(SEED.to_le_bytes());
    write_element(None, value, buffer)?;
    let digest = Md5::digest(&buffer);
    Some(i64::from_le_bytes(*digest.first_chunk()?))
}

/// Only the elements within a document have their names hashed.
fn write_element(name: Option<&str>, value: RawBsonRef, out: &mut Vec<u8>) -> Option<()> {
    out.extend(canonical_type(value)?.to_le_bytes());
    if let Some(name) = name {
        out.extend(name.as_bytes());
        out.push(0);
    }
    match value {
        RawBsonRef::Int32(number) => out.extend(i64::from(number).to_le_bytes()),
        RawBsonRef::Int64(number) => out.extend(number.to_le_bytes()),
        RawBsonRef::Double(number) => out.extend(truncate(number).to_le_bytes()),
        RawBsonRef::Document(document) => {
            for field in document {
                let (name, value) = field.ok()?;
                write_element(Some(name.as_str()), value, out)?;
            }
            out.extend(END_TYPE.to_le_bytes());
        }
        _ => {
            // A field with no name starts with its type and a NUL.
            let start = out.len();
            datum::write_field("", value, out);
            out.drain(start..start + 2);
        }
    }
    Some(())
}

/// NaN becomes 0 and an overflow saturates, except that exactly 2^63 wraps round.
fn truncate(number: f64) -> i64 {
    if number == -(i64::MIN as f64) { i64::MIN } else { number as i64 }
}

fn canonical_type(value: RawBsonRef) -> Option<i32> {
    Some(match value {
        RawBsonRef::MinKey => -1,
        RawBsonRef::Undefined => 0,
        RawBsonRef::Null => 5,
        RawBsonRef::Int32(_) | RawBsonRef::Int64(_) | RawBsonRef::Double(_) => NUMBER_TYPE,
        RawBsonRef::String(_) => 15,
        RawBsonRef::Document(_) => 20,
        RawBsonRef::Binary(_) => 30,
        RawBsonRef::ObjectId(_) => 35,
        RawBsonRef::Boolean(_) => 40,
        RawBsonRef::DateTime(_) => 45,
        RawBsonRef::Timestamp(_) => 47,
        RawBsonRef::MaxKey => 127,
        _ => return None,
    })
}
