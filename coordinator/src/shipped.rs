//! Holds jobs' large files for their workers.
//!
//! Each is a temporary file without a name, so not even a killed coordinator leaves any behind.

use std::{
    fs::File,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use shardmill_common::{Result, shipped::KeptFiles};

/// Clones share the files.
#[derive(Clone, Default)]
pub struct ShippedFiles(Arc<Mutex<KeptFiles<Arc<File>>>>);

impl ShippedFiles {
    /// It counts as a use.
    pub fn get(&self, hash: &str) -> Option<Arc<File>> {
        self.lock().get(hash).cloned()
    }

    pub fn add(&self, hash: String, file: File) -> Result<()> {
        let bytes = file.metadata()?.len();
        self.lock().add(hash, bytes, file.into());
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, KeptFiles<Arc<File>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
