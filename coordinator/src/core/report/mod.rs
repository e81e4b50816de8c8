//! What people are told: receipts, and the web page's data.
//!
//! Nothing here decides anything, and no decision reads it. [`History`] watches a job's
//! transitions, and the rest is computed on demand from a [`JobView`] of the job's parts.

mod detail;
mod earlier_rounds;
mod history;
mod outline;
mod overview;
mod receipt;
mod view;

pub use detail::{JobDetail, detail};
pub use earlier_rounds::EarlierRounds;
pub use history::History;
pub use outline::outline;
pub use overview::{JobTotals, KnownShards, UnservedShard, WorkerView};
pub use receipt::{final_receipt, rounds_so_far, running_receipt};
pub use view::JobView;
