//! Starts real MongoDB deployments and Shardmill clusters on this machine.
//!
//! The sandbox, the demo, the tests and the benchmarks all use it. Each loopback address stands for
//! one host. Nothing that it starts outlives the process that started it.

mod launcher;
mod mill;
mod mongo;
pub mod sample;

pub use launcher::{Launcher, Process, free_address, host};
pub use mill::Mill;
pub use mongo::{Member, ReplicaSet, Servers, Sharded};
