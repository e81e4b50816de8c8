//! The end of a map or a reduce: its one file is put in place, and described to the coordinator.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use shardmill_common::{
    Result,
    protocol::{Statistics, Summary},
};
use shardmill_languages::CodeReport;
use tempfile::TempPath;

use super::context::TaskContext;
use crate::shuffle::PairSummary;

/// A complete file, which is deleted unless it becomes its attempt's output.
pub struct OutputFile {
    pub path: TempPath,
    /// It does not depend on the order of the records.
    pub checksum: u64,
    null_keys: u64,
    pub statistics: Statistics,
}

impl OutputFile {
    pub fn new(path: TempPath, checksum: u64) -> Self {
        Self { path, checksum, null_keys: 0, statistics: Statistics::default() }
    }

    /// Notes what is known of the keys of the pairs that went into it.
    pub fn describe_keys(&mut self, pairs: &PairSummary) {
        self.null_keys = pairs.null_keys;
        self.statistics.heavy_keys = pairs.heavy_keys();
    }
}

/// Makes `file` the attempt's output. `reports` are those of the runtimes that made it.
pub fn keep_output(
    task: &TaskContext,
    file: OutputFile,
    reports: &[CodeReport],
) -> Result<Summary> {
    let path = task.worker.scratch.output_of(task.attempt);
    file.path.persist(path).map_err(|failed| failed.error)?;
    let read_bytes = task.status.read_bytes.load(Relaxed);
    Ok(Summary {
        counts: task.status.counts(),
        checksum: file.checksum as i64,
        null_keys: file.null_keys,
        statistics: Some(Box::new(Statistics { read_bytes, ..file.statistics })),
        ..of_reports(reports)
    })
}

/// As much of a summary as job code gives.
pub fn of_reports(reports: &[CodeReport]) -> Summary {
    Summary {
        compiled_documents: reports.iter().map(|report| report.compiled_documents).sum(),
        counters: totals(reports.iter().flat_map(|report| &report.counters)),
        warnings: totals(reports.iter().flat_map(|report| &report.warnings)),
        ..Summary::default()
    }
}

fn totals<'a>(amounts: impl Iterator<Item = &'a (String, i64)>) -> Vec<(String, i64)> {
    let mut totals: BTreeMap<String, i64> = BTreeMap::new();
    for (name, amount) in amounts {
        let total = totals.entry(name.clone()).or_default();
        *total = total.saturating_add(*amount);
    }
    totals.into_iter().collect()
}
