//! An output that keeps an incremental job's state.

use async_trait::async_trait;
use bson::{RawBson, RawDocumentBuf};
use shardmill_common::{
    Result,
    plan::{Position, Signature},
};

pub type PageId = u64;

/// When its job is incremental, [`Sink::write`](crate::Sink::write) also takes pages, and its committer publishes them
/// with the results. The first checkpoint has the plan's baseline, and a partition for each part.
#[async_trait]
pub trait StatefulSink: Send + Sync {
    /// Appends to `out` the document that stands for a page in a result file.
    fn encode_page(&self, id: PageId, page: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// `None` if the target has no state.
    async fn open_state(&self) -> Result<Option<Box<dyn StateSession>>>;

    /// Removes the state, and leaves the target. Returns whether there was any.
    async fn forget(&self) -> Result<bool>;
}

/// One version of the state, and a chance to commit the next. Others may try that at the same time.
///
/// What it reads is of one version only if it is not [overtaken](Self::is_overtaken) afterwards.
/// Its methods fail as [`Outdated`](shardmill_common::FailureKind::Outdated) if only a new build
/// can make the target right.
#[async_trait]
pub trait StateSession: Send + Sync {
    fn checkpoint(&self) -> &Checkpoint;

    /// Fails unless the target holds what this state has put there, and nothing else.
    async fn check_target(&mut self) -> Result<()>;

    /// In any order. It fails as `Memory` if they have more than `most_bytes`.
    async fn pages(&self, ids: &[PageId], most_bytes: usize) -> Result<Vec<(PageId, Vec<u8>)>>;

    /// Applies all of `refresh` or none of it. The target must have been checked.
    async fn commit(&mut self, refresh: Refresh) -> Result<CommitEnd>;

    /// Whether another version has taken this one's place.
    async fn is_overtaken(&self) -> Result<bool>;

    async fn state_bytes(&self) -> Result<u64>;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub signature: Signature,
    /// How far the changes of each input have been applied.
    pub positions: Vec<Position>,
    pub partitions: u32,
    /// How many pages refreshes have ever added.
    pub added_pages: u64,
}

/// What some changes do to the state and the target.
#[derive(Default)]
pub struct Refresh {
    pub checkpoint: Checkpoint,
    /// There were no changes, and another refresh follows soon. So it need not be stored.
    pub is_idle: bool,
    pub written_pages: Vec<(PageId, Vec<u8>)>,
    pub removed_pages: Vec<PageId>,
    /// The `_id`s of results that the target must lose, before it gets the new ones.
    pub old_results: Vec<RawBson>,
    /// As [`Sink::encode`](crate::Sink::encode) made them.
    pub new_results: Vec<RawDocumentBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitEnd {
    Committed,
    /// Nothing was applied, since another refresh has come first.
    Overtaken,
    /// Nothing was applied. A smaller refresh may be.
    TooLarge,
}
