//! Keys and values in the forms that `host.py` takes and gives.

use bson::{RawArrayBuf, RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum, binary},
};

/// Keys, each with some or all of its values.
#[derive(Default)]
pub struct Groups {
    pub(super) frozen: RawArrayBuf,
    pub keys: Vec<Vec<u8>>,
}

impl Groups {
    /// `is_partial` says that the values are not all the key's, or that some came out of reduce.
    pub fn push(&mut self, key: Datum, is_partial: bool, values: &[u8]) -> Result<()> {
        let mut frozen = RawArrayBuf::new();
        Datum::all(values).try_for_each(|value| freeze(value).map(|value| frozen.push(value)))?;
        self.frozen.push(RawArrayBuf::from_iter([
            freeze(key)?,
            is_partial.into(),
            RawBsonRef::Array(&frozen),
        ]));
        self.keys.push(key.as_bytes().into());
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.frozen.as_bytes().len()
    }
}

fn freeze(datum: Datum<'_>) -> Result<RawBsonRef<'_>> {
    Ok(match datum.value()? {
        plain @ (RawBsonRef::Int32(_) | RawBsonRef::Double(_) | RawBsonRef::String(_)) => plain,
        _ => binary(datum.as_bytes()),
    })
}

/// Appends a frozen key or value as a datum.
pub fn thaw(frozen: RawBsonRef, out: &mut Vec<u8>) -> Result<()> {
    match frozen {
        RawBsonRef::Binary(binary) => out.extend_from_slice(checked(binary.bytes)?),
        plain => datum::write(plain, out),
    }
    Ok(())
}

/// The data that a column stands for, back to back.
pub fn column(column: &RawDocument) -> Result<Vec<u8>> {
    let (form, content) = column.iter().next().transpose()?.ok_or_else(garbled)?;
    let (bytes, mut data) = (content.as_binary().ok_or_else(garbled)?.bytes, Vec::new());
    let (words, mut write) =
        (bytes.as_chunks().0.iter().copied(), |value| datum::write(value, &mut data));
    match form.as_str() {
        "ints" => words
            .map(i64::from_ne_bytes)
            .for_each(|it| write(i32::try_from(it).map_or(it.into(), Into::into))),
        "doubles" => words.map(f64::from_ne_bytes).for_each(|number| write(number.into())),
        "texts" => std::str::from_utf8(bytes)
            .map_err(|_| garbled())?
            .split('\0')
            .for_each(|text| write(text.into())),
        _ => {
            return Datum::all(bytes)
                .try_for_each(|it| checked(it.as_bytes()).map(drop))
                .map(|()| bytes.into());
        }
    }
    Ok(data)
}

fn checked(datum: &[u8]) -> Result<&[u8]> {
    let unfit = |problem| {
        Failure::job_code(format!("Python made a value that MongoDB cannot hold: {problem}"))
    };
    datum::checked(datum).map(|_| datum).map_err(unfit)
}

pub fn garbled() -> Failure {
    Failure::internal("Python gave a reply of the wrong form")
}

pub fn count(reply: &RawDocument, name: &str) -> Result<usize> {
    let number =
        reply.get(name)?.and_then(|number| number.as_i64().or(number.as_i32().map(i64::from)));
    number.and_then(|number| number.try_into().ok()).ok_or_else(garbled)
}
