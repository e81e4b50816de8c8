//! A map task: scan, map, and either sort for the shuffle or seal as part of the result.

use std::{
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use shardmill_common::{
    Failure, Result,
    job::{Code, Input},
    plan::{Source, Split},
    protocol::{MapTerms, Shuffle, Summary},
};
use shardmill_connectors::Batch;

use super::{Task, brake::Brake, python, seal::Sealer, skips::Skips, streaming};
use crate::runtime::{Guess, Pairs, Runtime, combiner::Combiner};

pub fn run(task: &Task, input: usize, source: Source, splits: Vec<Split>, terms: MapTerms) -> Result<Summary> {
    let input = task.job.inputs.get(input).ok_or_else(|| Failure::internal("a task names no input of its job"))?;
    if let Some(guess) = task.job.likely_fields(input).map(Guess::new).map(Rc::new) {
        let outcome =
            read_and_map(task, input.clone(), source.clone(), splits.clone(), terms.clone(), Some(guess.clone()));
        if !guess.has_missed() {
            return outcome;
        }
        tracing::debug!("map needs other fields than those guessed, so the task starts again with whole documents");
        task.progress.start_again();
    }
    read_and_map(task, input.clone(), source, splits, terms, None)
}

fn read_and_map(
    task: &Task,
    mut input: Input,
    source: Source,
    splits: Vec<Split>,
    MapTerms { route, shuffle, .. }: MapTerms,
    guess: Option<Rc<Guess>>,
) -> Result<Summary> {
    let connectors = task.connectors();
    if let (Input::Mongo(input), Some(guess)) = (&mut input, &guess) {
        input.fields = guess.projection();
    }
    let brake = Brake::new(task, false);
    let scan =
        |out| async move { brake.pace(|batches| connectors.scan(&input, &source, splits, &route, batches), out).await };
    match &task.job.code {
        Code::Programs(programs) => return streaming::map(task, programs, scan, shuffle),
        Code::Python(code) => return python::map(task, code, scan, shuffle),
        Code::Copy | Code::JavaScript { .. } | Code::Native { .. } => {}
    }

    let (scanned, checksum, skipped) = if matches!(task.job.code, Code::Copy) {
        let mut sealer = Sealer::new(task)?;
        (task.for_each_batch(scan, |batch| copy(task, &batch, &mut sealer))?, sealer.finish()?, Vec::new())
    } else if let Some(Shuffle { partitions, combine }) = shuffle {
        let mut mapper = Mapper::new(task, guess)?;
        let combiner = Combiner::choose(combine, mapper.runtime.abilities(), task.job.shortcuts);
        let mut sorter = task.sorter(partitions, combiner)?;
        let scanned =
            task.for_each_batch(scan, |batch| mapper.map(batch, |pairs, runtime| sorter.add(pairs, runtime)))?;
        (scanned, task.finish_sorting(sorter, &mut *mapper.runtime)?, mapper.skips.skipped)
    } else {
        let (mut mapper, mut sealer) = (Mapper::new(task, guess)?, Sealer::new(task)?);
        let mut seal =
            |pairs: &Pairs, _: &mut dyn Runtime| pairs.iter().try_for_each(|(key, value)| sealer.add_pair(key, value));
        (task.for_each_batch(scan, |batch| mapper.map(batch, &mut seal))?, sealer.finish()?, mapper.skips.skipped)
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
    fn new(task: &'a Task, guess: Option<Rc<Guess>>) -> Result<Self> {
        let (mut runtime, pairs) = (task.load_runtime()?, Pairs::new(task.workshop.budget.call_bytes()));
        guess.map(|guess| runtime.expect_only(guess)).transpose()?;
        Ok(Self { task, runtime, pairs, skips: Skips::new(task) })
    }

    /// Maps a batch, handing over the pairs whenever enough have gathered.
    fn map(&mut self, batch: Batch, mut take: impl FnMut(&Pairs, &mut dyn Runtime) -> Result<()>) -> Result<()> {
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
