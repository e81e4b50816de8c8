//! JavaScript as written for `mapReduce`, on QuickJS. A script has no files and no network.

mod decode;
mod emit;
mod encode;
mod exception;
mod lazy;
mod realm;
#[cfg(test)]
pub mod tests;

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use bson::RawBsonRef;
use encode::Encoder;
use rquickjs::{
    Array, Context, Ctx, Exception, Function, Persistent, Value, context::EvalOptions, function::This, qjs,
};
use shardmill_common::{Failure, MIB, Result, datum::Datum, json, script};

use super::{Abilities, Documents, Guess, Pairs, Pulse, Runtime, Terms, ValueStream};

const STACK_BYTES: usize = MIB;

type Saved = Persistent<Function<'static>>;

pub struct JavaScript {
    // The functions are declared first because they must be dropped before their context.
    map: Saved,
    reduce: Option<Saved>,
    finalize: Option<Saved>,
    context: Context,
    pairs: Rc<emit::Sink>,
    name: String,
    source: String,
    pulse: Arc<Pulse>,
    guess: Option<Rc<Guess>>,
    summed_fields: Option<Vec<String>>,
}

/// Parses a script without running any of it.
pub fn check_syntax(name: &str, source: &str) -> Result<()> {
    new_context(0)?.with(|ctx| compile(&ctx, name, source))
}

/// A heap of 0 has no limit.
fn new_context(heap_bytes: usize) -> Result<Context> {
    let runtime = rquickjs::Runtime::new().map_err(Failure::internal)?;
    runtime.set_memory_limit(heap_bytes);
    runtime.set_max_stack_size(STACK_BYTES);
    Context::full(&runtime).map_err(Failure::internal)
}

fn compile(ctx: &Ctx, name: &str, source: &str) -> Result<()> {
    let text =
        |text| std::ffi::CString::new(text).map_err(|_| Failure::settings(format!("{name} holds a NUL character")));
    let (terminated, file) = (text(source)?, text(name)?);
    let flags = (qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_COMPILE_ONLY) as i32;
    // SAFETY: both strings end in NUL and outlive the call, and the result is ours to free.
    let compiled = unsafe {
        Value::from_raw(
            ctx.clone(),
            qjs::JS_Eval(ctx.as_raw().as_ptr(), terminated.as_ptr(), source.len() as _, file.as_ptr(), flags),
        )
    };
    if compiled.is_exception() {
        let problem = exception::describe(ctx, rquickjs::Error::Exception, name, source);
        return Err(Failure::settings(format!("the script does not parse: {problem}")));
    }
    Ok(())
}

impl JavaScript {
    pub fn load(
        name: &str,
        source: &str,
        settings: &BTreeMap<String, String>,
        heap_bytes: usize,
        pulse: &Arc<Pulse>,
    ) -> Result<Self> {
        let (context, pairs) = (new_context(heap_bytes)?, Rc::default());
        let watched = pulse.clone();
        context.runtime().set_interrupt_handler(Some(Box::new(move || watched.is_halted())));
        let [map, reduce, finalize] = context.with(|ctx| {
            compile(&ctx, name, source)?;
            let run = || {
                realm::install(&ctx)?;
                ctx.globals().set("emit", emit::function(&ctx, &pairs)?)?;
                ctx.globals().set("settings", settings.clone())?;
                let mut options = EvalOptions::default();
                (options.strict, options.filename) = (false, Some(name.into()));
                ctx.eval_with_options::<(), _>(source, options)
            };
            run().map_err(|error| {
                let problem = exception::describe(&ctx, error, name, source);
                blame(pulse, problem).during("the script failed to load")
            })?;
            Ok::<_, Failure>([find(&ctx, "map")?, find(&ctx, "reduce")?, find(&ctx, "finalize")?])
        })?;
        let map = map.ok_or_else(|| {
            Failure::settings(format!(
                "{name} must define a function named map, as in: function map() {{ emit(this.key, 1); }}"
            ))
        })?;
        if finalize.is_some() && reduce.is_none() {
            return Err(Failure::settings(format!(
                "{name} defines finalize but no reduce; add one, or move that work into map"
            )));
        }
        let summed_fields = reduce.as_ref().and_then(|reduce| context.with(|ctx| summed_fields(&ctx, reduce)));
        Ok(Self {
            summed_fields,
            guess: None,
            map,
            reduce,
            finalize,
            context,
            pairs,
            name: name.into(),
            source: source.into(),
            pulse: pulse.clone(),
        })
    }

    /// `activity` says what job code was doing when `error` came.
    fn failure(&self, ctx: &Ctx, error: rquickjs::Error, activity: std::fmt::Arguments) -> Failure {
        blame(&self.pulse, exception::describe(ctx, error, &self.name, &self.source)).during(activity)
    }
}

fn blame(pulse: &Pulse, problem: String) -> Failure {
    if pulse.is_halted() { Pulse::overdue() } else { Failure::job_code(problem) }
}

