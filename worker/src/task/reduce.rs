//! A reduce task: merges its partition of every map's output, and calls its runtime once.

use std::sync::Arc;

use shardmill_common::{
    Result,
    protocol::{ReduceWork, Summary, TaskKind},
};
use shardmill_languages::CodeReport;

use super::{
    context::TaskContext,
    incremental, join,
    output::TaskOutput,
    reduce_loop::ReduceLoop,
    sort,
    summary::{OutputFile, keep_output},
    thread::{SlotThread, compute},
};
use crate::shuffle::Segment;

pub async fn run(task: &Arc<TaskContext>, work: ReduceWork) -> Result<Summary> {
    let fetched = task.fetch(work.partition, &work.inputs).await?;
    let segments = fetched.segments.clone();
    let mut reduced = compute(task, move |thread| reduce(thread, work, segments)).await?;
    reduced.file.statistics.fetched_bytes = fetched.bytes;
    keep_output(task, reduced.file, &[reduced.report])
}

struct ReducedPartition {
    file: OutputFile,
    report: CodeReport,
}

fn reduce(
    thread: &SlotThread,
    work: ReduceWork,
    segments: Vec<Segment>,
) -> Result<ReducedPartition> {
    let task = &thread.task;
    let mut runtime = thread.load_runtime(None)?;
    let (file, warnings) = match &task.kind {
        TaskKind::Join(join) if task.operator.code.is_none() => {
            (join::write_combinations(thread, join, segments)?, Vec::new())
        }
        TaskKind::Incremental { .. } => {
            incremental::build_partition(thread, &mut *runtime, work.partition, segments)?
        }
        kind => {
            let output = TaskOutput::for_reduce(thread, work.route)?;
            let mut keys = ReduceLoop::open(thread, segments, task.operator.combine, output)?;
            match kind {
                TaskKind::Sort(sort) => sort::write_in_order(sort, &mut keys)?,
                _ => runtime.reduce(&mut keys)?,
            }
            let warnings = keys.take_warnings();
            (keys.finish(runtime.reducer())?.into_file(thread)?, warnings)
        }
    };
    let mut report = runtime.finish();
    thread.note_counts(&report);
    report.warnings.extend(warnings.into_iter().map(|warning| (warning, 0)));
    Ok(ReducedPartition { file, report })
}
