//! Job code in Python.
//!
//! It runs in processes that outlive a task, each of which serves one job. `shardmill_host` is their side
//! of the conversation, and describes its messages. They are given many documents or keys at a
//! time, because a request costs far more than a call.

mod code;
mod interpreter;
mod language;
mod process;
mod rows;
mod runtime;
mod session;
mod wire;

pub use interpreter::USUAL_PYTHON;
pub use language::{NAME, PYTHON_CAPABILITY, Python};
