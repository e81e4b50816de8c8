//! Holds jobs' large files for their workers, and drops those that were used longest ago.
//!
//! Each is a temporary file without a name, so not even a killed coordinator leaves any behind.

use std::{
    collections::VecDeque,
    fs::File,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use shardmill_common::{
    Result,
    shipped::{MAX_KEPT_BYTES, MAX_KEPT_FILES},
};

/// Clones share the files.
#[derive(Clone, Default)]
pub struct ShippedFiles(Arc<Mutex<VecDeque<HeldFile>>>);

struct HeldFile {
    hash: String,
    bytes: u64,
    file: Arc<File>,
}

impl ShippedFiles {
    /// It counts as a use.
    pub fn get(&self, hash: &str) -> Option<Arc<File>> {
        let mut files = self.lock();
        let position = files.iter().position(|it| it.hash == hash)?;
        let found = files.remove(position)?;
        let file = found.file.clone();
        files.push_back(found);
        Some(file)
    }

    pub fn add(&self, hash: String, file: File) -> Result<()> {
        let bytes = file.metadata()?.len();
        let mut files = self.lock();
        files.retain(|it| it.hash != hash);
        files.push_back(HeldFile { hash, bytes, file: file.into() });
        while files.len() > MAX_KEPT_FILES
            || files.iter().map(|it| it.bytes).sum::<u64>() > MAX_KEPT_BYTES
        {
            files.pop_front();
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<HeldFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
