//! A proxy for MongoDB's wire protocol that runs `mapReduce` commands as jobs.
//!
//! Each client has a `connection`, with one socket to the server that `upstream` has chosen. Its
//! messages (`wire`) pass through unchanged, but for a few commands. The `handshake` is edited so
//! that drivers stay with the proxy. `map_reduce` asks the server on that same socket whether it
//! would allow a `command`. If so, `translate` makes a job of it and `jobs` runs that.
//! `administration` shows those jobs in `$currentOp`, and kills them.

mod administration;
mod budget;
mod command;
mod connection;
mod handshake;
mod jobs;
mod link;
mod map_reduce;
mod metrics;
mod operations;
mod query;
mod reply;
mod server;
mod shadow;
mod shared;
mod socket;
mod tls;
mod translate;
mod upstream;
mod wire;

pub use server::{Config, Proxy};
