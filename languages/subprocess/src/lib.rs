//! Job code in a process of its own, for the languages that need one.
//!
//! A [`Subprocess`] is fed and drained at once by a task's thread, one [step](Subprocess::step) at
//! a time. What it prints goes to an [`ErrorLog`]. Such code has the worker's own rights, so a
//! worker runs it only if it was started with `--allow-exec`.

mod consent;
mod group;
mod pool;
mod process;
mod stderr;

pub use consent::ExecConsent;
pub use pool::ProcessPool;
pub use process::{Subprocess, command, is_inside_folder};
pub use stderr::{ErrorLog, misbehaved};
