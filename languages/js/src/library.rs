//! A script whose functions are called by name, as a Pig script's own functions are.

use std::sync::Arc;

use bson::RawBsonRef;
use rquickjs::{Context, Function, Value, function::Rest};
use shardmill_common::{Failure, Result};

use super::{blame, decode, evaluate, exception, new_realm, realm};
use crate::runtime::Pulse;

pub struct Library {
    context: Context,
    name: String,
    source: String,
    pulse: Arc<Pulse>,
}

impl Library {
    pub fn load(name: &str, source: &str, heap_bytes: usize, pulse: &Arc<Pulse>) -> Result<Self> {
        let library = Self {
            context: new_realm(heap_bytes, pulse)?,
            name: name.into(),
            source: source.into(),
            pulse: pulse.clone(),
        };
        library
            .with(|ctx| evaluate(ctx, name, source))
            .map_err(|it| it.during(format_args!("{name} failed to load")))?;
        Ok(library)
    }

    /// Returns a datum. `function` must be an identifier.
    pub fn call(&self, function: &str, arguments: &[RawBsonRef]) -> Result<Vec<u8>> {
        self.with(|ctx| {
            // A `const` is not a property of the global object.
            let function: Function = ctx.globals().get(function).or_else(|_| ctx.eval(function))?;
            let arguments = arguments.iter().map(|argument| decode::value(ctx, *argument));
            let result: Value =
                function.call((Rest(arguments.collect::<Result<Vec<_>, _>>()?),))?;
            realm::encoded(ctx, &result)
        })
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&rquickjs::Ctx) -> rquickjs::Result<T>,
    ) -> Result<T, Failure> {
        self.context.with(|ctx| {
            work(&ctx).map_err(|error| {
                blame(&self.pulse, exception::describe(&ctx, error, &self.name, &self.source))
            })
        })
    }
}
