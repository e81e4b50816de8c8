//! Files as an input, cut between records, and a folder of them, or one, as a target.
//!
//! They are on disk or in S3: see `storage`. The coordinator and every worker must see the same
//! files at the same paths. [`FileAccess`] says which of them a process lets jobs name.

mod access;
mod batcher;
mod connector;
mod dump_choice;
mod dump_folder;
mod format;
mod input;
mod list;
mod listed;
mod output;
mod plan;
mod read;
mod settings;
mod sink;
mod source;
mod split;
mod staging;
mod storage;
mod success;
mod target;
#[cfg(test)]
mod tests;

pub use access::FileAccess;
pub use connector::FilesConnector;
pub use listed::ListedConnector;
pub use settings::{FILE_ROOT, NAME};
pub use split::{DataFile, FileSplit};
