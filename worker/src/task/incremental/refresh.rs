//! The one task of a refresh. It commits a batch of changes at a time, until it has all those that
//! were made before it began.
//!
//! Each batch starts from the state as it is stored. So another refresh may commit at any moment,
//! and after any doubt this one merely starts its batch again.

use std::{sync::Arc, time::Duration};

use bson::RawBson;
use shardmill_common::{
    Failure, FailureKind, Result,
    ids::InputId,
    job::Incremental,
    protocol::{Outcome, RefreshWork, Summary},
};
use shardmill_connectors::{
    Sink,
    incremental::{self, ChangeFeed, Changes, CommitEnd, PageId, Refresh, StateSession},
};
use shardmill_languages::Runtime;

use super::{edits::StateEditor, mapping::ChangeMapping};
use crate::{
    task::{
        skips::Skips,
        state_layout::{CODE_PAGE, FIRST_ADDED_PAGE},
        summary,
        thread::SlotThread,
        throttle::TaskThrottle,
    },
    tree::{Forest, PageSource},
};

/// A transaction of this many takes a few seconds. Batches are halved if they do not fit.
const MAX_CHANGES: usize = 4096;
/// About what the pages of a change take in memory, if its document emits a key or two.
const BYTES_PER_CHANGE: usize = 64 * 1024;
/// Under a rate, a batch's writes must not be a burst.
const MAX_CHANGES_UNDER_A_RATE: usize = 100;
/// Batches in a row that may meet a passing fault. The coordinator has retries of its own.
const MAX_FAULTS: u32 = 4;
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(100);
/// Batches in a row that may be overtaken. Each means that another refresh has got on.
const MAX_OVERTAKINGS: u32 = 100_000;

pub fn refresh(thread: &SlotThread, work: &RefreshWork) -> Result<Outcome> {
    match RefreshTask::open(thread, work).and_then(RefreshTask::run) {
        Err(failure) if failure.kind == FailureKind::Outdated => {
            Ok(Outcome::NeedsBuild { cause: Some(failure.message) })
        }
        outcome => outcome,
    }
}

struct RefreshTask<'a> {
    thread: &'a SlotThread,
    work: &'a RefreshWork,
    sink: Arc<dyn Sink>,
    /// It is loaded only if there is a state to refresh.
    runtime: Option<Box<dyn Runtime>>,
    writing: TaskThrottle,
    most_changes: usize,
    /// Of the batches that have committed.
    summary: Summary,
}

enum BatchEnd {
    /// The input has no more changes.
    CaughtUp,
    Committed,
    Overtaken,
    TooLarge {
        changes: usize,
    },
}

impl<'a> RefreshTask<'a> {
    fn open(thread: &'a SlotThread, work: &'a RefreshWork) -> Result<Self> {
        Ok(Self {
            thread,
            work,
            sink: thread.task.sink()?,
            runtime: None,
            writing: TaskThrottle::for_output(&thread.task),
            most_changes: MAX_CHANGES
                .min(thread.task.worker.budget.sort_bytes() / BYTES_PER_CHANGE),
            summary: Summary::default(),
        })
    }

    fn run(mut self) -> Result<Outcome> {
        let (thread, task) = (self.thread, &self.thread.task);
        let mut state_bytes = 0;
        for (number, input) in self.work.inputs.iter().enumerate() {
            let source = task.source(input)?;
            let feed = thread.wait_to_the_end(source.as_watched()?.open_feed())?;
            let Some(session) = self.catch_up(InputId(number), &feed.into())? else {
                return Ok(Outcome::NeedsBuild { cause: None });
            };
            state_bytes = thread.wait_to_the_end(session.state_bytes())?;
        }
        let report = self.runtime.map(|runtime| runtime.finish()).unwrap_or_default();
        let of_code = summary::of_reports(&[report]);
        let counts = task.status.counts();
        self.summary.warnings.sort_unstable();
        self.summary.warnings.dedup();
        self.summary.warnings.extend(of_code.warnings);
        let summary = Summary {
            counts,
            compiled_documents: of_code.compiled_documents,
            counters: of_code.counters,
            ..self.summary
        };
        Ok(Outcome::Refreshed { summary, state_bytes })
    }

    /// Returns its last session, or `None` if the target has no state.
    fn catch_up(
        &mut self,
        input: InputId,
        feed: &Arc<dyn ChangeFeed>,
    ) -> Result<Option<Box<dyn StateSession>>> {
        let thread = self.thread;
        let (mut faults, mut overtakings) = (0, 0);
        while overtakings < MAX_OVERTAKINGS {
            thread.beat()?;
            let opening = self.sink.as_stateful()?.open_state();
            let Some(mut session) = thread.wait_to_the_end(opening)? else { return Ok(None) };
            match self.try_batch(&mut *session, input, feed) {
                Ok(BatchEnd::CaughtUp) => return Ok(Some(session)),
                Ok(BatchEnd::Committed) => (faults, overtakings) = (0, 0),
                Ok(BatchEnd::Overtaken) => overtakings += 1,
                Ok(BatchEnd::TooLarge { changes: 0 | 1 }) => {
                    return Err(Failure::outdated("one change was too large for a transaction"));
                }
                Ok(BatchEnd::TooLarge { changes }) => self.most_changes = changes / 2,
                Err(failure) if failure.kind == FailureKind::Stopped => return Err(failure),
                // What was read may have been of two versions, which explains any failure.
                Err(_) if thread.wait_to_the_end(session.is_overtaken())? => overtakings += 1,
                Err(failure) if failure.kind == FailureKind::Unavailable && faults < MAX_FAULTS => {
                    faults += 1;
                    // A transaction that takes too long also fails as if by chance.
                    self.most_changes = self.most_changes.div_ceil(2);
                    thread.pause(PAUSE_AFTER_FAULT * faults)?;
                }
                Err(failure) => return Err(failure),
            }
        }
        Err(Failure::unavailable("other refreshes of the target keep coming first"))
    }

