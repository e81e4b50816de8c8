//! The stores that jobs read and write. Each plans, scans, stages and publishes without a coordinator.

mod batch;
mod file;
pub mod mongo;

use std::path::Path;

pub use batch::Batch;
pub use file::FileAccess;
use shardmill_common::{
    Failure, Result,
    job::{Input, Job},
    plan::{Plan, Route, Source, Split},
};
use tokio::sync::mpsc;

/// What a process may reach, and its open connections.
#[derive(Clone, Default)]
pub struct Connectors {
    pub files: FileAccess,
    pub clients: mongo::Clients,
}

/// What is known once a scan has ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scanned {
    /// A chunk that was read may have left its shard. The scan is still exact.
    pub chunks_moved: bool,
}

impl Connectors {
    /// Cuts a job's input into splits.
    pub async fn plan(&self, job: &Job) -> Result<Plan> {
        match &job.input {
            Input::Mongo(input) => mongo::plan(&self.clients, input, job.split_bytes).await,
            Input::File(path) => {
                let (path, split_bytes) = (self.files.resolve(path)?, job.split_bytes);
                blocking(move || file::plan(&path, split_bytes)).await
            }
        }
    }

    /// Sends every document of `splits` to `batches`. They are all there only if this returns `Ok`.
    pub async fn scan(
        &self,
        input: &Input,
        source: &Source,
        splits: Vec<Split>,
        route: &Route,
        batches: mpsc::Sender<Batch>,
    ) -> Result<Scanned> {
        match (input, source) {
            (Input::Mongo(input), Source::Mongo(source)) => {
                mongo::scan(&self.clients, input, source, &splits, route, &batches).await
            }
            (Input::File(_), Source::File(source)) => {
                let source = source.clone();
                self.files.resolve(Path::new(&source.path))?;
                blocking(move || file::scan(&source, &splits, &batches)).await.map(|()| Scanned::default())
            }
            _ => Err(Failure::internal("a plan was made for another kind of input")),
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::internal)?
}
