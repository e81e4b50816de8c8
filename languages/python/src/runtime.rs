//! Map and reduce tasks whose code is Python, which is given many documents or keys at a time.

use std::{cell::RefCell, rc::Rc, sync::atomic::Ordering::Relaxed};

use bson::RawDocument;
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::{Combine, Python},
    protocol::{Shuffle, Summary},
};
use shardmill_connectors::Scanned;

use super::{Reading, Task, fold::Results, seal::Sealer, skips::Skips};
use crate::{
    runtime::{
        Lookups, NoFunctions, Pairs, Terms, ValueStream,
        python::{Groups, Process, Session},
    },
    shuffle::Merger,
};

/// Large enough that the cost of a request is lost, and small enough for its objects to stay in the processor's cache.
const REQUEST_BYTES: usize = 64 * 1024;
/// Small documents take many times more room as Python objects than as bytes.
const SWELLING: usize = 16;

pub fn has_reduce(task: &Task, python: &Python) -> Result<bool> {
    let mut session = begin(task, python)?;
    let has_reduce = session.has_reduce()?;
    end(task, python, session, 0);
    Ok(has_reduce)
}

pub fn map(
    task: &Task,
    python: &Python,
    reading: Reading,
    tables: Rc<Lookups>,
    shuffle: Option<Shuffle>,
) -> Result<Summary> {
    let (mut session, mut skips) = (begin(task, python)?, Skips::new(task));
    for (name, documents) in tables.all() {
        session.add_to_table(name, &[], true)?;
        pieces(documents, REQUEST_BYTES)
            .try_for_each(|piece| session.add_to_table(name, piece, false))?;
    }
    drop(tables);
    session.set_up()?;
    let session = RefCell::new(session);
    let (scanned, checksum) = match shuffle {
        Some(Shuffle { partitions, combine }) => {
            let adds = adds(task, &mut session.borrow_mut(), combine)?;
            let combine = if adds { Combine::Always } else { combine };
            // A dict costs Python more for each pair than all the rest, so the pairs are grouped here.
            let combine_all =
                |groups: &[(Datum, &[u8])]| combine_all(&mut session.borrow_mut(), groups, combine);
            let mut sorter = task.sorter(partitions, None)?;
            sorter.bulk_combiner = (combine != Combine::Never).then_some(&combine_all);
            adds.then(|| sorter.add_up(Terms::Numbers));
            let scanned = feed(task, python, &session, reading, &mut skips, |pairs| {
                sorter.add(pairs, &mut NoFunctions)
            })?;
            (scanned, task.finish_sorting(sorter, &mut NoFunctions)?)
        }
        None => {
            let mut sealer = Sealer::new(task)?;
            let seal = |pairs: &Pairs| {
                pairs.iter().try_for_each(|(key, value)| sealer.add_pair(key, value))
            };
            (feed(task, python, &session, reading, &mut skips, seal)?, sealer.finish()?)
        }
    };
    let summary = end(task, python, session.into_inner(), checksum);
    Ok(Summary { chunks_moved: scanned.chunks_moved, skipped: skips.skipped, ..summary })
}

/// A sum needs no test, and its numbers can be added without Python.
fn adds(task: &Task, session: &mut Session, combine: Combine) -> Result<bool> {
    Ok(combine != Combine::Never && task.job.shortcuts && session.is_sum()?)
}

