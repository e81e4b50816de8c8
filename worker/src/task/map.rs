//! A map task: gathers what its code needs, maps its input, and makes one file of the output.

use std::sync::Arc;

use shardmill_common::{
    Failure, Result,
    ids::InputId,
    job::Join,
    protocol::{Lookup, MapInput, MapTerms, MapWork, Summary, TaskKind},
};
use shardmill_connectors::ReadOutcome;
use shardmill_languages::Lookups;
use tokio::sync::SetOnce;

use super::{
    borrowing::Borrowing,
    context::TaskContext,
    input::TaskInput,
    join,
    map_loop::MapPass,
    map_threads::map_on_slots,
    output::ThreadOutput,
    skips::Skips,
    summary::{OutputFile, keep_output},
    thread::{SlotThread, compute},
};
use crate::shuffle::{Segment, SortedRuns, each_document};

pub async fn run(task: &Arc<TaskContext>, work: MapWork) -> Result<Summary> {
    let terms = work.terms;
    let input_id = match &work.input {
        MapInput::Splits(splits) => splits.input_id,
        MapInput::Results(_) => InputId::default(),
    };
    let input = TaskInput::open(task, work.input, terms.route.clone()).await?;
    let broadcast = task.fetch(0, &work.broadcast).await?;
    let lookups = load_lookups(task, work.lookups).await?;
    let fields = Arc::new(SetOnce::new());
    let skips = Arc::new(Skips::new(task));
    let pass = Arc::new(MapPass {
        batches: input.read(task, fields.clone(), skips.clone()),
        input: input_id,
        fields,
        shuffle: terms.shuffle,
        broadcast: broadcast.segments.clone(),
        lookups,
        skips,
    });

    let mut outputs = Vec::new();
    let mut reports = Vec::new();
    for share in map_on_slots(task, &pass, borrowing(task, &terms)).await? {
        outputs.push(share.output);
        reports.push(share.report);
    }
    let read = task.unless_stopped(pass.batches.finish()).await??;
    let broadcast = pass.broadcast.clone();
    let file = compute(task, move |thread| write_output(thread, outputs, broadcast)).await?;
    let summary = keep_output(task, file, &reports)?;
    let ReadOutcome { data_moved, was_rerouted } = read;
    pass.skips.finish(Summary { data_moved, was_rerouted, ..summary }).await
}

/// The tables are built once, and all threads share them.
async fn load_lookups(
    task: &Arc<TaskContext>,
    lookups: Vec<Lookup>,
) -> Result<Option<Arc<Lookups>>> {
    if lookups.is_empty() {
        return Ok(None);
    }
    let mut tables = Lookups::new(task.key_order()?, task.worker.budget.sort_bytes());
    for lookup in lookups {
        let results = task.fetch(0, &lookup.outputs).await?;
        let add_table = move |thread: &SlotThread| {
            tables.begin(&lookup.name);
            each_document(&results.segments, |document| {
                thread.beat()?;
                tables.add(document)
            })?;
            Ok(tables)
        };
        tables = compute(task, add_table).await?;
    }
    Ok(Some(Arc::new(tables)))
}

/// `None` unless the map may use more slots than its own. A scan promises no order, and a shuffle
/// keeps none.
fn borrowing(task: &TaskContext, terms: &MapTerms) -> Option<Borrowing> {
    if !terms.is_scan || terms.shuffle.is_none() || task.options.max_slots.is_some() {
        return None;
    }
    let worker = &task.worker;
    let runs_in_worker = worker.languages.runs_in_worker(&task.operator);
    Some(Borrowing::new(worker.slots.total(), worker.cores, runs_in_worker))
}

/// Makes one file of what the threads have left.
fn write_output(
    thread: &SlotThread,
    outputs: Vec<ThreadOutput>,
    broadcast: Vec<Segment>,
) -> Result<OutputFile> {
    let mut outputs = outputs.into_iter();
    let mut all = outputs.next().ok_or_else(|| Failure::internal("a map had no thread"))?;
    for other in outputs {
        let mut runs = all.into_runs()?;
        runs.absorb(other.into_runs()?, thread.scratch())?;
        all = ThreadOutput::Runs(runs);
    }
    match &thread.task.kind {
        TaskKind::Probe { join, .. } => probe(thread, join, all.into_runs()?, broadcast),
        _ => all.into_file(thread),
    }
}

/// Joins the map's own pairs with the side that was broadcast.
fn probe(
    thread: &SlotThread,
    join: &Join,
    mut own: SortedRuns,
    broadcast: Vec<Segment>,
) -> Result<OutputFile> {
    let mut segments = own.segments(0, thread.scratch())?;
    segments.extend(broadcast);
    let mut file = join::write_combinations(thread, join, segments)?;
    file.describe_keys(&own.summary);
    Ok(file)
}
