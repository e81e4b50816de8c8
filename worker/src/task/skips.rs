//! The documents that a map task leaves out because its code failed on them.

use bson::RawDocument;
use shardmill_common::{Failure, FailureKind, Result, json, protocol::Skipped, text};

use super::Task;

/// A thousand errors of this length still make a small receipt.
const ERROR_CHARACTERS: usize = 400;

pub struct Skips<'a> {
    task: &'a Task,
    pub skipped: Vec<Skipped>,
}

impl<'a> Skips<'a> {
    pub fn new(task: &'a Task) -> Self {
        Self { task, skipped: Vec::new() }
    }

    /// How many more the job allows.
    pub fn left(&self) -> u64 {
        self.task.job.max_failed_documents - self.skipped.len() as u64
    }

    /// Returns the failure, unless the job allows the document to be left out.
    pub fn add(&mut self, document: Option<&RawDocument>, failure: Failure) -> Result<()> {
        let (allowed, pulse) = (self.task.job.max_failed_documents, &self.task.progress.pulse);
        let Some(document) = document.filter(|_| failure.kind == FailureKind::JobCode) else {
            return Err(failure);
        };
        if allowed == 0 || pulse.is_halted() {
            pulse.voice.blame(document);
            return Err(failure);
        }
        let id = json::brief(document.get("_id")?.unwrap_or(document.into()));
        let skipped = Skipped { id, error: text::shortened(&failure.message, ERROR_CHARACTERS) };
        if self.left() == 0 {
            return Err(skipped.beyond(allowed));
        }
        self.skipped.push(skipped);
        Ok(())
    }
}
