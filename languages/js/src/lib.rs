//! JavaScript as written for `mapReduce`, on QuickJS. A script has no files and no network.

mod command;
mod decode;
mod emit;
mod encode;
mod exception;
mod lazy;
mod library;
mod realm;
mod shell;
#[cfg(test)]
pub mod tests;

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use bson::{Document, RawBsonRef, RawDocumentBuf};
pub use command::script_of_functions;
pub use library::Library;
use rquickjs::{
    Array, Context, Ctx, Exception, Function, Persistent, Value, context::EvalOptions,
    function::This, qjs,
};
use shardmill_common::{Failure, MIB, Result, datum::Datum, json, script};
pub use shell::{ShellCall, run_as_shell};

use super::{Abilities, Documents, Guess, Lookups, Pairs, Pulse, Runtime, Terms, ValueStream};

/// Room for as much recursion as the server allows.
const STACK_BYTES: usize = 4 * MIB;

type Saved = Persistent<Function<'static>>;

pub struct Script<'a> {
    pub name: &'a str,
    pub source: &'a str,
    pub scope: &'a Document,
    pub settings: &'a BTreeMap<String, String>,
    /// The values of `system.js`.
    pub stored: &'a Document,
    pub shortcuts: bool,
}

pub struct JavaScript {
    // The functions are declared first because they must be dropped before their context.
    map: Saved,
    reduce: Option<Saved>,
    finalize: Option<Saved>,
    reverse: Saved,
    context: Context,
    pairs: Rc<emit::Sink>,
    name: String,
    source: String,
    pulse: Arc<Pulse>,
    documents: lazy::Maker,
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
    let text = |text| {
        std::ffi::CString::new(text)
            .map_err(|_| Failure::settings(format!("{name} holds a NUL character")))
    };
    let (terminated, file) = (text(source)?, text(name)?);
    let flags = (qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_COMPILE_ONLY) as i32;
    // SAFETY: both strings end in NUL and outlive the call, and the result is ours to free.
    let compiled = unsafe {
        Value::from_raw(
            ctx.clone(),
            qjs::JS_Eval(
                ctx.as_raw().as_ptr(),
                terminated.as_ptr(),
                source.len() as _,
                file.as_ptr(),
                flags,
            ),
        )
    };
    if compiled.is_exception() {
        let problem = exception::describe(ctx, rquickjs::Error::Exception, name, source);
        return Err(Failure::settings(format!("the script does not parse: {problem}")));
    }
    Ok(())
}

/// A context with the server's globals, whose code stops when `pulse` is halted.
fn new_realm(heap_bytes: usize, pulse: &Arc<Pulse>) -> Result<Context> {
    let (context, watched) = (new_context(heap_bytes)?, pulse.clone());
    context.runtime().set_interrupt_handler(Some(Box::new(move || watched.is_halted())));
    context.with(|ctx| realm::install(&ctx, pulse)).map_err(Failure::internal)?;
    Ok(context)
}

fn evaluate(ctx: &Ctx, name: &str, source: &str) -> rquickjs::Result<()> {
    let mut options = EvalOptions::default();
    (options.strict, options.filename) = (false, Some(name.into()));
    ctx.eval_with_options(source, options)
}

/// Makes a global of each field that `is_wanted`.
fn define_globals(
    ctx: &Ctx,
    fields: &Document,
    is_wanted: impl Fn(&str) -> bool,
) -> rquickjs::Result<()> {
    let fields = RawDocumentBuf::try_from(fields).map_err(|error| decode::malformed(ctx, error))?;
    let mut wanted =
        fields.iter_elements().flatten().filter(|field| is_wanted(field.key().as_str()));
    wanted.try_for_each(|field| {
        ctx.globals().set(field.key().as_str(), decode::element(ctx, &field)?)
    })
}

