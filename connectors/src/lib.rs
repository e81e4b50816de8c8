//! The stores that jobs read and write. Each plans, scans, stages and publishes without a coordinator.

mod batch;
#[path = "../files/src/lib.rs"]
mod file;
#[path = "../mongo/src/lib.rs"]
pub mod mongo;

use std::sync::Arc;

pub use batch::Batch;
use bson::Document;
pub use file::{FileAccess, Folder, write_part};
use shardmill_common::{
    Failure, Result,
    job::{Code, Input, Job},
    key::Collation,
    plan::{Inherited, Plan, Route, Source, Split},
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
    /// The same, with `label` as the comment of every database operation, so that `currentOp` shows whose it is.
    pub fn for_job(&self, label: &str) -> Self {
        Self { files: self.files.clone(), clients: self.clients.commenting(label) }
    }

    /// Cuts a job's inputs into splits.
    pub async fn plan(&self, job: &Job) -> Result<Plan> {
        let mut plan = Plan::default();
        for input in &job.inputs {
            plan.append(match input {
                Input::Mongo(input) => mongo::plan(&self.clients, input).await?,
                Input::GridFs(input) => mongo::gridfs::plan(&self.clients, input).await?,
                Input::Files(input) => {
                    let (files, input) = (self.files.clone(), input.clone());
                    blocking(move || file::plan(&files, &input)).await?
                }
            });
        }
        let mut inherited = Inherited { collation: job.collation.clone(), ..Inherited::default() };
        let has_javascript = job.parts().any(|part| matches!(part.code, Code::JavaScript { .. }));
        if let (true, Some(input)) = (has_javascript, job.inputs.iter().find_map(Input::collection))
        {
            inherited.stored =
                mongo::stored_functions(&self.clients, input, &mut plan.warnings).await?;
            if inherited.collation.is_none() && job.stages.is_empty() {
                inherited.collation = shared_collation(&plan.sources)?;
            }
        }
        if job.sample.is_some() {
            // They are about cutting, and a sample is not cut.
            plan.warnings.clear();
        }
        plan.warnings.extend(job.ignored.clone());
        Ok(Plan { inherited: Arc::new(inherited), ..plan })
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
            (Input::GridFs(input), Source::Files) => {
                mongo::gridfs::scan(&self.clients, input, &splits, &batches)
                    .await
                    .map(|()| Scanned::default())
            }
            (Input::Files(_), Source::Files) => {
                let files = self.files.clone();
                blocking(move || file::scan(&files, &splits, &batches))
                    .await
                    .map(|()| Scanned::default())
            }
            _ => Err(Failure::internal("a plan was made for another kind of input")),
        }
    }
}

/// The default collation of the collections read, by which the server's `mapReduce` would group keys.
fn shared_collation(sources: &[Source]) -> Result<Option<Document>> {
    let mut own = sources.iter().filter_map(|source| match source {
        Source::Mongo(source) => Some(source.own_collation.as_ref()),
        Source::Files => None,
    });
    let (first, parse) = (own.next().flatten(), |it: Option<&Document>| it.map(Collation::parse));
    if own.any(|other| parse(other) != parse(first)) {
        return Err(Failure::settings(
            "the inputs have different collations; choose one in mongo.input.collation",
        ));
    }
    Ok(first.cloned())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::internal)?
}
