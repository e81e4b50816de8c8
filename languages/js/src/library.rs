//! A script whose functions are called by name, as a Pig script's own functions are.

use std::sync::Arc;

use bson::RawBsonRef;
use rquickjs::{Context, Ctx, Function, Value, function::Rest};
use shardmill_common::Result;
use shardmill_languages::{TaskEnvironment, Watchdog};

use crate::{decode, encode, engine, exception, globals};

pub struct UdfLibrary {
    context: Context,
    name: String,
    source: String,
    watchdog: Arc<Watchdog>,
}

impl UdfLibrary {
    /// `heap_bytes` is its share of the environment's.
    pub fn load(
        name: &str,
        source: &str,
        heap_bytes: usize,
        environment: &TaskEnvironment,
    ) -> Result<Self> {
        let library = Self {
            context: globals::new_context(heap_bytes, &environment.watchdog, &environment.log)?,
            name: name.into(),
            source: source.into(),
            watchdog: environment.watchdog.clone(),
        };
        let loaded = library.enter(|ctx| engine::evaluate(ctx, name, source));
        loaded.map_err(|failure| failure.during(format_args!("{name} failed to load")))?;
        Ok(library)
    }

    /// Returns a datum. `function` must be an identifier.
    pub fn call(&self, function: &str, arguments: &[RawBsonRef]) -> Result<Vec<u8>> {
        self.enter(|ctx| {
            // A `const` is not a property of the global object.
            let function: Function = ctx.globals().get(function).or_else(|_| ctx.eval(function))?;
            let arguments = arguments.iter().map(|argument| decode::value(ctx, *argument));
            let arguments = arguments.collect::<rquickjs::Result<Vec<_>>>()?;
            let result: Value = function.call((Rest(arguments),))?;
            encode::encoded(ctx, &result)
        })
    }

    fn enter<T>(&self, work: impl FnOnce(&Ctx) -> rquickjs::Result<T>) -> Result<T> {
        self.context.with(|ctx| {
            work(&ctx).map_err(|error| {
                let problem = exception::describe(&ctx, error, &self.name, &self.source);
                exception::failure(&self.watchdog, problem)
            })
        })
    }
}
