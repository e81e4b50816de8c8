//! What the coordinator does with documents that workers have delivered to it, other than hand
//! them to the client.

use std::sync::Arc;

use bson::RawDocument;
use shardmill_common::{
    Result, datum,
    ids::{TaskId, TaskSetId},
    job::{Destination, Job, Output, Shape},
    plan::{Route, Staging},
    record::Record,
};
use shardmill_connectors::{Connectors, JobRun, ResultFile, WriteRequest, run_blocking};

use crate::results::SpoolExtent;

/// Each takes a request to the target, and the log keeps only so much.
const MAX_PREVIEWED: usize = 1000;

/// Writes the descriptions of a job's failed records to the staging of their `output`.
pub async fn stage_failed(
    connectors: &Connectors,
    output: &Output,
    run: &JobRun,
    staging: Staging,
    extents: Vec<SpoolExtent>,
) -> Result<()> {
    let Staging::Store(staging) = staging else { return Ok(()) };
    let destination = Destination::Store(output.clone());
    let request = WriteRequest {
        results: Arc::new(SpooledFile { connectors: connectors.clone(), destination, extents }),
        part: 0,
        is_only_part: true,
        staging,
        route: Route::Default,
        is_replay: false,
        limiter: run.limiter.clone(),
        timeout: None,
    };
    connectors.sink(output, &run.label())?.write(request).await
}

struct SpooledFile {
    connectors: Connectors,
    destination: Destination,
    extents: Vec<SpoolExtent>,
}

impl ResultFile for SpooledFile {
    fn for_each_block(&self, visit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let task = TaskId { set: TaskSetId(0), index: 0 };
        let mut encoder = self.connectors.encoder(&self.destination, Shape::Value, task)?;
        for extent in &self.extents {
            let mut block = Vec::new();
            for document in datum::documents(&extent.read()?) {
                encoder.encode(Record::Document(document?), &mut block)?;
            }
            visit(block)?;
        }
        Ok(())
    }
}

/// Lines that show what a sample's results would do to its target. They say so if that cannot be
/// found out, since the sample has succeeded all the same.
pub async fn preview_changes(
    connectors: &Connectors,
    job: &Job,
    label: &str,
    extents: Vec<SpoolExtent>,
) -> Vec<String> {
    let Some(output) = &job.previewed_output else { return Vec::new() };
    let mut lines = Vec::new();
    let previewing = async {
        let sink = connectors.sink(output, label)?;
        let mut left = MAX_PREVIEWED;
        for extent in extents {
            let bytes = run_blocking(move || extent.read()).await?;
            let results: Vec<&RawDocument> =
                datum::documents(&bytes).take(left).collect::<Result<_>>()?;
            left -= results.len();
            lines.extend(sink.preview_changes(&results).await?);
        }
        Result::<()>::Ok(())
    };
    if let Err(failure) = previewing.await {
        lines.push(format!(
            "what the sample would change in {} cannot be shown: {failure}",
            output.shown
        ));
    }
    lines
}
