//! Cassandra as a source and a sink.
//!
//! `read` cuts the token ring into splits, and pages through each on one of its replicas. `write`
//! checks and stages a job's results, and then writes them all with one timestamp. `values` turns
//! CQL's values into BSON's and back. The modules beside them are what both sides need in order to
//! reach a table.

mod cluster;
mod connector;
mod cql;
mod endpoint;
mod error;
mod pager;
mod read;
mod retry;
mod schema;
mod sessions;
mod settings;
mod tls;
mod values;
mod write;

pub use connector::CassandraConnector;
pub use read::describe;
