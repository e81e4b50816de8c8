//! A map task: scan, map, and either sort for the shuffle or seal as part of the result.

use std::{
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use shardmill_common::{
    Result,
    job::{Code, Combine},
    protocol::{Duty, Shuffle, Summary},
};
use shardmill_connectors::Batch;

use super::{
    Reading, Task, join, pig, python, reading::each_document, seal::Sealer, skips::Skips, sort,
    streaming,
};
use crate::{
    runtime::{Guess, Lookups, Pairs, Runtime, combiner::Combiner},
    shuffle::{Fetched, Segment},
};

/// What a map has been sent of other stages, beside its input.
pub struct Given {
    pub broadcast: Fetched,
    pub lookups: Vec<(String, Fetched)>,
}

pub fn run(
    task: &Task,
    reading: Reading,
    given: &Given,
    shuffle: Option<Shuffle>,
) -> Result<Summary> {
    match (&task.role.duty, shuffle) {
        (Duty::Sample(order, keys), _) => sort::sample(task, order, *keys, reading),
        (Duty::Sort(order), Some(shuffle)) => {
            sort::map(task, order, reading, &given.broadcast, shuffle.partitions)
        }
        (Duty::Probe(_, sides), _) => {
            let mapped = map(
                task,
                reading,
                given,
                Some(Shuffle { partitions: 1, combine: Combine::Never }),
            )?;
            let own = Segment::of_output(&task.workshop.scratch, task.attempt, 0)?;
            task.progress.note(|insight| *insight = *mapped.insight.clone().unwrap_or_default());
            let joined =
                join::combinations(task, sides, [&[own], &given.broadcast.segments[..]].concat())?;
            Ok(Summary {
                counts: joined.counts,
                checksum: joined.checksum,
                insight: joined.insight,
                ..mapped
            })
        }
        _ => map(task, reading, given, shuffle),
    }
}

fn map(task: &Task, reading: Reading, given: &Given, shuffle: Option<Shuffle>) -> Result<Summary> {
    let tables = Rc::new(tables(task, given)?);
    match &task.job.code {
        Code::Programs(programs) => return streaming::map(task, programs, reading, shuffle),
        Code::Python(code) => return python::map(task, code, reading, tables, shuffle),
        Code::Pig(part) => return pig::map(task, part, reading, shuffle),
        Code::Copy | Code::JavaScript { .. } | Code::Native { .. } => {}
    }
    if let Some((guess, narrowed)) = reading.guessed(&task.job) {
        let outcome = map_here(task, narrowed, &tables, shuffle, Some(guess.clone()));
        if !guess.has_missed() {
            return outcome;
        }
        tracing::debug!(
            "map needs other fields than those guessed, so the task starts again with whole documents"
        );
        task.progress.start_again();
    }
    map_here(task, reading, &tables, shuffle, None)
}

fn tables(task: &Task, given: &Given) -> Result<Lookups> {
    let mut tables = Lookups::new(task.key_order()?, task.workshop.budget.sort_bytes());
    for (name, sealed) in &given.lookups {
        tables.begin(name);
        each_document(sealed, |document| {
            task.progress.pulse.beat().and_then(|()| tables.add(document))
        })?;
    }
    Ok(tables)
}

/// With code that runs in this process.
fn map_here(
    task: &Task,
    reading: Reading,
    tables: &Rc<Lookups>,
    shuffle: Option<Shuffle>,
    guess: Option<Rc<Guess>>,
) -> Result<Summary> {
    let (scanned, checksum, skipped) = if matches!(task.job.code, Code::Copy) {
        let mut sealer = Sealer::new(task)?;
        (
            reading.for_each_batch(task, |batch| copy(task, &batch, &mut sealer))?,
            sealer.finish()?,
            Vec::new(),
        )
    } else if let Some(Shuffle { partitions, combine }) = shuffle {
        let mut mapper = Mapper::new(task, tables, guess)?;
        let combiner = Combiner::choose(combine, mapper.runtime.abilities(), task.job.shortcuts);
        let mut sorter = task.sorter(partitions, combiner)?;
        let scanned = reading.for_each_batch(task, |batch| {
            mapper.map(batch, |pairs, runtime| sorter.add(pairs, runtime))
        })?;
        (scanned, task.finish_sorting(sorter, &mut *mapper.runtime)?, mapper.skips.skipped)
    } else {
        let (mut mapper, mut sealer) = (Mapper::new(task, tables, guess)?, Sealer::new(task)?);
        let mut seal = |pairs: &Pairs, _: &mut dyn Runtime| {
            pairs.iter().try_for_each(|(key, value)| sealer.add_pair(key, value))
        };
        (
            reading.for_each_batch(task, |batch| mapper.map(batch, &mut seal))?,
            sealer.finish()?,
            mapper.skips.skipped,
        )
    };
    Ok(Summary { chunks_moved: scanned.chunks_moved, skipped, ..task.progress.summary(checksum) })
}

fn copy(task: &Task, batch: &Batch, sealer: &mut Sealer) -> Result<()> {
    batch.documents()?.try_for_each(|document| {
        task.progress.input.fetch_add(1, Relaxed);
        task.progress.emitted.fetch_add(1, Relaxed);
        sealer.add_document(document?)
    })
}

struct Mapper<'a> {
    task: &'a Task,
    runtime: Box<dyn Runtime>,
    pairs: Pairs,
    skips: Skips<'a>,
}

impl<'a> Mapper<'a> {
    fn new(task: &'a Task, tables: &Rc<Lookups>, guess: Option<Rc<Guess>>) -> Result<Self> {
        let (mut runtime, pairs) =
            (task.load_runtime()?, Pairs::new(task.workshop.budget.call_bytes()));
        guess.map(|guess| runtime.expect_only(guess)).transpose()?;
        if !task.role.lookups.is_empty() {
            runtime.offer(tables.clone())?;
        }
        Ok(Self { task, runtime, pairs, skips: Skips::new(task) })
    }

    /// Maps a batch, handing over the pairs whenever enough have gathered.
    fn map(
        &mut self,
        batch: Batch,
        mut take: impl FnMut(&Pairs, &mut dyn Runtime) -> Result<()>,
    ) -> Result<()> {
        let (progress, batch) = (&self.task.progress, Arc::new(batch));
        progress.begin_batch(batch.clone());
        let mut documents = batch.documents()?;
        loop {
            let mut current = None;
            let mut counted = documents.by_ref().map(|document| {
                progress.pulse.beat()?;
                progress.input.fetch_add(1, Relaxed);
                document.inspect(|&document| current = Some(document))
            });
            let has_more = match self.runtime.map(&mut counted, &mut self.pairs) {
                Ok(()) => self.pairs.is_full(),
                Err(failure) => {
                    self.skips.add(current, failure)?;
                    self.pairs.roll_back();
                    true
                }
            };
            progress.emitted.fetch_add(self.pairs.count(), Relaxed);
            take(&self.pairs, &mut *self.runtime)?;
            self.pairs.clear();
            if !has_more {
                progress.end_subject();
                return Ok(());
            }
        }
    }
}
