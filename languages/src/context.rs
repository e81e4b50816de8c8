//! What a task does for the runtime that it calls.

use std::sync::Arc;

use bson::RawDocument;
use shardmill_common::{
    Failure, Result,
    batch::Batch,
    ids::InputId,
    job::{Combine, Join},
    record::Record,
};

use crate::{
    pairs::Pairs,
    reducer::{Reducer, ValueStream},
};

/// A map task, as its runtime sees it.
///
/// Any call may block, and fails once the task must stop. What has been written cannot be taken
/// back, so a runtime holds what a document gives until that document has succeeded.
pub trait MapContext {
    /// `None` ends this runtime's share of the input.
    fn next_batch(&mut self) -> Result<Option<Arc<Batch>>>;

    /// Counts documents as mapped or skipped, in the order of their batches, and shows the watchdog
    /// that the task is getting on. Code that cannot be interrupted counts each document just
    /// before it maps it, so that the task can name the one on which it hangs.
    fn count_documents(&mut self, count: u64) -> Result<()>;

    /// Says that the code failed on a document. `Ok` means that the job allows it to be left out.
    fn skip(&mut self, document: &RawDocument, failure: Failure) -> Result<()>;

    /// Which of the job's inputs the documents are of.
    fn input(&self) -> InputId {
        InputId::default()
    }

    /// How many more documents may be left out.
    fn skips_left(&self) -> u64;

    /// Whether the output goes to reducers, and so must be pairs. If not, it is results.
    fn is_shuffled(&self) -> bool;

    /// Whether the task must know which document gave what. The runtime must then count documents
    /// one at a time, and write all that each gives before it counts the next.
    fn is_traced(&self) -> bool;

    /// Counts the pairs as emitted, and writes them. The task may combine them with `reducer`,
    /// which must be what [`Runtime::reducer`](crate::Runtime::reducer) gives.
    fn write_pairs(&mut self, pairs: &Pairs, reducer: Option<&mut dyn Reducer>) -> Result<()>;

    /// Counts a result as emitted, and writes it.
    fn write_document(&mut self, document: &RawDocument) -> Result<()>;
}

/// A reduce task, or a map's combine pass, as its runtime sees it.
///
/// It is a cursor over keys in order. A runtime may read any number of keys before it writes, and
/// may write between two reads of one key's values. Any call may block, and fails once the task
/// must stop.
pub trait ReduceContext {
    /// What the job says of reducing a key's values in parts.
    fn combine(&self) -> Combine;

    /// The join whose sides the values come from. With none, all values are on side 0.
    fn join(&self) -> Option<&Join>;

    /// Moves past any unread values to the next key, which replaces what `key` holds, as a datum.
    /// It shows the watchdog that the task is getting on. It returns false at the end.
    fn next_key(&mut self, key: &mut Vec<u8>) -> Result<bool>;

    /// Some more of the key's values on one side, back to back, or `None` at their end. Sides are
    /// read in order, each once.
    fn next_values(&mut self, side: usize) -> Result<Option<&[u8]>>;

    /// Whether any of the key's values given so far came out of the combiner.
    fn had_partials(&self) -> bool;

    /// Puts a warning in the receipt. A task should give only a few.
    fn warn(&mut self, warning: String);

    /// The task may call [`Reducer::fold_stored`] on `reducer`, for this pair or earlier ones. It
    /// must be what [`Runtime::reducer`](crate::Runtime::reducer) gives.
    fn write(&mut self, record: Record, reducer: Option<&mut dyn Reducer>) -> Result<()>;
}

/// The values of a task's current key.
pub(crate) struct ValuesOfKey<'a>(pub &'a mut dyn ReduceContext);

impl ValueStream for ValuesOfKey<'_> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        self.0.next_values(0)
    }
}
