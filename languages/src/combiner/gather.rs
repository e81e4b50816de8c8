//! Brings a key's values to a reducer that holds them in memory.
//!
//! A reducer that nobody vouches for gets them all in one call. Only if they do not fit does it get
//! them in parts, as on the server, and it is then checked on each part.

use std::mem;

use shardmill_common::{
    Failure, FailureKind, Result,
    datum::{self, Datum},
    job::Combine,
};

use super::{check, not_combinable, spool::ValueSpool};
use crate::{
    context::{ReduceContext, ValuesOfKey},
    environment::NewFolder,
    reducer::{CallStyle, Combinable, Reducer, ReducerInfo, ValueStream},
};

const NOT_COMBINED: &str = "reduce was not combined, so every value was shuffled: its code is not \
                            plainly a sum, a minimum or a maximum; if it can take its own results \
                            among its values, set shardmill.combine=always";

/// One reduce task's way of gathering.
pub struct Gatherer {
    info: ReducerInfo,
    setting: Combine,
    /// The most values to hold as bytes.
    memory_bytes: usize,
    /// The values of one part.
    part_bytes: usize,
    new_folder: NewFolder,
    has_met_a_key: bool,
    has_reduced_in_parts: bool,
}

pub enum Gathered {
    /// What one last call to reduce is to be given, back to back.
    Values(Vec<u8>),
    /// What that call has given.
    Reduced(Vec<u8>),
}

impl Gatherer {
    pub fn new(
        info: ReducerInfo,
        setting: Combine,
        memory_bytes: usize,
        part_bytes: usize,
        new_folder: NewFolder,
    ) -> Self {
        let (has_met_a_key, has_reduced_in_parts) = (false, false);
        Self {
            info,
            setting,
            memory_bytes,
            part_bytes,
            new_folder,
            has_met_a_key,
            has_reduced_in_parts,
        }
    }

    /// Reads the values of the task's current key. A reducer that is called in bulk always gets
    /// [`Gathered::Values`], so whether they fit its memory is estimated beforehand.
    pub fn gather(
        &mut self,
        reducer: &mut dyn Reducer,
        key: Datum,
        task: &mut dyn ReduceContext,
    ) -> Result<Gathered> {
        let is_first_key = !mem::replace(&mut self.has_met_a_key, true);
        match (self.setting, &self.info.combinable) {
            (Combine::Never, _) | (_, Combinable::No) => {
                self.at_once(reducer, key, &mut ValuesOfKey(task))
            }
            (Combine::Always, _) | (_, Combinable::Yes) => {
                self.in_parts(reducer, key, &mut ValuesOfKey(task), false)
            }
            (Combine::Auto, combinable) => {
                if is_first_key && *combinable == Combinable::Unknown {
                    task.warn(NOT_COMBINED.into());
                }
                self.as_is_safe(reducer, key, task)
            }
        }
    }

    fn as_is_safe(
        &mut self,
        reducer: &mut dyn Reducer,
        key: Datum,
        task: &mut dyn ReduceContext,
    ) -> Result<Gathered> {
        let is_bulk = self.info.style == CallStyle::Bulk;
        let sure_to_fit = if is_bulk { self.memory_bytes } else { self.part_bytes };
        let mut spool = ValueSpool::new(sure_to_fit, self.new_folder.clone());
        let mut proof = match &self.info.combinable {
            Combinable::Proven(fold) => Some(fold),
            _ => None,
        };
        let mut object_bytes = 0;
        while let Some(chunk) = task.next_values(0)? {
            if is_bulk {
                object_bytes += Datum::all(chunk).map(bytes_as_object).sum::<usize>();
            }
            proof = proof.filter(|fold| fold.takes_all(chunk));
            spool.push(chunk)?;
        }
        // `"a" + 1 + 1` is not `"a" + 2`.
        if task.had_partials() && proof.is_none() {
            return Err(not_combinable(key, "meets other things than numbers among the values"));
        }
        if object_bytes <= self.memory_bytes
            && let Some(values) = spool.take_if_small()
        {
            return Ok(Gathered::Values(values));
        }
        if proof.is_some() {
            return self.in_parts(reducer, key, &mut spool.read(), false);
        }
        if !is_bulk {
            match self.at_once(reducer, key, &mut spool.read()) {
                Err(failure) if failure.kind == FailureKind::Memory => {}
                outcome => return outcome,
            }
        }
        if !mem::replace(&mut self.has_reduced_in_parts, true) {
            task.warn(format!(
                "the values of the key {key} did not fit in memory, so reduce was given them in \
                 parts, as on the server; that is right only if it can take its own results, \
                 which it seemed to. To be sure, raise the worker's --memory"
            ));
        }
        self.in_parts(reducer, key, &mut spool.read(), true)
    }

    fn at_once(
        &self,
        reducer: &mut dyn Reducer,
        key: Datum,
        stream: &mut dyn ValueStream,
    ) -> Result<Gathered> {
        if self.info.style != CallStyle::Bulk {
            return Ok(Gathered::Reduced(reducer.reduce(key, stream)?));
        }
        let mut values = Vec::new();
        while let Some(chunk) = stream.next_chunk()? {
            self.check_fits(key, &values)?;
            values.extend_from_slice(chunk);
        }
        Ok(Gathered::Values(values))
    }

    /// Reduces what has been read whenever that makes a part, and goes on with the result.
    fn in_parts(
        &self,
        reducer: &mut dyn Reducer,
        key: Datum,
        stream: &mut dyn ValueStream,
        is_checked: bool,
    ) -> Result<Gathered> {
        let reduce = |reducer: &mut dyn Reducer, values: &[u8]| match is_checked {
            true => check::reduce_and_check(reducer, self.info.equality, key, values),
            false => reducer.reduce(key, &mut Some(values)),
        };
        let mut values = Vec::new();
        let mut reduced_bytes = 0;
        while let Some(chunk) = stream.next_chunk()? {
            for run in datum::runs(chunk, self.part_bytes) {
                // Doubling keeps a reducer that collects its values from taking quadratic time.
                if values.len() >= self.part_bytes.max(2 * reduced_bytes) {
                    values = reduce(reducer, &values)?;
                    reduced_bytes = values.len();
                }
                self.check_fits(key, &values)?;
                values.extend_from_slice(run);
            }
        }
        if is_checked {
            reduce(reducer, &values)?;
        }
        Ok(Gathered::Values(values))
    }

    fn check_fits(&self, key: Datum, values: &[u8]) -> Result<()> {
        if values.len() <= self.memory_bytes {
            return Ok(());
        }
        let message = format!("the key {key} has more values than fit in memory");
        Err(Failure::new(FailureKind::Memory, message).advise(check::ADVICE))
    }
}

/// Roughly what a value takes in an interpreter, where a small document swells the most.
fn bytes_as_object(value: Datum) -> usize {
    const SWELLING: usize = 4;
    const CONTAINER_BYTES: usize = 400;
    let is_container = value.value().ok().and_then(datum::as_container).is_some();
    SWELLING * value.as_bytes().len() + if is_container { CONTAINER_BYTES } else { 0 }
}