    fn try_batch(
        &mut self,
        session: &mut dyn StateSession,
        input: InputId,
        feed: &Arc<dyn ChangeFeed>,
    ) -> Result<BatchEnd> {
        let thread = self.thread;
        let changes = self.next_changes(session, input, &**feed)?;
        let count = changes.ids.len();
        let skips = Arc::new(Skips::new(&thread.task));
        let mut refresh = match self.work_out(session, input, feed, changes.ids, &skips) {
            Err(failure) if failure.kind == FailureKind::Memory && count > 1 => {
                return Ok(BatchEnd::TooLarge { changes: count });
            }
            worked_out => worked_out?,
        };
        refresh.checkpoint.positions[input.0] = changes.position;
        refresh.is_idle =
            count == 0 && thread.task.options.incremental != Some(Incremental::Refresh);

        let skipped = thread.wait_for(skips.finish(Summary::default()))?.skipped;
        let allowed = thread.task.options.max_failed_documents;
        if let Some(last) = skipped.last()
            && self.summary.skips() + skipped.len() as u64 > allowed
        {
            return Err(last.beyond(allowed));
        }

        let results = refresh.new_results.len();
        let writes = results.max(refresh.old_results.len());
        thread.wait_for(self.writing.admit_all(writes))?;
        thread.beat()?;
        match thread.wait_to_the_end(session.commit(refresh))? {
            CommitEnd::Overtaken => return Ok(BatchEnd::Overtaken),
            CommitEnd::TooLarge => return Ok(BatchEnd::TooLarge { changes: count }),
            CommitEnd::Committed => {}
        }
        thread.status.output.add(results as u64);
        self.summary.skipped.extend(skipped);
        Ok(if changes.are_all { BatchEnd::CaughtUp } else { BatchEnd::Committed })
    }

    /// It fails unless the state is this job's, and the target is the state's.
    fn next_changes(
        &mut self,
        session: &mut dyn StateSession,
        input: InputId,
        feed: &dyn ChangeFeed,
    ) -> Result<Changes> {
        let checkpoint = session.checkpoint();
        if let Some(cause) = incremental::difference(&checkpoint.signature, &self.work.signature) {
            return Err(Failure::outdated(cause));
        }
        let position =
            checkpoint.positions.get(input.0).cloned().ok_or_else(Failure::damaged_state)?;
        let mut most = self.most_changes;
        if self.thread.wait_for(self.writing.is_limited())? {
            most = most.min(MAX_CHANGES_UNDER_A_RATE);
        }
        let both = async { tokio::join!(session.check_target(), feed.changes(&position, most)) };
        let (checked, changes) = self.thread.wait_to_the_end(both);
        checked.and(changes)
    }

    /// All of a batch's refresh but its position.
    fn work_out(
        &mut self,
        session: &dyn StateSession,
        input: InputId,
        feed: &Arc<dyn ChangeFeed>,
        ids: Vec<RawBson>,
        skips: &Arc<Skips>,
    ) -> Result<Refresh> {
        let thread = self.thread;
        let pages = StoredPages { thread, session };
        let runtime = match &mut self.runtime {
            Some(runtime) => &mut **runtime,
            unloaded => &mut **unloaded.insert(thread.load_runtime(None)?),
        };
        let code_hash = runtime.code_hash()?.to_le_bytes();
        if pages.load(&[CODE_PAGE], usize::MAX)? != [(CODE_PAGE, code_hash.into())] {
            return Err(Failure::outdated("the program that has the job's code changed"));
        }

        // One change cannot be halved, so it takes what it needs.
        let budget = thread.task.worker.budget;
        let most_bytes = if ids.len() > 1 { budget.sort_bytes() } else { usize::MAX };
        let mut checkpoint = session.checkpoint().clone();
        let mapping =
            ChangeMapping { thread, input, partitions: checkpoint.partitions, most_bytes };
        let changed = mapping.map(runtime, feed, ids, skips)?;

        let forest = Forest::new(&pages, FIRST_ADDED_PAGE + checkpoint.added_pages, most_bytes);
        let mut editor = StateEditor::new(thread, forest, checkpoint.partitions, most_bytes / 2)?;
        editor.apply(&changed, runtime)?;
        self.summary.warnings.extend(editor.warnings.into_iter().map(|warning| (warning, 0)));
        let edited = editor.forest.into_changes();
        checkpoint.added_pages = edited.next_id - FIRST_ADDED_PAGE;
        Ok(Refresh {
            checkpoint,
            is_idle: false,
            written_pages: edited.written,
            removed_pages: edited.removed,
            old_results: editor.old_results,
            new_results: editor.new_results,
        })
    }
}

struct StoredPages<'a> {
    thread: &'a SlotThread,
    session: &'a dyn StateSession,
}

impl PageSource for StoredPages<'_> {
    fn load(&self, ids: &[PageId], most_bytes: usize) -> Result<Vec<(PageId, Vec<u8>)>> {
        self.thread.beat()?;
        self.thread.wait_to_the_end(self.session.pages(ids, most_bytes))
    }
}
