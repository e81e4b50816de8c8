//! Where files are kept: on `disk`, or in `s3`. A path says which.

mod contract;
mod disk;
pub mod s3;

use std::{io, path::Path, sync::Arc};

pub use contract::{EntryKind, FileContent, FilePublication, FileStorage, FileVersion, INCOMPLETE};

pub fn is_in_bucket(path: &Path) -> bool {
    shardmill_common::uri::is_in_bucket(&path.to_string_lossy())
}

pub fn of(path: &Path) -> io::Result<Arc<dyn FileStorage>> {
    Ok(if is_in_bucket(path) { s3::S3Bucket::of(path)? } else { Arc::new(disk::Disk) })
}

/// A file as it is now.
pub fn open(path: &Path) -> io::Result<Box<dyn FileContent>> {
    let storage = of(path)?;
    storage.open(path, &storage.version(path)?)
}
