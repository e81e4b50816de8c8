//! A map task: scan, map, and either sort for the shuffle or seal as part of the result.

use std::sync::atomic::Ordering::Relaxed;

use shardmill_common::{
    Result,
    job::Code,
    plan::{Route, Source, Split},
    protocol::{Shuffle, Summary},
};
use shardmill_connectors::Batch;

use super::{Task, seal::Sealer};
use crate::{
    runtime::{Pairs, Runtime, combiner::Combiner},
    shuffle::Sorter,
};

pub fn run(task: &Task, source: Source, splits: Vec<Split>, route: Route, shuffle: Option<Shuffle>) -> Result<Summary> {
    let (connectors, job) = (task.workshop.connectors.clone(), task.job.clone());
    let scan = |batches| async move { connectors.scan(&job.input, &source, splits, &route, batches).await };

    let (scanned, checksum) = if let Some(Shuffle { partitions, combine }) = shuffle {
        let mut mapper = Mapper::new(task)?;
        let combiner = Combiner::choose(combine, mapper.runtime.abilities());
        let mut sorter = Sorter::new(&task.workshop.scratch, partitions, task.workshop.budget.sort_bytes(), combiner);
        let scanned =
            task.for_each_batch(scan, |batch| mapper.map(batch, |pairs, runtime| sorter.add(pairs, runtime)))?;
        let output = task.workshop.scratch.output_of(task.attempt);
        (scanned, sorter.finish(&mut *mapper.runtime, &output, || task.progress.check_stop())?)
    } else {
        let mut sealer = Sealer::new(task)?;
        let scanned = if matches!(task.job.code, Code::Copy) {
            task.for_each_batch(scan, |batch| copy(task, batch, &mut sealer))?
        } else {
            let mut mapper = Mapper::new(task)?;
            let mut seal = |pairs: &Pairs, _: &mut dyn Runtime| {
                pairs.iter().try_for_each(|(key, value)| sealer.add_pair(key, value))
            };
            task.for_each_batch(scan, |batch| mapper.map(batch, &mut seal))?
        };
        (scanned, sealer.finish()?)
    };
    Ok(Summary { counts: task.progress.counts(), checksum, chunks_moved: scanned.chunks_moved })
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
}

impl<'a> Mapper<'a> {
    fn new(task: &'a Task) -> Result<Self> {
        Ok(Self { task, runtime: task.load_runtime()?, pairs: Pairs::new(task.workshop.budget.call_bytes()) })
    }

    /// Maps a batch, handing over the pairs whenever enough have gathered.
    fn map(&mut self, batch: &Batch, mut take: impl FnMut(&Pairs, &mut dyn Runtime) -> Result<()>) -> Result<()> {
        let progress = &self.task.progress;
        let mut documents = batch.documents()?.map(|document| {
            progress.check_stop()?;
            progress.input.fetch_add(1, Relaxed);
            document
        });
        loop {
            self.runtime.map(&mut documents, &mut self.pairs)?;
            let has_more = self.pairs.is_full();
            progress.emitted.fetch_add(self.pairs.count(), Relaxed);
            take(&self.pairs, &mut *self.runtime)?;
            self.pairs.clear();
            if !has_more {
                return Ok(());
            }
        }
    }
}
