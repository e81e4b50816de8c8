//! The interface to job code, in any language.
//!
//! A [`Language`] finds its code among a job's settings and loads it as a [`Runtime`]. A task calls
//! its runtime once. The runtime pulls input from the task's [`MapContext`] or [`ReduceContext`],
//! and writes any number of records back. Reading, counting, skipping, the time limit and output
//! belong to the task, so every language has them.
//!
//! Code whose reduce makes one value of many also offers a [`Reducer`]. The [`Combiner`] uses that
//! to shrink the shuffle, and checks that doing so changes nothing.
//!
//! Keys and values cross these traits as bytes: see [`shardmill_common::datum`].

mod combiner;
mod context;
mod environment;
mod fold;
mod language;
mod log;
mod lookups;
mod pairs;
mod pass_through;
mod reduce;
mod reducer;
mod registry;
mod rows;
mod runtime;
mod watchdog;

pub use combiner::{Combiner, Gathered, Gatherer};
pub use context::{MapContext, ReduceContext};
pub use environment::{FetchFile, NewFolder, TaskEnvironment};
pub use fold::{Fold, FoldOperation};
pub use language::{CodeAnalysis, Language};
pub use log::LogBuffer;
pub use lookups::Lookups;
pub use pairs::{Pairs, partition_key};
pub use reduce::{reduce_each_key, side_arrays};
pub use reducer::{
    CallFailure, CallStyle, Combinable, Equality, ReduceCall, Reducer, ReducerInfo, ValueStream,
};
pub use registry::Languages;
pub use rows::RowTask;
pub use runtime::{CodeInfo, CodeReport, Runtime};
pub use watchdog::Watchdog;
