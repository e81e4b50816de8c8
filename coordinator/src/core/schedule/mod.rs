//! Which worker gets which task, what it is told, and what a failure means.
//!
//! [`Scheduler`] keeps what one job has learnt of its workers. The choices themselves are functions
//! that only read that state, and return what to do:
//!
//! | File | Decides |
//! |---|---|
//! | `placement` | which waiting task goes to which free slot |
//! | `speculation` | which slow task gets a backup, and where |
//! | `routing` | by which route a worker reads or writes |
//! | `assignment` | what the worker is told |
//! | `adoption` | which maps to take over from a worker that comes back |
//!
//! `recovery` acts on failures. It records them in `retries` and `exclusions`, which bound how
//! often a task is tried and keep it from what has failed lately.

mod adoption;
mod assignment;
mod exclusions;
mod placement;
mod recovery;
mod retries;
mod roster;
mod routing;
mod scheduler;
mod speculation;

pub use adoption::adopt;
pub use assignment::Launch;
pub use placement::Placement;
pub use recovery::{Remedy, depends_on};
pub use scheduler::Scheduler;
