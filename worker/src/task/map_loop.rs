//! The one map loop: what one thread of a map task does, in any language or with no code.
//!
//! The thread loads a runtime and calls it once. The runtime pulls batches from a [`MapLoop`] and
//! writes records to it. Counting, skipping, the watchdog and the output are the loop's.

use std::{mem, sync::Arc};

use bson::RawDocument;
use shardmill_common::{
    Failure, Result,
    batch::Batch,
    ids::InputId,
    job::Combine,
    protocol::{Shuffle, TaskKind},
    record::Record,
};
use shardmill_languages::{CodeReport, Lookups, MapContext, Pairs, Reducer, Runtime};

use super::{
    input::WantedFields,
    output::{TaskOutput, ThreadOutput},
    queue::BatchQueue,
    reduce_loop::ReduceLoop,
    skips::{self, Skips},
    thread::SlotThread,
};
use crate::shuffle::{PairSummary, Segment, SortedRuns};

/// The pass over a map's input, which all of its threads share.
pub struct MapPass {
    pub batches: BatchQueue,
    /// It has no meaning for a map of an earlier stage's results.
    pub input: InputId,
    pub shuffle: Option<Shuffle>,
    pub broadcast: Vec<Segment>,
    pub lookups: Option<Arc<Lookups>>,
    pub skips: Arc<Skips>,
    pub fields: Arc<WantedFields>,
}

/// Whose slot a thread runs on.
#[derive(Clone, Copy, PartialEq)]
pub enum SlotTenure {
    Own,
    Borrowed,
}

/// What one thread has made of the batches that it took.
pub struct MapShare {
    pub output: ThreadOutput,
    pub report: CodeReport,
}

/// Maps batches until there are no more, or until a borrowed slot is recalled.
pub fn map_share(thread: &SlotThread, pass: &MapPass, tenure: SlotTenure) -> Result<MapShare> {
    let mut runtime = thread.load_runtime(pass.lookups.clone())?;
    let fields = thread.task.wanted_fields(&*runtime);
    if pass.fields.set(fields.clone()).is_err() && pass.fields.get() != Some(&fields) {
        return Err(Failure::job_code("the code defines another map each time that it is loaded"));
    }
    let mut output = run_code(thread, pass, tenure, &mut *runtime)?;
    let report = runtime.finish();
    thread.note_counts(&report);
    if let (Some(checksum), ThreadOutput::Runs(runs)) = (report.checksum, &mut output) {
        runs.summary = PairSummary::default();
        runs.summary.checksum = checksum;
    }
    // The slot's memory goes back with it.
    if tenure == SlotTenure::Borrowed
        && let ThreadOutput::Runs(runs) = &mut output
    {
        runs.spill(thread.scratch())?;
    }
    Ok(MapShare { output, report })
}

/// The same, with a runtime that has been loaded already.
pub fn run_code(
    thread: &SlotThread,
    pass: &MapPass,
    tenure: SlotTenure,
    runtime: &mut dyn Runtime,
) -> Result<ThreadOutput> {
    let output = TaskOutput::for_map(thread, pass.input, pass.shuffle, &pass.broadcast, runtime)?;
    if matches!(output, TaskOutput::Shuffle(_)) && runtime.describe().has_combine_pass {
        let emitted = map_into(thread, pass, tenure, runtime, TaskOutput::for_own_use(thread)?)?;
        return combine_pass(thread, runtime, emitted.into_runs()?, output).map(ThreadOutput::Runs);
    }
    map_into(thread, pass, tenure, runtime, output)
}

fn map_into<'a>(
    thread: &'a SlotThread,
    pass: &'a MapPass,
    tenure: SlotTenure,
    runtime: &mut dyn Runtime,
    output: TaskOutput<'a>,
) -> Result<ThreadOutput> {
    let mut task = MapLoop { thread, pass, tenure, output, has_ended: false };
    runtime.map(&mut task)?;
    task.output.finish(runtime.reducer())
}

/// Gives the runtime's own combiner all that its map has emitted, and sorts what that writes.
fn combine_pass<'a>(
    thread: &'a SlotThread,
    runtime: &mut dyn Runtime,
    mut emitted: SortedRuns,
    output: TaskOutput<'a>,
) -> Result<SortedRuns> {
    let segments = emitted.segments(0, thread.scratch())?;
    let mut keys = ReduceLoop::open(thread, segments, Combine::Never, output)?;
    runtime.combine(&mut keys)?;
    let mut combined = keys.finish(runtime.reducer())?.into_runs()?;
    // What a combiner writes depends on how threads shared the input. What map emitted does not.
    combined.summary = mem::take(&mut emitted.summary);
    Ok(combined)
}

struct MapLoop<'a> {
    thread: &'a SlotThread,
    pass: &'a MapPass,
    tenure: SlotTenure,
    output: TaskOutput<'a>,
    /// The runtime has been told that its share of the input has ended.
    has_ended: bool,
}

impl MapLoop<'_> {
    async fn next_unless_recalled(&self) -> Result<Option<Batch>> {
        let slots = &self.thread.task.worker.slots;
        tokio::select! {
            biased;
            () = slots.recall(), if self.tenure == SlotTenure::Borrowed => Ok(None),
            batch = self.pass.batches.next() => batch,
        }
    }
}

impl MapContext for MapLoop<'_> {
    fn next_batch(&mut self) -> Result<Option<Arc<Batch>>> {
        self.thread.status.end_input();
        if !self.has_ended
            && let Some(batch) = self.thread.wait_for(self.next_unless_recalled())?
        {
            if let TaskOutput::Traced(tracer) = &mut self.output {
                tracer.expect(&batch)?;
            }
            let batch = Arc::new(batch);
            self.thread.status.begin_batch(batch.clone());
            return Ok(Some(batch));
        }
        self.has_ended = true;
        Ok(None)
    }

    fn count_documents(&mut self, count: u64) -> Result<()> {
        self.thread.beat()?;
        self.thread.status.input.add(count);
        match &mut self.output {
            TaskOutput::Traced(tracer) => tracer.count_documents(count),
            _ => Ok(()),
        }
    }

    fn skip(&mut self, document: &RawDocument, failure: Failure) -> Result<()> {
        let description = skips::describe_failed(self.thread, document, failure)?;
        self.thread.wait_for(self.pass.skips.add(&description))
    }

    fn input(&self) -> InputId {
        self.pass.input
    }

    fn skips_left(&self) -> u64 {
        self.pass.skips.left()
    }

    fn is_shuffled(&self) -> bool {
        match &self.output {
            TaskOutput::Traced(tracer) => tracer.reduces(),
            output => matches!(output, TaskOutput::Shuffle(_) | TaskOutput::SortedValues(_)),
        }
    }

    fn is_traced(&self) -> bool {
        matches!(self.output, TaskOutput::Traced(_))
    }

    fn write_pairs(&mut self, pairs: &Pairs, reducer: Option<&mut dyn Reducer>) -> Result<()> {
        self.thread.beat()?;
        self.thread.status.emitted.add(pairs.count());
        self.output.write_pairs(pairs, reducer)
    }

    fn write_document(&mut self, document: &RawDocument) -> Result<()> {
        self.thread.beat()?;
        // A sort only moves documents that an earlier stage has emitted.
        if !matches!(self.thread.task.kind, TaskKind::Sort(_) | TaskKind::Sample { .. }) {
            self.thread.status.emitted.add(1);
        }
        self.output.write(Record::Document(document), None)
    }
}
