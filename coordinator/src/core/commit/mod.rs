//! The commit protocol: how result files become a job's output, exactly once.
//!
//! ```text
//!   Recalling ──► Planning ──► Writing ──► Verifying ──► Publishing ──► Closing ──► Closed
//!       │                        ▲             │                           ▲
//!       │                        └─ displaced ─┘                           │
//!       └────────────────── published earlier, failed or cancelled ────────┘
//! ```
//!
//! 1. **Recall.** A job that may have run before asks its outputs whether it has published.
//! 2. **Prepare** creates staging, while tasks already run.
//! 3. **Write.** Each result file is written to staging by the worker that holds it. Only a file
//!    that the job has accepted is ever written, so a write can be repeated harmlessly.
//! 4. **Lease** keeps other jobs from the outputs. It is taken once everything is written, or
//!    before reducing if reduce tasks read the output.
//! 5. **Verify** counts what is in staging.
//! 6. **Decide.** The decision to publish is stored. From then on the job cannot be cancelled.
//! 7. **Publish** applies staging to the outputs.
//! 8. **Close** drops staging and the lease, once the job's ending is stored.
//!
//! Staging cannot forget one part. So if a task's result changes after some of it may have been
//! written, staging is replaced, and every part is written again. The same happens if the job is
//! *displaced*: it was out of touch for so long that another job took its staging or its lease.
//! An output whose parts must share their columns takes the first writes only as a survey, and then
//! asks for the same.
//!
//! A job that *commits by task* takes the same steps, but they mean less. Prepare stores its plan
//! beside the target, and no task runs before that. A part is written as soon as its task has ended.
//! Verify checks that every split is done, and Publish only records that. The output's store, and
//! not this protocol, then keeps each result from being applied twice.
//!
//! # Safety
//!
//! - What is published is one version of each part, whole, and is what was verified.
//! - Nothing is published before the decision is stored, nor twice, nor after a cancellation.
//! - Results that were reduced with an output's contents are published under the same lease that
//!   they were read under.
//! - No ending says that nothing was published if this run published something.
//!
//! [`Commit`] knows nothing of slots, placement or how results are computed. The rest of a job
//! tells it of files, and asks it only what may be computed, what to write next and what is safely
//! written. So when a result becomes visible is decided here alone.

mod ledger;
mod machine;
mod messages;

pub use machine::Commit;
pub use messages::{CommitAction, CommitPhase, CommitStart, Ending, PendingWrite, StepKind};
