//! The worker's folder. Every file in it is deleted when its owner is dropped.
//!
//! A worker locks its folder for as long as it lives, so one that can be locked is a dead worker's.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use shardmill_common::{
    Failure, Result,
    ids::{AttemptId, JobId},
};
use tempfile::{NamedTempFile, TempDir};

const PREFIX: &str = "shardmill-worker-";

pub struct Scratch {
    folder: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Makes a folder of its own inside `parent`, so that workers may share a `--dir`, and deletes
    /// the folders of dead workers.
    pub fn create(parent: Option<&Path>) -> Result<Self> {
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        Self::create_in(&parent)
            .map_err(|error| Failure::settings(format!("--dir {}: {error}", parent.display())))
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        remove_abandoned_folders(parent)?;
        // It takes its name only once it is locked, or another worker could delete it in between.
        let private = Permissions::from_mode(0o700);
        let unnamed = tempfile::Builder::new().permissions(private).tempdir_in(parent)?;
        let lock = File::open(&unnamed)?;
        lock.try_lock()?;
        let folder = parent.join(format!("{PREFIX}{}", JobId::random()));
        fs::rename(unnamed.keep(), &folder)?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn new_file(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::with_prefix_in("spill-", &self.folder)?)
    }

    pub fn new_folder(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("work-", &self.folder)?)
    }

    pub fn bytes(&self) -> u64 {
        let Ok(entries) = fs::read_dir(&self.folder) else { return 0 };
        let files = entries.flatten().filter_map(|entry| entry.metadata().ok());
        files.map(|file| file.len()).sum()
    }

    /// Where an attempt's output is, once it is complete.
    pub fn output_of(&self, attempt: AttemptId) -> PathBuf {
        self.folder.join(attempt.to_string())
    }

    pub fn remove(&self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.remove();
    }
}

fn remove_abandoned_folders(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_a_workers = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_a_workers && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
    Ok(())
}
