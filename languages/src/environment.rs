//! What a task gives to the code that it loads.

use std::{path::PathBuf, sync::Arc};

use shardmill_common::{Result, ids::AttemptId, plan::CodeContext};
use tempfile::TempDir;

use crate::{log::LogBuffer, lookups::Lookups, watchdog::Watchdog};

/// Makes an empty folder on the worker's scratch disk.
pub type NewFolder = Arc<dyn Fn() -> Result<TempDir> + Send + Sync>;

/// Gives the path of the job's file with this hash, on the same disk as new folders. It may block.
pub type FetchFile = Arc<dyn Fn(&str) -> Result<PathBuf> + Send + Sync>;

/// The thread that gets it has a large stack and has entered a tokio runtime, on which it may
/// block.
#[derive(Clone)]
pub struct TaskEnvironment {
    pub attempt: AttemptId,
    /// Its name, for a message about something that it lacks.
    pub worker: String,
    pub context: Arc<CodeContext>,
    pub watchdog: Arc<Watchdog>,
    pub log: Arc<LogBuffer>,
    /// For a map whose stage has any.
    pub lookups: Option<Arc<Lookups>>,
    /// For the code's own objects.
    pub heap_bytes: usize,
    /// For what one document emits, or the values gathered for one call to reduce.
    pub call_bytes: usize,
    pub new_folder: NewFolder,
    pub shipped_file: FetchFile,
}
