//! The documents that a map task leaves out because its code failed on them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bson::RawDocument;
use shardmill_common::{Failure, Result, json, protocol::Skipped, text};

/// A thousand errors of this length still make a small receipt.
const ERROR_CHARACTERS: usize = 400;

/// All the threads of an attempt share one, and so one limit.
pub struct Skips {
    allowed: u64,
    skipped: Mutex<Vec<Skipped>>,
}

impl Skips {
    pub fn new(allowed: u64) -> Self {
        Self { allowed, skipped: Mutex::default() }
    }

    pub fn are_allowed(&self) -> bool {
        self.allowed > 0
    }

    /// How many more the job allows.
    pub fn left(&self) -> u64 {
        self.allowed - self.lock().len() as u64
    }

    /// Fails if that is one too many.
    pub fn add(&self, document: &RawDocument, failure: &Failure) -> Result<()> {
        let one_more = Skipped {
            id: json::brief(document.get("_id")?.unwrap_or(document.into())),
            error: text::shortened(&failure.message, ERROR_CHARACTERS),
        };
        let mut skipped = self.lock();
        if skipped.len() as u64 == self.allowed {
            return Err(one_more.beyond(self.allowed));
        }
        skipped.push(one_more);
        Ok(())
    }

    pub fn all(&self) -> Vec<Skipped> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Skipped>> {
        self.skipped.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
