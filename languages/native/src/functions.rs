//! The functions that a worker has.

use std::{collections::BTreeMap, sync::Arc};

use bson::{RawBson, RawBsonRef, RawDocument};
use shardmill_languages::{Combinable, Fold};

use crate::{
    arguments::{Emitter, JobError, Values},
    rows::{RowEmitter, RowFunction},
};

pub type MapFunction =
    Arc<dyn Fn(&RawDocument, &mut Emitter) -> Result<(), JobError> + Send + Sync>;
type ReduceFunction =
    Arc<dyn Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync>;

/// By the names that `mongo.job.mapper` and `mongo.job.reducer` give.
#[derive(Clone, Default)]
pub struct NativeFunctions {
    pub(crate) mappers: BTreeMap<String, MapFunction>,
    pub(crate) reducers: BTreeMap<String, NativeReduce>,
}

#[derive(Clone)]
pub enum NativeReduce {
    ToValue(NativeReducer),
    ToRows(RowFunction),
}

#[derive(Clone)]
pub struct NativeReducer {
    pub function: ReduceFunction,
    pub combinable: Combinable,
    pub fold: Option<Fold>,
}

impl NativeFunctions {
    #[must_use]
    pub fn mapper(
        mut self,
        name: &str,
        map: impl Fn(&RawDocument, &mut Emitter) -> Result<(), JobError> + Send + Sync + 'static,
    ) -> Self {
        self.mappers.insert(name.into(), Arc::new(map));
        self
    }

    /// It is given all of a key's values at once.
    #[must_use]
    pub fn reducer(
        self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync + 'static,
    ) -> Self {
        self.with_reducer(name, Arc::new(reduce), Combinable::No, None)
    }

    /// It can take its own results among its values.
    #[must_use]
    pub fn combining_reducer(
        self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync + 'static,
    ) -> Self {
        self.with_reducer(name, Arc::new(reduce), Combinable::Yes, None)
    }

    /// It writes any number of results for a key.
    #[must_use]
    pub fn row_reducer(
        mut self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values, &mut RowEmitter) -> Result<(), JobError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.reducers.insert(name.into(), NativeReduce::ToRows(Arc::new(reduce)));
        self
    }

    pub(crate) fn with_reducer(
        mut self,
        name: &str,
        function: ReduceFunction,
        combinable: Combinable,
        fold: Option<Fold>,
    ) -> Self {
        let reducer = NativeReducer { function, combinable, fold };
        self.reducers.insert(name.into(), NativeReduce::ToValue(reducer));
        self
    }
}
