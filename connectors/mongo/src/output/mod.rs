//! A collection as a target. It gets all of a result or, short of a refusal part-way, none.
//!
//! Workers fill a staging collection beside the target (`writer`). The job then takes the target's
//! lease, checks that the target can take everything in staging (`checks`), and records its
//! decision in the `journal`. From there the result only rolls forward (`publish`), in this process
//! or in the next that wants the target. A job that commits `by_task` does without all that.
//! An `incremental` job adds a state to it.

mod apply;
mod by_task;
mod checks;
mod committer;
mod decision;
mod definition;
mod encode;
mod incremental;
mod indexes;
mod journal;
mod lag;
mod leftovers;
mod parallel;
mod preflight;
mod preview;
mod privileges;
mod publish;
mod recall;
mod replacement;
mod rules;
mod set;
mod settings;
mod shard_key_updates;
mod sink;
mod staged;
mod staging;
mod statements;
mod target;
mod unchanged;
mod unique;
mod updates;
mod writer;

pub use encode::check_id;
pub use settings::{MongoOutput, parse};
pub use sink::MongoSink;
