//! One attempt at a task. Its I/O runs on tokio, and its job code on a thread for each slot.
//!
//! ```text
//! map      input -> queue -> map_loop (one for each of map_threads) -> output -> summary
//! reduce   the maps' outputs -> reduce                              -> output -> summary
//! write    a result file -> write -> staging
//! apply    input -> by_task, a batch at a time -> the target
//! refresh  changes -> incremental, a batch at a time -> the target and its state
//! ```
//!
//! Nothing here knows a store or a language. Those are reached through the worker's registries of
//! connectors and languages.

mod borrowing;
mod by_task;
mod context;
mod fold;
mod incremental;
mod input;
mod join;
mod map;
mod map_loop;
mod map_threads;
mod output;
mod queue;
mod reduce;
mod reduce_loop;
mod result_file;
mod sample;
mod skips;
mod sort;
mod sort_keys;
mod sorted_values;
mod state_layout;
mod status;
mod summary;
#[cfg(test)]
mod tests;
mod thread;
mod throttle;
mod tracer;
mod write;

use std::sync::Arc;

pub use context::TaskContext;
use shardmill_common::{
    Result,
    protocol::{Outcome, Work},
};
pub use status::AttemptStatus;
use thread::{SlotThread, compute};

/// Waits until the worker has room for the attempt, and runs it. It fails soon after the attempt
/// has been told to stop.
pub async fn run(task: &Arc<TaskContext>, work: Work) -> Result<Outcome> {
    let _slot = if matches!(work, Work::Write(_)) {
        None
    } else {
        Some(task.unless_stopped(task.worker.slots.acquire()).await??)
    };
    match work {
        Work::Inspect => compute(task, inspect).await,
        Work::Map(work) => Ok(Outcome::Computed(map::run(task, work).await?)),
        Work::Reduce(work) => Ok(Outcome::Computed(reduce::run(task, work).await?)),
        Work::Apply(work) => Ok(Outcome::Computed(by_task::run(task, work).await?)),
        Work::Refresh(work) => {
            compute(task, move |thread| incremental::refresh(thread, &work)).await
        }
        Work::Write(work) => {
            let _permit =
                task.unless_stopped(task.worker.writes.acquire(task.attempt.job)).await??;
            write::run(task, work).await?;
            Ok(Outcome::Written)
        }
    }
}

fn inspect(thread: &SlotThread) -> Result<Outcome> {
    let runtime = thread.load_runtime(None)?;
    let has_reduce = runtime.describe().has_reduce;
    runtime.finish();
    Ok(Outcome::Inspected { has_reduce })
}
