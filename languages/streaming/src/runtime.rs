//! Map and reduce tasks whose code is a program.

use std::sync::atomic::Ordering::Relaxed;

use bson::RawDocument;
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::{Program, Programs},
    json,
    protocol::{Shuffle, Summary},
};
use shardmill_connectors::Scanned;
use tokio::sync::mpsc;

use super::{Reading, Task, joined, seal::Sealer};
use crate::{
    runtime::{
        Pairs, ValueStream,
        program::{Feed, Runner, misbehaved},
    },
    shuffle::Segment,
};

pub fn map(
    task: &Task,
    programs: &Programs,
    reading: Reading,
    shuffle: Option<Shuffle>,
) -> Result<Summary> {
    let (mut runner, mut scanned) = (runner(task, programs, true)?, Scanned::default());
    let feed = async |pipe: &mut Feed| {
        let (sender, mut batches) = mpsc::channel(1);
        let reading = tokio::spawn(reading.send(task.clone(), sender));
        while let Some(batch) = pipe.starving(batches.recv()).await {
            for document in batch.documents()? {
                task.progress.input.fetch_add(1, Relaxed);
                pipe.put(document?).await?;
            }
        }
        pipe.starving(joined(reading)).await.map(|ended| scanned = ended)
    };
    let count = || task.progress.emitted.fetch_add(1, Relaxed);
    let checksum = match (shuffle, &programs.combiner) {
        (None, _) => seal(task, &mut runner, &programs.mapper, feed, count)?,
        (Some(Shuffle { partitions, .. }), None) => {
            sort(task, &mut runner, &programs.mapper, feed, partitions, count)?
        }
        (Some(Shuffle { partitions, .. }), Some(combiner)) => {
            sort(task, &mut runner, &programs.mapper, feed, 1, count)?;
            let sorted = vec![Segment::of_output(&task.workshop.scratch, task.attempt, 0)?];
            sort(
                task,
                &mut runner,
                combiner,
                async |pipe| feed_in_order(task, sorted, pipe).await,
                partitions,
                || 0,
            )?
        }
    };
    Ok(Summary { chunks_moved: scanned.chunks_moved, ..summary(task, runner, checksum) })
}

pub fn reduce(task: &Task, programs: &Programs, segments: Vec<Segment>) -> Result<Summary> {
    let reducer = programs
        .reducer
        .as_ref()
        .ok_or_else(|| Failure::internal("a map-only job was asked to reduce"))?;
    let mut runner = runner(task, programs, false)?;
    let checksum = seal(
        task,
        &mut runner,
        reducer,
        async |pipe| feed_in_order(task, segments, pipe).await,
        || 0,
    )?;
    Ok(summary(task, runner, checksum))
}

fn runner<'a>(task: &'a Task, programs: &'a Programs, is_map: bool) -> Result<Runner<'a>> {
    // The coordinator knows which workers consent, but it is not the one that must be sure.
    if !task.workshop.allow_exec {
        return Err(Failure::refused("this worker was not started with --allow-exec"));
    }
    let variables = vec![
        ("mapreduce_job_id", task.attempt.job.to_string()),
        ("mapreduce_task_attempt_id", task.attempt.to_string()),
        ("mapreduce_task_partition", task.attempt.task.index.to_string()),
        ("mapreduce_task_ismap", is_map.to_string()),
    ];
    Runner::new(programs, task.workshop.scratch.new_folder()?, variables, &task.progress.pulse)
}

fn summary(task: &Task, runner: Runner, checksum: i64) -> Summary {
    Summary { counters: runner.counters.into_iter().collect(), ..task.progress.summary(checksum) }
}

/// Feeds documents so that those with equal `_id`s are neighbours.
async fn feed_in_order(task: &Task, segments: Vec<Segment>, pipe: &mut Feed<'_>) -> Result<()> {
    let (mut merger, mut key) = (task.merger(segments)?, Vec::new());
    while let Some(mut values) = merger.next_key(&mut key)? {
        while let Some(chunk) = values.next_chunk()? {
            for value in Datum::all(chunk) {
                pipe.put(
                    value
                        .value()?
                        .as_document()
                        .ok_or_else(|| Failure::internal("a value is no document"))?,
                )
                .await?;
            }
        }
    }
    Ok(())
}

/// Makes a program's output the task's part of the result.
fn seal(
    task: &Task,
    runner: &mut Runner,
    program: &Program,
    feed: impl AsyncFnOnce(&mut Feed) -> Result<()>,
    count: impl Fn() -> u64,
) -> Result<i64> {
    let mut sealer = Sealer::new(task)?;
    runner.run(program, feed, |document| {
        count();
        sealer.add_document(document)
    })?;
    sealer.finish()
}

/// Makes a program's output the task's output for the shuffle, keyed by `_id`.
fn sort(
    task: &Task,
    runner: &mut Runner,
    program: &Program,
    feed: impl AsyncFnOnce(&mut Feed) -> Result<()>,
    partitions: u32,
    count: impl Fn() -> u64,
) -> Result<i64> {
    let (mut sorter, mut runtime, mut pairs) =
        (task.sorter(partitions, None)?, task.load_runtime()?, Pairs::default());
    runner.run(program, feed, |document: &RawDocument| {
        let no_key = || {
            misbehaved(format!(
                "wrote {}, which has no _id to be its key",
                json::brief(document.into())
            ))
        };
        let key = document.get("_id")?.ok_or_else(no_key)?;
        // As in mongo-hadoop, of an update the reducer gets only the query.
        let is_update = program.writes_updates && document.get("modifiers")?.is_some();
        let value = if is_update && key.as_document().is_some() { key } else { document.into() };
        count();
        pairs.clear();
        pairs.push(|out| {
            [key, value].into_iter().for_each(|it| datum::write(it, out));
            Ok::<_, Failure>(())
        })?;
        sorter.add(&pairs, &mut *runtime)
    })?;
    task.finish_sorting(sorter, &mut *runtime)
}
