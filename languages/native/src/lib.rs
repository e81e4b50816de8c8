//! Job code in Rust: the functions that a worker has, and what they are given.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::Arc,
};

use bson::{RawBson, RawBsonRef, RawDocument, raw::BindRawBsonRef};
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    json,
};

use super::{Abilities, Documents, Lookups, Pairs, Runtime, Terms, ValueStream};

/// Any error. It fails the job, which then names the document or the key.
pub type JobError = Box<dyn std::error::Error + Send + Sync>;

type Mapper = Arc<dyn Fn(&RawDocument, &mut Emitter) -> Result<(), JobError> + Send + Sync>;
type Reducer = Arc<dyn Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync>;

/// The native functions of a worker, by the names that `mongo.job.mapper` and `mongo.job.reducer` give.
#[derive(Clone, Default)]
pub struct Functions {
    mappers: BTreeMap<String, Mapper>,
    reducers: BTreeMap<String, (Reducer, Nature)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nature {
    Unknown,
    /// It can take its own output.
    Combines,
    Adds,
}

impl Functions {
    /// Adds a function that is called once for each document.
    #[must_use]
    pub fn mapper(
        mut self,
        name: &str,
        map: impl Fn(&RawDocument, &mut Emitter) -> Result<(), JobError> + Send + Sync + 'static,
    ) -> Self {
        self.mappers.insert(name.into(), Arc::new(map));
        self
    }

    /// Adds a function that is called once for each key, with all its values. The result is `{_id: key, value}`.
    #[must_use]
    pub fn reducer(
        self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync + 'static,
    ) -> Self {
        self.with_reducer(name, Arc::new(reduce), Nature::Unknown)
    }

    /// Adds a reducer that can take its own results among its values, as a sum can and a mean cannot.
    /// It also runs on the map side, which makes the shuffle smaller.
    #[must_use]
    pub fn combining_reducer(
        self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync + 'static,
    ) -> Self {
        self.with_reducer(name, Arc::new(reduce), Nature::Combines)
    }

    pub(super) fn with_reducer(mut self, name: &str, reduce: Reducer, nature: Nature) -> Self {
        self.reducers.insert(name.into(), (reduce, nature));
        self
    }

    pub(crate) fn mapper_names(&self) -> Vec<String> {
        self.mappers.keys().cloned().collect()
    }

    pub(crate) fn reducer_names(&self) -> Vec<String> {
        self.reducers.keys().cloned().collect()
    }

    pub(crate) fn load(
        &self,
        mapper: &str,
        reducer: Option<&str>,
        settings: &BTreeMap<String, String>,
    ) -> Result<Native> {
        let unknown = |name| {
            Failure::internal(format!("this worker was given a job for {name:?}, which it lacks"))
        };
        Ok(Native {
            mapper: self.mappers.get(mapper).ok_or_else(|| unknown(mapper))?.clone(),
            reducer: reducer
                .map(|name| self.reducers.get(name).cloned().ok_or_else(|| unknown(name)))
                .transpose()?,
            settings: settings.clone(),
            tables: Rc::default(),
        })
    }
}

/// Takes what a mapper emits.
pub struct Emitter<'a> {
    pairs: &'a mut Pairs,
    settings: &'a BTreeMap<String, String>,
    tables: &'a Lookups,
    overflow: Option<String>,
}

impl<'a> Emitter<'a> {
    pub fn emit(&mut self, key: impl BindRawBsonRef, value: impl BindRawBsonRef) {
        self.overflow = self.overflow.take().or_else(|| self.pairs.overflow());
        if self.overflow.is_none() {
            let Ok(()) = self.pairs.push(|out| {
                key.bind(|key| datum::write(key, out));
                value.bind(|value| datum::write(value, out));
                Ok::<_, std::convert::Infallible>(())
            });
        }
    }

    /// The result with this `_id`, of a stage that is in this stage's `lookup`.
    pub fn lookup(
        &self,
        stage: &str,
        id: impl BindRawBsonRef,
    ) -> Result<Option<&'a RawDocument>, JobError> {
        Ok(id.bind(|id| self.tables.get(stage, id))?)
    }

    /// One of the job's settings that is not Shardmill's own.
    pub fn setting(&self, name: &str) -> Option<&'a str> {
        self.settings.get(name).map(String::as_str)
    }
}

/// A key's values, in no promised order. They are read from disk as they are asked for.
pub struct Values<'a> {
    stream: &'a mut dyn ValueStream,
    chunk: std::vec::IntoIter<RawBson>,
    /// A failure ends the values early, and then overrides whatever the reducer made of them.
    failure: Option<Failure>,
}

impl Iterator for Values<'_> {
    type Item = RawBson;

    fn next(&mut self) -> Option<RawBson> {
        while self.chunk.len() == 0 && self.failure.is_none() {
            let decode = |chunk| {
                Datum::all(chunk)
                    .map(|value| value.value().map(RawBson::from))
                    .collect::<Result<Vec<_>>>()
            };
            match self.stream.next_chunk().transpose()?.and_then(decode) {
                Ok(values) => self.chunk = values.into_iter(),
                Err(failure) => self.failure = Some(failure),
            }
        }
        self.chunk.next()
    }
}

pub struct Native {
    mapper: Mapper,
    reducer: Option<(Reducer, Nature)>,
    settings: BTreeMap<String, String>,
    tables: Rc<Lookups>,
}

impl Runtime for Native {
    fn abilities(&self) -> Abilities {
        let nature = self.reducer.as_ref().map_or(Nature::Unknown, |(_, nature)| *nature);
        let (combines, adds) =
            (Some(nature != Nature::Unknown), (nature == Nature::Adds).then_some(Terms::Numbers));
        Abilities {
            has_reduce: self.reducer.is_some(),
            streams: true,
            reverses: false,
            combines,
            adds,
        }
    }

    fn offer(&mut self, tables: Rc<Lookups>) -> Result<()> {
        self.tables = tables;
        Ok(())
    }

    fn map(&mut self, documents: Documents, pairs: &mut Pairs) -> Result<()> {
        let mut emitter =
            Emitter { pairs, settings: &self.settings, tables: &self.tables, overflow: None };
        while !emitter.pairs.is_full()
            && let Some(document) = documents.next().transpose()?
        {
            let problem =
                guarded(|| (self.mapper)(document, &mut emitter)).err().or(emitter.overflow.take());
            if let Some(problem) = problem {
                return Err(Failure::job_code(format!(
                    "map failed on {}: {problem}",
                    json::identify(document)
                )));
            }
            emitter.pairs.commit();
        }
        Ok(())
    }

    fn reduce(&mut self, key: Datum, stream: &mut dyn ValueStream) -> Result<Vec<u8>> {
        let (reduce, _) = self
            .reducer
            .as_ref()
            .ok_or_else(|| Failure::internal("a map-only job was asked to reduce"))?;
        let (parsed_key, mut values) =
            (key.value()?, Values { stream, chunk: Vec::new().into_iter(), failure: None });
        let reduced = guarded(|| reduce(parsed_key, &mut values));
        values.failure.map_or(Ok(()), Err)?;
        let reduced = reduced.map_err(|problem| {
            Failure::job_code(format!("reduce failed on the key {key}: {problem}"))
        })?;
        let mut out = Vec::new();
        datum::write(reduced.as_raw_bson_ref(), &mut out);
        Ok(out)
    }
}

/// A panic fails the job that caused it, and leaves the worker to the others.
fn guarded<T>(call: impl FnOnce() -> Result<T, JobError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(panic) => {
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(format!("it panicked: {}", message.unwrap_or("no message")))
        }
    }
}
