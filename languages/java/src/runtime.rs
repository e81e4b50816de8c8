//! Has a JVM run Hadoop's tasks, and stands at both ends of each.

use std::collections::VecDeque;

use bson::{RawBsonRef, RawDocumentBuf, cstr, rawdoc};
use shardmill_common::{
    Failure, Result,
    batch::Batch,
    datum::{self, Datum},
    record::Record,
};
use shardmill_languages::{
    CodeInfo, CodeReport, MapContext, Pairs, ReduceContext, Runtime, TaskEnvironment,
};
use shardmill_subprocess::ErrorLog;

use crate::{
    class_path::JavaModule,
    code::HadoopJob,
    host::JavaHost,
    jvm::Jvm,
    wire::{PiecePlace, TaskEnd, TaskMessage},
};

/// A JVM is given about this much of a batch at a time.
const SLICE_BYTES: usize = 256 * 1024;
/// Hadoop numbers a task's attempts in one sequence, where Shardmill starts again in each term.
const ATTEMPTS_PER_TERM: u32 = 10_000;

pub struct HadoopRuntime {
    job: HadoopJob,
    host: JavaHost,
    jvm: Jvm,
    errors: ErrorLog,
    environment: TaskEnvironment,
    report: CodeReport,
}

impl HadoopRuntime {
    pub fn load(job: HadoopJob, host: JavaHost, environment: TaskEnvironment) -> Result<Self> {
        let mut jvm = host.jvm(JavaModule::Hadoop, &job.files, &environment)?;
        if jvm.tasks == 0 {
            jvm.send(&bson::serialize_to_raw_document_buf(&job)?);
        }
        let errors = ErrorLog::new(&environment, "reporter:");
        Ok(Self { job, host, jvm, errors, environment, report: CodeReport::default() })
    }

    /// `split` is `None` for a reduce.
    fn begin(&mut self, number: u32, split: Option<u32>) {
        let attempt = self.environment.attempt;
        self.jvm.tasks += 1;
        self.jvm.send(&rawdoc! {
            "is_map": split.is_some(),
            "number": i64::from(number),
            "attempt": i64::from(attempt.epoch * ATTEMPTS_PER_TERM + attempt.number),
            "split": i64::from(split.unwrap_or_default()),
            "reads_documents": self.job.reads_documents,
            "writes_documents": self.job.writes_documents,
            "makes_updates": self.job.makes_updates,
        });
    }

    fn receive(&mut self) -> Result<RawDocumentBuf> {
        self.jvm.receive(&mut self.errors, &self.environment.watchdog)
    }

    /// Runs one of Hadoop's map tasks.
    fn map_split(&mut self, task: &mut dyn MapContext, number: u32, split: u32) -> Result<()> {
        self.begin(number, Some(split));
        let mut slices = VecDeque::new();
        let mut counted = 0;
        let mut last_piece = None;
        loop {
            match TaskMessage::parse(&self.receive()?)? {
                TaskMessage::Pull => {
                    while slices.is_empty()
                        && let Some(batch) = task.next_batch()?
                    {
                        slices = slices_of(&batch)?;
                    }
                    self.jvm.send(&slices.pop_front().unwrap_or_default());
                }
                TaskMessage::Mapped(mapped) => {
                    task.count_documents(mapped.saturating_sub(counted))?;
                    counted = counted.max(mapped);
                }
                TaskMessage::Documents(all) => {
                    datum::documents(all)
                        .try_for_each(|document| task.write_document(document?))?;
                }
                TaskMessage::Piece { partition, spill, bytes } => {
                    let place = match last_piece {
                        Some((of, last @ PiecePlace { .. }))
                            if (of, last.spill) == (partition, spill) =>
                        {
                            PiecePlace { number: last.number + 1, ..last }
                        }
                        _ => PiecePlace { map: number, spill, number: 0 },
                    };
                    last_piece = Some((partition, place));
                    shuffle(task, &place.key(partition), datum::binary(bytes))?;
                }
                TaskMessage::Done(end) => return self.end_map(task, end),
            }
        }
    }

