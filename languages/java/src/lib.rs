//! Job code in Java.
//!
//! The folders `hadoop` and `pig` are Maven modules, which this crate carries and compiles on first
//! use (`class_path`). A job's driver runs in a JVM of the client's, and describes each job that it
//! submits (`submission`). On a worker, a warm JVM (`jvm`) runs the job's tasks (`runtime`), or the
//! functions of a Pig script (`functions`).

mod class_path;
mod code;
mod functions;
mod host;
mod jvm;
mod language;
mod runtime;
mod submission;
mod wire;

pub use class_path::{ClassPath, JavaModule, has_class};
pub use functions::{FunctionCaller, FunctionDescriber};
pub use host::{JAVA_CAPABILITY, JavaHost};
pub use language::Java;
pub use submission::DriverRequest;
