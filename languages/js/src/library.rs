//! A script whose functions are called by name, as a Pig script's own functions are.

use std::rc::Rc;

use bson::RawBsonRef;
use rquickjs::{Context, Ctx, Function, Value, function::Rest};
use shardmill_common::Result;
use shardmill_languages::TaskEnvironment;

use crate::{decode, encode, engine, exception, globals, limits::Limits};

pub struct UdfLibrary {
    context: Context,
    name: String,
    source: String,
    limits: Rc<Limits>,
}

impl UdfLibrary {
    /// `heap_bytes` is its share of the environment's.
    pub fn load(
        name: &str,
        source: &str,
        heap_bytes: usize,
        environment: &TaskEnvironment,
    ) -> Result<Self> {
        let limits = Limits::new(heap_bytes, environment.watchdog.clone());
        let library = Self {
            context: globals::new_context(&limits, &environment.log)?,
            name: name.into(),
            source: source.into(),
            limits,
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
            let outcome = work(&ctx).and_then(|result| self.limits.settle(&ctx).map(|()| result));
            outcome
                .map_err(|it| exception::failure(&ctx, it, &self.limits, &self.name, &self.source))
        })
    }
}
