//! A folder as a target. Workers write parts in a hidden folder beside it, and one rename publishes them.
//!
//! ```text
//! .NAME.shardmill-RANDOM/         parts that are being written
//! .NAME.shardmill-RANDOM/parts/   finished parts, then _SUCCESS; this becomes NAME
//! ```
//!
//! `_SUCCESS` is empty, unless the job may be run again. Then it is one line of JSON, which tells a
//! repeat that the folder is its own: `{version: 1, run, published: {fingerprint, receipt}}`.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use bson::doc;
use shardmill_common::{Failure, MIB, Result, ids::JobId, job::FolderOutput, json};

use super::FileAccess;
use crate::mongo::{Author, Published};

pub const PARTS: &str = "parts";
const SUCCESS: &str = "_SUCCESS";
const VERSION: i32 = 1;

pub struct Folder {
    output: FolderOutput,
    parent: PathBuf,
    name: String,
    author: Author,
    staging: Option<PathBuf>,
}

impl Folder {
    pub fn open(access: &FileAccess, output: &FolderOutput, author: Author) -> Result<Self> {
        let (Some(parent), Some(name)) = (output.path.parent(), output.path.file_name()) else {
            return Err(Failure::settings(format!(
                "{} is no name for a new folder",
                output.path.display()
            )));
        };
        let parent = access
            .resolve_new(parent)
            .map_err(|failure| failure.during("the folder that is to hold the output"))?;
        Ok(Self {
            output: output.clone(),
            parent,
            name: name.to_string_lossy().into(),
            author,
            staging: None,
        })
    }

    pub fn path(&self) -> PathBuf {
        self.parent.join(&self.name)
    }

    pub fn describe(&self) -> String {
        format!(
            "{}: a new folder of {} files",
            self.path().display(),
            self.output.format.extension()
        )
    }

    /// Nothing is ever overwritten.
    pub fn check_is_free(&self) -> Result<()> {
        let is_empty = || self.path().read_dir().is_ok_and(|mut entries| entries.next().is_none());
        match self.path().symlink_metadata() {
            Ok(there) if !(there.is_dir() && is_empty()) => Err(Failure::settings(format!(
                "the output {} exists already; remove it, or name another",
                self.path().display()
            ))),
            _ => Ok(()),
        }
    }

    /// What an earlier run of this job left, if it made the folder.
    pub fn published(&self) -> Option<Published> {
        let text =
            io::read_to_string(File::open(self.path().join(SUCCESS)).ok()?.take(4 * MIB as u64))
                .ok()?;
        let record = json::parse_relaxed(&text).ok()?;
        let is_own = record.get_i32("version").ok()? == VERSION
            && record.get_str("run").ok()? == self.author.run();
        bson::deserialize_from_bson(record.get("published").filter(|_| is_own)?.clone()).ok()
    }

    fn staging_prefix(&self) -> String {
        format!(".{}.shardmill-", self.name)
    }

    /// Makes an empty staging folder, in place of any earlier one of this job.
    pub fn prepare(&mut self) -> Result<PathBuf> {
        self.discard_staging();
        let staging = self.parent.join(format!("{}{}", self.staging_prefix(), JobId::random()));
        fs::create_dir_all(staging.join(PARTS)).map_err(|error| self.failed(error))?;
        Ok(self.staging.insert(staging).clone())
    }

    pub fn publish(&mut self, parts: usize, published: &Published) -> Result<()> {
        let staged = self
            .staging
            .as_ref()
            .ok_or_else(|| Failure::internal("nothing was staged"))?
            .join(PARTS);
        self.check_is_free()?;
        let found = staged.read_dir().map_err(|error| self.failed(error))?.count();
        if found != parts {
            return Err(Failure::data(format!(
                "the workers wrote {parts} parts, but {} has {found}; every host must see the same folder",
                staged.display()
            )));
        }
        let record = doc! {"version": VERSION, "run": self.author.run(), "published": bson::serialize_to_bson(published)?};
        let record =
            if self.author.may_run_again() { json::exact(record) + "\n" } else { String::new() };
        let finish = || {
            let mut success = File::create(staged.join(SUCCESS))?;
            success.write_all(record.as_bytes())?;
            success.sync_all()?;
            File::open(&staged)?.sync_all()?;
            fs::rename(&staged, self.path())
        };
        finish().map_err(|error| self.failed(error))?;
        // The name is taken now, so the staging of any other job for it, dead or alive, is of no use.
        let is_staging = |path: &Path| {
            path.file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(&self.staging_prefix()))
        };
        for path in self.parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
        {
            is_staging(&path).then(|| fs::remove_dir_all(path));
        }
        Ok(())
    }

    pub fn discard_staging(&mut self) {
        // A part that a worker has just begun can make one try fail.
        self.staging
            .take()
            .map(|staging| fs::remove_dir_all(&staging).or_else(|_| fs::remove_dir_all(&staging)));
    }

    fn failed(&self, error: io::Error) -> Failure {
        Failure::refused(format!("cannot create {}: {error}", self.path().display()))
    }
}
