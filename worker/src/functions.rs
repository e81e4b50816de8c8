//! What a worker of your own adds to Shardmill: functions in Rust, connectors and languages.

use bson::{RawBson, RawBsonRef, RawDocument};
use shardmill_connectors::{Connector, Connectors};
use shardmill_languages::{Language, Languages};
use shardmill_native::{Emitter, JobError, NativeFunctions, RowEmitter, Values};

/// The native functions of a worker, by the names that `mongo.job.mapper` and `mongo.job.reducer`
/// give, and any connectors and languages that it has beside the usual ones.
#[derive(Clone, Default)]
pub struct Functions {
    pub(crate) native: NativeFunctions,
    pub(crate) connectors: Connectors,
    pub(crate) languages: Languages,
}

impl Functions {
    /// The functions that `shardmill worker` has.
    pub fn builtin() -> Self {
        Self { native: NativeFunctions::builtin(), ..Self::default() }
    }

    /// Adds a function that is called once for each document.
    #[must_use]
    pub fn mapper(
        self,
        name: &str,
        map: impl Fn(&RawDocument, &mut Emitter) -> Result<(), JobError> + Send + Sync + 'static,
    ) -> Self {
        Self { native: self.native.mapper(name, map), ..self }
    }

    /// Adds a function that is called once for each key, with all its values. The result is
    /// `{_id: key, value}`.
    #[must_use]
    pub fn reducer(
        self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync + 'static,
    ) -> Self {
        Self { native: self.native.reducer(name, reduce), ..self }
    }

    /// Adds a reducer that can take its own results among its values, as a sum can and a mean
    /// cannot. It also runs on the map side, which makes the shuffle smaller.
    #[must_use]
    pub fn combining_reducer(
        self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values) -> Result<RawBson, JobError> + Send + Sync + 'static,
    ) -> Self {
        Self { native: self.native.combining_reducer(name, reduce), ..self }
    }

    /// Adds a reducer that writes any number of results for a key, each a whole document.
    #[must_use]
    pub fn row_reducer(
        self,
        name: &str,
        reduce: impl Fn(RawBsonRef, &mut Values, &mut RowEmitter) -> Result<(), JobError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { native: self.native.row_reducer(name, reduce), ..self }
    }

    /// Adds a kind of store, in place of any of the same name. The coordinator needs it too.
    #[must_use]
    pub fn connector(self, connector: impl Connector + 'static) -> Self {
        Self { connectors: self.connectors.with(connector), ..self }
    }

    /// Adds a language, in place of any of the same name. The coordinator needs it too.
    #[must_use]
    pub fn language(self, language: impl Language) -> Self {
        Self { languages: self.languages.with(language), ..self }
    }
}