impl JavaScript {
    pub fn load(script: &Script, heap_bytes: usize, pulse: &Arc<Pulse>) -> Result<Self> {
        let Script { name, source, scope, settings, stored, shortcuts } = *script;
        let (context, pairs) = (new_realm(heap_bytes, pulse)?, Rc::default());
        let ([map, reduce, finalize], reverse, documents) = context.with(|ctx| {
            compile(&ctx, name, source)?;
            let failed = |error| {
                blame(pulse, exception::describe(&ctx, error, name, source))
                    .during("the script failed to load")
            };
            let run = || {
                let reverse = Persistent::save(&ctx, ctx.eval::<Function, _>("[].reverse")?);
                ctx.globals().set("emit", emit::function(&ctx, &pairs)?)?;
                ctx.globals().set("settings", settings.clone())?;
                if [source, &scope.to_string(), &stored.to_string()]
                    .iter()
                    .any(|code| code.contains("RegExp."))
                {
                    realm::helper(&ctx, "noteMatches")?.call::<_, ()>(())?;
                }
                define_globals(&ctx, scope, |_| true)?;
                evaluate(&ctx, name, source).map(|()| reverse)
            };
            let reverse = run().map_err(failed)?;
            let functions = [find(&ctx, "map")?, find(&ctx, "reduce")?, find(&ctx, "finalize")?];
            // Last, so that a stored function named `reduce` is not taken for the script's.
            define_globals(&ctx, stored, |name| {
                ctx.globals().contains_key(name).is_ok_and(|has| !has)
            })
            .map_err(failed)?;
            Ok::<_, Failure>((functions, reverse, lazy::Maker::new(&ctx).map_err(failed)?))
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
        let summed_fields = reduce
            .as_ref()
            .filter(|_| shortcuts)
            .and_then(|reduce| context.with(|ctx| summed_fields(&ctx, reduce)));
        Ok(Self {
            summed_fields,
            documents,
            reverse,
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
        blame(&self.pulse, exception::describe(ctx, error, &self.name, &self.source))
            .during(activity)
    }
}

fn blame(pulse: &Pulse, problem: String) -> Failure {
    if pulse.is_halted() { Pulse::overdue() } else { Failure::job_code(problem) }
}

/// A `const` is not a property of the global object, so the name is looked up by evaluating it.
fn find(ctx: &Ctx, name: &str) -> Result<Option<Saved>> {
    let holder = command::HOLDER;
    let it = format!(
        "(typeof {holder} === 'object' ? {holder}.{name} ?? null : typeof {name} === 'undefined' ? null : {name})"
    );
    let value: Value = ctx.eval(&*it).map_err(Failure::internal)?;
    let kind: String = ctx.eval(format!("{it}?.[Symbol.toStringTag] ?? ''")).unwrap_or_default();
    match value.as_function() {
        // Calling one of these would only make a promise or a generator, and hide any exception in it.
        Some(_) if !kind.is_empty() => Err(Failure::settings(format!(
            "the script's {name} must be a plain function, with no async or *"
        ))),
        Some(function) => Ok(Some(Persistent::save(ctx, function.clone()))),
        None if value.is_null() => Ok(None),
        None => Err(Failure::settings(format!(
            "the script's {name} must be a function, not {}",
            value.type_name()
        ))),
    }
}

/// The fields that reduce adds up, or none if it adds whole values. Its text must say so, and a trial must agree.
fn summed_fields(ctx: &Ctx, reduce: &Saved) -> Option<Vec<String>> {
    let reduce = reduce.clone().restore(ctx).ok()?;
    let text: String =
        realm::helper(ctx, "textUnlessPatched").ok()?.call((reduce.clone(),)).ok()?;
    let fields = script::summed_fields(&text)?;
    realm::helper(ctx, "addsUp")
        .ok()?
        .call::<_, bool>((reduce, fields.clone()))
        .ok()?
        .then_some(fields)
}

/// Calls reduce or finalize, and returns its result as a datum.
fn call<'js>(
    ctx: &Ctx<'js>,
    function: &Saved,
    key: Datum,
    argument: Value<'js>,
) -> rquickjs::Result<Vec<u8>> {
    let result: Value =
        function.clone().restore(ctx)?.call((decode::datum(ctx, key)?, argument))?;
    realm::encoded(ctx, &result)
}

impl Runtime for JavaScript {
    fn abilities(&self) -> Abilities {
        let adds = self
            .summed_fields
            .as_ref()
            .map(|fields| if fields.is_empty() { Terms::Numbers } else { Terms::Fields });
        Abilities {
            has_reduce: self.reduce.is_some(),
            streams: false,
            reverses: true,
            combines: None,
            adds,
        }
    }

    fn is_term(&self, value: Datum) -> bool {
        let is_number = |value| {
            matches!(value, RawBsonRef::Double(_) | RawBsonRef::Int32(_) | RawBsonRef::Int64(_))
        };
        match (self.summed_fields.as_deref(), value.value()) {
            (Some([]), Ok(value)) => is_number(value),
            (Some(fields), Ok(RawBsonRef::Document(term))) => {
                fields.iter().all(|name| term.get(name).ok().flatten().is_some_and(is_number))
            }
            _ => false,
        }
    }

    fn expect_only(&mut self, guess: Rc<Guess>) -> Result<()> {
        self.context.with(|ctx| self.documents.expect_only(&ctx, guess));
        Ok(())
    }

    fn offer(&mut self, tables: Rc<Lookups>) -> Result<()> {
        fn define<'js>(ctx: &Ctx<'js>, tables: Rc<Lookups>) -> rquickjs::Result<()> {
            let lookup = move |ctx: Ctx<'js>, stage: String, id: Value<'js>| {
                let id = realm::encoded(&ctx, &id)?;
                match Datum::first(&id).and_then(Datum::value).and_then(|id| tables.get(&stage, id))
                {
                    Ok(found) => decode::value(&ctx, found.map_or(RawBsonRef::Null, Into::into)),
                    Err(failure) => Err(Exception::throw_reference(&ctx, &failure.message)),
                }
            };
            ctx.globals().set("lookup", Function::new(ctx.clone(), lookup)?)
        }
        self.context.with(|ctx| define(&ctx, tables)).map_err(Failure::internal)
    }

    fn map(&mut self, documents: Documents, pairs: &mut Pairs) -> Result<()> {
        self.pairs.replace(Some(std::mem::take(pairs)));
        let mapped = self.context.with(|ctx| {
            let map = self.map.clone().restore(&ctx).map_err(Failure::internal)?;
            while !self.pairs.borrow().as_ref().is_some_and(Pairs::is_full)
                && let Some(document) = documents.next().transpose()?
            {
                let this = self.documents.make(&ctx, document);
                let called = this.and_then(|this| map.call::<_, Value>((This(this),)));
                // The script may have caught the exception that a miss throws.
                if self.documents.has_missed() {
                    return Err(Failure::internal("map read a field that was not guessed"));
                }
                let called = called.and_then(|returned| match returned.is_promise() {
                    true => Err(Exception::throw_type(
                        &ctx,
                        "map returned a promise, and nothing awaits it",
                    )),
                    false => Ok(()),
                });
                called.map_err(|error| {
                    self.failure(
                        &ctx,
                        error,
                        format_args!("map failed on {}", json::identify(document)),
                    )
                })?;
                self.pairs.borrow_mut().iter_mut().for_each(Pairs::commit);
            }
            Ok(())
        });
        *pairs = self.pairs.take().unwrap_or_default();
        mapped
    }

    fn reduce(&mut self, key: Datum, values: &mut dyn ValueStream) -> Result<Vec<u8>> {
        let reduce = self
            .reduce
            .as_ref()
            .ok_or_else(|| Failure::internal("a map-only job was asked to reduce"))?;
        self.pulse.beat()?;
        self.context.with(|ctx| {
            let failed =
                |error| self.failure(&ctx, error, format_args!("reduce failed on the key {key}"));
            let (array, mut length) = (Array::new(ctx.clone()).map_err(failed)?, 0);
            while let Some(chunk) = values.next_chunk()? {
                for value in Datum::all(chunk) {
                    decode::datum(&ctx, value)
                        .and_then(|value| array.set(length, value))
                        .map_err(failed)?;
                    length += 1;
                }
            }
            // The server gives values in the reverse of their order, which a job with a `sort` may count on.
            if length > 1 {
                let reverse = self.reverse.clone().restore(&ctx);
                reverse
                    .and_then(|reverse| reverse.call::<_, ()>((This(array.clone()),)))
                    .map_err(failed)?;
            }
            call(&ctx, reduce, key, array.into_value()).map_err(failed)
        })
    }

    fn finalize(&mut self, key: Datum, value: Vec<u8>) -> Result<Vec<u8>> {
        let Some(finalize) = &self.finalize else { return Ok(value) };
        let value = Datum::first(&value)?;
        self.context.with(|ctx| {
            let finalized =
                decode::datum(&ctx, value).and_then(|value| call(&ctx, finalize, key, value));
            finalized.map_err(|error| {
                self.failure(&ctx, error, format_args!("finalize failed on the key {key}"))
            })
        })
    }
}
