//! Reads the documents that have changed, at the job's rate, and maps them.

use std::{collections::BTreeMap, sync::Arc};

use bson::RawBson;
use shardmill_common::{
    Failure, FailureKind, Result, ids::InputId, job::Combine, protocol::Shuffle,
};
use shardmill_connectors::{ReadOutcome, incremental::ChangeFeed};
use shardmill_languages::Runtime;

use super::{edits::ChangedDocuments, entries};
use crate::task::{
    map_loop::{self, MapPass, SlotTenure},
    queue::BatchQueue,
    skips::Skips,
    state_layout,
    thread::SlotThread,
    throttle::TaskThrottle,
};

pub struct ChangeMapping<'a> {
    pub thread: &'a SlotThread,
    pub input: InputId,
    pub partitions: u32,
    /// It fails as `Memory` rather than hold entries of more than this.
    pub most_bytes: usize,
}

impl ChangeMapping<'_> {
    pub fn map(
        &self,
        runtime: &mut dyn Runtime,
        feed: &Arc<dyn ChangeFeed>,
        ids: Vec<RawBson>,
        skips: &Arc<Skips>,
    ) -> Result<ChangedDocuments> {
        let thread = self.thread;
        let mut by_key = BTreeMap::new();
        for id in ids {
            by_key.insert(state_layout::document_key(self.input, id.as_raw_bson_ref())?, id);
        }
        let (keys, ids) = by_key.into_iter().unzip();
        let pass = MapPass {
            batches: self.read(runtime, feed.clone(), ids),
            input: self.input,
            shuffle: Some(Shuffle { partitions: self.partitions, combine: Combine::Never }),
            broadcast: Vec::new(),
            lookups: None,
            skips: skips.clone(),
            fields: Arc::default(),
        };
        let mapped = map_loop::run_code(thread, &pass, SlotTenure::Own, runtime)?;

        let mut runs = mapped.into_runs()?;
        let mut changed = ChangedDocuments { keys, entries: BTreeMap::new() };
        let mut bytes = 0;
        for partition in 0..self.partitions {
            let mut merger = thread.merger(runs.segments(partition, thread.scratch())?)?;
            while let Some((tree, entry)) = entries::next(&mut merger)? {
                bytes += entry.key.len() + entry.value.len();
                if bytes > self.most_bytes {
                    return Err(Failure::new(
                        FailureKind::Memory,
                        "the emits do not fit in memory",
                    ));
                }
                changed.entries.insert((tree.kind, entry.key), entry.value);
            }
        }
        Ok(changed)
    }

    fn read(
        &self,
        runtime: &dyn Runtime,
        feed: Arc<dyn ChangeFeed>,
        ids: Vec<RawBson>,
    ) -> BatchQueue {
        let task = self.thread.task.clone();
        let fields = task.wanted_fields(runtime);
        BatchQueue::start(|batches| async move {
            let mut reading = TaskThrottle::for_input(&task);
            let mut unread = &ids[..];
            while !unread.is_empty() {
                let admitted = task.unless_stopped(reading.admit(unread.len())).await??;
                feed.read_again(&unread[..admitted], fields.as_deref(), &batches).await?;
                unread = &unread[admitted..];
            }
            Ok(ReadOutcome::default())
        })
    }
}
