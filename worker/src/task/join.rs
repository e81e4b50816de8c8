//! Brings the sides of a join together, for job code or, with none, as a document for each
//! combination of their values.

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{
    Result, datum,
    job::{Join, Side},
    record::Record,
};

use super::{result_file::ResultWriter, summary::OutputFile, thread::SlotThread};
use crate::shuffle::{Segment, Sides, Spool};

/// A cursor over the keys that a join keeps.
pub struct JoinedKeys<'a> {
    thread: &'a SlotThread,
    pub join: &'a Join,
    pub sides: Sides<'a>,
}

impl<'a> JoinedKeys<'a> {
    pub fn open(thread: &'a SlotThread, join: &'a Join, segments: Vec<Segment>) -> Result<Self> {
        let merger = thread.merger(segments)?;
        let memory_bytes = thread.task.worker.budget.call_bytes();
        let sides = Sides::new(merger, join.sides.len(), thread.scratch(), memory_bytes);
        Ok(Self { thread, join, sides })
    }

    /// Moves to the next key that every required side has. Returns false at the end.
    pub fn next_key(&mut self) -> Result<bool> {
        while self.sides.next_key()? {
            self.thread.beat()?;
            let mut sides = self.join.sides.iter().zip(self.sides.spools());
            if !sides.any(|(side, values)| side.is_required && values.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Writes `{key, side: value, …}` for each way of taking one value of every side. A side that has
/// none gives null.
pub fn write_combinations(
    thread: &SlotThread,
    join: &Join,
    segments: Vec<Segment>,
) -> Result<OutputFile> {
    let mut keys = JoinedKeys::open(thread, join, segments)?;
    let mut results = ResultWriter::new(thread)?;
    let mut fields = Vec::new();
    let mut document = Vec::new();
    while keys.next_key()? {
        fields.clear();
        keys.sides.key()?.write_field("key", &mut fields);
        each_combination(&join.sides, keys.sides.spools(), &mut fields, &mut |fields| {
            thread.beat()?;
            document.clear();
            datum::write_document(&mut document, |out| out.extend_from_slice(fields));
            results.write(Record::Document(RawDocument::from_bytes(&document)?))
        })?;
    }
    results.finish()
}

/// Extends `fields` by one field for each of `sides`, in every possible way.
fn each_combination(
    sides: &[Side],
    spools: &[Spool],
    fields: &mut Vec<u8>,
    visit: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let ([side, later_sides @ ..], [values, later_spools @ ..]) = (sides, spools) else {
        return visit(fields);
    };
    if values.is_empty() {
        datum::write_field(&side.name, RawBsonRef::Null, fields);
        return each_combination(later_sides, later_spools, fields, visit);
    }
    let length = fields.len();
    values.for_each(&mut |value| {
        fields.truncate(length);
        value.write_field(&side.name, fields);
        each_combination(later_sides, later_spools, fields, visit)
    })
}
