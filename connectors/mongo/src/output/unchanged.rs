//! Leaves out the results that the target has already, byte for byte.
//!
//! Looking a batch up costs the server a fraction of writing it. So that is done for as long as it
//! finds such results, and otherwise only now and then.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use bson::{RawDocument, RawDocumentBuf};

/// A lookup pays if at least one result in so many is unchanged.
const PAYS_AT_ONE_IN: usize = 5;
const BATCHES_BETWEEN_TRIES: u32 = 20;

#[derive(Default)]
pub struct UnchangedFilter {
    batches_to_pass: AtomicU32,
}

impl UnchangedFilter {
    /// Whether to look up the next batch.
    pub fn is_due(&self) -> bool {
        self.batches_to_pass.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    /// Those of `results` that are not among the `stored` documents.
    pub fn changed<'r>(
        &self,
        results: &[&'r RawDocument],
        stored: &[RawDocumentBuf],
    ) -> Vec<&'r RawDocument> {
        let stored: HashSet<_> = stored.iter().map(|document| document.as_bytes()).collect();
        let mut changed = results.to_vec();
        changed.retain(|result| !stored.contains(result.as_bytes()));
        if (results.len() - changed.len()) * PAYS_AT_ONE_IN < results.len() {
            self.batches_to_pass.store(BATCHES_BETWEEN_TRIES, Relaxed);
        }
        changed
    }
}
