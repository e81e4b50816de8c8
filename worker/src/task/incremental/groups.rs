//! Runs a job's reduce over entries of the tree `Values`: to summarise pages, and to make results.

use bson::RawDocument;
use shardmill_common::{Failure, FailureKind, Result, datum::Datum, key::Order, record::Record};
use shardmill_languages::{Combiner, ReduceCall, Reducer, Runtime};

use super::entries;
use crate::{
    shuffle::{Partitioning, Sorter},
    task::{output::TaskOutput, reduce_loop::ReduceLoop, thread::SlotThread},
    tree::{Summariser, TreeEntry},
};

/// A reducer that collects its values gains nothing by summaries, which would only repeat them.
const MAX_SUMMARY_BYTES: usize = 2048;

/// Summarises a page that has only one group, as its key and a partial result.
pub struct PartialResults<'a> {
    order: &'a Order,
    /// `None` if the reducer cannot be combined.
    combining: Option<(Combiner, &'a mut dyn Reducer)>,
}

impl<'a> PartialResults<'a> {
    pub fn new(thread: &SlotThread, order: &'a Order, runtime: &'a mut dyn Runtime) -> Self {
        let combiner = combiner(thread, runtime);
        Self { order, combining: combiner.zip(runtime.reducer()) }
    }
}

pub fn combiner(thread: &SlotThread, runtime: &mut dyn Runtime) -> Option<Combiner> {
    Combiner::choose(thread.task.operator.combine, runtime.reducer()?)
}

impl Summariser for PartialResults<'_> {
    fn summarise(&mut self, of_page: &[TreeEntry]) -> Result<Vec<u8>> {
        let (Some((combiner, reducer)), [first, .., last] | [first @ last]) =
            (&mut self.combining, of_page)
        else {
            return Ok(Vec::new());
        };
        if of_page.iter().any(|entry| entry.value.is_empty()) {
            return Ok(Vec::new());
        }
        let (key, _) = entries::split(&first.value)?;
        if !last.key.starts_with(&self.order.as_prefix(key)?) {
            return Ok(Vec::new());
        }
        let mut values = Vec::new();
        for entry in of_page {
            values.extend_from_slice(entries::split(&entry.value)?.1);
        }
        let partials = match combiner.shrink(*reducer, &[ReduceCall { key, values: &values }]) {
            Err(failure) if failure.kind == FailureKind::NotCombinable => None,
            shrunk => shrunk?.pop().flatten(),
        };
        let partials = partials.filter(|partials| partials.len() <= MAX_SUMMARY_BYTES);
        Ok(partials.map(|partials| [key.as_bytes(), &partials].concat()).unwrap_or_default())
    }
}

/// The values of some groups, which need not fit in memory.
pub struct GroupValues<'a> {
    thread: &'a SlotThread,
    sorter: Sorter<'a>,
    /// The group that was added to last, and the key of its first value.
    group: Vec<u8>,
    key: Vec<u8>,
}

/// What reducing a group has given.
pub struct GroupResult<'a> {
    pub group: Vec<u8>,
    pub key: Datum<'a>,
    /// As the sink has encoded it.
    pub result: Option<&'a RawDocument>,
}

impl<'a> GroupValues<'a> {
    pub fn new(thread: &'a SlotThread) -> Result<Self> {
        let sorter = Sorter::new(thread.scratch(), Partitioning::SINGLE, thread.sorter_options()?);
        Ok(Self { thread, sorter, group: Vec::new(), key: Vec::new() })
    }

    /// Takes a value of the tree, or a summary. Those of one group must come together, in order.
    pub fn add(&mut self, order: &Order, value: &[u8]) -> Result<()> {
        let (key, values) = entries::split(value)?;
        if key.as_bytes() != self.key {
            let group = order.as_prefix(key)?;
            if group != self.group {
                self.group = group;
                self.key = key.as_bytes().into();
            }
        }
        for value in Datum::all(values) {
            self.sorter.add_encoded(&self.group, Datum::first(&self.key)?, value)?;
        }
        Ok(())
    }

    /// Gives `visit` each group's result, in order. Returns any warnings.
    pub fn reduce(
        self,
        runtime: &mut dyn Runtime,
        visit: &mut dyn FnMut(GroupResult) -> Result<()>,
    ) -> Result<Vec<String>> {
        let thread = self.thread;
        let order = thread.task.key_order()?;
        let mut encoder = thread.task.result_encoder()?;
        let mut encode = |record: Record| {
            let Record::Pair(key, _) = record else {
                return Err(Failure::internal("reduce gave a result with no key"));
            };
            let mut bytes = Vec::new();
            let has_result = encoder.encode(record, &mut bytes)?;
            let result = has_result.then(|| RawDocument::from_bytes(&bytes)).transpose()?;
            visit(GroupResult { group: order.as_prefix(key)?, key, result })
        };
        let mut runs = self.sorter.finish(None)?;
        let segments = runs.segments(0, thread.scratch())?;
        let output = TaskOutput::Caller(&mut encode);
        let mut keys = ReduceLoop::open(thread, segments, thread.task.operator.combine, output)?;
        runtime.reduce(&mut keys)?;
        thread.status.end_input();
        Ok(keys.take_warnings())
    }
}
