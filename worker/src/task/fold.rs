//! A reduce task's results on their way to being sealed. In mode `reduce`, the values that the target holds are
//! folded in as the server does it: `finalize(reduce(key, [stored, finalize(new)]))`.

use std::collections::HashMap;

use bson::RawBsonRef;
use shardmill_common::{
    Failure, MIB, Result,
    datum::{self, Datum},
    job::{Mode, MongoOutput},
    json,
};
use shardmill_connectors::mongo;

use super::{Task, seal::Sealer};

/// Bounds one lookup in the target.
const LOOKUP_KEYS: usize = 1000;
const LOOKUP_BYTES: usize = 2 * MIB;

/// Reduces and finalizes a key's stored value and its new one.
pub type Refold<'a> = &'a mut dyn FnMut(Datum, &[u8], &[u8]) -> Result<Vec<u8>>;

pub struct Results<'a> {
    task: &'a Task,
    sealer: Sealer<'a>,
    /// In mode `reduce`.
    target: Option<&'a MongoOutput>,
    router: Option<String>,
    /// Keys and their finalized values.
    waiting: Vec<(Vec<u8>, Vec<u8>)>,
    bytes: usize,
}

impl<'a> Results<'a> {
    pub fn new(task: &'a Task, router: Option<String>) -> Result<Self> {
        let target = task.job.target().filter(|output| output.mode == Mode::Reduce);
        Ok(Self { task, sealer: Sealer::new(task)?, target, router, waiting: Vec::new(), bytes: 0 })
    }

    pub fn add(&mut self, key: Datum, value: Datum, refold: Refold) -> Result<()> {
        if self.target.is_none() {
            return self.sealer.add_pair(key, value);
        }
        mongo::check_id(key.value()?)?;
        self.bytes += key.as_bytes().len() + value.as_bytes().len();
        self.waiting.push((key.as_bytes().into(), value.as_bytes().into()));
        if self.waiting.len() >= LOOKUP_KEYS || self.bytes >= LOOKUP_BYTES {
            self.flush(refold)
        } else {
            Ok(())
        }
    }

    /// Returns the checksum of the sealed file.
    pub fn finish(mut self, refold: Refold) -> Result<i64> {
        self.flush(refold)?;
        self.sealer.finish()
    }

    fn flush(&mut self, refold: Refold) -> Result<()> {
        let Some(target) = self.target else { return Ok(()) };
        let waiting = std::mem::take(&mut self.waiting);
        self.bytes = 0;
        let (mut ids, mut unmatched) = (bson::RawArrayBuf::new(), HashMap::new());
        let order = self.task.key_order()?;
        for (key, value) in &waiting {
            let key = Datum::first(key)?;
            ids.push(key.value()?);
            unmatched.insert(order.encoded(key.value()?)?, (key, value));
        }
        let (clients, output, router) =
            (self.task.connectors().clients, target.clone(), self.router.clone());
        let look_up = |batches| async move {
            mongo::stored_values(&clients, &output, router.as_deref(), ids, batches).await
        };
        self.task.for_each_batch(look_up, |batch| {
            batch.documents()?.try_for_each(|document| {
                let document = document?;
                let id = document.get("_id")?.unwrap_or(RawBsonRef::Null);
                let (key, new) =
                    unmatched.remove(&order.encoded(id)?).ok_or_else(|| ambiguous(target, id))?;
                let mut stored = Vec::new();
                datum::write(document.get("value")?.unwrap_or(RawBsonRef::Null), &mut stored);
                self.sealer.add_pair(key, Datum::first(&refold(key, &stored, new)?)?)
            })
        })?;
        unmatched
            .into_values()
            .try_for_each(|(key, value)| self.sealer.add_pair(key, Datum::first(value)?))
    }
}

fn ambiguous(target: &MongoOutput, id: RawBsonRef) -> Failure {
    Failure::data(format!(
        "cannot reduce into the document of {} with _id {}: either two documents have that _id, \
         or it equals a result's key only under the target's collation",
        target.uri.namespace(),
        json::brief(id)
    ))
}
