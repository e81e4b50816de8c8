//! The worker's folder. Every file in it is deleted when its owner is dropped.

use std::path::{Path, PathBuf};

use shardmill_common::{Failure, Result, ids::AttemptId};
use tempfile::{NamedTempFile, TempDir};

pub struct Scratch(TempDir);

impl Scratch {
    /// Makes a folder of its own inside `parent`, so that workers may share a `--dir`.
    pub fn create(parent: Option<&Path>) -> Result<Self> {
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        let folder =
            std::fs::create_dir_all(&parent).and_then(|()| TempDir::with_prefix_in("shardmill-worker-", &parent));
        folder.map(Self).map_err(|error| Failure::settings(format!("--dir {}: {error}", parent.display())))
    }

    pub fn new_file(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::with_prefix_in("spill-", &self.0)?)
    }

    /// Where an attempt's output is, once it is complete.
    pub fn output_of(&self, attempt: AttemptId) -> PathBuf {
        self.0.path().join(attempt.to_string())
    }
}
