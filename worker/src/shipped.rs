//! Fetches each of its jobs' large files from the coordinator, once.

use std::{collections::VecDeque, fs::Permissions, os::unix::fs::PermissionsExt, path::PathBuf};

use shardmill_common::{
    Failure, Result,
    shipped::{MAX_KEPT_BYTES, MAX_KEPT_FILES},
};
use shardmill_languages::Watchdog;
use shardmill_proto::{FileName, workers_client::WorkersClient};
use shardmill_rpc::{Channel, files, status::to_failure};
use tempfile::TempPath;
use tokio::sync::Mutex;
use tracing::info;

use crate::scratch::Scratch;

/// The one that was used longest ago comes first. It is locked while a file is fetched.
#[derive(Default)]
pub struct FileCache(Mutex<VecDeque<CachedFile>>);

struct CachedFile {
    hash: String,
    bytes: u64,
    path: TempPath,
}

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
        let position = files.iter().position(|file| file.hash == hash);
        let file = match position.and_then(|position| files.remove(position)) {
            Some(file) => file,
            None => fetch(hash, coordinator, scratch, watchdog).await?,
        };
        let path = file.path.to_path_buf();
        files.push_back(file);
        while files.len() > MAX_KEPT_FILES
            || files.iter().map(|it| it.bytes).sum::<u64>() > MAX_KEPT_BYTES
        {
            files.pop_front();
        }
        Ok(path)
    }
}

async fn fetch(
    hash: &str,
    mut coordinator: WorkersClient<Channel>,
    scratch: &Scratch,
    watchdog: &Watchdog,
) -> Result<CachedFile> {
    let chunks = coordinator.get_file(FileName { hash: hash.into() }).await.map_err(to_failure)?;
    let (file, path) = scratch.new_file()?.into_parts();
    if files::receive(chunks.into_inner(), &file, || watchdog.beat()).await? != hash {
        return Err(Failure::unavailable("a file of the job's arrived damaged"));
    }
    // Later jobs share it, and it may be a program.
    file.set_permissions(Permissions::from_mode(0o500))?;
    let bytes = file.metadata()?.len();
    info!(hash, bytes, "fetched a job's file");
    Ok(CachedFile { hash: hash.into(), bytes, path })
}
