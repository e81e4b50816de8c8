//! Calls a job's native mapper and reducer.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io,
    sync::{Arc, LazyLock},
};

use bson::RawDocument;
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum},
    job::Operator,
    json,
};
use shardmill_languages::{
    CallStyle, CodeInfo, Equality, Lookups, MapContext, Pairs, ReduceContext, Reducer, ReducerInfo,
    RowTask, Runtime, TaskEnvironment, ValueStream, reduce_each_key,
};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    arguments::{Emitter, Values, guarded},
    functions::{MapFunction, NativeReduce, NativeReducer},
    rows,
};

pub struct NativeRuntime {
    mapper: MapFunction,
    reducer: Option<NativeReduce>,
    settings: BTreeMap<String, String>,
    lookups: Arc<Lookups>,
    environment: TaskEnvironment,
}

impl NativeRuntime {
    pub fn new(
        mapper: MapFunction,
        mut reducer: Option<NativeReduce>,
        operator: &Operator,
        environment: TaskEnvironment,
    ) -> Self {
        if !operator.shortcuts
            && let Some(NativeReduce::ToValue(reducer)) = &mut reducer
        {
            reducer.fold = None;
        }
        Self {
            mapper,
            reducer,
            settings: operator.parameters.clone(),
            lookups: environment.lookups.clone().unwrap_or_default(),
            environment,
        }
    }

    fn map_one(&self, document: &RawDocument, pairs: &mut Pairs) -> Result<(), String> {
        let mut emitter =
            Emitter { pairs, settings: &self.settings, lookups: &self.lookups, overflow: None };
        guarded(|| (self.mapper)(document, &mut emitter))?;
        emitter.overflow.map_or(Ok(()), Err)
    }
}

impl Runtime for NativeRuntime {
    fn describe(&self) -> CodeInfo {
        let gives_rows = matches!(self.reducer, Some(NativeReduce::ToRows(_)));
        CodeInfo { has_reduce: self.reducer.is_some(), gives_rows, ..CodeInfo::default() }
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        let mut pairs = Pairs::new(self.environment.call_bytes);
        let is_traced = task.is_traced();
        while let Some(batch) = task.next_batch()? {
            for document in batch.documents()? {
                let document = document?;
                task.count_documents(1)?;
                if let Err(problem) = self.map_one(document, &mut pairs) {
                    let problem = format!("map failed on {}: {problem}", json::identify(document));
                    task.skip(document, Failure::job_code(problem))?;
                    pairs.roll_back();
                }
                pairs.commit();
                if pairs.is_full() || is_traced {
                    task.write_pairs(&pairs, self.reducer())?;
                    pairs.clear();
                }
            }
            task.write_pairs(&pairs, self.reducer())?;
            pairs.clear();
        }
        Ok(())
    }

    fn reduce(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        match &mut self.reducer {
            Some(NativeReduce::ToValue(reducer)) => {
                reduce_each_key(reducer, task, &self.environment)
            }
            Some(NativeReduce::ToRows(function)) => {
                rows::reduce(function, RowTask::new(task, self.environment.call_bytes))
            }
            None => Err(Failure::internal("a map-only job was asked to reduce")),
        }
    }

    fn maps_singly(&self) -> bool {
        true
    }

    /// Functions cannot be told apart from the rest of the program that they are compiled into.
    fn code_hash(&self) -> Result<u64> {
        static OF_PROGRAM: LazyLock<Result<u64>> = LazyLock::new(hash_of_program);
        OF_PROGRAM.clone()
    }

    fn reducer(&mut self) -> Option<&mut dyn Reducer> {
        match self.reducer.as_mut()? {
            NativeReduce::ToValue(reducer) => Some(reducer),
            NativeReduce::ToRows(_) => None,
        }
    }
}

impl Reducer for NativeReducer {
    fn info(&self) -> ReducerInfo {
        ReducerInfo {
            combinable: self.combinable.clone(),
            style: CallStyle::Streaming,
            equality: Equality::Exact,
            sum: self.fold.clone(),
        }
    }

    fn reduce(&mut self, key: Datum, stream: &mut dyn ValueStream) -> Result<Vec<u8>> {
        let parsed_key = key.value()?;
        let mut values = Values::new(stream);
        let reduced = guarded(|| (self.function)(parsed_key, &mut values));
        if let Some(failure) = values.failure {
            return Err(failure);
        }
        let reduced = reduced.map_err(|problem| {
            Failure::job_code(format!("reduce failed on the key {key}: {problem}"))
        })?;
        Ok(datum::of(reduced.as_raw_bson_ref()))
    }
}

fn hash_of_program() -> Result<u64> {
    // An upgrade may have put another file under the program's name.
    let path =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
    let mut hash = Xxh3::new();
    io::copy(&mut File::open(path)?, &mut hash)?;
    Ok(hash.digest())
}