    fn end_map(&mut self, task: &mut dyn MapContext, end: TaskEnd) -> Result<()> {
        *self.report.emitted.get_or_insert_default() += end.emitted;
        if task.is_shuffled() {
            let checksum = self.report.checksum.get_or_insert_default();
            *checksum = checksum.wrapping_add(end.checksum);
        } else if !self.job.writes_documents {
            *self.report.results.get_or_insert_default() += end.emitted;
        }
        match self.note_end(end) {
            Some(result) if task.is_shuffled() => {
                shuffle(task, &PiecePlace::UNCOMMITTED.key(0), result.as_ref().into())
            }
            Some(result) => task.write_document(&result),
            None => Ok(()),
        }
    }

    /// Returns the result that tells the driver what to commit, if there is anything.
    fn note_end(&mut self, end: TaskEnd) -> Option<RawDocumentBuf> {
        self.report.counters.extend(end.counters);
        end.uncommitted
            .filter(|_| !self.job.writes_documents)
            .map(|attempt| rawdoc! {"attempt": attempt})
    }
}

impl Runtime for HadoopRuntime {
    fn describe(&self) -> CodeInfo {
        let has_reduce = self.job.reducers > 0;
        CodeInfo {
            has_reduce,
            gives_rows: has_reduce,
            chooses_partitions: true,
            ..CodeInfo::default()
        }
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        if self.job.reads_documents {
            let input = task.input().0 as u32;
            self.map_split(task, self.environment.attempt.task.index as u32, input)?;
            // A mapper may end early, and the rest of its input is then passed over.
            while task.next_batch()?.is_some() {}
            return Ok(());
        }
        while let Some(batch) = task.next_batch()? {
            for split in batch.documents()? {
                let number = split?.get_i32("split")? as u32;
                self.map_split(task, number, number)?;
            }
        }
        Ok(())
    }

    fn reduce(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        self.begin(self.environment.attempt.task.index as u32, None);
        loop {
            match TaskMessage::parse(&self.receive()?)? {
                TaskMessage::Pull => self.jvm.send(&next_piece(task)?),
                TaskMessage::Documents(all) => {
                    for document in datum::documents(all) {
                        task.write(Record::Document(document?), None)?;
                    }
                }
                TaskMessage::Mapped(_) | TaskMessage::Piece { .. } => {}
                TaskMessage::Done(end) => {
                    self.report.results = (!self.job.writes_documents).then_some(end.reduced);
                    let result = self.note_end(end);
                    return result
                        .map_or(Ok(()), |result| task.write(Record::Document(&result), None));
                }
            }
        }
    }

    fn finish(self: Box<Self>) -> CodeReport {
        // One that was given no task has yet to read its job.
        if self.jvm.tasks > 0 && !self.jvm.is_worn() {
            self.host.keep(self.environment.attempt.job, JavaModule::Hadoop, self.jvm);
        }
        self.report
    }
}

/// A batch, as answers to pulls.
fn slices_of(batch: &Batch) -> Result<VecDeque<RawDocumentBuf>> {
    let mut documents = Vec::new();
    for document in batch.documents()? {
        documents.extend_from_slice(document?.as_bytes());
    }
    Ok(datum::runs(&documents, SLICE_BYTES).into_iter().map(data).collect())
}

fn data(bytes: &[u8]) -> RawDocumentBuf {
    let mut message = RawDocumentBuf::new();
    message.append(cstr!("data"), datum::binary(bytes));
    message
}

fn shuffle(task: &mut dyn MapContext, key: &[u8], value: RawBsonRef) -> Result<()> {
    let mut pairs = Pairs::default();
    pairs.add_values(datum::binary(key), value);
    task.write_pairs(&pairs, None)
}

/// The answer to a reduce's pull.
fn next_piece(task: &mut dyn ReduceContext) -> Result<RawDocumentBuf> {
    let mut key = Vec::new();
    while task.next_key(&mut key)? {
        let place = PiecePlace::of(Datum::first(&key)?)?;
        while let Some(values) = task.next_values(0)?.map(<[u8]>::to_vec) {
            for value in Datum::all(&values) {
                match value.value()? {
                    RawBsonRef::Document(result) => task.write(Record::Document(result), None)?,
                    RawBsonRef::Binary(piece) => {
                        let mut message = data(piece.bytes);
                        message.append(cstr!("starts_run"), place.number == 0);
                        return Ok(message);
                    }
                    _ => return Err(Failure::internal("a value of the shuffle is not a piece")),
                }
            }
        }
    }
    Ok(RawDocumentBuf::new())
}
