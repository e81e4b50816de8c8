//! The output mode `reduce`: folds the values that the target holds into a task's results.
//!
//! A key that the target has gets `finalize(reduce(key, [stored, new]))`, where `new` has been
//! finalized already.

use std::{collections::BTreeMap, mem, sync::Arc};

use bson::{RawArrayBuf, RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, MIB, Result,
    datum::{self, Datum},
    json,
    key::Order,
    plan::Route,
    record::Record,
};
use shardmill_connectors::{ReadOutcome, Sink};
use shardmill_languages::{Pairs, Reducer};

use super::{
    queue::BatchQueue, result_file::ResultWriter, summary::OutputFile, thread::SlotThread,
};

/// These bound one lookup in the target.
const LOOKUP_KEYS: u64 = 1000;
const LOOKUP_BYTES: usize = 2 * MIB;

pub struct FoldingWriter<'a> {
    thread: &'a SlotThread,
    results: ResultWriter<'a>,
    target: Arc<dyn Sink>,
    route: Route,
    order: Order,
    /// Results whose keys have yet to be looked up.
    waiting: Pairs,
    waiting_bytes: usize,
}

impl<'a> FoldingWriter<'a> {
    pub fn new(thread: &'a SlotThread, route: Route) -> Result<Self> {
        Ok(Self {
            thread,
            results: ResultWriter::new(thread)?,
            target: thread.task.sink()?,
            route,
            order: thread.task.key_order()?,
            waiting: Pairs::default(),
            waiting_bytes: 0,
        })
    }

    pub fn write(&mut self, record: Record, reducer: Option<&mut dyn Reducer>) -> Result<()> {
        let Record::Pair(key, value) = record else { return self.results.write(record) };
        self.waiting.add(key, value);
        self.waiting_bytes += key.as_bytes().len() + value.as_bytes().len();
        if self.waiting.count() >= LOOKUP_KEYS || self.waiting_bytes >= LOOKUP_BYTES {
            self.flush(reducer)?;
        }
        Ok(())
    }

    pub fn finish(mut self, reducer: Option<&mut dyn Reducer>) -> Result<OutputFile> {
        if self.waiting.count() > 0 {
            self.flush(reducer)?;
        }
        self.results.finish()
    }

    fn flush(&mut self, reducer: Option<&mut dyn Reducer>) -> Result<()> {
        let Some(reducer) = reducer else {
            return Err(Failure::settings("mode reduce needs a reduce that gives one value a key"));
        };
        let waiting = mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let mut keys = RawArrayBuf::new();
        let mut unmatched = BTreeMap::new();
        for (key, new) in waiting.iter() {
            keys.push(key.value()?);
            unmatched.insert(self.order.encoded(key.value()?)?, (key, new));
        }

        let stored = self.look_up(keys);
        while let Some(batch) = self.thread.wait_for(stored.next())? {
            for document in batch.documents()? {
                let document = document?;
                let id = field_or_null(document, "_id")?;
                let Some((key, new)) = unmatched.remove(&self.order.encoded(id)?) else {
                    return Err(self.ambiguous(id));
                };
                // It may be another type of number than the key, or be spelt otherwise.
                let mut stored_key = Vec::new();
                datum::write(id, &mut stored_key);
                let mut value = Vec::new();
                datum::write(field_or_null(document, "value")?, &mut value);
                let folded = reducer.fold_stored(key, Datum::first(&value)?, new)?;
                self.results
                    .write(Record::Pair(Datum::first(&stored_key)?, Datum::first(&folded)?))?;
            }
        }
        for (key, new) in unmatched.into_values() {
            self.results.write(Record::Pair(key, new))?;
        }
        Ok(())
    }

    fn look_up(&self, keys: RawArrayBuf) -> BatchQueue {
        let target = self.target.clone();
        let route = self.route.clone();
        BatchQueue::start(|batches| async move {
            target.stored_values(keys, &route, batches).await?;
            Ok(ReadOutcome::default())
        })
    }

    fn ambiguous(&self, id: RawBsonRef) -> Failure {
        Failure::data(format!(
            "cannot reduce into the document of {} with _id {}: either two documents have that \
             _id, or it equals a result's key only under the target's collation",
            self.target.name(),
            json::brief(id)
        ))
    }
}

fn field_or_null<'a>(document: &'a RawDocument, name: &str) -> Result<RawBsonRef<'a>> {
    Ok(document.get(name)?.unwrap_or(RawBsonRef::Null))
}