/// A `const` is not a property of the global object, so the name is looked up by evaluating it.
fn find(ctx: &Ctx, name: &str) -> Result<Option<Saved>> {
    let value: Value = ctx.eval(format!("typeof {name} === 'undefined' ? null : {name}")).map_err(Failure::internal)?;
    let kind: String =
        ctx.eval(format!("typeof {name} === 'function' ? {name}[Symbol.toStringTag] ?? '' : ''")).unwrap_or_default();
    match value.as_function() {
        // Calling one of these would only make a promise or a generator, and hide any exception in it.
        Some(_) if !kind.is_empty() => {
            Err(Failure::settings(format!("the script's {name} must be a plain function, with no async or *")))
        }
        Some(function) => Ok(Some(Persistent::save(ctx, function.clone()))),
        None if value.is_null() => Ok(None),
        None => Err(Failure::settings(format!("the script's {name} must be a function, not {}", value.type_name()))),
    }
}

/// The fields that reduce adds up, or none if it adds whole values. Its text must say so, and a trial must agree.
fn summed_fields(ctx: &Ctx, reduce: &Saved) -> Option<Vec<String>> {
    let reduce = reduce.clone().restore(ctx).ok()?;
    let text: String = realm::helper(ctx, "textUnlessPatched").ok()?.call((reduce.clone(),)).ok()?;
    let fields = script::summed_fields(&text)?;
    realm::helper(ctx, "addsUp").ok()?.call::<_, bool>((reduce, fields.clone())).ok()?.then_some(fields)
}

/// Calls reduce or finalize, and returns its result as a datum.
fn call<'js>(ctx: &Ctx<'js>, function: &Saved, key: Datum, argument: Value<'js>) -> rquickjs::Result<Vec<u8>> {
    let result: Value = function.clone().restore(ctx)?.call((decode::datum(ctx, key)?, argument))?;
    let mut out = Vec::new();
    Encoder::new(ctx, &mut out).datum(&result)?;
    Ok(out)
}

impl Runtime for JavaScript {
    fn abilities(&self) -> Abilities {
        let adds =
            self.summed_fields.as_ref().map(|fields| if fields.is_empty() { Terms::Numbers } else { Terms::Fields });
        Abilities { has_reduce: self.reduce.is_some(), streams: false, combines: None, adds }
    }

    fn is_term(&self, value: Datum) -> bool {
        let is_number = |value| matches!(value, RawBsonRef::Double(_) | RawBsonRef::Int32(_) | RawBsonRef::Int64(_));
        match (self.summed_fields.as_deref(), value.value()) {
            (Some([]), Ok(value)) => is_number(value),
            (Some(fields), Ok(RawBsonRef::Document(term))) => {
                fields.iter().all(|name| term.get(name).ok().flatten().is_some_and(is_number))
            }
            _ => false,
        }
    }

    fn expect_only(&mut self, guess: Rc<Guess>) -> Result<()> {
        self.guess = Some(guess.clone());
        self.context.with(|ctx| realm::expect_only(&ctx, guess)).map_err(Failure::internal)
    }

    fn map(&mut self, documents: Documents, pairs: &mut Pairs) -> Result<()> {
        self.pairs.replace(Some(std::mem::take(pairs)));
        let mapped = self.context.with(|ctx| {
            let map = self.map.clone().restore(&ctx).map_err(Failure::internal)?;
            while !self.pairs.borrow().as_ref().is_some_and(Pairs::is_full)
                && let Some(document) = documents.next().transpose()?
            {
                let this = lazy::new(&ctx, document, self.guess.is_some());
                let called = this.and_then(|this| map.call::<_, Value>((This(this),)));
                // The script may have caught the exception that a miss throws.
                if self.guess.as_ref().is_some_and(|guess| guess.has_missed()) {
                    return Err(Failure::internal("map read a field that was not guessed"));
                }
                let called = called.and_then(|returned| match returned.is_promise() {
                    true => Err(Exception::throw_type(&ctx, "map returned a promise, and nothing awaits it")),
                    false => Ok(()),
                });
                called.map_err(|error| {
                    self.failure(&ctx, error, format_args!("map failed on {}", json::identify(document)))
                })?;
                self.pairs.borrow_mut().iter_mut().for_each(Pairs::commit);
            }
            Ok(())
        });
        *pairs = self.pairs.take().unwrap_or_default();
        mapped
    }

    fn reduce(&mut self, key: Datum, values: &mut dyn ValueStream) -> Result<Vec<u8>> {
        let reduce = self.reduce.as_ref().ok_or_else(|| Failure::internal("a map-only job was asked to reduce"))?;
        self.pulse.beat()?;
        self.context.with(|ctx| {
            let failed = |error| self.failure(&ctx, error, format_args!("reduce failed on the key {key}"));
            let (array, mut length) = (Array::new(ctx.clone()).map_err(failed)?, 0);
            while let Some(chunk) = values.next_chunk()? {
                for value in Datum::all(chunk) {
                    decode::datum(&ctx, value).and_then(|value| array.set(length, value)).map_err(failed)?;
                    length += 1;
                }
            }
            call(&ctx, reduce, key, array.into_value()).map_err(failed)
        })
    }

    fn finalize(&mut self, key: Datum, value: Vec<u8>) -> Result<Vec<u8>> {
        let Some(finalize) = &self.finalize else { return Ok(value) };
        let value = Datum::first(&value)?;
        self.context.with(|ctx| {
            let finalized = decode::datum(&ctx, value).and_then(|value| call(&ctx, finalize, key, value));
            finalized.map_err(|error| self.failure(&ctx, error, format_args!("finalize failed on the key {key}")))
        })
    }
}
