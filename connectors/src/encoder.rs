//! Turns one task's records into the documents of its result file, wherever they are going.

use std::sync::Arc;

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, Result, ids::TaskId, job::Shape, json, record::Record,
    text::shortened,
};

use crate::{
    plain,
    sink::{RecordId, Sink},
};

const PREVIEWED_RESULTS: u64 = 10;
const PREVIEW_CHARACTERS: usize = 400;
/// Making JSON of a larger result would cost more than a preview is worth.
const MAX_PREVIEWED_BYTES: usize = 64 * 1024;

/// Numbers the results, refuses any that is too large, and keeps the first few for people to see.
pub struct ResultEncoder {
    /// With none, results are [`plain`].
    sink: Option<Arc<dyn Sink>>,
    shape: Shape,
    next: RecordId,
    preview: Vec<String>,
}

impl ResultEncoder {
    pub(crate) fn new(sink: Option<Arc<dyn Sink>>, shape: Shape, task: TaskId) -> Self {
        Self { sink, shape, next: RecordId { task, ordinal: 0 }, preview: Vec::new() }
    }

    /// Appends the document that `record` becomes, and returns whether it became one.
    pub fn encode(&mut self, record: Record, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        match &self.sink {
            Some(sink) => sink.encode(record, self.shape, self.next, out)?,
            None => plain::encode(record, self.shape, out)?,
        }
        let result = &out[start..];
        if result.is_empty() {
            return Ok(false);
        }
        if result.len() > MAX_DOCUMENT_BYTES {
            return Err(too_large(RawDocument::from_bytes(result)?));
        }
        if self.next.ordinal < PREVIEWED_RESULTS {
            self.add_to_preview(RawDocument::from_bytes(result)?)?;
        }
        self.next.ordinal += 1;
        Ok(true)
    }

    /// The first results, as JSON.
    pub fn preview(&self) -> &[String] {
        &self.preview
    }

    fn add_to_preview(&mut self, result: &RawDocument) -> Result<()> {
        let line = match &self.sink {
            Some(sink) => preview_line(&sink.preview(result)?),
            None => preview_line(result),
        };
        self.preview.push(line);
        Ok(())
    }
}

fn preview_line(result: &RawDocument) -> String {
    let bytes = result.as_bytes().len();
    if bytes <= MAX_PREVIEWED_BYTES
        && let Ok(line) = json::line(result)
    {
        return shortened(&line, PREVIEW_CHARACTERS);
    }
    format!("(a result of {bytes} bytes)")
}

fn too_large(result: &RawDocument) -> Failure {
    let key = json::brief(result.get("_id").ok().flatten().unwrap_or(RawBsonRef::Null));
    let bytes = result.as_bytes().len();
    Failure::data(format!(
        "the result with key {key} is {bytes} bytes, over BSON's limit of 16 MiB"
    ))
}
