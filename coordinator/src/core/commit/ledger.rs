//! Which parts of a job's results are in staging. A part is the result file of one task.
//!
//! ```text
//!   Missing ──► Ready ──► Writing ──► Written
//!                 ▲          │           │
//!                 ├─ failed ─┘           │
//!                 └─ staging replaced ───┘
//! ```
//!
//! A part in any state is missing again once its task is rerun.

use std::collections::{BTreeMap, BTreeSet};

use shardmill_common::ids::{AttemptId, StageId, TaskId, WorkerId};

use crate::core::{
    attempt::{Attempt, HeldResult},
    event::WrittenOutput,
};

#[derive(Default)]
pub struct Ledger {
    parts: BTreeMap<TaskId, LedgerEntry>,
    ready: BTreeSet<TaskId>,
    written: usize,
}

pub struct LedgerEntry {
    pub stage: StageId,
    /// Its place among the parts of its stage.
    pub number: usize,
    pub state: PartState,
    /// The checksum of the version that staging may hold some of. A write that fails or is stopped
    /// may still have written anything.
    pub exposed_checksum: Option<i64>,
}

#[derive(Debug)]
pub enum PartState {
    Missing,
    Ready(HeldResult),
    Writing(HeldResult, Box<Attempt>),
    Written { file: HeldResult, by: AttemptId, is_file_lost: bool },
}

impl Ledger {
    /// Adds the parts of one stage, whose tasks are given in order.
    pub fn add_stage(&mut self, stage: StageId, tasks: &[TaskId]) {
        for (number, &task) in tasks.iter().enumerate() {
            let state = PartState::Missing;
            self.parts.insert(task, LedgerEntry { stage, number, state, exposed_checksum: None });
        }
    }

    /// `None` if the task makes no part.
    pub fn get(&self, task: TaskId) -> Option<&LedgerEntry> {
        self.parts.get(&task)
    }

    pub fn tasks(&self) -> Vec<TaskId> {
        self.parts.keys().copied().collect()
    }

    pub fn first_ready(&self) -> Option<&LedgerEntry> {
        self.get(*self.ready.first()?)
    }

    pub fn is_all_written(&self) -> bool {
        self.written == self.parts.len()
    }

    pub fn writes(&self) -> impl Iterator<Item = &Attempt> {
        self.parts.values().filter_map(|part| match &part.state {
            PartState::Writing(_, attempt) => Some(&**attempt),
            _ => None,
        })
    }

    /// For a stage whose parts are all written.
    pub fn written_output(&self, stage: StageId) -> WrittenOutput {
        let mut output = WrittenOutput::default();
        for part in self.parts.values().filter(|part| part.stage == stage) {
            let PartState::Written { file, by, .. } = part.state else {
                unreachable!("part {} of {stage:?} is to be published unwritten", part.number);
            };
            output.attempts.push(by);
            output.documents = output.documents.saturating_add(file.documents);
        }
        output
    }

    /// The only way to change a part's state, which keeps the indexes true. Returns the old state.
    pub fn set_state(&mut self, task: TaskId, state: PartState) -> PartState {
        let Some(part) = self.parts.get_mut(&task) else {
            unreachable!("{task:?} makes no part of the results");
        };
        let old = std::mem::replace(&mut part.state, state);
        match old {
            PartState::Ready(_) => assert!(self.ready.remove(&task), "{task:?} was not listed"),
            PartState::Written { .. } => self.written -= 1,
            PartState::Missing | PartState::Writing(..) => {}
        }
        match part.state {
            PartState::Ready(_) => {
                self.ready.insert(task);
            }
            PartState::Writing(file, _) => {
                let earlier = part.exposed_checksum.replace(file.checksum);
                let is_same = earlier.is_none_or(|checksum| checksum == file.checksum);
                assert!(is_same, "two versions of {task:?} would be mixed in staging");
            }
            PartState::Written { file, .. } => {
                part.exposed_checksum = Some(file.checksum);
                self.written += 1;
            }
            PartState::Missing => {}
        }
        old
    }

    /// Notes that staging now has the only copy of what `worker` wrote.
    pub fn lose_written_files(&mut self, worker: WorkerId) {
        for part in self.parts.values_mut() {
            if let PartState::Written { file, is_file_lost, .. } = &mut part.state
                && file.worker == worker
            {
                *is_file_lost = true;
            }
        }
    }

    /// Forgets what staging may hold. Returns whether that was anything.
    pub fn forget_exposure(&mut self) -> bool {
        let mut was_exposed = false;
        for part in self.parts.values_mut() {
            was_exposed |= part.exposed_checksum.take().is_some();
        }
        was_exposed
    }

    /// Checks the indexes against the parts themselves.
    #[cfg(test)]
    pub fn assert_consistent(&self) {
        let mut written = 0;
        for (task, part) in &self.parts {
            assert_eq!(self.ready.contains(task), matches!(part.state, PartState::Ready(_)));
            if let PartState::Writing(file, _) | PartState::Written { file, .. } = &part.state {
                assert_eq!(part.exposed_checksum, Some(file.checksum));
            }
            written += usize::from(matches!(part.state, PartState::Written { .. }));
        }
        assert_eq!(self.written, written);
    }
}
