//! A folder as a target. Workers write parts in a hidden folder beside it, and one rename
//! publishes them.
//!
//! ```text
//! .NAME.shardmill-RANDOM/         parts that are being written
//! .NAME.shardmill-RANDOM/parts/   finished parts, then _SUCCESS; this becomes NAME
//! ```

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, Result, ids::JobId};
use shardmill_connectors::{JobRun, Published};

use crate::{access::FileAccess, success};

#[derive(Clone)]
pub struct TargetFolder {
    /// With links resolved, and so with a parent.
    path: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StagingFolder {
    pub path: PathBuf,
}

impl TargetFolder {
    pub fn resolve(access: &FileAccess, path: &Path) -> Result<Self> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            let path = path.display();
            return Err(Failure::settings(format!("{path} is no name for a new folder")));
        };
        let parent = access
            .resolve_new(parent)
            .map_err(|failure| failure.during("the folder that is to hold the output"))?;
        Ok(Self { path: parent.join(name) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Nothing is ever overwritten, but for an empty folder.
    pub fn check_is_free(&self) -> Result<()> {
        let Ok(existing) = self.path.symlink_metadata() else { return Ok(()) };
        let is_empty = self.path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if existing.is_dir() && is_empty {
            return Ok(());
        }
        Err(Failure::settings(format!(
            "the output {} exists already; remove it, or name another",
            self.path.display()
        )))
    }

    /// What the job with the label `run` left, if it made the folder.
    pub fn published_by(&self, run: &str) -> Result<Option<Published>> {
        success::read(&self.path, run)
    }

    pub fn create_staging(&self) -> Result<StagingFolder> {
        let name = format!("{}{}", self.staging_prefix(), JobId::random());
        let staging = StagingFolder { path: self.path.with_file_name(name) };
        fs::create_dir_all(staging.parts()).map_err(|error| self.cannot_create(error))?;
        Ok(staging)
    }

    /// Makes the `expected` number of finished parts into the folder.
    pub fn publish(
        &self,
        staging: &StagingFolder,
        expected: usize,
        run: &JobRun,
        record: Published,
    ) -> Result<()> {
        self.check_is_free()?;
        let parts = staging.parts();
        let found = parts.read_dir().map_err(|error| self.cannot_create(error))?.count();
        if found != expected {
            return Err(Failure::data(format!(
                "the workers wrote {expected} parts, but {} has {found}; every host must see the \
                 same folder",
                parts.display()
            )));
        }
        success::write(&parts, run, record)
            .and_then(|()| File::open(&parts)?.sync_all())
            .and_then(|()| fs::rename(&parts, &self.path))
            .map_err(|error| self.cannot_create(error))?;
        self.discard_all_staging();
        Ok(())
    }

    /// Once the name is taken, the staging of any other job for it, dead or alive, is of no use.
    fn discard_all_staging(&self) {
        let Some(Ok(neighbours)) = self.path.parent().map(Path::read_dir) else { return };
        let prefix = self.staging_prefix();
        for neighbour in neighbours.flatten() {
            if neighbour.file_name().to_string_lossy().starts_with(&prefix) {
                fs::remove_dir_all(neighbour.path()).ok();
            }
        }
    }

    fn staging_prefix(&self) -> String {
        format!(".{}.shardmill-", self.path.file_name().unwrap_or_default().display())
    }

    fn cannot_create(&self, error: io::Error) -> Failure {
        Failure::refused(format!("cannot create {}: {error}", self.path.display()))
    }
}

impl StagingFolder {
    /// The same folder as a worker sees it, if it may.
    pub fn resolve(&self, access: &FileAccess) -> Result<Self> {
        match access.resolve(&self.path) {
            Ok(path) => Ok(Self { path }),
            Err(failure) => Err(failure.advise("every worker must see the output's folder")),
        }
    }

    /// Where finished parts go.
    pub fn parts(&self) -> PathBuf {
        self.path.join("parts")
    }

    pub fn discard(&self) -> io::Result<()> {
        // A part that a worker has just begun can make one try fail.
        fs::remove_dir_all(&self.path).or_else(|_| fs::remove_dir_all(&self.path))
    }
}
