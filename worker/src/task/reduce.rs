//! A reduce task: merge one partition of the map outputs, reduce and finalize each key, and seal the results.

use shardmill_common::{
    Result,
    datum::Datum,
    job::{Code, Combine},
    protocol::{Duty, Summary},
};

use super::{Task, fold::Results, join, pig, python, sort, streaming};
use crate::{
    runtime::{Runtime, combiner::Combiner},
    shuffle::Fetched,
};

pub fn run(
    task: &Task,
    fetched: Fetched,
    combine: Combine,
    router: Option<String>,
) -> Result<Summary> {
    let mut segments = fetched.segments.clone();
    // It holds the file that the segments are then in.
    let _gathered = match (&task.role.duty, &task.job.code) {
        (_, Code::Pig(part)) => return pig::reduce(task, part, segments),
        (Duty::Sort(order), _) => return sort::reduce(task, order, segments),
        (Duty::Join(sides), Code::Copy) => return join::combinations(task, sides, segments),
        (Duty::Join(sides), _) => Some(join::gather(task, sides, &mut segments)?),
        _ => None,
    };
    if let Some(programs) = task.job.code.programs() {
        return streaming::reduce(task, programs, segments);
    }
    let (budget, mut merger) = (task.workshop.budget, task.merger(segments)?);
    let mut results = Results::new(task, router)?;
    if let Code::Python(code) = &task.job.code {
        return python::reduce(task, code, merger, combine, results);
    }
    let mut runtime = task.load_runtime()?;
    let combiner = Combiner::choose(combine, runtime.abilities(), task.job.shortcuts);

    let mut key = Vec::new();
    while let Some(mut values) = merger.next_key(&mut key)? {
        task.progress.pulse.beat()?;
        task.progress.begin_key(&key);
        let key = Datum::first(&key)?;
        let reduced = match combiner {
            Some(combiner) if !runtime.abilities().streams => {
                combiner.reduce(&mut *runtime, key, &mut values, budget.call_bytes())?
            }
            _ => runtime.reduce(key, &mut values)?,
        };
        let value = runtime.finalize(key, reduced)?;
        results.add(key, Datum::first(&value)?, &mut refold(&mut *runtime))?;
    }
    let checksum = results.finish(&mut refold(&mut *runtime))?;
    Ok(task.progress.summary(checksum))
}

fn refold(runtime: &mut dyn Runtime) -> impl FnMut(Datum, &[u8], &[u8]) -> Result<Vec<u8>> {
    |key, stored, new| {
        let both =
            if runtime.abilities().reverses { [new, stored] } else { [stored, new] }.concat();
        let reduced = runtime.reduce(key, &mut Some(&both[..]))?;
        runtime.finalize(key, reduced)
    }
}
