//! Map and reduce tasks whose code is Python, which is given many documents or keys at a time.

use std::sync::atomic::Ordering::Relaxed;

use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::{Combine, Python},
    protocol::{Shuffle, Summary},
};
use shardmill_connectors::{Batch, Scanned};
use tokio::sync::mpsc;

use super::{Task, fold::Results, seal::Sealer, skips::Skips};
use crate::{
    runtime::{
        NoFunctions, ValueStream,
        python::{Groups, Process, Session},
    },
    shuffle::Merger,
};

/// Large enough that the cost of a request is lost, and small enough for its objects to stay in the processor's cache.
const REQUEST_BYTES: usize = 64 * 1024;
/// Small documents take many times more room as Python objects than as bytes.
const SWELLING: usize = 16;

pub fn map<F: Future<Output = Result<Scanned>> + Send + 'static>(
    task: &Task,
    python: &Python,
    scan: impl FnOnce(mpsc::Sender<Batch>) -> F,
    shuffle: Option<Shuffle>,
) -> Result<Summary> {
    let (mut session, mut skips) = (begin(task, python)?, Skips::new(task));
    session.set_up()?;
    let (scanned, checksum) = match shuffle {
        Some(Shuffle { partitions, combine }) => {
            let mut sorter = task.sorter(partitions, None)?;
            let flush = |session: &mut Session| {
                session.flush(combine, |key, is_combined, values| sorter.add_group(key, is_combined, values))
            };
            (feed(task, python, &mut session, scan, &mut skips, flush)?, task.finish_sorting(sorter, &mut NoFunctions)?)
        }
        None => {
            let mut sealer = Sealer::new(task)?;
            let flush = |session: &mut Session| {
                session.flush(Combine::Never, |key, _, values| {
                    Datum::all(values).try_for_each(|value| sealer.add_pair(key, value))
                })
            };
            (feed(task, python, &mut session, scan, &mut skips, flush)?, sealer.finish()?)
        }
    };
    Ok(Summary { chunks_moved: scanned.chunks_moved, skipped: skips.skipped, ..end(task, session, checksum) })
}

/// Maps all that `scan` reads, and calls `flush` whenever the process holds enough, and at the end.
fn feed<F: Future<Output = Result<Scanned>> + Send + 'static>(
    task: &Task,
    python: &Python,
    session: &mut Session,
    scan: impl FnOnce(mpsc::Sender<Batch>) -> F,
    skips: &mut Skips,
    mut flush: impl FnMut(&mut Session) -> Result<()>,
) -> Result<Scanned> {
    let heap_bytes = task.workshop.budget.heap_bytes();
    let (most_documents, most_bytes) = match python.batch_documents {
        Some(documents) => (documents, heap_bytes / SWELLING),
        None => (u64::MAX, REQUEST_BYTES),
    };
    let mut send = |mut documents: &[u8]| {
        while !documents.is_empty() {
            let mapped = session.map(documents, python.batch_documents.is_some(), skips.left())?;
            for (at, failure) in mapped.failures {
                skips.add(datum::documents(documents).nth(at).transpose()?, failure)?;
            }
            task.progress.input.fetch_add(mapped.documents as u64, Relaxed);
            task.progress.emitted.fetch_add(mapped.emitted, Relaxed);
            let done = datum::documents(documents).take(mapped.documents).flatten().map(|it| it.as_bytes().len());
            documents = &documents[done.sum()..];
            if mapped.is_full {
                flush(session)?;
            }
        }
        Ok::<_, Failure>(())
    };
    let (mut documents, mut count) = (Vec::new(), 0);
    let scanned = task.for_each_batch(scan, |batch| {
        for document in batch.documents()? {
            documents.extend_from_slice(document?.as_bytes());
            count += 1;
            if count >= most_documents || documents.len() >= most_bytes {
                send(&documents)?;
                count = 0;
                documents.clear();
            }
        }
        Ok(())
    })?;
    send(&documents)?;
    flush(session).map(|()| scanned)
}

pub fn reduce(
    task: &Task,
    python: &Python,
    mut merger: Merger,
    combine: Combine,
    mut results: Results,
) -> Result<Summary> {
    let (mut session, mut groups, mut key) = (begin(task, python)?, Groups::default(), Vec::new());
    let mut reduce_all = |session: &mut Session, groups: Groups| {
        let values = session.reduce(&groups, combine, true)?;
        let mut pairs = groups.keys.iter().zip(Datum::all(&values));
        pairs.try_for_each(|(key, value)| results.add(Datum::first(key)?, value, &mut refold(session)))
    };
    while let Some(mut values) = merger.next_key(&mut key)? {
        let key = Datum::first(&key)?;
        let (gathered, has_partials) = gather(task, &mut session, key, &mut values, combine)?;
        groups.push(key, has_partials, &gathered)?;
        if groups.bytes() >= REQUEST_BYTES {
            reduce_all(&mut session, std::mem::take(&mut groups))?;
        }
    }
    reduce_all(&mut session, groups)?;
    let checksum = results.finish(&mut refold(&mut session))?;
    Ok(end(task, session, checksum))
}

/// A key's values, combined on the way if they are too many for one call, and whether any came out of a combiner.
fn gather(
    task: &Task,
    session: &mut Session,
    key: Datum,
    values: &mut dyn ValueStream,
    combine: Combine,
) -> Result<(Vec<u8>, bool)> {
    let (heap_bytes, mut gathered, mut folded_bytes) = (task.workshop.budget.heap_bytes(), Vec::new(), 0);
    while let Some(chunk) = values.next_chunk()? {
        if combine != Combine::Never && gathered.len() >= (heap_bytes / SWELLING / 2).max(2 * folded_bytes) {
            let mut part = Groups::default();
            part.push(key, true, &gathered)?;
            gathered = session.reduce(&part, combine, false)?;
            folded_bytes = gathered.len();
        }
        if gathered.len() > heap_bytes / 2 {
            return Err(Failure::job_code(format!(
                "the key {key} has more values than fit in memory; raise the worker's --memory, \
                 or write a reduce that can take its own results"
            )));
        }
        gathered.extend_from_slice(chunk);
    }
    Ok((gathered, folded_bytes > 0 || values.had_partials()))
}

fn refold<'a>(session: &'a mut Session) -> impl FnMut(Datum, &[u8], &[u8]) -> Result<Vec<u8>> + 'a {
    |key, stored, new| {
        let mut both = Groups::default();
        both.push(key, false, &[stored, new].concat())?;
        session.reduce(&both, Combine::Never, true)
    }
}

fn begin<'a>(task: &'a Task, python: &Python) -> Result<Session<'a>> {
    let workshop = &task.workshop;
    // The coordinator knows which workers consent, but it is not the one that must be sure.
    let pool = workshop.python.as_ref().ok_or_else(|| Failure::refused("this worker runs no Python"))?;
    let kept = pool.take(task.attempt.job);
    pool.shrink_to(workshop.slots.available_permits());
    let process = kept.map_or_else(|| Process::start(&pool.interpreter, workshop.scratch.new_folder()?), Ok)?;
    Session::begin(process, python, &task.progress.pulse, workshop.budget.heap_bytes())
}

/// Only a task that has succeeded leaves its process to the next.
fn end(task: &Task, Session { mut process, mut counters, .. }: Session, checksum: i64) -> Summary {
    process.settle(&task.progress.pulse, &mut counters);
    if let Some(pool) = &task.workshop.python {
        pool.keep(task.attempt.job, process);
    }
    Summary { counters: counters.into_iter().collect(), ..task.progress.summary(checksum) }
}
