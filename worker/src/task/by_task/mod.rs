//! A map task that commits as it goes: it takes each of its splits in turn, and maps and applies
//! one small batch at a time.
//!
//! What has committed is known only from the target's store. So after any doubt the task takes its
//! split again, and its summary is added up from there too.

mod batch_size;
mod mapping;
mod records;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bson::{RawArrayBuf, RawDocument};
use shardmill_common::{
    Failure, FailureKind, Result, datum,
    ids::SplitId,
    protocol::{ApplyWork, Counts, Statistics, Summary},
};
use shardmill_connectors::{
    ReadRequest, Source,
    by_task::{
        BatchError, MarkedRecord, ResumedRead, SplitProgress, TaskBatch, TaskWriter, WriterRequest,
        task_sink,
    },
};

use self::{batch_size::BatchSize, mapping::BatchMapper, records::SplitRecords};
use super::{
    context::TaskContext,
    skips::{self, Skips},
    summary,
    thread::{SlotThread, compute},
    throttle::TaskThrottle,
};

/// How long one batch may go on conflicting. It outlasts the transaction of a process that died.
const CONFLICT_LIMIT: Duration = Duration::from_secs(120);
const LONGEST_CONFLICT_PAUSE: Duration = Duration::from_millis(200);
/// How long another holder of a split may stand still before the split is taken back.
const HOLDER_PATIENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub async fn run(task: &Arc<TaskContext>, work: ApplyWork) -> Result<Summary> {
    compute(task, move |thread| {
        let mut task = ApplyingTask::open(thread, work)?;
        let finished = task.apply_all();
        thread.wait_to_the_end(task.writer.abort());
        task.summarise(&finished?)
    })
    .await
}

struct ApplyingTask<'a> {
    thread: &'a SlotThread,
    work: ApplyWork,
    source: Arc<dyn Source>,
    writer: Box<dyn TaskWriter>,
    mapper: BatchMapper<'a>,
    size: BatchSize,
    reading: TaskThrottle,
    writing: TaskThrottle,
    /// How many records of the task's splits have been skipped, by any run.
    failures: u64,
}

impl<'a> ApplyingTask<'a> {
    fn open(thread: &'a SlotThread, work: ApplyWork) -> Result<Self> {
        let task = &thread.task;
        let mapper = BatchMapper::load(thread)?;
        let request = WriterRequest {
            attempt: task.attempt,
            prepared: work.prepared.clone(),
            route: work.write_route.clone(),
            input: work.input.input.clone(),
            planned: work.input.planned.clone(),
            fields: mapper.fields(),
        };
        let writer = thread.wait_to_the_end(task_sink(&*task.sink()?)?.writer(request))?;
        Ok(Self {
            thread,
            source: task.source(&work.input.input)?,
            work,
            size: BatchSize::up_to(writer.max_batch_documents()),
            writer,
            mapper,
            reading: TaskThrottle::for_input(task),
            writing: TaskThrottle::for_output(task),
            failures: 0,
        })
    }

    fn apply_all(&mut self) -> Result<Vec<SplitProgress>> {
        let mut all = self.thread.wait_to_the_end(self.writer.progress(&self.work.split_ids))?;
        for progress in &all {
            self.note_advance(&SplitProgress::default(), progress);
        }
        for (index, progress) in all.iter_mut().enumerate() {
            while !progress.is_done {
                self.take_and_apply(index, progress)?;
            }
        }
        Ok(all)
    }

    /// Returns when the split is done, or is worth taking again.
    fn take_and_apply(&mut self, index: usize, progress: &mut SplitProgress) -> Result<()> {
        let split = self.work.split_ids[index];
        self.thread.beat()?;
        let taken = self.thread.wait_to_the_end(self.writer.take(split))?;
        self.note_advance(progress, &taken);
        *progress = taken;
        let batches_before = progress.batches;
        match self.apply_rest(index, progress) {
            Ok(()) => Ok(()),
            Err(BatchError::Fenced) => self.let_another_work_on(split),
            // A long split outlives cursors and primaries, which must not use up its attempts.
            Err(BatchError::Failed(failure))
                if failure.kind == FailureKind::Unavailable
                    && progress.batches > batches_before =>
            {
                Ok(())
            }
            Err(BatchError::Failed(failure) | BatchError::Conflict(failure)) => Err(failure),
        }
    }

    /// Waits for as long as another run of the job gets on with the split.
    fn let_another_work_on(&mut self, split: SplitId) -> Result<()> {
        let mut last_advance = (0, Instant::now());
        while last_advance.1.elapsed() < HOLDER_PATIENCE {
            let progress = self.thread.wait_to_the_end(self.writer.progress(&[split]))?;
            let Some(unfinished) = progress.first().filter(|it| !it.is_done) else { break };
            if unfinished.batches != last_advance.0 {
                last_advance = (unfinished.batches, Instant::now());
            }
            self.thread.pause(LOOK_EVERY)?;
        }
        Ok(())
    }

    fn apply_rest(&mut self, index: usize, progress: &mut SplitProgress) -> Result<(), BatchError> {
        if progress.is_done {
            return Ok(());
        }
        self.mapper.forget();
        let mut records = SplitRecords::read(self.source.clone(), self.request(index, progress));
        while !progress.is_done {
            let admitted = self.thread.wait_for(self.reading.admit(self.size.documents()))?;
            let advanced = self.commit_some(&mut records, admitted)?;
            self.note_advance(progress, &advanced);
            *progress = advanced;
        }
        Ok(())
    }

