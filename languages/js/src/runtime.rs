//! Calls a script's map, reduce and finalize: compiled if that succeeds, and otherwise in QuickJS.
//!
//! A QuickJS context cannot be entered twice. Map therefore leaves it before it hands its pairs to
//! the task, which may call reduce on them.

use std::{
    cell::{Cell, RefCell},
    fmt, mem,
    rc::Rc,
};

use bson::RawDocument;
use rquickjs::{Array, Context, Ctx, Promise, Value, function::This};
use shardmill_common::{Failure, MIB, Result, datum::Datum, job::Operator, json};
use shardmill_languages::{
    CallStyle, CodeInfo, CodeReport, Combinable, Equality, MapContext, Pairs, ReduceContext,
    Reducer, ReducerInfo, RowTask, Runtime, TaskEnvironment, ValueStream, reduce_each_key,
};

use crate::{
    decimal, decode,
    document::DocumentMaker,
    emit::EmitTarget,
    encode::{self, Undefined, UndefinedInPair},
    exception,
    functions::{CompiledFunctions, SavedFunction, ScriptFunctions},
    globals,
    limits::Limits,
    rows,
    script::Script,
};

const KEPT_BUFFER_BYTES: usize = MIB;

pub struct ScriptRuntime {
    // The functions are declared first because they must be dropped before their context.
    functions: ScriptFunctions,
    compiled: CompiledFunctions,
    context: Context,
    emitted: Rc<EmitTarget>,
    documents: DocumentMaker,
    script: Script,
    limits: Rc<Limits>,
    environment: TaskEnvironment,
    takes_shortcuts: bool,
    value_order: ValueOrder,
    warnings: Vec<String>,
    compiled_documents: u64,
    /// A buffer for the input of a compiled reduce or finalize.
    arguments: Vec<u8>,
}

/// The order in which reduce sees its values.
#[derive(Clone, Copy, PartialEq)]
enum ValueOrder {
    AsGiven,
    /// As on the server, which a job with a `sort` may count on.
    LastFirst,
}

impl ScriptRuntime {
    pub fn load(
        script: Script,
        operator: &Operator,
        environment: &TaskEnvironment,
    ) -> Result<Self> {
        let limits = Limits::new(environment.heap_bytes, environment.watchdog.clone());
        let context = globals::new_context(&limits, &environment.log)?;
        let emitted = Rc::new(EmitTarget {
            pairs: RefCell::default(),
            undefined: Cell::default(),
            limits: limits.clone(),
        });
        let ((functions, compiled), documents) = context.with(|ctx| {
            let functions = ScriptFunctions::load(&ctx, &script, operator, environment, &emitted)?;
            Ok::<_, Failure>((functions, DocumentMaker::new(&ctx).map_err(Failure::internal)?))
        })?;
        Ok(Self {
            functions,
            compiled,
            context,
            emitted,
            documents,
            script,
            limits,
            environment: environment.clone(),
            takes_shortcuts: operator.shortcuts,
            value_order: match operator.value_order {
                Some(_) => ValueOrder::AsGiven,
                None => ValueOrder::LastFirst,
            },
            warnings: Vec::new(),
            compiled_documents: 0,
            arguments: Vec::new(),
        })
    }

