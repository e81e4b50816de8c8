//! What the rounds of an incremental job have done before its present one.

use std::time::Duration;

use shardmill_common::job::MAX_LISTED_SKIPS;
use shardmill_proto::{Phase, Receipt};

use super::history::seconds;

/// A job that follows its input for months must not gather these without end.
const MAX_WARNINGS: usize = 1000;
const MAX_COUNTERS: usize = 1000;

#[derive(Clone, Default)]
pub struct EarlierRounds {
    /// Only its totals and its warnings count, and what it says of the last build's splits.
    pub(super) receipt: Receipt,
    /// When the last build ended.
    pub(super) built: Option<Duration>,
}

impl EarlierRounds {
    pub(super) fn has_any(&self) -> bool {
        self.receipt.incremental.is_some()
    }

    /// Adds them to the receipt of the present round.
    pub(super) fn add_totals_to(&self, receipt: &mut Receipt) {
        let earlier = &self.receipt;
        receipt.input_documents += earlier.input_documents;
        receipt.compiled_documents += earlier.compiled_documents;
        receipt.emitted += earlier.emitted;
        receipt.output_documents += earlier.output_documents;
        receipt.retries += earlier.retries;
        receipt.speculative += earlier.speculative;
        receipt.skipped_documents += earlier.skipped_documents;
        receipt.skipped.extend_from_slice(&earlier.skipped);
        receipt.skipped.truncate(MAX_LISTED_SKIPS as usize);
        for (name, amount) in earlier.counters.iter().take(MAX_COUNTERS) {
            let total = receipt.counters.entry(name.clone()).or_default();
            *total = total.saturating_add(*amount);
        }
        for warning in &earlier.warnings {
            if receipt.warnings.len() < MAX_WARNINGS && !receipt.warnings.contains(warning) {
                receipt.warnings.push(warning.clone());
            }
        }
    }

    /// For a refresh, which has no splits, and whose time is one phase with that of the others.
    pub(super) fn add_last_build_to(
        &self,
        receipt: &mut Receipt,
        submitted: Duration,
        now: Duration,
    ) {
        let build = &self.receipt;
        receipt.splits = build.splits;
        receipt.finished_splits = build.finished_splits;
        receipt.local_splits = build.local_splits;
        receipt.not_local.clone_from(&build.not_local);
        receipt.phases = build.phases.iter().filter(|it| it.name != "refresh").cloned().collect();
        let seconds = seconds(now - self.built.unwrap_or(submitted));
        receipt.phases.push(Phase { name: "refresh".into(), seconds, ..Phase::default() });
    }
}
