//! The one reduce loop. A runtime pulls keys and values from it, and writes records to it.

use std::mem;

use shardmill_common::{
    Result,
    job::{Combine, Join},
    protocol::TaskKind,
    record::Record,
};
use shardmill_languages::{ReduceContext, Reducer};

use super::{
    join::JoinedKeys,
    output::{TaskOutput, ThreadOutput},
    sorted_values::SortedValues,
    thread::SlotThread,
};
use crate::shuffle::{Merger, Segment};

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
    Sorted(Box<SortedValues>),
    Joined(JoinedKeys<'a>),
}

impl<'a> ReduceLoop<'a> {
    pub fn open(
        thread: &'a SlotThread,
        segments: Vec<Segment>,
        combine: Combine,
        output: TaskOutput<'a>,
    ) -> Result<Self> {
        let input = match (&thread.task.kind, &thread.task.operator.value_order) {
            (TaskKind::Join(join), _) => {
                ReduceInput::Joined(JoinedKeys::open(thread, join, segments)?)
            }
            (_, Some(sort)) => {
                ReduceInput::Sorted(SortedValues::open(thread, sort, segments)?.into())
            }
            (_, None) => ReduceInput::Merged(thread.merger(segments)?),
        };
        Ok(Self { thread, input, combine, output, warnings: Vec::new() })
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        if let ReduceInput::Sorted(values) = &self.input {
            self.warnings.extend(values.warnings());
        }
        mem::take(&mut self.warnings)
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
            ReduceInput::Merged(_) | ReduceInput::Sorted(_) => None,
            ReduceInput::Joined(keys) => Some(keys.join),
        }
    }

    fn next_key(&mut self, key: &mut Vec<u8>) -> Result<bool> {
        self.thread.beat()?;
        let is_found = match &mut self.input {
            ReduceInput::Merged(merger) => merger.next_key(key)?,
            ReduceInput::Sorted(values) => values.next_key(key)?,
            ReduceInput::Joined(keys) => {
                let is_found = keys.next_key()?;
                if is_found {
                    keys.sides.key()?.as_bytes().clone_into(key);
                }
                is_found
            }
        };
        if is_found {
            self.thread.status.begin_key(key);
        }
        Ok(is_found)
    }

    fn next_values(&mut self, side: usize) -> Result<Option<&[u8]>> {
        self.thread.beat()?;
        match &mut self.input {
            ReduceInput::Merged(merger) => merger.next_values(),
            ReduceInput::Sorted(values) => values.next_values(),
            ReduceInput::Joined(keys) => keys.sides.next_values(side),
        }
    }

    fn had_partials(&self) -> bool {
        match &self.input {
            ReduceInput::Merged(merger) => merger.had_partials(),
            ReduceInput::Sorted(_) | ReduceInput::Joined(_) => false,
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
