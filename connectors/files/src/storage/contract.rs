//! What the rest of this crate needs of a place that keeps files.

use std::{
    io::{self, Read, Seek, Write},
    path::Path,
    time::SystemTime,
};

use shardmill_common::{Failure, Result};

/// A folder has a file of this name while it is published one part at a time.
pub const INCOMPLETE: &str = "_INCOMPLETE";

/// Every method blocks, and must be called from one of tokio's threads for that.
pub trait FileStorage: Send + Sync {
    /// It follows no link at the end of the path.
    fn kind(&self, path: &Path) -> io::Result<Option<EntryKind>>;

    /// It fails for anything but a regular file.
    fn version(&self, path: &Path) -> io::Result<FileVersion>;

    /// Reading may fail, or give other bytes, once the file is no longer of this version.
    fn open(&self, path: &Path, version: &FileVersion) -> io::Result<Box<dyn FileContent>>;

    /// The names directly in a folder. One that does not exist has none.
    fn names_in(&self, folder: &Path) -> io::Result<Vec<String>>;

    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// The file appears whole or not at all, in a folder that has been created.
    fn write(&self, path: &Path, fill: Fill) -> Result<()>;

    /// Removes a file, or a folder with all that is in it, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Gives a finished file its name.
    fn publish_file(&self, publication: FilePublication) -> io::Result<()>;

    /// The same for a folder of parts that has its `_SUCCESS`. The target has that only while it is
    /// whole. After an `Err` it is untouched, and `Some` means that this stopped part-way.
    fn publish_folder(&self, publication: FilePublication) -> io::Result<Option<Failure>>;
}

/// Writes all of a file's bytes.
pub type Fill<'a> = &'a mut dyn FnMut(&mut (dyn Write + Send)) -> Result<()>;

pub trait FileContent: Read + Seek + Send {}

impl<T: Read + Seek + Send> FileContent for T {}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryKind {
    File,
    Folder,
    Other,
}

#[derive(Clone, Debug)]
pub struct FileVersion {
    pub bytes: u64,
    pub modified: SystemTime,
    /// An object's `ETag`. Its time is less exact, and differs between a listing and a header.
    pub tag: Option<String>,
}

impl FileVersion {
    pub fn is(&self, other: &Self) -> bool {
        self.bytes == other.bytes
            && self.tag == other.tag
            && (self.tag.is_some() || self.modified == other.modified)
    }
}

#[derive(Clone, Copy)]
pub struct FilePublication<'a> {
    pub staged: &'a Path,
    pub target: &'a Path,
    /// Whether the target may exist.
    pub replaces: bool,
    /// The label of the job.
    pub run: &'a str,
}
