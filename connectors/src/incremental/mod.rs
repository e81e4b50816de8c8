//! What stores offer to a job that keeps its target up to date.
//!
//! Such a job *builds* its target as any job would, and stores a *state* beside it. To the store,
//! that is a [`Checkpoint`] and some numbered pages of bytes. A *refresh* then asks each input's
//! [`ChangeFeed`] which documents have changed, and commits what follows from that to the state and
//! the target together.

mod planning;
mod signature;

pub(crate) use planning::{plan_build, plan_refresh};
pub use signature::difference;

pub use crate::{
    stateful_sink::{Checkpoint, CommitEnd, PageId, Refresh, StateSession, StatefulSink},
    watched_source::{ChangeFeed, Changes, InputIdentity, WatchedSource},
};
