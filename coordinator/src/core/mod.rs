//! The coordinator's decisions, as a state machine: an [`Event`] and the time go in, and
//! [`Effect`]s come out.
//!
//! The core has no socket, clock or thread, so tests can run it through any order of events. It
//! knows no database and no language either. To it a split is a size, some hosts and some routes,
//! and code is a list of requirements that a worker meets or does not.
//!
//! # A job's life
//!
//! [`Core`] holds the workers and a `Run` for each job, and shares out slots among the jobs. A
//! `Run` decides nothing itself. It passes messages between these parts:
//!
//! | Part | Decides |
//! |---|---|
//! | `layout` | how a plan becomes tasks, and which locations are scanned |
//! | `graph` | which tasks wait, run or are done, and what a lost or changed output undoes |
//! | `schedule` | which worker gets which task, by which route, and what a failure means |
//! | `commit` | when results go to staging, and when staging is published |
//! | `throttle` | how fast the job may read and write, and whether it may at all |
//! | `rounds` | whether an incremental job builds, refreshes or ends next |
//! | `report` | nothing: it watches the others, for receipts and the web page |
//!
//! A job is planned, and then laid out as *task sets*: the maps of each feed of each stage, and the
//! stage's reduces. Each attempt at a task leaves one file on its worker. The files of the final
//! stages are *result files*, which their workers write to staging. When all of them are there,
//! the coordinator publishes staging.
//!
//! # Changes of leader
//!
//! What the next leader must know is a [`Decision`]. No task starts while one is on its way to the
//! state store, so no worker ever holds a file that was made under a decision that got lost. The
//! next leader derives the same task sets from the stored decisions, adopts the maps that workers
//! have kept, and has the rest done again.
//!
//! # Invariants
//!
//! Workers and clients may send anything, at any time, and more than once. What is late is
//! ignored, and what is wrong fails its job. The driver and the core's own parts are trusted, and
//! assertions check them. A failed assertion must stop the process: the stored decisions let the
//! next leader carry on, whereas a core that is known to be wrong might publish a wrong result.

mod attempt;
mod commit;
mod context;
mod event;
mod graph;
#[cfg(test)]
mod invariants;
mod jobs;
mod layout;
mod pool;
mod preemption;
mod report;
mod rounds;
mod run;
mod schedule;
#[cfg(test)]
mod tests;
mod throttle;
mod warnings;

pub use event::{Decision, Effect, Event, SavedJob, Step, StepOutcome, WrittenOutput};
pub use jobs::{Core, EndedJob, KEPT_RECEIPTS, KnownJob};
pub use layout::{FeedLayout, Layout, MapLayout, StageLayout, likely_scans};
pub use report::{JobDetail, JobTotals, UnservedShard, WorkerView, outline};
pub use throttle::{ThrottleCommand, ThrottleSettings, Traffic};
