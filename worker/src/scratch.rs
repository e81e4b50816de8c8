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
    /// Makes a folder of its own inside `parent`, so that workers may share a `--dir`, and deletes those of the dead.
    pub fn create(parent: Option<&Path>) -> Result<Self> {
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        let create = || {
            fs::create_dir_all(&parent)?;
            sweep(&parent)?;
            // It takes its name only once it is locked, or another worker could sweep it in between.
            let (new, folder) = (
                tempfile::Builder::new()
                    .permissions(Permissions::from_mode(0o700))
                    .tempdir_in(&parent)?,
                parent.join(format!("{PREFIX}{}", JobId::random())),
            );
            let lock = File::open(&new)?;
            lock.try_lock()?;
            fs::rename(new.keep(), &folder)?;
            io::Result::Ok(Self { folder, _lock: lock })
        };
        create().map_err(|error| Failure::settings(format!("--dir {}: {error}", parent.display())))
    }

    pub fn new_file(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::with_prefix_in("spill-", &self.folder)?)
    }

    pub fn new_folder(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("work-", &self.folder)?)
    }

    pub fn bytes(&self) -> u64 {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    /// Where an attempt's output is, once it is complete.
    pub fn output_of(&self, attempt: AttemptId) -> PathBuf {
        self.folder.join(attempt.to_string())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

fn sweep(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_a_workers = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_a_workers && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
    Ok(())
}
