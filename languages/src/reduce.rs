//! Parts of [`Runtime::reduce`](crate::Runtime::reduce) that several languages share.

use bson::{RawArrayBuf, RawBsonRef};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    record::Record,
};

use crate::{
    combiner::{Gathered, Gatherer},
    context::{ReduceContext, ValuesOfKey},
    environment::TaskEnvironment,
    reducer::{CallStyle, Reducer},
};

/// Small values take many times more room as objects than as bytes.
const SWELLING: usize = 4;

/// Reduces and finalizes each key in turn, and writes a pair for it. In a join, a key has one value
/// for each side: see [`side_arrays`].
pub fn reduce_each_key(
    reducer: &mut dyn Reducer,
    task: &mut dyn ReduceContext,
    environment: &TaskEnvironment,
) -> Result<()> {
    let TaskEnvironment { call_bytes, heap_bytes, ref new_folder, .. } = *environment;
    let info = reducer.info();
    let streams = info.style == CallStyle::Streaming;
    let part_bytes = call_bytes / SWELLING;
    let mut gatherer =
        Gatherer::new(info, task.combine(), heap_bytes, part_bytes, new_folder.clone());
    let is_join = task.join().is_some();
    let mut key = Vec::new();
    while task.next_key(&mut key)? {
        let key = Datum::first(&key)?;
        let reduced = if is_join {
            reducer.reduce_in_order(key, &side_arrays(key, task, call_bytes)?)?
        } else if streams {
            reducer.reduce(key, &mut ValuesOfKey(task))?
        } else {
            match gatherer.gather(reducer, key, task)? {
                Gathered::Values(values) => reducer.reduce(key, &mut Some(&values[..]))?,
                Gathered::Reduced(value) => value,
            }
        };
        let value = reducer.finalize(key, reduced)?;
        task.write(Record::Pair(key, Datum::first(&value)?), Some(reducer))?;
    }
    Ok(())
}

/// An array of each side's values for the task's current key, as data back to back. The sides
/// share `limit_bytes` evenly.
pub fn side_arrays(
    key: Datum,
    task: &mut dyn ReduceContext,
    limit_bytes: usize,
) -> Result<Vec<u8>> {
    let sides = task.join().map_or(1, |join| join.sides.len());
    let mut arrays = Vec::new();
    for side in 0..sides {
        let mut array = RawArrayBuf::new();
        let mut bytes = 0;
        while let Some(chunk) = task.next_values(side)? {
            bytes += chunk.len();
            if bytes > limit_bytes / sides {
                return Err(Failure::job_code(format!(
                    "the key {key} has more values than a reducer can be given; raise the \
                     worker's --memory, or leave the join without a reducer, and reduce its \
                     results in another stage"
                )));
            }
            for value in Datum::all(chunk) {
                array.push(value.value()?);
            }
        }
        datum::write(RawBsonRef::Array(&array), &mut arrays);
    }
    Ok(arrays)
}
