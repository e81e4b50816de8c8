//! Where the records of a task's thread go: to the shuffle, or to a result file.
//!
//! This is the one place that decides it, for maps and reduces in any language.

use shardmill_common::{
    Failure, Result, datum,
    ids::InputId,
    plan::Route,
    protocol::{Shuffle, TaskKind},
    record::Record,
};
use shardmill_languages::{Combiner, Pairs, Reducer, Runtime, partition_key};

use super::{
    fold::FoldingWriter,
    result_file::ResultWriter,
    sort::{DocumentSorter, Sampler},
    sorted_values::ValueSorter,
    summary::OutputFile,
    thread::SlotThread,
    tracer::Tracer,
};
use crate::shuffle::{Partitioning, Segment, SortedRuns, Sorter, SorterOptions};

pub enum TaskOutput<'a> {
    Shuffle(Sorter<'a>),
    SortedValues(ValueSorter<'a>),
    Sort(DocumentSorter<'a>),
    Sample(Sampler<'a>),
    Results(ResultWriter<'a>),
    FoldedResults(FoldingWriter<'a>),
    Traced(Tracer<'a>),
    /// It leaves nothing, and is not to be finished.
    Caller(&'a mut dyn FnMut(Record) -> Result<()>),
}

/// What a [`TaskOutput`] leaves.
pub enum ThreadOutput {
    /// They have yet to be merged, perhaps with those of other threads.
    Runs(SortedRuns),
    File(OutputFile),
}

impl<'a> TaskOutput<'a> {
    /// `broadcast` is what the map has been sent for its kind.
    pub fn for_map(
        thread: &'a SlotThread,
        input: InputId,
        shuffle: Option<Shuffle>,
        broadcast: &[Segment],
        runtime: &mut dyn Runtime,
    ) -> Result<Self> {
        match (&thread.task.kind, shuffle) {
            (TaskKind::Sample { sort, keys }, _) => {
                Ok(Self::Sample(Sampler::new(thread, sort, *keys)?))
            }
            (TaskKind::Sort(sort), Some(shuffle)) => {
                Ok(Self::Sort(DocumentSorter::new(thread, sort, broadcast, shuffle.partitions)?))
            }
            (TaskKind::Incremental { .. }, Some(shuffle)) => {
                let reduces = thread.task.reduces(runtime);
                Ok(Self::Traced(Tracer::new(thread, input, shuffle.partitions, reduces)?))
            }
            (TaskKind::Probe { .. }, _) => Self::for_own_use(thread),
            (_, Some(Shuffle { partitions, .. })) if runtime.describe().chooses_partitions => {
                let order = thread.task.key_order()?;
                let cut = |partition| order.encoded(datum::binary(&partition_key(partition, &[])));
                let cuts = (1..partitions).map(cut).collect::<Result<_>>()?;
                Self::sorter(thread, Partitioning::Range { partitions, cuts }, None)
            }
            (_, Some(shuffle)) => {
                if let Some(sort) = &thread.task.operator.value_order {
                    return ValueSorter::new(thread, sort, shuffle.partitions)
                        .map(Self::SortedValues);
                }
                let partitioning = Partitioning::Hash { partitions: shuffle.partitions };
                let combiner =
                    runtime.reducer().and_then(|it| Combiner::choose(shuffle.combine, it));
                Self::sorter(thread, partitioning, combiner)
            }
            (_, None) => Ok(Self::Results(ResultWriter::new(thread)?)),
        }
    }

    /// For pairs that the map itself will go through again, in order of key.
    pub fn for_own_use(thread: &'a SlotThread) -> Result<Self> {
        Self::sorter(thread, Partitioning::SINGLE, None)
    }

    /// `route` leads to the target, if the reduce must read it.
    pub fn for_reduce(thread: &'a SlotThread, route: Route) -> Result<Self> {
        if thread.task.destination.is_read_by_reduce() {
            Ok(Self::FoldedResults(FoldingWriter::new(thread, route)?))
        } else {
            Ok(Self::Results(ResultWriter::new(thread)?))
        }
    }

    fn sorter(
        thread: &'a SlotThread,
        partitioning: Partitioning,
        combiner: Option<Combiner>,
    ) -> Result<Self> {
        let side = match thread.task.kind {
            TaskKind::JoinSide { side } | TaskKind::Probe { side, .. } => Some(side as u8),
            _ => None,
        };
        let options = SorterOptions { combiner, side, ..thread.sorter_options()? };
        Ok(Self::Shuffle(Sorter::new(thread.scratch(), partitioning, options)))
    }

    pub fn write_pairs(
        &mut self,
        pairs: &Pairs,
        mut reducer: Option<&mut dyn Reducer>,
    ) -> Result<()> {
        if let Self::Shuffle(sorter) = self {
            return sorter.add(pairs.iter(), reducer);
        }
        for (key, value) in pairs.iter() {
            self.write(Record::Pair(key, value), reducer.as_deref_mut())?;
        }
        Ok(())
    }

    pub fn write(&mut self, record: Record, reducer: Option<&mut dyn Reducer>) -> Result<()> {
        match (self, record) {
            (Self::Results(results), _) => results.write(record),
            (Self::FoldedResults(results), _) => results.write(record, reducer),
            (Self::Traced(tracer), _) => tracer.write(record),
            (Self::Caller(write), _) => write(record),
            (Self::Shuffle(sorter), Record::Pair(key, value)) => {
                sorter.add([(key, value)], reducer)
            }
            (Self::SortedValues(sorter), Record::Pair(key, value)) => sorter.add(key, value),
            (Self::Sort(sorter), Record::Document(document)) => sorter.add(document),
            (Self::Sample(sampler), Record::Document(document)) => sampler.add(document),
            (Self::Shuffle(_) | Self::SortedValues(_), Record::Document(_)) => {
                Err(Failure::internal("a document with no key was written to the shuffle"))
            }
            (Self::Sort(_) | Self::Sample(_), Record::Pair(..)) => {
                Err(Failure::internal("a pair was written to a sort of documents"))
            }
        }
    }

    pub fn finish(self, reducer: Option<&mut dyn Reducer>) -> Result<ThreadOutput> {
        Ok(match self {
            Self::Shuffle(sorter) => ThreadOutput::Runs(sorter.finish(reducer)?),
            Self::SortedValues(sorter) => ThreadOutput::Runs(sorter.finish()?),
            Self::Sort(sorter) => ThreadOutput::Runs(sorter.finish()?),
            Self::Sample(sampler) => ThreadOutput::File(sampler.finish()?),
            Self::Results(results) => ThreadOutput::File(results.finish()?),
            Self::FoldedResults(results) => ThreadOutput::File(results.finish(reducer)?),
            Self::Traced(tracer) => ThreadOutput::Runs(tracer.finish()?),
            Self::Caller(_) => return Err(Failure::internal("results were asked for twice")),
        })
    }
}

impl ThreadOutput {
    pub fn into_runs(self) -> Result<SortedRuns> {
        match self {
            Self::Runs(runs) => Ok(runs),
            Self::File(_) => Err(Failure::internal("results were taken for pairs to shuffle")),
        }
    }

    /// Merges runs, if that is what it holds.
    pub fn into_file(self, thread: &SlotThread) -> Result<OutputFile> {
        let mut runs = match self {
            Self::File(file) => return Ok(file),
            Self::Runs(runs) => runs,
        };
        let pairs = std::mem::take(&mut runs.summary);
        let memory_bytes = thread.task.worker.budget.sort_bytes();
        let path = runs.into_output(thread.scratch(), memory_bytes, &thread.status.watchdog)?;
        let mut file = OutputFile::new(path, pairs.checksum);
        file.describe_keys(&pairs);
        Ok(file)
    }
}
