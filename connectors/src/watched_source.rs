//! An input whose changes can be followed.

use async_trait::async_trait;
use bson::{Bson, Document, RawBson};
use shardmill_common::{Result, batch::Batch, plan::Position};
use tokio::sync::mpsc;

/// Its documents are known by their `_id`. Several that share one count as a single document.
///
/// When its job is incremental, [`Source::read`](crate::Source::read) must give only what can never be rolled back, and
/// nothing older than the position of an earlier [`identify`](Self::identify).
#[async_trait]
pub trait WatchedSource: Send + Sync {
    /// It fails if the input's changes cannot be followed after all.
    async fn identify(&self) -> Result<InputIdentity>;

    /// The changes that have been made until now. It has no later ones.
    async fn open_feed(&self) -> Result<Box<dyn ChangeFeed>>;
}

pub struct InputIdentity {
    /// All that decides which documents the input has, by a name for people. The names are stored.
    pub aspects: Vec<(&'static str, Bson)>,
    /// How it compares text, unless by its bytes.
    pub collation: Option<Document>,
    /// It follows every change so far.
    pub position: Position,
}

/// Its methods fail as [`Outdated`](shardmill_common::FailureKind::Outdated) if the input's history
/// no longer leads from a position to the present.
#[async_trait]
pub trait ChangeFeed: Send + Sync {
    /// Fails if its changes could not be read, for want of a privilege or the like.
    async fn check(&self) -> Result<()>;

    /// The first changes after a position, and no more than `most`.
    async fn changes(&self, after: &Position, most: usize) -> Result<Changes>;

    /// Sends those of the documents that are in the input now, each no older than any change that
    /// the feed has. It may send others too. `fields` are as in [`ReadRequest`](crate::ReadRequest).
    async fn read_again(
        &self,
        ids: &[RawBson],
        fields: Option<&[String]>,
        batches: &mpsc::Sender<Batch>,
    ) -> Result<()>;
}

#[derive(Default)]
pub struct Changes {
    /// Of documents that were added, changed or removed. One may be here more than once.
    pub ids: Vec<RawBson>,
    /// Where to go on from.
    pub position: Position,
    /// Whether the feed has no more.
    pub are_all: bool,
}