    fn request(&self, index: usize, progress: &SplitProgress) -> ResumedRead {
        let ApplyWork { input, read_route, .. } = &self.work;
        let read = ReadRequest {
            planned: input.planned.clone(),
            splits: vec![input.splits[index].clone()],
            route: read_route.clone(),
            fields: self.mapper.fields(),
            max_batch_documents: None,
        };
        ResumedRead { read, after: progress.position.clone(), only_keys: self.writer.key_fields() }
    }

    /// Commits about `wanted` of the next records, or fewer if those conflict.
    fn commit_some(
        &mut self,
        records: &mut SplitRecords,
        mut wanted: usize,
    ) -> Result<SplitProgress, BatchError> {
        let first_try = Instant::now();
        let mut retried = 0;
        loop {
            self.thread.wait_for(records.fill(wanted))?;
            let (batch, position) = records.first(wanted);
            let started = Instant::now();
            match self.try_batch(batch, position, retried) {
                Ok(progress) => {
                    records.consume(batch.len());
                    let (results, bytes) = self.mapper.note_commit();
                    // A transaction must not stay open while it waits, so the wait comes after it.
                    self.thread.wait_for(self.writing.admit_all(results as usize))?;
                    self.size.note_commit(started.elapsed(), bytes);
                    return Ok(progress);
                }
                Err(BatchError::Conflict(_)) if first_try.elapsed() < CONFLICT_LIMIT => {
                    self.thread.wait_to_the_end(self.writer.abort());
                    retried += batch.len() as u64;
                    if wanted == 1 {
                        self.thread
                            .pause((first_try.elapsed() / 100).min(LONGEST_CONFLICT_PAUSE))?;
                    }
                    self.size.note_conflict(wanted);
                    wanted = self.size.documents();
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn try_batch(
        &mut self,
        records: &[MarkedRecord],
        position: Option<&RawDocument>,
        retried: u64,
    ) -> Result<SplitProgress, BatchError> {
        let Self { thread, writer, mapper, size, .. } = self;
        let allowed = thread.task.options.max_failed_documents;
        let read: Vec<&RawDocument> =
            records.iter().filter_map(|it| Some(it.content.as_ref().ok()?.as_ref())).collect();
        let documents = match writer.key_fields() {
            Some(_) => thread.wait_to_the_end(writer.read_current(&read))?,
            None => RawArrayBuf::from_iter(read),
        };
        let mapped =
            mapper.map(documents, records.len() > 1, allowed.saturating_sub(self.failures))?;

        let malformed = records.iter().filter_map(|record| record.content.as_ref().err());
        let mut failures = mapped.failures.clone();
        failures.extend(malformed.map(|record| skips::describe_malformed(&thread.task, record)));
        if let Some(one_too_many) = failures.get(allowed.saturating_sub(self.failures) as usize) {
            return Err(skips::listing(one_too_many)?.beyond(allowed).into());
        }
        let results = datum::documents(&mapped.results).collect::<Result<Vec<_>>>()?;
        for (result, origin) in results.iter().zip(mapped.origins()) {
            writer.check_origin(result, origin)?;
        }
        let batch = TaskBatch {
            results: &results,
            failures: &failures,
            counts: mapped.counts,
            retried,
            position,
        };
        thread.beat()?;
        let started = Instant::now();
        let progress = thread.wait_to_the_end(writer.commit(batch))?;
        size.note_latency(records.len(), started.elapsed());
        Ok(progress)
    }

    fn note_advance(&mut self, before: &SplitProgress, after: &SplitProgress) {
        let status = &self.thread.status;
        let Counts { input, emitted, output } = after.counts;
        status.input.add(input.saturating_sub(before.counts.input));
        status.emitted.add(emitted.saturating_sub(before.counts.emitted));
        status.output.add(output.saturating_sub(before.counts.output));
        self.failures += after.failures.saturating_sub(before.failures);
    }

    fn summarise(mut self, splits: &[SplitProgress]) -> Result<Summary> {
        let thread = self.thread;
        let skips = Skips::new(&thread.task);
        for (&split, progress) in self.work.split_ids.iter().zip(splits) {
            let mut next = 0;
            while next < progress.failures {
                let failures = thread.wait_to_the_end(self.writer.failures(split, next))?;
                if failures.is_empty() {
                    return Err(Failure::data(
                        "the journal has lost some of the job's failed records",
                    ));
                }
                next += failures.len() as u64;
                failures.iter().try_for_each(|failure| thread.wait_for(skips.add(failure)))?;
            }
        }
        let counts: Counts = splits.iter().map(|split| split.counts).sum();
        let (report, preview) = self.mapper.finish();
        let of_code = summary::of_reports(&[report]);
        thread.wait_for(skips.finish(Summary {
            counts,
            writes: splits.iter().map(|split| split.writes).reduce(|a, b| a + b),
            // A batch that was tried again was mapped again.
            compiled_documents: of_code.compiled_documents.min(counts.input),
            statistics: Some(Box::new(Statistics { preview, ..Statistics::default() })),
            ..of_code
        }))
    }
}
