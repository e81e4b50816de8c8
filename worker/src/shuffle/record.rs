//! Some values of one key, as they lie in a block.
//!
//! ```text
//! record = encoded length: u32 | values length: u32 | has partials: u8 | encoded key | key: datum | datum*
//! ```
//!
//! A key with many values takes several records in a row, so that no reader has to hold them all.

use shardmill_common::{Result, datum::Datum};

use super::BlockWriter;

pub const BLOCK_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Sorts and hashes as MongoDB compares the key.
    pub encoded: &'a [u8],
    pub key: Datum<'a>,
    /// Whether any of the values came out of the combiner.
    pub has_partials: bool,
    pub values: &'a [u8],
}

impl<'a> Record<'a> {
    pub const HEADER_BYTES: usize = 9;

    /// Takes the first record off `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut length =
            || Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize);
        let (encoded_length, values_length) = (length()?, length()?);
        let has_partials = *bytes.split_off_first()? != 0;
        let (encoded, key) = (bytes.split_off(..encoded_length)?, Datum::take(bytes)?);
        Some(Self { encoded, key, has_partials, values: bytes.split_off(..values_length)? })
    }

    /// Writes this as one record or, if it has many values, as several.
    pub fn write(self, writer: &mut BlockWriter) -> Result<()> {
        // Each record repeats the key, so a long key makes for long records.
        let limit = BLOCK_BYTES.max(self.encoded.len() * 4);
        let mut rest = self.values;
        while !rest.is_empty() {
            let mut length = rest.len();
            if length > limit {
                let mut ends = Datum::all(rest).scan(0, |end, value| {
                    Some(*end + value.as_bytes().len()).inspect(|next| *end = *next)
                });
                length = ends.find(|&end| end >= limit).unwrap_or(length);
            }
            let values;
            (values, rest) = rest.split_at(length);
            writer.append(|out| {
                out.extend_from_slice(&(self.encoded.len() as u32).to_le_bytes());
                out.extend_from_slice(&(values.len() as u32).to_le_bytes());
                out.push(self.has_partials.into());
                [self.encoded, self.key.as_bytes(), values]
                    .iter()
                    .for_each(|part| out.extend_from_slice(part));
            })?;
        }
        Ok(())
    }
}
