//! A job's tasks, their states, and what each one reads.
//!
//! ```text
//!                 ┌───────── needed again ─────────┐
//!                 ▼                                │
//!              Waiting ──► Running ──► Done ──► Lost
//!                 ▲           │          │
//!                 ├─ failed ──┘          │
//!                 └─ invalidated ────────┘
//! ```
//!
//! A reader is pinned to the exact attempts whose files it reads. A map over live data, or with a
//! random function, may give other records when it is rerun. So each task remembers the checksum
//! of what others may have read, and if a rerun's differs, all that was built on the old output is
//! thrown away. A result therefore never mixes two versions of one task.
//!
//! The graph does not choose workers, count slots or send messages. It lists
//! [`Transition`](super::attempt::Transition)s, and its owner acts on them.

mod task;
mod task_graph;
mod task_set;
mod wiring;

pub use task::{AcceptedOutput, ScheduledTask, TaskOrigin, TaskState};
pub use task_graph::TaskGraph;
pub use task_set::{TaskQueue, TaskSet, TaskSetKind, Timing};
