//! MongoDB as an input and as a target, and GridFS as an input.
//!
//! The coordinator plans an input: it cuts it into splits, finds the hosts on which each is local,
//! and offers collection scans where they cost the servers less. Workers read what was planned.
//! The two tell each other everything through the types of [`planned`] and [`route`].

mod catalog;
mod change_stream;
mod clients;
mod clock;
mod cluster;
mod codes;
mod connection;
mod connector;
mod elections;
mod error;
mod explain;
mod gridfs;
mod input;
mod locality;
pub mod oracle;
pub mod output;
mod plan;
pub mod planned;
mod read;
mod reader;
mod record_ids;
pub mod route;
mod source;
mod system_js;
mod time_zone;
mod uri_options;
mod watched;

pub use clients::Clients;
pub use clock::ServerClock;
pub use connection::{Connection, number};
pub use connector::MongoConnector;
pub use error::{DbError, DbResult, again_if_cut, retrying};
pub use input::{MongoInput, MongoInputSpec, NAME};
pub use reader::Reader;
