//! Starts real MongoDB, Cassandra and Shardmill clusters on this machine.
//!
//! The sandbox, the demo, the tests and the benchmarks all use it. Each loopback address stands for
//! one host. Nothing that it starts outlives the process that started it.

mod address;
mod cassandra;
mod cluster;
mod launcher;
mod mongo;
pub mod sample;
pub mod sample_tables;

pub use address::{free_address, host};
pub use cassandra::{CassandraCluster, CassandraNode, CassandraOptions};
pub use cluster::{DEPLOYED_SLOTS, LocalCluster};
pub use launcher::{Launcher, Process};
pub use mongo::{Member, ReplicaSet, Servers, Sharded};
