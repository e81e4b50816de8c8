//! Some values of one key, as they lie in a block.
//!
//! ```text
//! record = encoded length: u32 | values length: u32 | has partials: u8
//!        | encoded key | key: datum | value: datum*
//! ```
//!
//! A key with many values takes several records in a row, so that no reader has to hold them all.

use shardmill_common::{Result, datum::Datum};

use super::block::{BLOCK_BYTES, BlockWriter};

#[derive(Clone, Copy)]
pub struct ShuffleRecord<'a> {
    /// Bytes that sort and hash as the key compares.
    pub encoded: &'a [u8],
    pub key: Datum<'a>,
    /// Whether any of the values came out of the combiner.
    pub has_partials: bool,
    pub values: &'a [u8],
}

impl<'a> ShuffleRecord<'a> {
    pub const HEADER_BYTES: usize = 9;

    /// Takes the first record off `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let encoded_length = take_length(bytes)?;
        let values_length = take_length(bytes)?;
        let has_partials = *bytes.split_off_first()? != 0;
        let encoded = bytes.split_off(..encoded_length)?;
        let key = Datum::take(bytes)?;
        let values = bytes.split_off(..values_length)?;
        Some(Self { encoded, key, has_partials, values })
    }

    /// Writes this as one record or, if it has many values, as several.
    pub fn write(self, writer: &mut BlockWriter) -> Result<()> {
        // Each record repeats the key, so a long key makes for long records.
        let target_bytes = BLOCK_BYTES.max(self.encoded.len() * 4);
        let mut rest = self.values;
        while !rest.is_empty() {
            let (values, later) = rest.split_at(length_of_first_values(rest, target_bytes));
            writer.append(|out| {
                out.extend_from_slice(&(self.encoded.len() as u32).to_le_bytes());
                out.extend_from_slice(&(values.len() as u32).to_le_bytes());
                out.push(self.has_partials.into());
                out.extend_from_slice(self.encoded);
                out.extend_from_slice(self.key.as_bytes());
                out.extend_from_slice(values);
            })?;
            rest = later;
        }
        Ok(())
    }
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let (length, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_le_bytes(*length) as usize)
}

/// The length of the fewest whole values that reach `target_bytes`, or else of all of them.
fn length_of_first_values(values: &[u8], target_bytes: usize) -> usize {
    if values.len() > target_bytes {
        let mut length = 0;
        for value in Datum::all(values) {
            length += value.as_bytes().len();
            if length >= target_bytes {
                return length;
            }
        }
    }
    values.len()
}
