//! Map and reduce tasks whose code is a part of a Pig script.

use std::sync::atomic::Ordering::Relaxed;

use bson::RawBsonRef;
use shardmill_common::{
    Failure, Result,
    datum::Datum,
    job::PigPart,
    json,
    protocol::{Duty, Shuffle, Summary},
};
use shardmill_pig::{Host, Made, Program};

use super::{Reading, Task, join, seal::Sealer, skips::Skips};
use crate::{
    runtime::{Library, NoFunctions, Pairs, ValueStream},
    shuffle::Segment,
};

/// The script's JavaScript.
struct Libraries(Vec<Library>);

impl Host for Libraries {
    fn call(&self, library: usize, function: &str, arguments: &[RawBsonRef]) -> Result<Vec<u8>> {
        self.0[library].call(function, arguments)
    }
}

fn load(task: &Task, part: &PigPart) -> Result<(Program, Libraries)> {
    let (program, heap_bytes) = (Program::again(part)?, task.workshop.budget.heap_bytes());
    let load = |(name, source): &(String, String)| {
        Library::load(name, source, heap_bytes / program.libraries.len(), &task.progress.pulse)
    };
    let libraries = program.libraries.iter().map(load).collect::<Result<_>>()?;
    Ok((program, Libraries(libraries)))
}

pub fn map(
    task: &Task,
    part: &PigPart,
    reading: Reading,
    shuffle: Option<Shuffle>,
) -> Result<Summary> {
    let (program, libraries) = load(task, part)?;
    let mut sorter = shuffle.map(|shuffle| task.sorter(shuffle.partitions, None)).transpose()?;
    let mut sealer = shuffle.is_none().then(|| Sealer::new(task)).transpose()?;
    let (mut pairs, mut skips) = (Pairs::default(), Skips::new(task));
    let mut take = |made: Made| match (made, &mut sorter, &mut sealer) {
        (Made::Pair(key, value), Some(sorter), _) => {
            task.progress.pulse.beat()?;
            pairs.clear();
            pairs.add(key, value);
            sorter.add(&pairs, &mut NoFunctions)
        }
        (Made::Document(document), _, Some(sealer)) => {
            task.progress.pulse.beat().and(sealer.add_document(document))
        }
        _ => Err(Failure::internal("a part of a Pig script is in the wrong kind of stage")),
    };
    // What a document gave before it failed cannot be taken back, so it is first tried with nowhere to go.
    let mut trial = (task.job.max_failed_documents > 0)
        .then(|| program.machine(&part.part, &libraries, 0))
        .transpose()?;
    let mut machine = program.machine(&part.part, &libraries, task.workshop.budget.heap_bytes())?;
    let scanned = reading.for_each_batch(task, |batch| {
        for document in batch.documents()? {
            let document = document?;
            task.progress.pulse.beat()?;
            task.progress.input.fetch_add(1, Relaxed);
            let tried = trial.as_mut().map_or(Ok(()), |trial| trial.map(document, &mut |_| Ok(())));
            if let Err(failure) = tried.and_then(|()| machine.map(document, &mut take)) {
                let on_it = || {
                    failure
                        .clone()
                        .during(format_args!("Pig failed on {}", json::identify(document)))
                };
                let is_its_fault = failure.kind == shardmill_common::FailureKind::JobCode;
                skips.add(Some(document), if is_its_fault { on_it() } else { failure })?;
            }
        }
        task.progress.emitted.store(machine.rows, Relaxed);
        Ok(())
    })?;
    machine.flush(&mut take)?;
    let checksum = match (sorter, sealer) {
        (Some(sorter), _) => task.finish_sorting(sorter, &mut NoFunctions)?,
        (_, sealer) => sealer.map_or(Ok(0), Sealer::finish)?,
    };
    let (chunks_moved, warnings) = (scanned.chunks_moved, machine.warnings());
    Ok(Summary {
        chunks_moved,
        skipped: skips.skipped,
        warnings,
        ..task.progress.summary(checksum)
    })
}

pub fn reduce(task: &Task, part: &PigPart, segments: Vec<Segment>) -> Result<Summary> {
    let ((program, libraries), mut sealer) = (load(task, part)?, Sealer::new(task)?);
    let mut machine = program.machine(&part.part, &libraries, task.workshop.budget.heap_bytes())?;
    let mut take = |made: Made| match made {
        Made::Document(document) => task.progress.pulse.beat().and(sealer.add_document(document)),
        Made::Pair(..) => Err(Failure::internal("a Pig reducer made a pair")),
    };
    let on = |key: Datum, failure: Failure| {
        failure.during(format_args!("Pig failed on the group {key}"))
    };
    if let Duty::Join(sides) = &task.role.duty {
        join::each_key(task, sides, segments, |key, sides| {
            for (side, values) in sides.iter().enumerate() {
                values
                    .each(&mut |value| machine.gather(side, value))
                    .map_err(|failure| on(key, failure))?;
            }
            machine.reduce(&mut take).map_err(|failure| on(key, failure))
        })?;
    } else {
        let (mut merger, mut key) = (task.merger(segments)?, Vec::new());
        while let Some(mut values) = merger.next_key(&mut key)? {
            let key = Datum::first(&key)?;
            while let Some(chunk) = values.next_chunk()? {
                task.progress.pulse.beat()?;
                Datum::all(chunk)
                    .try_for_each(|value| machine.gather(0, value))
                    .map_err(|it| on(key, it))?;
            }
            machine.reduce(&mut take).map_err(|failure| on(key, failure))?;
        }
    }
    Ok(task.progress.summary(sealer.finish()?))
}
