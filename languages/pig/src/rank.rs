//! Numbers rows as they pass, for `RANK`.

use std::cell::RefCell;

use crate::value::Value;

/// A task has fewer rows than this, so its number can go above them.
const ROWS_PER_TASK: i64 = 1 << 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Numbering {
    /// A number that puts the rows of all tasks in the order of their input.
    Position,
    /// The rest are of sorted rows, which one task has. Each gets a number of its own.
    Unique,
    /// Those with equal keys get the number of the first.
    Shared,
    /// The same, with no gap after them.
    Dense,
}

#[derive(Default)]
pub struct RowCounter {
    task: usize,
    counts: RefCell<RowCounts>,
}

#[derive(Default)]
struct RowCounts {
    positions: i64,
    rows: i64,
    rank: i64,
    keys: Value,
}

impl RowCounter {
    pub fn new(task: usize) -> Self {
        Self { task, ..Self::default() }
    }

    pub fn next(&self, numbering: Numbering, keys: Vec<Value>) -> i64 {
        let counts = &mut *self.counts.borrow_mut();
        if numbering == Numbering::Position {
            counts.positions += 1;
            return self.task as i64 * ROWS_PER_TASK + counts.positions;
        }
        counts.rows += 1;
        let keys = Value::Tuple(keys.into());
        if numbering == Numbering::Unique || keys.compare(&counts.keys).is_ne() {
            counts.rank = if numbering == Numbering::Dense { counts.rank + 1 } else { counts.rows };
            counts.keys = keys;
        }
        counts.rank
    }
}