/// Cuts documents or data that lie back to back into runs of about `bytes`.
fn pieces(mut all: &[u8], bytes: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut length = 0;
        let is_enough = |document: &RawDocument| {
            length += document.as_bytes().len();
            length >= bytes
        };
        if all.len() <= bytes || !datum::documents(all).flatten().any(is_enough) {
            length = all.len();
        }
        all.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

fn feed(
    task: &Task,
    python: &Python,
    session: &RefCell<Session>,
    reading: Reading,
    skips: &mut Skips,
    mut take: impl FnMut(&Pairs) -> Result<()>,
) -> Result<Scanned> {
    let (most_documents, most_bytes) = match python.batch_documents {
        Some(documents) => (documents, task.workshop.budget.heap_bytes() / SWELLING),
        None => (u64::MAX, REQUEST_BYTES),
    };
    let (is_batch, mut pairs) = (python.batch_documents.is_some(), Pairs::default());
    let mut send = |mut documents: &[u8]| {
        while !documents.is_empty() {
            let mapped = session.borrow_mut().map(documents, is_batch, skips.left(), &mut pairs)?;
            for (at, failure) in mapped.failures {
                skips.add(datum::documents(documents).nth(at).transpose()?, failure)?;
            }
            task.progress.input.fetch_add(mapped.documents as u64, Relaxed);
            task.progress.emitted.fetch_add(pairs.count(), Relaxed);
            take(&pairs)?;
            pairs.clear();
            let done = datum::documents(documents)
                .take(mapped.documents)
                .flatten()
                .map(|it| it.as_bytes().len());
            documents = &documents[done.sum()..];
        }
        Ok::<_, Failure>(())
    };
    let (mut documents, mut count) = (Vec::new(), 0);
    let scanned = reading.for_each_batch(task, |batch| {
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
    send(&documents).map(|()| scanned)
}

fn combine_all(
    session: &mut Session,
    groups: &[(Datum, &[u8])],
    combine: Combine,
) -> Result<Vec<Vec<u8>>> {
    let (mut partials, mut request, mut owners) =
        (vec![Vec::new(); groups.len()], Groups::default(), Vec::new());
    let calls = groups
        .iter()
        .enumerate()
        .flat_map(|(at, (key, all))| pieces(all, REQUEST_BYTES).map(move |it| (at, *key, it)));
    let mut calls = calls.peekable();
    while let Some((owner, key, values)) = calls.next() {
        request.push(key, true, values)?;
        owners.push(owner);
        if request.bytes() >= REQUEST_BYTES || calls.peek().is_none() {
            let reduced = session.reduce(&std::mem::take(&mut request), combine, false)?;
            owners
                .drain(..)
                .zip(Datum::all(&reduced))
                .for_each(|(at, value)| partials[at].extend(value.as_bytes()));
        }
    }
    Ok(partials)
}

pub fn reduce(
    task: &Task,
    python: &Python,
    mut merger: Merger,
    combine: Combine,
    mut results: Results,
) -> Result<Summary> {
    let (mut session, mut groups, mut key) = (begin(task, python)?, Groups::default(), Vec::new());
    let combine = if adds(task, &mut session, combine)? { Combine::Always } else { combine };
    let mut reduce_all = |session: &mut Session, groups: Groups| {
        let values = session.reduce(&groups, combine, true)?;
        let mut pairs = groups.keys.iter().zip(Datum::all(&values));
        pairs.try_for_each(|(key, value)| {
            results.add(Datum::first(key)?, value, &mut refold(session))
        })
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
    Ok(end(task, python, session, checksum))
}

/// A key's values, combined on the way if they are too many for one call, and whether any came out of a combiner.
fn gather(
    task: &Task,
    session: &mut Session,
    key: Datum,
    values: &mut dyn ValueStream,
    combine: Combine,
) -> Result<(Vec<u8>, bool)> {
    let (heap_bytes, mut gathered, mut folded_bytes) =
        (task.workshop.budget.heap_bytes(), Vec::new(), 0);
    while let Some(chunk) = values.next_chunk()? {
        if combine != Combine::Never && gathered.len() >= REQUEST_BYTES.max(2 * folded_bytes) {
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
    let pool =
        workshop.python.as_ref().ok_or_else(|| Failure::refused("this worker runs no Python"))?;
    let kept = pool.take((task.attempt.job, python.hash()));
    pool.shrink_to(workshop.slots.available_permits());
    let process =
        kept.map_or_else(|| Process::start(&pool.interpreter, workshop.scratch.new_folder()?), Ok)?;
    Session::begin(process, python, &task.progress.pulse, workshop.budget.heap_bytes())
}

/// Only a task that has succeeded leaves its process to the next.
fn end(
    task: &Task,
    python: &Python,
    Session { mut process, mut counters, .. }: Session,
    checksum: i64,
) -> Summary {
    process.settle(&task.progress.pulse, &mut counters);
    if let Some(pool) = &task.workshop.python {
        pool.keep((task.attempt.job, python.hash()), process);
    }
    Summary { counters: counters.into_iter().collect(), ..task.progress.summary(checksum) }
}
