//! A reduce task, and the one reduce loop.
//!
//! The task merges its partition of every map's output, and calls its runtime once. The runtime
//! pulls keys and values from a [`ReduceLoop`] and writes records to it.

use std::{mem, sync::Arc};

use shardmill_common::{
    Result,
    job::{Combine, Join},
    protocol::{ReduceWork, Summary, TaskKind},
    record::Record,
};
use shardmill_languages::{CodeReport, ReduceContext, Reducer};

use super::{
    context::TaskContext,
    join::{self, JoinedKeys},
    output::{TaskOutput, ThreadOutput},
    sort,
    summary::{OutputFile, keep_output},
    thread::{SlotThread, compute},
};
use crate::shuffle::{Merger, Segment};

pub async fn run(task: &Arc<TaskContext>, work: ReduceWork) -> Result<Summary> {
    let fetched = task.fetch(work.partition, &work.inputs).await?;
    let segments = fetched.segments.clone();
    let mut reduced = compute(task, move |thread| reduce(thread, work, segments)).await?;
    reduced.file.statistics.fetched_bytes = fetched.bytes;
    keep_output(task, reduced.file, &[reduced.report])
}

struct ReducedPartition {
    file: OutputFile,
    report: CodeReport,
}

fn reduce(
    thread: &SlotThread,
    work: ReduceWork,
    segments: Vec<Segment>,
) -> Result<ReducedPartition> {
    let task = &thread.task;
    let mut runtime = thread.load_runtime(None)?;
    let mut warnings = Vec::new();
    let file = match &task.kind {
        TaskKind::Join(join) if task.operator.code.is_none() => {
            join::write_combinations(thread, join, segments)?
        }
        kind => {
            let output = TaskOutput::for_reduce(thread, work.route)?;
            let mut keys = ReduceLoop::open(thread, segments, task.operator.combine, output)?;
            match kind {
                TaskKind::Sort(sort) => sort::write_in_order(sort, &mut keys)?,
                _ => runtime.reduce(&mut keys)?,
            }
            warnings = mem::take(&mut keys.warnings);
            keys.finish(runtime.reducer())?.into_file(thread)?
        }
    };
    let mut report = runtime.finish();
    report.warnings.extend(warnings.into_iter().map(|warning| (warning, 0)));
    Ok(ReducedPartition { file, report })
}

/// Gives a runtime the keys of some sorted segments, and takes what it writes.
pub struct ReduceLoop<'a> {
    thread: &'a SlotThread,
    input: ReduceInput<'a>,
    combine: Combine,
    output: TaskOutput<'a>,
    warnings: Vec<String>,
}

enum ReduceInput<'a> {
    Merged(Merger),
    Joined(JoinedKeys<'a>),
}

impl<'a> ReduceLoop<'a> {
    pub fn open(
        thread: &'a SlotThread,
        segments: Vec<Segment>,
        combine: Combine,
        output: TaskOutput<'a>,
    ) -> Result<Self> {
        let input = match &thread.task.kind {
            TaskKind::Join(join) => ReduceInput::Joined(JoinedKeys::open(thread, join, segments)?),
            _ => ReduceInput::Merged(thread.merger(segments)?),
        };
        Ok(Self { thread, input, combine, output, warnings: Vec::new() })
    }

    pub fn finish(self, reducer: Option<&mut dyn Reducer>) -> Result<ThreadOutput> {
        self.thread.status.end_input();
        self.output.finish(reducer)
    }
}

impl ReduceContext for ReduceLoop<'_> {
    fn combine(&self) -> Combine {
        self.combine
    }

    fn join(&self) -> Option<&Join> {
        match &self.input {
            ReduceInput::Merged(_) => None,
            ReduceInput::Joined(keys) => Some(keys.join),
        }
    }

    fn next_key(&mut self, key: &mut Vec<u8>) -> Result<bool> {
        self.thread.beat()?;
        match &mut self.input {
            ReduceInput::Merged(merger) => {
                if !merger.next_key(key)? {
                    return Ok(false);
                }
            }
            ReduceInput::Joined(keys) => {
                if !keys.next_key()? {
                    return Ok(false);
                }
                keys.sides.key()?.as_bytes().clone_into(key);
            }
        }
        self.thread.status.begin_key(key);
        Ok(true)
    }

    fn next_values(&mut self, side: usize) -> Result<Option<&[u8]>> {
        self.thread.beat()?;
        match &mut self.input {
            ReduceInput::Merged(merger) => merger.next_values(),
            ReduceInput::Joined(keys) => keys.sides.next_values(side),
        }
    }

    fn had_partials(&self) -> bool {
        match &self.input {
            ReduceInput::Merged(merger) => merger.had_partials(),
            ReduceInput::Joined(_) => false,
        }
    }

    fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    fn write(&mut self, record: Record, reducer: Option<&mut dyn Reducer>) -> Result<()> {
        self.thread.beat()?;
        self.output.write(record, reducer)
    }
}