    /// Maps documents until they end or enough has been emitted. Returns whether they ended.
    fn map_until_full<'d>(
        &mut self,
        ctx: &Ctx,
        documents: &mut impl Iterator<Item = Result<&'d RawDocument>>,
        pairs: &mut Pairs,
        task: &mut dyn MapContext,
    ) -> Result<bool> {
        let undefined = self.emitted.undefined.get();
        let is_traced = task.is_traced();
        for document in documents {
            let document = document?;
            task.count_documents(1)?;
            if self.compiled.map.as_mut().is_some_and(|it| it.map(document, pairs, undefined)) {
                self.compiled_documents += 1;
            } else {
                pairs.roll_back();
                self.map_in_engine(ctx, document, pairs, task)?;
            }
            pairs.commit();
            if pairs.is_full() || is_traced {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn map_in_engine(
        &mut self,
        ctx: &Ctx,
        document: &RawDocument,
        pairs: &mut Pairs,
        task: &mut dyn MapContext,
    ) -> Result<()> {
        self.emitted.pairs.replace(Some(mem::take(pairs)));
        let mapped = self.call_map(ctx, document);
        *pairs = self.emitted.pairs.take().unwrap_or_default();
        if let Err(error) = mapped {
            let activity = format_args!("map failed on {}", json::identify(document));
            task.skip(document, self.failure(ctx, error, activity))?;
            pairs.roll_back();
        }
        self.compiled.recheck(ctx);
        Ok(())
    }

    fn call_map(&self, ctx: &Ctx, document: &RawDocument) -> rquickjs::Result<()> {
        let map = self.functions.map.clone().restore(ctx)?;
        let returned: Value = map.call((This(self.documents.make(ctx, document)?),))?;
        self.limits.settle(ctx)?;
        // What an async function throws would otherwise go unseen.
        returned.as_promise().and_then(Promise::result::<Value>).transpose()?;
        Ok(())
    }

    fn reduce_values(
        &mut self,
        key: Datum,
        values: &mut dyn ValueStream,
        order: ValueOrder,
    ) -> Result<Vec<u8>> {
        self.limits.watchdog.beat()?;
        let mut arguments = mem::take(&mut self.arguments);
        key.as_bytes().clone_into(&mut arguments);
        let mut compiled = None;
        let mut has_ended = false;
        if let Some(code) = &mut self.compiled.reduce {
            while !has_ended && arguments.len() <= code.max_input_bytes() {
                let chunk = values.next_chunk()?;
                has_ended = chunk.is_none();
                arguments.extend_from_slice(chunk.unwrap_or_default());
            }
            if has_ended {
                compiled = code.reduce(&arguments, order == ValueOrder::LastFirst);
            }
        }
        let reduced = compiled.map(Ok).unwrap_or_else(|| {
            let taken = &arguments[key.as_bytes().len()..];
            let reduced = self.reduce_in_engine(key, taken, (!has_ended).then_some(values), order);
            self.recheck_compiled();
            reduced
        });
        if arguments.capacity() <= KEPT_BUFFER_BYTES {
            self.arguments = arguments;
        }
        reduced
    }

    fn recheck_compiled(&mut self) {
        self.context.with(|ctx| self.compiled.recheck(&ctx));
    }

    /// The values are those that were `taken`, and then the `rest`.
    fn reduce_in_engine(
        &self,
        key: Datum,
        taken: &[u8],
        mut rest: Option<&mut dyn ValueStream>,
        order: ValueOrder,
    ) -> Result<Vec<u8>> {
        let Some(reduce) = &self.functions.reduce else {
            return Err(Failure::internal("a map-only job was asked to reduce"));
        };
        self.context.with(|ctx| {
            let failed =
                |error| self.failure(&ctx, error, format_args!("reduce failed on the key {key}"));
            let array = Array::new(ctx.clone()).map_err(failed)?;
            let mut length = 0;
            let mut next = Some(taken);
            while let Some(chunk) = next {
                length = decode::append_all(&ctx, &array, length, chunk).map_err(failed)?;
                next = rest.as_mut().map_or(Ok(None), |rest| rest.next_chunk())?;
            }
            if order == ValueOrder::LastFirst && length > 1 {
                let reverse = self.functions.reverse.clone().restore(&ctx).map_err(failed)?;
                reverse.call::<_, ()>((This(array.clone()),)).map_err(failed)?;
            }
            self.call(&ctx, reduce, key, array.into_value()).map_err(failed)
        })
    }

    fn write_rows(&self, generator: &SavedFunction, task: &mut dyn ReduceContext) -> Result<()> {
        let task = RowTask::new(task, self.environment.call_bytes);
        self.context.with(|ctx| {
            let generator = generator.clone().restore(&ctx).map_err(Failure::internal)?;
            rows::reduce(&ctx, &generator, task, &self.limits, |error, key| {
                self.failure(&ctx, error, format_args!("reduce failed on the key {key}"))
            })
        })
    }

    fn finalize_in_engine(
        &self,
        finalize: &SavedFunction,
        key: Datum,
        value: &[u8],
    ) -> Result<Vec<u8>> {
        let reduced = Datum::first(value)?;
        self.context.with(|ctx| {
            let failed =
                |error| self.failure(&ctx, error, format_args!("finalize failed on the key {key}"));
            let reduced = decode::datum(&ctx, reduced).map_err(failed)?;
            self.call(&ctx, finalize, key, reduced).map_err(failed)
        })
    }

    /// Calls reduce or finalize, and returns its result as a datum.
    fn call<'js>(
        &self,
        ctx: &Ctx<'js>,
        function: &SavedFunction,
        key: Datum,
        argument: Value<'js>,
    ) -> rquickjs::Result<Vec<u8>> {
        let function = function.clone().restore(ctx)?;
        let result: Value = function.call((decode::datum(ctx, key)?, argument))?;
        self.limits.settle(ctx)?;
        // As on the server, no result at all is null, even to finalize.
        encode::encoded_with(ctx, &result, Undefined::kept_if(!result.is_undefined()))
    }

    fn report_carried_variables(&mut self, warnings: Vec<String>) -> Result<()> {
        // Looking at the variables may have run into a limit, which is not the script's doing.
        self.limits.take_failure();
        if let Some(warning) = warnings.first().filter(|_| self.script.is_strict) {
            return Err(Failure::job_code(warning));
        }
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        Ok(())
    }

    /// `activity` says what job code was doing when `error` came.
    fn failure(&self, ctx: &Ctx, error: rquickjs::Error, activity: fmt::Arguments) -> Failure {
        let Script { name, source, .. } = &self.script;
        exception::failure(ctx, error, &self.limits, name, source).during(activity)
    }
}

impl Runtime for ScriptRuntime {
    fn describe(&self) -> CodeInfo {
        let ScriptFunctions { ref reduce, gives_rows, .. } = self.functions;
        CodeInfo { has_reduce: reduce.is_some(), gives_rows, ..CodeInfo::default() }
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        let is_reduced = task.is_shuffled() && self.functions.reduce.is_some();
        self.emitted.undefined.set(UndefinedInPair {
            within_key: Undefined::kept_if(self.script.is_strict),
            value: Undefined::kept_if(is_reduced),
        });
        self.context.with(|ctx| self.functions.state.note_before_task(&ctx));
        self.limits.take_failure();

        let context = self.context.clone();
        let mut pairs = Pairs::new(self.environment.call_bytes);
        while let Some(batch) = task.next_batch()? {
            let mut documents = batch.documents()?;
            let mut has_ended = false;
            while !has_ended {
                has_ended = context
                    .with(|ctx| self.map_until_full(&ctx, &mut documents, &mut pairs, task))?;
                task.write_pairs(&pairs, self.reducer())?;
                pairs.clear();
            }
        }
        let carried = context.with(|ctx| self.functions.state.check_after_map(&ctx, is_reduced))?;
        self.report_carried_variables(carried)
    }

    fn reduce(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        self.context.with(|ctx| self.functions.state.note_before_task(&ctx));
        self.limits.take_failure();
        self.compiled.map = None;
        let environment = self.environment.clone();
        let reduced = match &self.functions.reduce {
            Some(generator) if self.functions.gives_rows => self.write_rows(generator, task),
            _ => reduce_each_key(self, task, &environment),
        };
        reduced.map_err(|it| self.functions.state.explain(it))?;
        let carried = self.context.with(|ctx| self.functions.state.warnings_after_reduce(&ctx));
        self.report_carried_variables(carried)
    }

    fn reducer(&mut self) -> Option<&mut dyn Reducer> {
        if self.functions.reduce.is_some() && !self.functions.gives_rows {
            Some(self)
        } else {
            None
        }
    }

    fn maps_singly(&self) -> bool {
        true
    }

    fn fields(&self) -> Option<&[String]> {
        self.functions.fields.as_deref()
    }

    fn finish(self: Box<Self>) -> CodeReport {
        let of_decimals = self.context.with(|ctx| decimal::warning(&ctx));
        let warnings = self.warnings.iter().cloned().chain(of_decimals).map(|it| (it, 0)).collect();
        CodeReport {
            warnings,
            compiled_documents: self.compiled_documents,
            ..CodeReport::default()
        }
    }
}

impl Reducer for ScriptRuntime {
    fn info(&self) -> ReducerInfo {
        let fold = self.functions.fold.clone();
        ReducerInfo {
            combinable: fold.clone().map_or(Combinable::Unknown, Combinable::Proven),
            style: CallStyle::InMemory,
            equality: Equality::Exact,
            sum: fold.filter(|fold| fold.is_sum() && self.takes_shortcuts),
        }
    }

    fn reduce(&mut self, key: Datum, values: &mut dyn ValueStream) -> Result<Vec<u8>> {
        self.reduce_values(key, values, self.value_order)
    }

    fn reduce_in_order(&mut self, key: Datum, values: &[u8]) -> Result<Vec<u8>> {
        self.reduce_values(key, &mut Some(values), ValueOrder::AsGiven)
    }

    fn finalize(&mut self, key: Datum, mut value: Vec<u8>) -> Result<Vec<u8>> {
        if let Some(finalize) = &self.functions.finalize {
            let compiled = self.compiled.reduce.as_mut();
            match compiled.and_then(|code| code.finalize(&[key.as_bytes(), &value].concat())) {
                Some(finalized) => value = finalized,
                None => {
                    value = self.finalize_in_engine(finalize, key, &value)?;
                    self.recheck_compiled();
                }
            }
        }
        if !self.script.is_strict {
            encode::undefined_to_null(&mut value)?;
        }
        Ok(value)
    }
}
