//! Keys and values in the forms that `values.py` takes and gives.

use bson::{RawArrayBuf, RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum, binary},
};
use shardmill_languages::ReduceCall;

/// Large enough that the cost of a request is lost, and small enough for its objects to stay in
/// the processor's cache.
pub const REQUEST_BYTES: usize = 64 * 1024;

/// A call to reduce, as `[key, [value, …]]`.
pub fn freeze_call(call: ReduceCall) -> Result<RawArrayBuf> {
    let mut values = RawArrayBuf::new();
    for value in Datum::all(call.values) {
        values.push(freeze(value)?);
    }
    Ok(RawArrayBuf::from_iter([freeze(call.key)?, RawBsonRef::Array(&values)]))
}

fn freeze(datum: Datum<'_>) -> Result<RawBsonRef<'_>> {
    Ok(match datum.value()? {
        plain @ (RawBsonRef::Int32(_) | RawBsonRef::Double(_) | RawBsonRef::String(_)) => plain,
        _ => binary(datum.as_bytes()),
    })
}

/// A frozen key or value as a datum.
pub fn thaw(frozen: RawBsonRef) -> Result<Vec<u8>> {
    let RawBsonRef::Binary(binary) = frozen else { return Ok(datum::of(frozen)) };
    check_storable(binary.bytes)?;
    Ok(binary.bytes.to_vec())
}

/// The data that a column stands for, back to back.
pub fn read_column(column: &RawDocument) -> Result<Vec<u8>> {
    let (form, content) = column.iter().next().transpose()?.ok_or_else(garbled)?;
    let bytes = content.as_binary().ok_or_else(garbled)?.bytes;
    let (words, _) = bytes.as_chunks();
    let mut data = Vec::new();
    match form.as_str() {
        "ints" => {
            for &word in words {
                let long = i64::from_ne_bytes(word);
                let narrowest = i32::try_from(long).map_or(long.into(), RawBsonRef::Int32);
                datum::write(narrowest, &mut data);
            }
        }
        "doubles" => {
            for &word in words {
                datum::write(f64::from_ne_bytes(word).into(), &mut data);
            }
        }
        "texts" => {
            for text in str::from_utf8(bytes).map_err(|_| garbled())?.split('\0') {
                datum::write(text.into(), &mut data);
            }
        }
        _ => {
            for value in Datum::all(bytes) {
                check_storable(value.as_bytes())?;
            }
            data.extend_from_slice(bytes);
        }
    }
    Ok(data)
}

pub fn check_storable(datum: &[u8]) -> Result<()> {
    match datum::checked(datum) {
        Ok(_) => Ok(()),
        Err(problem) => Err(Failure::job_code(format!(
            "Python made a value that MongoDB cannot hold: {problem}"
        ))),
    }
}

pub fn garbled() -> Failure {
    Failure::internal("Python gave a reply of the wrong form")
}

pub fn count(reply: &RawDocument, name: &str) -> Result<usize> {
    let count = match reply.get(name)? {
        Some(RawBsonRef::Int32(count)) => usize::try_from(count),
        Some(RawBsonRef::Int64(count)) => usize::try_from(count),
        _ => return Err(garbled()),
    };
    count.map_err(|_| garbled())
}
