//! Brings the sides of a join together: as a document for each combination, or as lists for a reducer.

use bson::{RawArrayBuf, RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::{Code, Join, Side},
    protocol::Summary,
};

use super::{Task, seal::Sealer};
use crate::shuffle::{BLOCK_BYTES, BlockWriter, Record, Segment, Sides, Spool};

/// Calls `visit` for each key that the join keeps.
pub fn each_key(
    task: &Task,
    join: &Join,
    segments: Vec<Segment>,
    mut visit: impl FnMut(Datum, &[Spool]) -> Result<()>,
) -> Result<()> {
    let (workshop, merger) = (&task.workshop, task.merger(segments)?);
    let mut sides =
        Sides::new(merger, join.sides.len(), &workshop.scratch, workshop.budget.call_bytes());
    while sides.advance()? {
        task.progress.pulse.beat()?;
        if join
            .sides
            .iter()
            .zip(&sides.values)
            .all(|(side, values)| !(side.is_required && values.is_empty()))
        {
            visit(sides.key()?, &sides.values)?;
        }
    }
    Ok(())
}

/// Seals `{key, side: value, …}` for each way of taking one value of every side. A side that has none gives null.
pub fn combinations(task: &Task, join: &Join, segments: Vec<Segment>) -> Result<Summary> {
    let (mut sealer, mut fields, mut document) = (Sealer::new(task)?, Vec::new(), Vec::new());
    each_key(task, join, segments, |key, values| {
        fields.clear();
        key.write_field("key", &mut fields);
        combine(&join.sides, values, &mut fields, &mut |fields| {
            task.progress.pulse.beat()?;
            document.clear();
            datum::write_document(&mut document, |out| out.extend_from_slice(fields));
            sealer.add_document(RawDocument::from_bytes(&document)?)
        })
    })?;
    Ok(task.progress.summary(sealer.finish()?))
}

fn combine(
    sides: &[Side],
    values: &[Spool],
    fields: &mut Vec<u8>,
    take: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let Some(((side, sides), (own, values))) = sides.split_first().zip(values.split_first()) else {
        return take(fields);
    };
    if own.is_empty() {
        datum::write_field(&side.name, RawBsonRef::Null, fields);
        return combine(sides, values, fields, take);
    }
    let length = fields.len();
    own.each(&mut |value| {
        fields.truncate(length);
        value.write_field(&side.name, fields);
        combine(sides, values, fields, take)
    })
}

/// Replaces `segments` with one in which a key has one value for each side: the array of that side's values.
/// A program gets them as one document, `{_id: key, side: […], …}`. The segment lasts as long as what is returned.
pub fn gather(task: &Task, join: &Join, segments: &mut Vec<Segment>) -> Result<BlockWriter> {
    let (mut file, mut count) =
        (BlockWriter::new(task.workshop.scratch.new_file()?, BLOCK_BYTES), 0_u64);
    each_key(task, join, std::mem::take(segments), |key, sides| {
        let mut arrays = sides.iter().map(|side| array(key, side)).collect::<Result<Vec<_>>>()?;
        // JavaScript's reduce is given its values last first.
        if matches!(task.job.code, Code::JavaScript { .. }) {
            arrays.reverse();
        }
        let (arrays, mut values) =
            (arrays.iter().map(|array| RawBsonRef::Array(array)), Vec::new());
        if task.job.code.programs().is_some() {
            let mut document = Vec::new();
            datum::write_document(&mut document, |out| {
                key.write_field("_id", out);
                join.sides
                    .iter()
                    .zip(arrays)
                    .for_each(|(side, array)| datum::write_field(&side.name, array, out));
            });
            datum::write(RawDocument::from_bytes(&document)?.into(), &mut values);
        } else {
            arrays.for_each(|array| datum::write(array, &mut values));
        }
        count += 1;
        Record { encoded: &count.to_be_bytes(), key, has_partials: false, values: &values }
            .write(&mut file)
    })?;
    segments.push(file.cut()?);
    Ok(file)
}

fn array(key: Datum, side: &Spool) -> Result<RawArrayBuf> {
    let values = side.in_memory().ok_or_else(|| {
        Failure::job_code(format!(
            "the key {key} has more values than a reducer can be given; raise the worker's --memory, \
             or leave the join without a reducer, and reduce its results in another stage"
        ))
    })?;
    Datum::all(values).map(Datum::value).collect()
}
