//! Fetches each of its jobs' large files from the coordinator, once.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::PathBuf};

use shardmill_common::{Failure, Result, shipped::KeptFiles};
use shardmill_languages::Watchdog;
use shardmill_proto::{FileName, workers_client::WorkersClient};
use shardmill_rpc::{Channel, files, status::to_failure};
use tempfile::TempPath;
use tokio::sync::Mutex;
use tracing::info;

use crate::scratch::Scratch;

/// It is locked while a file is fetched.
#[derive(Default)]
pub struct FileCache(Mutex<KeptFiles<TempPath>>);

impl FileCache {
    /// The file may be deleted later, so a caller links to it.
    pub async fn get(
        &self,
        hash: &str,
        coordinator: WorkersClient<Channel>,
        scratch: &Scratch,
        watchdog: &Watchdog,
    ) -> Result<PathBuf> {
        let mut files = self.0.lock().await;
        if let Some(path) = files.get(hash) {
            return Ok(path.to_path_buf());
        }
        let file = fetch(hash, coordinator, scratch, watchdog).await?;
        let bytes = file.metadata()?.len();
        info!(hash, bytes, "fetched a job's file");
        let path = file.to_path_buf();
        files.add(hash.into(), bytes, file);
        Ok(path)
    }
}

async fn fetch(
    hash: &str,
    mut coordinator: WorkersClient<Channel>,
    scratch: &Scratch,
    watchdog: &Watchdog,
) -> Result<TempPath> {
    let chunks = coordinator.get_file(FileName { hash: hash.into() }).await.map_err(to_failure)?;
    let (file, path) = scratch.new_file()?.into_parts();
    if files::receive(chunks.into_inner(), &file, || watchdog.beat()).await? != hash {
        return Err(Failure::unavailable("a file of the job's arrived damaged"));
    }
    // Later jobs share it, and it may be a program.
    file.set_permissions(Permissions::from_mode(0o500))?;
    Ok(path)
}
