//! MongoDB as an input and as a target.

mod catalog;
mod clients;
mod cluster;
mod connection;
mod error;
pub(crate) mod gridfs;
mod locality;
pub mod oracle;
mod output;
mod plan;
mod reader;
mod scan;
mod system_js;

pub use clients::Clients;
pub use connection::{Connection, number};
pub use error::{DbError, DbResult, again_if_cut, retrying};
pub use output::{
    Author, Brake, Claim, LagWatch, Partial, Published, Recalled, Stager, Target, check_id, recall,
    stored_values, write_staged_update,
};
pub(crate) use plan::plan;
pub use reader::Reader;
pub(crate) use scan::scan;
pub(crate) use system_js::stored_functions;
