//! Streaming: job code as programs that read and write documents on pipes.
//!
//! `programs` finds a job's mapper, combiner and reducer among its settings. A task runs them one
//! at a time (`runtime`), in a folder that holds the job's files (`launch`), and exchanges
//! documents with each through `pipes`.

mod language;
mod launch;
mod pipes;
mod programs;
mod runtime;
mod text;
mod variables;

pub use language::{NAME, Streaming};
