//! Job code, loaded for one task.

use shardmill_common::{Failure, Result};

use crate::{
    context::{MapContext, ReduceContext},
    reducer::Reducer,
};

/// Runs job code for one task, or for one thread of a task that shares its input among several.
///
/// The task calls [`map`](Self::map) or [`reduce`](Self::reduce) once, as Hadoop calls
/// `Mapper.run`. Each pulls its input to the end, so code that sets up and cleans up does so around
/// that loop. Only a task that commits as it goes calls them again, for each of its batches.
/// Each returns any error that its context gives it. Code that may run for long must
/// stop soon after its [`Watchdog`](crate::Watchdog) is halted.
pub trait Runtime {
    fn describe(&self) -> CodeInfo;

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()>;

    /// Called only on code that has a reduce.
    fn reduce(&mut self, _task: &mut dyn ReduceContext) -> Result<()> {
        Err(Failure::internal("a map-only job was asked to reduce"))
    }

    /// Called after a map that shuffles, if the code [has a combine pass](CodeInfo). It is given
    /// all the pairs of that map, in order of key. Those that it writes are shuffled in their
    /// place.
    fn combine(&mut self, _task: &mut dyn ReduceContext) -> Result<()> {
        Err(Failure::internal("a job with no combiner was asked to combine"))
    }

    /// Its reduce, if that makes one value of many. The task uses this before and after its one
    /// call. During that call, the runtime lends it with each write.
    fn reducer(&mut self) -> Option<&mut dyn Reducer> {
        None
    }

    /// All the top-level fields that its map can read, if that is known. Documents may then come
    /// with no others.
    fn fields(&self) -> Option<&[String]> {
        None
    }

    /// Whether its map is given one document at a time, so that [tracing](MapContext::is_traced)
    /// it costs little.
    fn maps_singly(&self) -> bool {
        false
    }

    /// Differs whenever its code does, if the job's settings only name that code.
    fn code_hash(&self) -> Result<u64> {
        Ok(0)
    }

    /// Ends a task that has succeeded. The runtime of any other is just dropped.
    fn finish(self: Box<Self>) -> CodeReport {
        CodeReport::default()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CodeInfo {
    pub has_reduce: bool,
    /// Its reduce writes any number of documents for a key, as through a [`RowTask`](crate::RowTask).
    pub gives_rows: bool,
    /// It has a combiner apart from its reduce: see [`Runtime::combine`].
    pub has_combine_pass: bool,
    /// Every key that its map writes is a [`partition_key`](crate::partition_key).
    pub chooses_partitions: bool,
}

/// What job code adds to its task's summary.
#[derive(Clone, Debug, Default)]
pub struct CodeReport {
    /// As `group.name` and amount.
    pub counters: Vec<(String, i64)>,
    /// Each with the number of documents that it is about, or 0 if it is about the job.
    pub warnings: Vec<(String, i64)>,
    /// Replaces the task's count of what this runtime's map wrote, if the runtime itself added up
    /// or left out some of what the code emitted.
    pub emitted: Option<u64>,
    /// Replaces the task's count of results, if the code has written those somewhere itself.
    pub results: Option<u64>,
    /// Replaces the checksum of a map's pairs, if those only carry what the code emitted. It must not
    /// depend on order.
    pub checksum: Option<u64>,
    /// How many documents its map took without an interpreter.
    pub compiled_documents: u64,
}
