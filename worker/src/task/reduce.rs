//! A reduce task: merge one partition of the map outputs, reduce and finalize each key, and seal the results.

use std::collections::HashMap;

use bson::RawBsonRef;
use shardmill_common::{
    Failure, MIB, Result,
    datum::{self, Datum},
    job::{Combine, Mode, MongoOutput},
    json,
    protocol::Summary,
};
use shardmill_connectors::mongo;

use super::{Task, seal::Sealer, streaming};
use crate::{
    runtime::{Runtime, combiner::Combiner},
    shuffle::{Fetched, Merger},
};

/// Bounds one lookup in the target, in mode `reduce`.
const LOOKUP_KEYS: usize = 1000;
const LOOKUP_BYTES: usize = 2 * MIB;

pub fn run(task: &Task, fetched: Fetched, combine: Combine, router: Option<String>) -> Result<Summary> {
    if let Some(programs) = task.job.code.programs() {
        return streaming::reduce(task, programs, fetched.segments.clone());
    }
    let budget = task.workshop.budget;
    let mut runtime = task.load_runtime()?;
    let combiner = Combiner::choose(combine, runtime.abilities(), task.job.shortcuts);
    let check_stop = || task.progress.pulse.beat();
    let mut merger = Merger::open(fetched.segments.clone(), &task.workshop.scratch, budget.sort_bytes(), check_stop)?;
    let mut sealer = Sealer::new(task)?;
    let target = task.job.target().filter(|output| output.mode == Mode::Reduce);
    let mut folder = target.map(|target| Folder { task, target, router, waiting: Vec::new(), bytes: 0 });

    let mut key = Vec::new();
    while let Some(mut values) = merger.next_key(&mut key)? {
        check_stop()?;
        task.progress.begin_key(&key);
        let key = Datum::first(&key)?;
        let reduced = match combiner {
            Some(combiner) if !runtime.abilities().streams => {
                combiner.reduce(&mut *runtime, key, &mut values, budget.call_bytes())?
            }
            _ => runtime.reduce(key, &mut values)?,
        };
        let value = runtime.finalize(key, reduced)?;
        match &mut folder {
            Some(folder) => folder.add(key, value, &mut *runtime, &mut sealer)?,
            None => sealer.add_pair(key, Datum::first(&value)?)?,
        }
    }
    if let Some(folder) = &mut folder {
        folder.flush(&mut *runtime, &mut sealer)?;
    }
    Ok(task.progress.summary(sealer.finish()?))
}

/// Folds in the values that the target holds, as the server does: `finalize(reduce(key, [stored, finalize(new)]))`.
struct Folder<'a> {
    task: &'a Task,
    target: &'a MongoOutput,
    router: Option<String>,
    /// Keys and their finalized values.
    waiting: Vec<(Vec<u8>, Vec<u8>)>,
    bytes: usize,
}

impl Folder<'_> {
    fn add(&mut self, key: Datum, value: Vec<u8>, runtime: &mut dyn Runtime, sealer: &mut Sealer) -> Result<()> {
        mongo::check_id(key.value()?)?;
        self.bytes += key.as_bytes().len() + value.len();
        self.waiting.push((key.as_bytes().to_vec(), value));
        if self.waiting.len() >= LOOKUP_KEYS || self.bytes >= LOOKUP_BYTES {
            self.flush(runtime, sealer)?;
        }
        Ok(())
    }

    fn flush(&mut self, runtime: &mut dyn Runtime, sealer: &mut Sealer) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.bytes = 0;
        let (mut ids, mut unmatched) = (bson::RawArrayBuf::new(), HashMap::new());
        let order = self.task.key_order()?;
        for (key, value) in &waiting {
            let key = Datum::first(key)?;
            ids.push(key.value()?);
            unmatched.insert(order.encoded(key.value()?)?, (key, value));
        }
        let (clients, target, router) = (self.task.connectors().clients, self.target.clone(), self.router.clone());
        let look_up =
            |batches| async move { mongo::stored_values(&clients, &target, router.as_deref(), ids, batches).await };
        self.task.for_each_batch(look_up, |batch| {
            batch.documents()?.try_for_each(|stored| {
                let stored = stored?;
                let id = stored.get("_id")?.unwrap_or(RawBsonRef::Null);
                let (key, new) = unmatched.remove(&order.encoded(id)?).ok_or_else(|| self.ambiguous(id))?;
                let mut both = Vec::new();
                datum::write(stored.get("value")?.unwrap_or(RawBsonRef::Null), &mut both);
                let at = if runtime.abilities().reverses { 0 } else { both.len() };
                both.splice(at..at, new.iter().copied());
                let reduced = runtime.reduce(key, &mut Some(&both[..]))?;
                sealer.add_pair(key, Datum::first(&runtime.finalize(key, reduced)?)?)
            })
        })?;
        unmatched.into_values().try_for_each(|(key, value)| sealer.add_pair(key, Datum::first(value)?))
    }

    fn ambiguous(&self, id: RawBsonRef) -> Failure {
        Failure::data(format!(
            "cannot reduce into the document of {} with _id {}: either two documents have that _id, \
             or it equals a result's key only under the target's collation",
            self.target.uri.namespace(),
            json::brief(id)
        ))
    }
}
